"""Removing what traces made, once late spans have shown that their rollout belongs elsewhere."""

from webapp.catalog import versions
from webapp.catalog.models import Environment
from webapp.catalog.versions import VersionChange
from webapp.runs.launch import control
from webapp.runs.models import Rollout, Run
from webapp.traces.placing import SAVE_INFO, unused_tasks, versions_from_traces
from webapp.work import broker


def remove_unused(old_rollouts: list[Rollout]) -> None:
    """`old_rollouts` are as they were loaded before the change. Nothing that a person made goes."""
    for run in Run.objects.filter(pk__in={each.run_id for each in old_rollouts}, total=0):
        control.delete(run)
    for environment in Environment.objects.filter(
        pk__in={r.run.environment_id for r in old_rollouts}
    ):
        own = [each for each in old_rollouts if each.run.environment_id == environment.pk]
        if _is_unused(environment):
            Environment.objects.filter(pk=environment.pk).update(deleted=True)
            broker.notify_workers(f"environment:{environment.pk}")
        elif unused := unused_tasks(environment, {each.task_key for each in own}):
            versions.save(environment, VersionChange(remove=unused), SAVE_INFO)


def _is_unused(environment: Environment) -> bool:
    held = (environment.runs, environment.drafts, environment.reward_tests, environment.recordings)
    is_untouched = versions_from_traces(environment).count() == environment.versions.count()
    return is_untouched and not any(rows.exists() for rows in held)
