"""The questions that the miner is asked: what is paid, what goes with failure, and what changed."""

from dataclasses import dataclass

import numpy as np

from rewards.analysis.groups import Groups, Ints
from rewards.behaviours.mining import Discovery, Miner
from rewards.behaviours.pattern_table import PatternTable
from rewards.combine import Flags, Floats
from rewards.measurement import EPSILON

MIN_COMPARED = 0.3  # of the rollouts must have a rival in their stratum, or all are one stratum
_BENDS = (0.1, 0.9)  # quantiles of the length
_LEAST_SPREAD = 0.3  # of the usual one. Scaling up less than that would scale up misfit


@dataclass(frozen=True)
class MinedRollouts:
    """Each array has an entry for each row of the table."""

    table: PatternTable
    groups: Ints
    tasks: Ints
    lengths: Floats

    def paid_beyond_outcome(self, rewards: Floats, outcome: Floats) -> list[Discovery]:
        """What the reward pushes among rollouts that have the same outcome, and a like length.

        Length is a behaviour of its own, and a long reply holds more of every phrase.
        """
        scored, known = ~np.isnan(rewards), np.nan_to_num(outcome)
        levels = np.unique(known, return_inverse=True)[1]
        is_graded = levels.max(initial=0) > 2  # so few would have the very same outcome
        strata = self.groups if is_graded else self.groups * 3 + levels
        miner = Miner(self.table, strata, self.tasks, scored)
        # So that strata with large differences do not drown the others, as in GRPO.
        scale = _inverse_spread(rewards, miner.strata)
        explaining = [known, *_curves_of(self.lengths), known * self.lengths]
        return miner.mine(rewards * scale, [each * scale for each in explaining])

    def going_with_success(self, success: Floats, only_failure: bool = False) -> list[Discovery]:
        """Positive where successes show it more, or with `only_failure` where failures do."""
        usable = ~np.isnan(success)
        miner = Miner(self.table, _strata_for(success, self.groups), self.tasks, usable)
        return miner.mine(-success, only_up=True) if only_failure else miner.mine(success)

    def changed(self, times: Floats) -> list[Discovery]:
        """Positive where later rollouts show it more. Where tasks come again, each meets itself."""
        strata = _strata_for(times, self.tasks)
        return Miner(self.table, strata, self.tasks, ~np.isnan(times)).mine(times)


def _strata_for(signal: Floats, wanted: Ints) -> Ints:
    """`wanted`, where the signal differs within enough of them. Or else one stratum."""
    groups = Groups(wanted)
    differs: Flags = (groups.highest(signal) > groups.lowest(signal))[groups.of]
    return wanted if len(wanted) and differs.mean() >= MIN_COMPARED else np.zeros_like(wanted)


def _inverse_spread(values: Floats, groups: Groups) -> Floats:
    """For each rollout, 1 over its group's standard deviation, up to a limit."""
    counts = groups.sum(~np.isnan(values))
    spread = np.sqrt(groups.sum(groups.centred(values) ** 2) / np.maximum(counts - 1, 1))
    if not (differs := spread > EPSILON).any():
        return np.zeros(len(values))
    least = _LEAST_SPREAD * np.sqrt(np.mean(spread[differs] ** 2))
    inverse: Floats = 1 / np.maximum(spread, least)[groups.of]
    return inverse


def _curves_of(lengths: Floats) -> list[Floats]:
    """Their weighted sums come close to any usual reward for length, such as one with a cap."""
    bends = np.quantile(lengths, _BENDS) if len(lengths) else lengths
    return [lengths, np.log1p(lengths), *(np.maximum(lengths, bend) for bend in bends)]
