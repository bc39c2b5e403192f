"""Reading many stored rollouts back, to grade them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from environments.agents.replaying import as_script
from environments.common.errors import InputError
from environments.episodes.loop import initial_trajectory
from environments.tasks import Task
from environments.trajectory import Origin, Step, Stop, Trajectory
from webapp.catalog.models import StoredTask
from webapp.database import batches, plain_rows
from webapp.runs import models
from webapp.runs.reports.results import RunResults
from webapp.work.runtime import get_runtime


def load_origins(run: models.Run, ids: Sequence[int]) -> dict[int, Origin]:
    if not run.type.may_have_origins:
        return {}
    found = models.OriginRow.objects.defer("positions", "facts").in_bulk(ids)
    return {id_: each.origin for id_, each in found.items()}


def load_steps(ids: Iterable[int]) -> defaultdict[int, list[Step]]:
    """By rollout, in order."""
    steps = defaultdict(list)
    for batch in batches(ids):
        found = models.StepRow.objects.filter(rollout_id__in=batch).order_by("rollout_id", "number")
        for id_, body in plain_rows(found.values_list("rollout_id", "body")):
            steps[id_].append(Step.from_plain(json.loads(body)))
    return steps


def replayable_steps(rollout: models.Rollout) -> list[Step]:
    """Its steps, in a form that our own loop can play again."""
    steps = [stored.step for stored in rollout.steps.all()]
    if not rollout.agent:
        return steps
    if rollout.stored.task.verifier:
        raise InputError(
            "This task’s tests see all that the agent did to its system, and only the agent could "
            "do that again."
        )
    return as_script(steps, get_runtime().store)


def load(results: RunResults, positions: Sequence[int]) -> list[tuple[Task, Trajectory]]:
    """Of rollouts that were played to their end."""
    ids, stored = results.ids[positions].tolist(), results.tasks[positions].tolist()
    tasks, steps = StoredTask.objects.in_bulk(set(stored)), load_steps(ids)
    harness, told, pairs = results.run.harness, load_origins(results.run, ids), []
    for id_, task_id, stop in zip(ids, stored, results.stops[positions], strict=True):
        task = tasks[task_id].task
        trajectory = initial_trajectory(harness, task, steps[id_], told.get(id_))
        trajectory.stop = Stop(stop)
        pairs.append((task, trajectory))
    return pairs
