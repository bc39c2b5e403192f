"""The tools of a version's MCP servers and environment class. Only starting those can tell."""

from typing import Any

from django.core.cache import cache

from environments.common.errors import InputError, RolloutError
from environments.episodes.instances import EpisodeInstances
from environments.sandboxes.runtime import SandboxSession
from environments.trajectory import ToolSpec
from webapp.catalog import task_store
from webapp.catalog.models import Version
from webapp.work import worker_calls
from webapp.work.runtime import get_runtime

KEPT_SECONDS = 600  # a server at an address may change its tools


def of(version: Version) -> list[ToolSpec]:
    """A trainer offers the same in every task, so these are the first task's."""
    if not (version.harness.has_instances and version.task_count):
        return []
    key = f"served tools:{version.environment_id}:{version.pk}"
    found = cache.get_or_set(
        key, lambda: worker_calls.call_worker("tools", version.pk), KEPT_SECONDS
    )
    return [ToolSpec(**tool) for tool in found or []]


def in_worker(version_id: int) -> list[dict[str, Any]]:
    version = Version.objects.get(pk=version_id)
    with SandboxSession(get_runtime()) as session:
        instances = EpisodeInstances(
            session, version.harness, next(task_store.tasks_of(version)), 0
        )
        try:
            return [vars(tool) for tool in instances.start().tools]
        except RolloutError as error:
            raise InputError(str(error)) from error
        finally:
            instances.close()
