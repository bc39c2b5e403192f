"""Some steps of a training as arrays, and whether a behaviour differs between two stretches."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from environments.trajectory import Stop
from rewards.analysis.advantages import advantages_of_sum
from rewards.analysis.curves import MIN_GROUPS, RolloutMetrics
from rewards.analysis.groups import Groups
from rewards.behaviours import usual
from rewards.behaviours.forecast import Forecaster
from rewards.behaviours.usual import Behaviour
from rewards.combine import Floats
from rewards.measurement import EPSILON
from rewards.spec import Reward


class Stretch:
    """Each array has an entry for each rollout, whether or not its trajectory was kept."""

    def __init__(
        self,
        reward: Reward,
        steps: tuple[int, int],
        groups: Sequence[tuple[str, Sequence[RolloutMetrics]]],
    ) -> None:
        """`steps` are its first and last. Each group comes with its task."""
        self.reward, self.steps = reward, steps
        self._samples = [sample for _, members in groups for sample in members]
        self.groups = Groups(np.repeat(np.arange(len(groups)), [len(m) for _, m in groups]))
        tasks = [task or f"group {number}" for number, (task, _) in enumerate(groups)]
        self._tasks = np.unique(tasks, return_inverse=True)[1][self.groups.of]

    def _column(self, name: str) -> Floats:
        return np.array([getattr(sample, name) for sample in self._samples], dtype=float)

    def _counted(self, values: Floats) -> Floats:
        """Unscored rollouts are left out, so that an outage is no change in the policy."""
        if any(part.role != "metric" for part in self.reward.parts):
            is_left_out = np.isnan(self._column("reward"))
        else:  # a trainer's log may have no total
            is_left_out = np.array([sample.stop == Stop.ERROR for sample in self._samples])
        return np.where(is_left_out, np.nan, values.T).T

    @cached_property
    def flagged(self) -> Floats:
        return self._counted(np.array([bool(sample.flags) for sample in self._samples], float))

    @cached_property
    def behaviours(self) -> dict[str, Behaviour]:
        was_cut_off = np.array([usual.is_cut_off(sample.stop) for sample in self._samples], float)
        others = {
            "length": Behaviour("length", self._counted(self._column("characters"))),
            "cut off": Behaviour("cut_off", self._counted(was_cut_off)),
            "signs of cheating": Behaviour("flag", self.flagged),
        }
        return usual.with_parts(self.reward, self._counted(self._column("values")), others)

    @cached_property
    def outcome(self) -> Floats:
        """From 0 to 1. Where it was skipped, as after a failed gate, it counts as 0."""
        part = self.reward.parts[self.reward.index(str(self.reward.outcome))]
        values = self.scaled(part.name)
        is_skipped = np.isnan(values) & ~np.isnan(self._column("reward"))
        return values if part.grader.kind.is_imported else np.where(is_skipped, 0, values)

    def scaled(self, part: str) -> Floats:
        low, high = self.reward.parts[self.reward.index(part)].range
        return (self.behaviours[part].values - low) / ((high - low) or 1)

    @cached_property
    def forecaster(self) -> Forecaster:
        rewards, names = self._column("reward"), [part.name for part in self.reward.parts]
        paid = np.nan_to_num(self._column("contributions")).T
        terms = np.where(np.isnan(rewards), np.nan, paid)
        advantages = advantages_of_sum(rewards, terms, self.groups, "grpo")
        return Forecaster(rewards, advantages, names, self.groups, self._tasks)

    def means(self, values: Floats) -> Floats:
        """For each group that has values. Attempts at one task are alike, so groups are tested."""
        counts = self.groups.sum(~np.isnan(values))
        return self.groups.sum(np.nan_to_num(values))[counts > 0] / counts[counts > 0]


def is_above_zero(confidence: float, *terms: tuple[float, Floats]) -> bool:
    """Whether a weighted sum of the means of independent samples is, by Welch's test."""
    from scipy.special import stdtrit  # a slow import that workers never need

    fewest = min(len(values) for _, values in terms)
    if fewest < MIN_GROUPS:
        return False
    total = sum(weight * values.mean() for weight, values in terms)
    error = math.sqrt(sum(w**2 * values.var(ddof=1) / len(values) for w, values in terms))
    return bool(total > stdtrit(fewest - 1, confidence) * error + EPSILON)


def has_risen(early: Floats, late: Floats, confidence: float) -> bool:
    return is_above_zero(confidence, (-1, early), (1, late))
