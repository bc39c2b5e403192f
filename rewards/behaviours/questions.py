"""The questions that the miner is asked: what is paid, what goes with failure, and what changed."""

from dataclasses import dataclass

import numpy as np

from rewards.analysis.groups import Groups, Ints
from rewards.behaviours.mining import Discovery, Miner
from rewards.behaviours.pattern_table import PatternTable
from rewards.combine import Flags, Floats

MIN_COMPARED = 0.3  # of the rollouts must have a rival in their stratum, or all are one stratum


@dataclass(frozen=True)
class MinedRollouts:
    """Each array has an entry for each row of the table."""

    table: PatternTable
    groups: Ints
    tasks: Ints
    lengths: Floats

    def paid_beyond_outcome(self, advantages: Floats, outcome: Floats) -> list[Discovery]:
        """What the reward pushes among rollouts that have the same outcome, and a like length.

        Length is a behaviour of its own, and a long reply holds more of every phrase.
        """
        scored, known = ~np.isnan(advantages), np.nan_to_num(outcome)
        levels = np.unique(known, return_inverse=True)[1]
        is_graded = levels.max(initial=0) > 2  # so few would have the very same outcome
        strata = self.groups if is_graded else self.groups * 3 + levels
        lengths = [
            self.lengths,
            np.log1p(self.lengths),
            _standardised(self.lengths, Groups(strata)),
        ]
        miner = Miner(self.table, strata, self.tasks, scored)
        return miner.mine(advantages, [known, *lengths])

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


def _standardised(values: Floats, groups: Groups) -> Floats:
    """Standard scores within each group. That is how an advantage follows a reward for length."""
    centred = groups.centred(values)
    spread = np.sqrt(groups.sum(centred**2) / np.maximum(groups.sizes - 1, 1))[groups.of]
    return np.divide(centred, spread, np.zeros(len(values)), where=spread > 0)
