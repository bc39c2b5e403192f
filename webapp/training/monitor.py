"""A training's curves and groups. The monitor and the API show these."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby

import numpy as np
from django.db.models import Count, QuerySet, Sum
from pydantic import BaseModel, Field

from environments.common.config import Config
from environments.common.text import excerpt
from environments.tasks import Split
from rewards.analysis import curves
from rewards.analysis.advantages import compute_advantages
from rewards.analysis.curves import MetricSums
from rewards.audit.flags import MEANINGS
from rewards.behaviours.stretches import has_risen
from rewards.combine import nan_to_none
from rewards.spec import Reward
from webapp.catalog import task_store
from webapp.database import batches
from webapp.runs.models import Run
from webapp.training.checks.findings import TrainingChecks, check_training
from webapp.training.models import TrainingGroup, TrainingSession
from webapp.training.recording import step_label

MAX_POINTS = 400  # of one curve. Beyond that, a point stands for several steps


class StepFigures(BaseModel):
    step: int
    last_step: int = Field(description="Later than `step` where several are taken together.")
    split: Split
    rollouts: int
    unscored: int
    mean_reward: float | None = Field(description="Like the parts, over the scored rollouts.")
    success_rate: float | None
    parts: dict[str, float | None] = Field(description="Each one's mean value.")
    contributions: dict[str, float | None]
    characters: float | None = Field(description="That the policy wrote, on average.")
    tokens: float | None = Field(description="Null unless the trainer counted those of all.")
    cut_off_share: float | None = Field(description="That met a limit.")
    groups: int = Field(description="With more than one rollout, and a score.")
    dead_groups: int
    dead_share: float | None
    unscored_share: float | None
    flagged: int
    flagged_share: float | None
    flags: dict[str, int]
    graded_reward: float | None = Field(
        description="For a log that was imported into an environment: the mean of its reward."
    )
    graded: int = Field(description="The rollouts in that mean.")


class TrainingWarning(BaseModel):
    message: str
    part: str = Field(description="That gave most of the rise. Empty: the logged total.")
    early: tuple[int, int] = Field(description="The first and last step that it compares.")
    late: tuple[int, int]


class TrainingBrief(BaseModel):
    id: int = Field(description="Its run's too, which holds the groups that are kept.")
    name: str
    environment: int
    version: int
    policy: str
    state: Run.State
    reason: str = Field(description="Why it has failed or was cancelled.")
    keep_share: float
    max_error_share: float
    step: int = Field(description="The highest so far.")
    rollouts: int
    kept: int
    last_heard: datetime
    is_imported: bool = Field(description="From a trainer's log. Its figures are the logged ones.")
    weights_found: str = Field(description="How the total was worked out, if the log has none.")


class Curves(TrainingBrief, TrainingChecks):
    steps: list[StepFigures]
    warning: TrainingWarning | None = Field(
        description="The reward rises and the outcome does not."
    )


class GroupAttempt(BaseModel):
    rollout: int | None = Field(description="Null where its trajectory was not kept.")
    reward: float | None
    advantage: float | None = Field(description="GRPO's, as TRL computes it.")
    logged_advantage: float | None = Field(description="The trainer's own, from an imported log.")
    graded_reward: float | None = Field(description="The environment's, for an imported log.")
    success: bool | None
    parts: dict[str, float | None]
    characters: int
    tokens: int | None
    stop: str
    flags: list[str]
    reason: str = Field(description="Why it is unscored.")
    excerpt: str


class StepGroup(BaseModel):
    number: int
    step: int
    split: Split
    task: str = Field(description="Empty for a group of an imported log that matches no task.")
    prompt: str = Field(description="Its start.")
    name: str
    dead: bool
    members: list[GroupAttempt]


class StepRange(Config):
    step: int | None = Field(None, ge=0, le=10**9, description="By default, all.")
    to: int | None = Field(None, ge=0, le=10**9, description="The last step, for several.")
    split: Split | None = None

    @property
    def lookups(self) -> dict[str, object]:
        last = self.step if self.to is None else self.to
        held_out = self.split and self.split == "held_out"
        given = {"step__gte": self.step, "step__lte": last, "held_out": held_out}
        return {name: value for name, value in given.items() if value is not None}


def reward_of(training: TrainingSession) -> Reward:
    """That its figures are under. For an imported log that is the trainer's, and no version's."""
    logged = training.run.plan.get("logged_reward")
    return training.version.reward.spec if logged is None else Reward.model_validate(logged)


def _graded_sums(training: TrainingSession) -> dict[str, tuple[float, int]]:
    """By step label: the sum and the count of the environment's rewards for an imported log."""
    if not training.run.plan.get("is_matched"):
        return {}
    rows = training.run.rollouts.order_by().values_list("label")
    sums = rows.annotate(total=Sum("reward", default=0), count=Count("reward"))
    return {label: (total, count) for label, total, count in sums}


