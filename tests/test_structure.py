"""Rules that keep the source easy to find one's way in."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp
import pytest

from tests.samples import ROOT

PACKAGES = ("environments", "rewardlab", "rewards", "webapp")
MAX_MODULES = 18
SOURCES = [
    path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
    if "migrations" not in path.parts
]


@pytest.fixture(scope="module")
def trees():
    return {path: ast.parse(path.read_text()) for path in SOURCES}


def test_no_class_name_is_used_twice(trees):
    names = Counter(
        node.name for tree in trees.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_folder_has_too_many_modules():
    paths = [*SOURCES, *(ROOT / "tests").rglob("*.py")]
    counts = Counter(path.parent for path in paths)
    assert [folder for folder, count in counts.items() if count > MAX_MODULES] == []


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()  # which raises, and names the circle
    assert len(imports) >= len(SOURCES)
