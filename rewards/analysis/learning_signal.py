"""What a reward teaches on given rollouts, and how that differs between two rewards."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from rewards.analysis.advantages import Advantages, Method, advantages_by_part
from rewards.analysis.groups import Groups, Ints
from rewards.combine import CombinedRewards, Flags, Floats, ValueMatrix, combine
from rewards.measurement import EPSILON
from rewards.spec import Part, Reward


@dataclass(frozen=True, eq=False)
class RolloutBatch:
    """What is known of the rollouts, whatever the reward."""

    groups: Groups
    lengths: Floats
    tool_calls: Ints
    was_cut_off: Flags


@dataclass(frozen=True)
class LearningSignal:
    reward: Reward
    matrix: ValueMatrix
    batch: RolloutBatch
    method: Method = "grpo"
    crediting: frozenset[str] = frozenset()  # the parts that credit single steps

    @cached_property
    def combined(self) -> CombinedRewards:
        return combine(self.reward, self.matrix)

    @cached_property
    def advantages(self) -> Advantages:
        return advantages_by_part(self.reward, self.combined, self.batch.groups, self.method)

    @cached_property
    def scored(self) -> Flags:
        return ~np.isnan(self.combined.totals)

    @property
    def outcome(self) -> Part | None:
        name = self.reward.outcome
        return self.reward.parts[self.reward.index(name)] if name else None

    @cached_property
    def signs(self) -> Floats:
        totals = self.advantages.totals
        return np.where(np.abs(totals) <= EPSILON, 0, np.sign(totals))

    @cached_property
    def live(self) -> Flags:
        """For each group: whether it has a signal."""
        return self.batch.groups.any(self.scored) & ~self.advantages.dead

    @cached_property
    def pull(self) -> Floats:
        """By part, then group: how far the part's share goes the way of the whole advantage."""
        totals, groups = np.where(self.scored, self.advantages.totals, 0.0), self.batch.groups
        pulls = [groups.sum(share * totals) for share in self.advantages.shares]
        return np.array(pulls).reshape(len(pulls), groups.count) * self.live

    @cached_property
    def signal(self) -> Floats:
        """By part: the sizes of its shares, summed. A share counts whichever way it points."""
        in_live_group = self.batch.groups.spread(self.live).astype(float)
        return np.array([np.abs(share) @ in_live_group for share in self.advantages.shares])

    @cached_property
    def deciders(self) -> Ints:
        """For each group, the part that pulls hardest, or -1 where there is no signal."""
        if not self.reward.parts:
            return np.full(self.batch.groups.count, -1)
        return np.where(self.live, self.pull.round(12).argmax(axis=0), -1)

    @cached_property
    def quality(self) -> Floats:
        """The outcome's value, or its lowest where a gate or its condition fails."""
        if not self.outcome:
            return np.full(len(self.scored), np.nan)
        index, found = self.reward.index(self.outcome.name), self.combined
        is_void = found.gated | (found.applies[:, index] == 0)
        values = np.where(is_void, self.outcome.range[0], found.values[:, index])
        return np.where(self.scored, values, np.nan)

    @cached_property
    def is_continuous(self) -> bool:
        """Whether failures differ in their outcome, so that some should be pushed up."""
        failures = self.quality[self.combined.success == 0]
        return bool(failures.size and np.ptp(failures) > EPSILON)

    @cached_property
    def pushed_up(self) -> Flags:
        """Failures with a positive advantage."""
        found: Flags = (self.combined.success == 0) & (self.signs > 0)
        return found

    @cached_property
    def outranked(self) -> Ints:
        """For each rollout, one with a better outcome and a lower advantage, or -1."""
        return self.batch.groups.overtaken(self.quality, self.advantages.totals)

    def correlations(self) -> tuple[Floats, Floats]:
        """Pearson's, of the parts' values and then length: over all, and within groups.

        Each pair uses the scored rollouts that have both figures. NaN where one does not vary.
        """
        worst = tuple(part.worst for part in self.reward.parts)
        return _correlations(self.matrix, self.batch, worst, self.scored.tobytes())


@lru_cache(maxsize=2)  # moving a weight changes none of this
def _correlations(
    matrix: ValueMatrix, batch: RolloutBatch, worst: tuple[float, ...], scored: bytes
) -> tuple[Floats, Floats]:
    rows = np.vstack([matrix.filled(worst).T, batch.lengths])
    known = ~np.isnan(rows) & np.frombuffer(scored, bool)
    size, groups = len(rows), batch.groups
    found = np.full((2, size, size), np.nan)
    kinds: dict[bytes, list[int]] = {}  # the rows that are known for the same rollouts
    for index, mask in enumerate(known):
        kinds.setdefault(np.packbits(mask).tobytes(), []).append(index)
    alike = list(kinds.values())
    for place, some in enumerate(alike):
        for others in alike[place:]:
            chosen, both = sorted({*some, *others}), known[some[0]] & known[others[0]]
            if both.any():
                values = np.where(both, rows[chosen], 0)
                overall = (values - values.sum(axis=1, keepdims=True) / both.sum()) * both
                within = np.array([groups.centred(np.where(both, v, np.nan)) for v in values])
                cells = np.ix_([chosen.index(n) for n in some], [chosen.index(n) for n in others])
                for table, centred in zip(found, (overall, within), strict=True):
                    table[np.ix_(some, others)] = block = _cosines(centred)[cells]
                    table[np.ix_(others, some)] = block.T
    return found[0], found[1]


def _cosines(rows: Floats) -> Floats:
    products = np.einsum("ij,kj->ik", rows, rows)
    sizes = np.where(np.abs(rows).max(axis=1) > EPSILON, np.sqrt(products.diagonal()), np.nan)
    cosines: Floats = np.clip(products / np.outer(sizes, sizes), -1, 1)
    return cosines


@dataclass(frozen=True)
class SignalDiff:
    """Two rewards on one batch. A rollout that either leaves unscored counts as no change."""

    old: LearningSignal
    new: LearningSignal

    @cached_property
    def moved(self) -> Floats:
        """How far each advantage moves."""
        return np.nan_to_num(np.abs(self.new.advantages.totals - self.old.advantages.totals))

    @cached_property
    def changes_sign(self) -> Flags:
        """To or from 0 as well."""
        found: Flags = self.old.scored & self.new.scored & (self.old.signs != self.new.signs)
        return found

    @cached_property
    def overtaken(self) -> Ints:
        """For each rollout, one that ranked above it and now ranks below, or -1."""
        totals = self.old.advantages.totals, self.new.advantages.totals
        return self.new.batch.groups.overtaken(*totals)

    @property
    def flipped(self) -> Flags:
        """For each group."""
        return self.new.batch.groups.any(self.overtaken >= 0)

    @property
    def gained(self) -> Flags:
        return self.new.live & ~self.old.live & self._has_same_members

    @property
    def lost(self) -> Flags:
        return self.old.live & ~self.new.live & self._has_same_members

    @cached_property
    def _has_same_members(self) -> Flags:
        return ~self.new.batch.groups.any(self.old.scored != self.new.scored)
