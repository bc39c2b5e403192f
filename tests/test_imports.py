import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    graph = grimp.build_graph("environments", "rewards", "webapp", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "rewards.audit.probes" in imports["rewards.audit.report"]
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the modules
