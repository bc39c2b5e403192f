import subprocess
import sys
from importlib.metadata import EntryPoint

import pytest

from environments.common import plugins
from environments.common.plugins import PluginError, Registry

OWN = "tests.plugin.acme_rewardlab.tools:CountLinesTool"


def registry_with(monkeypatch, *entries):
    installed = [EntryPoint(name, value, "rewardlab.tools") for name, value in entries]
    monkeypatch.setattr(plugins, "installed_entry_points", lambda: installed)
    base = "environments.tools.base:Tool"
    return Registry("tools", base, "environments.tools", reserved=["auto"])


def test_a_plugin_comes_after_our_own_classes(monkeypatch):
    tools = registry_with(monkeypatch, ("count_lines", OWN))
    assert "bash" in tools
    assert list(tools)[-1] == "count_lines"
    assert tools["count_lines"].__name__ == "CountLinesTool"


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([("bash", OWN)], "that name is taken by Rewardlab"),
        ([("auto", OWN)], "that name is taken by Rewardlab"),
        ([("count_lines", OWN), ("count_lines", "other:Tool")], "is taken by tests.plugin"),
        ([("saw", "no_such_module:Saw")], "cannot be loaded .ModuleNotFoundError"),
        ([("saw", "json:Saw")], "cannot be loaded .AttributeError"),
        ([("saw", "json:loads")], "is not a subclass of environments.tools.base:Tool"),
        ([("saw", OWN)], 'should set name = "saw"'),
    ],
)
def test_a_plugin_that_cannot_be_used_is_named_with_the_cause(monkeypatch, entries, cause):
    with pytest.raises(PluginError, match=cause):
        registry_with(monkeypatch, *entries).check_plugins()


def test_listing_protocols_and_back_ends_imports_nothing_slow():
    code = (
        "import sys, webapp.cli.flags, rewards.spec, environments.sandboxes.settings as settings;"
        "webapp.cli.flags.build(); settings.SandboxSettings(sandbox='docker');"
        "assert not {'aiohttp', 'docker'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
