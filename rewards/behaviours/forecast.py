"""Which way a reward pushes each behaviour, from stored rollouts and with no training.

A behaviour is any number for each rollout. NaN stands for unknown.
"""

import math
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from rewards.analysis.advantages import Advantages
from rewards.analysis.groups import Groups, Ints
from rewards.analysis.statistics import t_quantile
from rewards.combine import Flags, Floats
from rewards.measurement import EPSILON

MOST_GROUPS = 0.8
MIN_TASKS = 5  # that push it at all. With fewer, no direction is beyond noise

Direction = Literal["up", "down", "unclear", "none"]


class BehaviourForecast(BaseModel):
    now: float | None = Field(description="Its mean over the scored rollouts.")
    push: float | None = Field(description="The mean over groups of mean advantage × behaviour.")
    interval: tuple[float, float] | None = Field(description="95%, for the push, over tasks.")
    direction: Direction = Field(description="“none” where it never differs with the reward.")
    push_by_part: dict[str, float] = Field(description="They sum to the push.")
    best_of: dict[str, float] = Field(
        description="By n: its expected value if the best of n by reward is kept, over the groups "
        "that have n scored rollouts."
    )
    spread: float = Field(description="Its standard deviation, to compare pushes by.")

    @property
    def strength(self) -> float:
        return abs(self.push or 0) / self.spread if self.spread else 0.0

    @property
    def is_clear(self) -> bool:
        return self.direction in ("up", "down")

    @property
    def source(self) -> str:
        """The part that gives most of the push."""
        sign = math.copysign(1, self.push or 0)
        return max(self.push_by_part, key=lambda name: sign * self.push_by_part[name], default="")