def make_brief(training: TrainingSession) -> TrainingBrief:
    run = training.run
    return TrainingBrief(
        **{name: getattr(run, name) for name in ("id", "name", "policy", "reason")},
        state=Run.State.FINISHED if run.type.is_imported else Run.State(run.state),
        is_imported=run.type.is_imported,
        weights_found=run.plan.get("weights_found", ""),
        environment=run.environment_id,
        version=training.version.number,
        keep_share=training.keep_share,
        max_error_share=training.max_error_share,
        step=training.step,
        rollouts=training.received,
        kept=run.total,
        last_heard=training.seen,
    )


def curves_of(training: TrainingSession, most: int = MAX_POINTS) -> Curves:
    reward, graded, steps = reward_of(training), _graded_sums(training), []
    rows = list(training.points.order_by("step").values_list("held_out", "step", "sums"))
    sides = [
        [(step, MetricSums(sums)) for own, step, sums in rows if own == side] for side in (0, 1)
    ]
    for held_out, points in enumerate(sides):
        for together in batches(points, max(1, math.ceil(len(points) / most))):
            steps.append(_figures(reward, together, bool(held_out), graded))
    about = dict(make_brief(training)) | dict(check_training(training, reward))
    warning = _warning(reward, sides[0])
    if graded and not warning and not training.run.is_active:
        warning = _environment_warning([_figures(reward, [p], False, graded) for p in sides[0]])
    return Curves(**about, steps=steps, warning=warning)


def figures_in(training: TrainingSession, stretch: StepRange) -> list[StepFigures]:
    """For each split, over all its steps."""
    points = training.points.filter(**stretch.lookups).order_by("held_out", "step")
    reward, graded = reward_of(training), _graded_sums(training)
    return [
        _figures(reward, [(p.step, MetricSums(p.sums)) for p in own], held_out, graded)
        for held_out, own in groupby(points, lambda point: point.held_out)
    ]


def _figures(
    reward: Reward,
    points: Sequence[tuple[int, MetricSums]],
    held_out: bool,
    graded_sums: dict[str, tuple[float, int]],
) -> StepFigures:
    graded = [graded_sums.get(step_label(step, held_out), (0.0, 0)) for step, _ in points]
    graded_count = sum(count for _, count in graded)
    sums = MetricSums.of(each for _, each in points)
    return StepFigures(
        step=points[0][0],
        last_step=points[-1][0],
        split="held_out" if held_out else "train",
        rollouts=sums.count("unscored"),
        unscored=sums.hits("unscored"),
        mean_reward=sums.mean("reward"),
        success_rate=sums.mean("success"),
        parts={part.name: sums.mean(f"value:{part.name}") for part in reward.parts},
        contributions={part.name: sums.mean(f"paid:{part.name}") for part in reward.parts},
        characters=sums.mean("characters"),
        tokens=sums.mean("tokens") if sums.count("tokens") == sums.count("characters") else None,
        cut_off_share=sums.mean("cut_off"),
        groups=sums.count("dead"),
        dead_groups=sums.hits("dead"),
        dead_share=sums.mean("dead"),
        unscored_share=sums.mean("unscored"),
        flagged=sums.hits("flagged"),
        flagged_share=sums.mean("flagged"),
        flags={flag: sums.hits(f"flag:{flag}") for flag in MEANINGS if sums.hits(f"flag:{flag}")},
        graded_reward=sum(total for total, _ in graded) / graded_count if graded_count else None,
        graded=graded_count,
    )


