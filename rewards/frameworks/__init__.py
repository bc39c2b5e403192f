"""Making an environment from another framework's. The real package runs, in a sandbox."""

from environments.common.errors import errors_at
from environments.formats.tables import TableRow
from environments.formats.task_mapping import TaskMapping, map_tasks
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.tasks import Task
from rewards.folder import Manifest
from rewards.frameworks import wrappers
from rewards.frameworks.base import FrameworkSource


def wrap(
    asked: FrameworkSource, runtime: SandboxRuntime, *, may_read_paths: bool = False
) -> tuple[Manifest, list[Task]]:
    """Only the command line may read paths, since those of a server are not its users' to read."""
    with errors_at(asked.source), SandboxSession(runtime) as session:
        match asked.framework:
            case "reasoning-gym":
                found = wrappers.reasoning_gym(session, asked)
            case "textarena":
                found = wrappers.textarena(session, asked)
            case "openenv":
                found = wrappers.openenv(session, asked)
            case _:
                found = wrappers.verifiers(session, asked, may_read_paths)
        manifest = Manifest.model_validate(
            {
                "format": 1,
                "name": found.name[:120],
                "description": f"From {asked.framework}, with the seed {asked.seed}.",
                "tasks": {},
                "harness": found.harness,
                "reward": {"parts": found.parts},
            }
        )
        rows = (TableRow(n, f"task {n}", _given(row)) for n, row in enumerate(found.rows, 1))
        return manifest, list(map_tasks(TaskMapping(), rows))


def reasoning_gym_sets(runtime: SandboxRuntime) -> list[str]:
    with errors_at("reasoning-gym"), SandboxSession(runtime) as session:
        return wrappers.reasoning_gym_sets(session)


def _given(row: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in row.items() if value is not None}
