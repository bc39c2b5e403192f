"""Storing a trainer's scored rollouts: every one in the sums, and some groups whole."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import F

from environments.common import jsondata
from environments.common.caching import unlocked_cached_property
from environments.common.text import excerpt
from environments.trajectory import Stop, Trajectory
from rewards.analysis.curves import MetricSums, RolloutMetrics
from rewards.breakdown import Breakdown
from webapp.catalog.models import StoredTask
from webapp.database import batches, insert_rows, update_rows
from webapp.runs.launch import control
from webapp.runs.launch.launching import MAX_IN_GROUP, MAX_ROLLOUTS
from webapp.runs.models import Run
from webapp.runs.storage.writer import (
    FinishedRollout,
    RolloutOutcome,
    RolloutPlace,
    RolloutWriter,
    describe_outcome,
)
from webapp.training.models import StepMetrics, TrainingGroup, TrainingSession

_GROUP = ("training_id", "number", "step", "held_out", "task_key", "name", "is_kept")


@dataclass
class ScoredAttempt:
    stored: StoredTask
    name: str  # of its group
    trajectory: Trajectory
    result: Breakdown
    log: str = ""
    seed: int | None = None  # in place of the training's
    group: TrainingGroup | None = None  # once it is recorded
    attempt: int = 0
    rollout: int | None = None

    @property
    def graded(self) -> Breakdown | None:
        return None if self.trajectory.stop == Stop.ERROR else self.result

    @unlocked_cached_property
    def outcome(self) -> RolloutOutcome:
        return describe_outcome(self.trajectory, self.graded, self.log, self.stored.task)

    @unlocked_cached_property
    def sample(self) -> RolloutMetrics:
        outcome, parts = self.outcome, self.result.parts
        return RolloutMetrics(
            outcome.reward,
            outcome.success,
            [part.value for part in parts],
            [part.contribution for part in parts],
            outcome.characters,
            outcome.output_tokens,
            outcome.stop,
            outcome.flags,
            excerpt(outcome.reason, 200),
        )


def record(
    training: TrainingSession,
    together: Sequence[Sequence[ScoredAttempt]],
    step: int | None,
    size: int | None,
) -> None:
    """In a transaction that holds `training`. Each of `together` belongs to one group.

    They join an earlier group of their step, task and name until that has `size` members.
    """
    steps = _steps(training, together, step)
    rows = _TouchedRows(training, steps, {arrivals[0].stored.key for arrivals in together})
    for arrivals, own_step in zip(together, steps, strict=True):
        rows.place(arrivals, own_step, size or MAX_IN_GROUP)
    rows.save()
    everyone = [arrival for arrivals in together for arrival in arrivals]
    _store(training.run, [each for each in everyone if each.group and each.group.is_kept], everyone)
    training.received += len(everyone)
    training.save(update_fields=["received", "group_count", "step", "unnumbered"])


def _steps(
    training: TrainingSession, together: Sequence[Sequence[ScoredAttempt]], step: int | None
) -> list[int]:
    """Where we count them, held-out rollouts belong to the latest step and start none."""
    steps, following = [], training.step + 1
    for arrivals in together:
        own = training.step if step is None else step
        if step is None and arrivals[0].stored.split != "held_out":
            per_step = training.rollouts_per_step
            own = training.unnumbered // per_step + 1 if per_step else following
            training.unnumbered += len(arrivals)
        training.step = max(training.step, own)
        steps.append(own)
    return steps


class _TouchedRows:
    """The groups and points that one request touches."""

    def __init__(self, training: TrainingSession, steps: list[int], tasks: set[str]) -> None:
        self.training, self.reward = training, training.version.reward.spec
        span = min(steps), max(steps)
        self.points = {(p.step, p.held_out): p for p in training.points.filter(step__range=span)}
        self.latest = {
            (group.step, group.task_key, group.name): group
            for batch in batches(tasks if self.points and not self.reward.reads_groups else ())
            for group in training.groups.filter(step__range=span, task_key__in=batch).order_by("id")
        }
        self.touched: dict[int, TrainingGroup] = {}
        self.opened: dict[tuple[int, bool], list[TrainingGroup]] = defaultdict(list)
        self.has_room = Run.objects.filter(pk=training.pk, total__lt=MAX_ROLLOUTS).exists()

    def place(self, arrivals: Sequence[ScoredAttempt], step: int, size: int) -> None:
        stored, name = arrivals[0].stored, arrivals[0].name
        where = {"training": self.training, "step": step, "held_out": stored.split == "held_out"}
        point = self.points.setdefault((step, stored.split == "held_out"), StepMetrics(**where))
        for arrival in arrivals:
            group = self.latest.get((step, stored.key, name))
            if not group or len(group.members) >= size:
                group = TrainingGroup(**where, task_key=stored.key, name=name, members=[])
                self.latest[step, stored.key, name] = self._opened(group, point)
            if group.number not in self.touched:
                MetricSums(point.sums).add_group(self.reward, group.samples, -1)
                self.touched[group.number] = group
            group.members.append(arrival.sample)
            arrival.group, arrival.attempt = group, len(group.members)

    def _opened(self, group: TrainingGroup, point: StepMetrics) -> TrainingGroup:
        """Kept groups are spread evenly over a point's, in other places at each step."""
        self.training.group_count += 1
        point.group_count += 1
        share, count = self.training.keep_share, point.group_count
        due = [math.floor(n * share + _phase(point)) for n in (count - 1, count)]
        group.number, group.is_kept = self.training.group_count, self.has_room and due[1] > due[0]
        self.opened[point.step, point.held_out].append(group)
        return group

    def save(self) -> None:
        for place, new in self.opened.items():  # every point has a group to replay
            point, may_keep = self.points[place], self.has_room and self.training.keep_share
            if may_keep and not point.pk and not any(group.is_kept for group in new):
                new[int(_phase(point) * len(new))].is_kept = True
        groups = self.touched.values()
        for group in groups:
            MetricSums(self.points[group.step, group.held_out].sums).add_group(
                self.reward, group.samples
            )
        for place in {(group.step, group.held_out) for group in groups}:
            self.points[place].save()
        update_rows(
            TrainingGroup, ["members"], ((jsondata.dump(g.members), g.pk) for g in groups if g.pk)
        )
        added = (
            (*(getattr(group, name) for name in _GROUP), jsondata.dump(group.members))
            for group in groups
            if not group.pk
        )
        insert_rows(TrainingGroup, (*_GROUP, "members"), added)


