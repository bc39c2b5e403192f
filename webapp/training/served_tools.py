"""The tools of a version's MCP servers and environment class. Only starting those can tell."""

from collections.abc import Sequence
from typing import Any

from django.core.cache import cache

from environments.common.errors import InputError, RolloutError
from environments.common.text import join_names
from environments.episodes.sandbox_env import SandboxEnv
from environments.sandboxes.runtime import SandboxSession
from environments.tasks import Task
from environments.trajectory import ToolSpec
from webapp.catalog import task_store
from webapp.catalog.models import Version
from webapp.work import worker_calls
from webapp.work.runtime import get_runtime

KEPT_SECONDS = 600  # a server at an address may change its tools


def of(version: Version) -> list[ToolSpec]:
    """A trainer offers the same in every task, so these are those of the first that has any."""
    if not _first_served(version):
        return []
    key = f"served-tools:{version.environment_id}:{version.pk}"
    found = cache.get_or_set(
        key, lambda: worker_calls.call_worker("tools", version.pk), KEPT_SECONDS
    )
    return [ToolSpec(**tool) for tool in found or []]


def check_offered(version: Version, task: Task, tools: Sequence[ToolSpec]) -> None:
    """Or the model would be graded on a task whose tools it cannot call."""
    offered = {tool.name for tool in of(version)}
    if lacking := [tool.name for tool in tools if tool.name not in offered]:
        raise InputError(
            f"Task {task.id} has tools that others lack: {join_names(lacking)}. TRL offers the "
            "same tools in every task, so put this one in another environment."
        )


def _first_served(version: Version) -> Task | None:
    harness = version.harness
    own = task_store.first_with(version, "mcp_servers") if harness.uses_workspace else None
    return own or (next(task_store.tasks_of(version), None) if harness.has_instances else None)


def in_worker(version_id: int) -> list[dict[str, Any]]:
    version = Version.objects.get(pk=version_id)
    task = _first_served(version)
    assert task is not None
    with SandboxSession(get_runtime()) as session:
        env = SandboxEnv(session, version.harness, task)
        try:
            return [vars(tool) for tool in env.replay(())[0].tools]
        except RolloutError as error:
            raise InputError(str(error)) from error
        finally:
            env.release()
