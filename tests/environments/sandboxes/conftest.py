from dataclasses import dataclass

import pytest

from environments.lab import Lab
from tests import agents

SYSTEMS = {
    "bubblewrap": ("bubblewrap", {}),
    "docker": ("docker", {}),
    "busybox": ("docker", {"image": agents.BUSYBOX}),
    "docker-user": ("docker", {"dockerfile": f"FROM {agents.DEBIAN}\nUSER nobody\n"}),
}


@dataclass
class System:
    name: str
    lab: Lab
    sandbox: dict

    def play(self, *steps, task=None, sandbox=None, **harness):
        """A step that is text is a shell command."""
        steps = [agents.bash(step) if isinstance(step, str) else step for step in steps]
        sandbox = {**self.sandbox, **(sandbox or {})}
        played = agents.play(self.lab, steps, task, sandbox=sandbox, **harness)
        assert not played.error
        return played

    def run(self, *steps, **options):
        return agents.outputs(self.play(*steps, **options))

    def files(self, step):
        store = self.lab.store
        tree = store.tree(step.after)
        return {path: store.get(entry.digest) for path, entry in tree.items() if entry.digest}


@pytest.fixture(params=SYSTEMS)
def system(request, lab_on):
    backend, sandbox = SYSTEMS[request.param]
    return System(request.param, lab_on(backend), sandbox)
