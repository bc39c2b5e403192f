"""Whole rollouts from any runs, a few at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from environments.common import jsondata
from environments.trajectory import Stop, Trajectory
from rewards.breakdown import Breakdown, break_down
from webapp.accounts.models import Project
from webapp.catalog.models import StoredTask
from webapp.database import batches
from webapp.runs.models import OriginRow, Rollout, Run
from webapp.runs.storage import measurement_arrays, trajectories

CONCURRENCY = 100


@dataclass(frozen=True)
class LoadedRollout:
    rollout: Rollout
    trajectory: Trajectory
    breakdown: Breakdown


def identity(rollout: Rollout) -> str:
    """Names its trajectory in files, so that another installation knows it again."""
    given = rollout.source.identity if rollout.source else ""
    return given or own_identity(rollout.run.project, rollout.trajectory)


def own_identity(project: Project, trajectory: int) -> str:
    """Of a trajectory that was not imported."""
    return jsondata.digest([project.created.isoformat(), trajectory])


def rollouts_in_batches(ids: Iterable[int]) -> Iterator[list[Rollout]]:
    """In the order given, each with its run, task and origin at hand."""
    runs: dict[int, Run] = {}
    for batch in batches(ids, CONCURRENCY):
        found = Rollout.objects.filter(run__deleted=False).in_bulk(batch)
        new = {rollout.run_id for rollout in found.values()} - runs.keys()
        runs |= Run.with_deleted.select_related(
            "version__reward", "environment", "project"
        ).in_bulk(new)
        tasks = StoredTask.objects.in_bulk({rollout.stored_id for rollout in found.values()})
        origins = OriginRow.objects.in_bulk(batch)
        for rollout in found.values():
            rollout.run, rollout.stored = runs[rollout.run_id], tasks[rollout.stored_id]
            rollout.source = origins.get(rollout.pk)
        yield [found[id_] for id_ in batch if id_ in found]


def load_in_batches(ids: Iterable[int]) -> Iterator[list[LoadedRollout]]:
    for batch in rollouts_in_batches(ids):
        steps = trajectories.load_steps(rollout.pk for rollout in batch)
        by_run = defaultdict(list)
        breakdowns = dict[int, Breakdown]()
        for rollout in batch:
            by_run[rollout.run].append(rollout.pk)
        for run, own in by_run.items():
            measured = measurement_arrays.load_measurements(own, run.grader_keys, with_later=False)
            breakdowns |= dict(zip(own, break_down(run.reward.spec, measured), strict=True))
        found = []
        for rollout in batch:
            played = rollout.played(steps[rollout.pk])
            played.stop = Stop(rollout.stop or Stop.ERROR)
            found.append(LoadedRollout(rollout, played, breakdowns[rollout.pk]))
        yield found