class Forecaster:
    """For one reward on one set of rollouts. What all behaviours share is worked out once."""

    def __init__(
        self, rewards: Floats, advantages: Advantages, parts: list[str], groups: Groups, tasks: Ints
    ) -> None:
        """`parts` names the rows of the advantages' shares. `tasks` numbers each rollout's task."""
        self.rewards, self.groups, self.parts = rewards, groups, parts
        self.scored = ~np.isnan(rewards)
        self.sizes = groups.sum(self.scored).astype(np.int64)  # in scored rollouts
        self.task_of_group = tasks[groups.first]
        # verl gives a group of one its reward as its advantage, which would push everything up.
        self._per_member = groups.spread((self.sizes > 1) / np.maximum(self.sizes, 1))
        self._weights = np.where(self.scored, advantages.totals, 0.0) * self._per_member
        self._shares = advantages.shares

    @cached_property
    def group_counts(self) -> dict[str, int]:
        """By n, the groups that have so many scored rollouts."""
        at_least = np.cumsum(np.bincount(self.sizes)[::-1])[::-1]
        return {str(n): int(at_least[n]) for n in range(2, len(at_least))}

    @property
    def comparable_sizes(self) -> list[str]:
        """The n that most groups reach. Beyond them, best of n would be about other tasks."""
        least = MOST_GROUPS * np.count_nonzero(self.sizes)
        return [n for n, count in self.group_counts.items() if count >= least]

    def forecast(self, behaviour: Floats) -> BehaviourForecast:
        known = self.scored & ~np.isnan(behaviour)
        if not known.any():
            nothing = {"now": None, "push": None, "interval": None, "spread": 0}
            return BehaviourForecast(**nothing, direction="none", push_by_part={}, best_of={})
        values, has_values = self._filled(behaviour, known)
        pushes = self.groups.sum(self._weights * values)[has_values]
        by_part = self._shares @ (values * self._per_member) / len(pushes)
        interval, direction = _judged(pushes, self.task_of_group[has_values])
        seen = behaviour if known.all() else behaviour[known]
        return BehaviourForecast(
            now=seen.mean(),
            push=pushes.mean() + 0.0,
            interval=interval,
            direction=direction,
            push_by_part=dict(zip(self.parts, (by_part + 0.0).tolist(), strict=True)),
            best_of=self._best_of(values, has_values),
            spread=seen.std(),
        )

    def peak(self, behaviour: Floats) -> str | None:
        """The n, from 1, after which the best of n falls beyond noise.

        Every n is about the same groups here, or else a fall might only be a change of tasks.
        """
        if not self.comparable_sizes:
            return None
        largest = int(self.comparable_sizes[-1])
        values, has_values = self._filled(behaviour, self.scored & ~np.isnan(behaviour))
        curves = np.zeros((self.groups.count, largest))
        for size, (members, lowest, past) in self._ranks.items():
            if size >= largest:
                ties = np.arange(len(members)) // size * size + lowest
                by_rank = np.bincount(ties, values[members])[ties] / (past - lowest)
                chances = _chances_of_rank(size)[:largest]
                curves[self.sizes == size] = by_rank.reshape(-1, size) @ chances.T
        if not (kept := has_values & (self.sizes >= largest)).any():
            return None
        best = int(curves[kept].mean(axis=0).round(12).argmax())
        falls = curves[kept, best] - curves[kept, -1]
        return str(best + 1) if _judged(falls, self.task_of_group[kept])[1] == "up" else None

    def group_pushes(self, behaviour: Floats) -> Floats:
        values, _ = self._filled(behaviour, self.scored & ~np.isnan(behaviour))
        return self.groups.sum(self._weights * values)

    def _filled(self, behaviour: Floats, known: Flags) -> tuple[Floats, Flags]:
        """An unknown value counts as its group's mean, so that it pushes neither way."""
        if known.all():
            return behaviour, self.sizes > 0
        values, counts = np.where(known, behaviour, 0.0), self.groups.sum(known)
        means = (self.groups.sum(values) / np.maximum(counts, 1))[self.groups.of]
        return np.where(known, values, means * self.scored), counts > 0

    def _best_of(self, values: Floats, has_values: Flags) -> dict[str, float]:
        """Rollouts that tie share the ranks that they take, so each rank gets their mean."""
        sums, counts = np.zeros((2, self.sizes.max() + 1))
        for size, (members, lowest, past) in self._ranks.items():
            shared = values[members] / (past - lowest)
            steps = np.bincount(lowest, shared, size + 1) - np.bincount(past, shared, size + 1)
            sums[1 : size + 1] += _chances_of_rank(size) @ np.cumsum(steps)[:size]
            counts[1 : size + 1] += np.count_nonzero(has_values & (self.sizes == size))
        return {str(n): float(sums[n] / counts[n]) for n in range(2, len(sums)) if counts[n]}

    @cached_property
    def _ranks(self) -> dict[int, tuple[Ints, Ints, Ints]]:
        """By group size: its rollouts, and the first rank of each one's tie and the one past it."""
        in_order = self.groups.order[self.scored[self.groups.order]]
        starts, found = np.cumsum(self.sizes) - self.sizes, {}
        for size in np.unique(self.sizes[self.sizes > 1]).tolist():
            members = in_order[starts[self.sizes == size][:, None] + np.arange(size)]
            members = np.take_along_axis(members, self.rewards[members].argsort(axis=1), axis=1)
            begins_tie = np.ones(members.shape, dtype=bool)
            begins_tie[:, 1:] = np.diff(self.rewards[members], axis=1) > EPSILON
            firsts = np.flatnonzero(begins_tie)
            lengths = np.diff(firsts, append=members.size)
            lowest = np.repeat(firsts % size, lengths)
            found[size] = members.ravel(), lowest, lowest + np.repeat(lengths, lengths)
        return found


@lru_cache(maxsize=64)
def _chances_of_rank(size: int) -> Floats:
    """A row for each n from 1: the chance that each rank, from the lowest, is the best of n."""
    drawn, below = np.arange(size)[:, None], np.arange(size + 1)
    all_below = np.cumprod(np.maximum(below - drawn, 0) / (size - drawn), axis=0)
    return np.diff(all_below, axis=1)


def _judged(pushes: Floats, tasks: Ints) -> tuple[tuple[float, float] | None, Direction]:
    """The interval of their mean, clustered by task, and whether that is beyond noise."""
    mean, sizes, sums = float(pushes.mean()), np.bincount(tasks), np.bincount(tasks, pushes)
    count = int(np.count_nonzero(sizes))
    is_idle = not (np.abs(pushes) > EPSILON).any()
    if count < 2:
        return None, "none" if is_idle else "unclear"
    error = math.sqrt(count / (count - 1) * ((sums - mean * sizes) ** 2).sum()) / len(pushes)
    margin = t_quantile(count - 1) * error
    is_clear = abs(mean) > margin and np.count_nonzero(np.abs(sums) > EPSILON) >= MIN_TASKS
    direction: Direction = ("up" if mean > 0 else "down") if is_clear else "unclear"
    return (mean - margin, mean + margin), "none" if is_idle else direction