def _phase(point: StepMetrics) -> float:
    """From 0 to 1, and evenly spread over any regular choice of steps."""
    return point.step * (math.sqrt(5) - 1) / 2 % 1


def _store(run: Run, kept: Sequence[ScoredAttempt], everyone: Sequence[ScoredAttempt]) -> None:
    writer = RolloutWriter(run.pk)
    for each in kept:
        finished = FinishedRollout(each.stored.pk, each.trajectory, each.graded, each.outcome)
        writer.add(_place(each), finished)
    for each, rollout_id in zip(kept, writer.write(), strict=True):
        each.rollout = rollout_id
    tokens = sum(step.tokens for each in everyone for step in each.trajectory.steps)
    control.touch(
        Run.objects.filter(pk=run.pk),
        **writer.counter_changes(),
        tokens_spent=F("tokens_spent") + tokens,
    )


def step_label(step: int, held_out: bool) -> str:
    """That the step's rollouts have in the training's run."""
    return f"step {step}, held out" if held_out else f"step {step}"


def _place(arrival: ScoredAttempt) -> RolloutPlace:
    group, stored = arrival.group, arrival.stored
    assert group
    label = step_label(group.step, group.held_out)
    return RolloutPlace(stored.pk, stored.key, group.number, arrival.attempt, label, arrival.seed)
