from dataclasses import dataclass

import pytest

from environments.sandboxes.runtime import SandboxRuntime
from tests import agents

SYSTEMS = {
    "bubblewrap": ("bubblewrap", {}),
    "docker": ("docker", {}),
    "busybox": ("docker", {"image": agents.BUSYBOX}),
}
WITH_USER = {"docker-user": ("docker", {"dockerfile": f"FROM {agents.DEBIAN}\nUSER nobody\n"})}


@dataclass
class System:
    name: str
    runtime: SandboxRuntime
    sandbox: dict

    def play(self, *steps, task=None, sandbox=None, **harness):
        """A step that is text is a shell command."""
        steps = [agents.bash(step) if isinstance(step, str) else step for step in steps]
        sandbox = {**self.sandbox, **(sandbox or {})}
        played = agents.play(self.runtime, steps, task, sandbox=sandbox, **harness)
        assert not played.error
        return played

    def run(self, *steps, **options):
        return agents.outputs(self.play(*steps, **options))

    def files(self, step):
        store = self.runtime.store
        tree = store.tree(step.after)
        return {path: store.get(entry.digest) for path, entry in tree.items() if entry.digest}


def pytest_generate_tests(metafunc):
    """The limits hold as a normal user too, and so do the tests that write or set up."""
    if "system" in metafunc.fixturenames:
        name = metafunc.function.__name__
        as_user = "limits" in metafunc.module.__name__ or "set_up" in name or "file" in name
        metafunc.parametrize("system", [*SYSTEMS, *(WITH_USER if as_user else [])], indirect=True)


@pytest.fixture
def system(request, runtime_on):
    backend, sandbox = (SYSTEMS | WITH_USER)[request.param]
    return System(request.param, runtime_on(backend), sandbox)