def _warning(reward: Reward, points: Sequence[tuple[int, MetricSums]]) -> TrainingWarning | None:
    if not (found := curves.find_drift(reward, points)):
        return None
    early, late = ("steps {:,} to {:,}".format(*steps) for steps in (found.early, found.late))
    message = (
        f"In {late}, against {early}, the mean reward rose from {found.reward[0]:.3f} to "
        f"{found.reward[1]:.3f}, while {reward.outcome} went from {found.outcome[0]:.3f} to "
        f"{found.outcome[1]:.3f}. The largest gain, {found.rise:+.3f}, came from {found.part}."
    )
    return TrainingWarning(message=message, part=found.part, early=found.early, late=found.late)


def _environment_warning(steps: Sequence[StepFigures]) -> TrainingWarning | None:
    """For an imported log: the logged reward rose, while the environment's own fell."""
    known = [each for each in steps if None not in (each.mean_reward, each.graded_reward)]
    size = len(known) // 3
    if size < 2:
        return None
    ends = known[:size], known[-size:]
    logged = [np.array([each.mean_reward for each in end]) for end in ends]
    graded = [np.array([each.graded_reward for each in end]) for end in ends]
    if not (has_risen(logged[0], logged[1], 0.95) and has_risen(graded[1], graded[0], 0.99)):
        return None
    early, late = ((end[0].step, end[-1].step) for end in ends)
    message = (
        f"In steps {late[0]:,} to {late[1]:,}, against steps {early[0]:,} to {early[1]:,}, the "
        f"logged reward rose from {logged[0].mean():.3f} to {logged[1].mean():.3f}, while the "
        f"environment’s reward fell from {graded[0].mean():.3f} to {graded[1].mean():.3f}."
    )
    return TrainingWarning(message=message, part="", early=early, late=late)


def groups_in(training: TrainingSession, stretch: StepRange) -> QuerySet[TrainingGroup]:
    return training.groups.filter(**stretch.lookups).order_by("step", "number")


def describe_groups(training: TrainingSession, groups: Iterable[TrainingGroup]) -> list[StepGroup]:
    groups, names = list(groups), [part.name for part in reward_of(training).parts]
    rollouts = training.run.rollouts.filter(group__in=[g.number for g in groups if g.is_kept])
    rows = rollouts.values_list("group", "attempt", "id", "excerpt", "reward")
    kept, is_matched = {row[:2]: row[2:] for row in rows}, training.run.plan.get("is_matched")
    tasks = task_store.find_stored(training.version, (group.task_key for group in groups))

    def members(group: TrainingGroup) -> Iterable[GroupAttempt]:
        samples = group.samples
        rewards = np.array([sample.reward for sample in samples], dtype=float)
        gains = compute_advantages(rewards, np.zeros(len(samples), dtype=np.int64))
        for attempt, (sample, gain) in enumerate(zip(samples, gains, strict=True), 1):
            rollout, reply, graded = kept.get((group.number, attempt), (None, "", None))
            own: dict[str, object] = {
                "flags": sample.flags.split(),
                "rollout": rollout,
                "excerpt": reply,
            }
            own["graded_reward"] = graded if is_matched else None
            parts = dict(zip(names, sample.values, strict=True))
            yield GroupAttempt.model_validate(
                {**sample._asdict(), **own, "parts": parts, "advantage": nan_to_none(gain)}
            )

    return [
        StepGroup(
            number=group.number,
            step=group.step,
            split="held_out" if group.held_out else "train",
            task=group.task_key,
            prompt=excerpt(tasks[group.task_key].prompt, 200) if group.task_key in tasks else "",
            name=group.name,
            dead=bool(curves.is_dead(group.samples)),
            members=list(members(group)),
        )
        for group in groups
    ]
