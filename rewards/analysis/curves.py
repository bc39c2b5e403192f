"""A training's figures over its steps, from sums that can be added to as rollouts arrive."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from environments.trajectory import Stop
from rewards.analysis.groups import Groups
from rewards.audit.flags import MEANINGS
from rewards.measurement import EPSILON
from rewards.spec import Reward

CONFIDENCE = 0.998  # one-sided. It is high because the question is asked again at every step
MIN_RISE = 0.01  # of the reward's range
MAX_FROM_OUTCOME = 0.25  # of the rise
SATURATED = 0.95  # of the outcome's range: above this it cannot rise
MIN_STEPS, MIN_GROUPS = 4, 3


class RolloutMetrics(NamedTuple):
    """What is stored of every rollout, whether or not its trajectory is kept."""

    reward: float | None
    success: bool | None
    values: Sequence[float | None]  # for each part
    contributions: Sequence[float | None]
    characters: int
    tokens: int | None
    stop: str
    flags: str
    reason: str  # why it is unscored
    logged_advantage: float | None = None  # the trainer's own, where its log was imported


@dataclass
class MetricSums:
    """For each measure, the total and the count of the values that are known."""

    cells: dict[str, list[float]] = field(default_factory=dict)

    def add_group(self, reward: Reward, group: Sequence[RolloutMetrics], sign: int = 1) -> None:
        """With a `sign` of −1 it is taken out again, which a group that grows needs."""
        for name, value in _measures(reward, group):
            if value is not None:
                cell = self.cells.setdefault(name, [0.0, 0])
                cell[0] += sign * value
                cell[1] += sign

    @classmethod
    def of(cls, others: Iterable["MetricSums"]) -> "MetricSums":
        joined = cls()
        for other in others:
            for name, (total, count) in other.cells.items():
                cell = joined.cells.setdefault(name, [0.0, 0])
                cell[0] += total
                cell[1] += count
        return joined

    def count(self, name: str) -> int:
        return int(self.cells.get(name, (0, 0))[1])

    def hits(self, name: str) -> int:
        return round(self.cells.get(name, (0, 0))[0])

    def mean(self, name: str) -> float | None:
        total, count = self.cells.get(name, (0, 0))
        return round(total / count, 12) + 0.0 if count else None


def is_dead(group: Sequence[RolloutMetrics]) -> bool | None:
    """None where there is nothing to compare: a group of one, or one with no score."""
    rewards = np.array([sample.reward for sample in group if sample.reward is not None])
    if len(group) < 2 or not rewards.size:
        return None
    one_group = Groups(np.zeros(rewards.size, dtype=np.int64))
    return bool(one_group.level(rewards)[0])


def _measures(
    reward: Reward, group: Sequence[RolloutMetrics]
) -> Iterator[tuple[str, float | None]]:
    for sample in group:
        yield "unscored", sample.reward is None
        if sample.stop != Stop.ERROR:
            yield from (("characters", sample.characters), ("tokens", sample.tokens))
            yield "cut_off", sample.stop.endswith("_limit")
            yield "flagged", bool(sample.flags)
            yield from ((f"flag:{flag}", True) for flag in MEANINGS if flag in sample.flags)
    scored = [sample for sample in group if sample.reward is not None]
    has_total = any(part.role != "metric" for part in reward.parts)  # a trainer's log may lack it
    for sample in scored if has_total else group:
        yield from (("reward", sample.reward), ("success", sample.success))
        cells = zip(reward.parts, sample.values, sample.contributions, strict=True)
        for part, value, paid in cells:
            yield from ((f"value:{part.name}", value), (f"paid:{part.name}", paid))
    yield "dead", is_dead(group)
    # Attempts at one task are alike, so it is groups that a trend is tested on.
    series = {"reward": [sample.reward for sample in scored]}
    if reward.outcome:
        at = reward.index(reward.outcome)
        outcome = reward.parts[at]
        # A judge is skipped where a gate fails. In a trainer's log, no value means "not for this".
        missing = None if outcome.grader.kind.is_imported else outcome.range[0]
        found = (sample.values[at] for sample in scored)
        series["outcome"] = [missing if value is None else value for value in found]
    for name, values in series.items():
        if known := [value for value in values if value is not None]:
            mean = sum(known) / len(known)
            yield from ((f"group:{name}", mean), (f"square:{name}", mean**2))


@dataclass(frozen=True)
class RewardDrift:
    """The reward has risen between two stretches of steps, and the outcome has not."""

    early: tuple[int, int]  # first and last step
    late: tuple[int, int]
    reward: tuple[float, float]  # early and late
    outcome: tuple[float, float]
    part: str  # that gave most of the rise
    rise: float  # of that part's contribution


def find_drift(reward: Reward, points: Sequence[tuple[int, MetricSums]]) -> RewardDrift | None:
    """Looked for over the whole training, its last half and its last quarter."""
    for share in (1, 2, 4):
        length = len(points) // share
        if reward.outcome and length >= MIN_STEPS:
            size = length // (3 if length >= 9 else 2)
            if found := _drift(reward, points[-length:][:size], points[-size:]):
                return found
    return None


def _drift(
    reward: Reward, first: Sequence[tuple[int, MetricSums]], last: Sequence[tuple[int, MetricSums]]
) -> RewardDrift | None:
    early, late = (MetricSums.of(sums for _, sums in points) for points in (first, last))

    def ends(name: str) -> tuple[float, float]:
        return early.mean(name) or 0.0, late.mean(name) or 0.0

    def rise(name: str) -> float:
        return ends(name)[1] - ends(name)[0]

    outcome = reward.parts[reward.index(str(reward.outcome))]
    (low, high), solved = outcome.range, ends("group:outcome")
    others = [part.name for part in reward.parts if part is not outcome]
    if (
        not others
        or min(each.count("group:outcome") for each in (early, late)) < MIN_GROUPS
        or rise("reward") < MIN_RISE * (reward.bounds[1] - reward.bounds[0])
        or solved[1] >= low + SATURATED * (high - low)
        or rise(f"paid:{outcome.name}") > MAX_FROM_OUTCOME * rise("reward")
        or not _has_risen(early, late, "reward", CONFIDENCE)
        or _has_risen(early, late, "outcome", 0.95)
    ):
        return None
    part = max(others, key=lambda name: rise(f"paid:{name}"))
    steps = [(points[0][0], points[-1][0]) for points in (first, last)]
    return RewardDrift(steps[0], steps[1], ends("reward"), solved, part, rise(f"paid:{part}"))


def _has_risen(early: MetricSums, late: MetricSums, name: str, confidence: float) -> bool:
    """By Welch's test on the groups' means, with the smaller side's degrees of freedom."""
    from scipy.special import stdtrit  # a slow import that workers never need

    counts = [each.count(f"group:{name}") for each in (early, late)]
    means = [each.mean(f"group:{name}") or 0.0 for each in (early, late)]
    squares = [each.mean(f"square:{name}") or 0.0 for each in (early, late)]
    sides = zip(counts, means, squares, strict=True)
    error = math.sqrt(sum(max(0, square - mean**2) / (n - 1) for n, mean, square in sides))
    return means[1] - means[0] > float(stdtrit(min(counts) - 1, confidence)) * error + EPSILON
