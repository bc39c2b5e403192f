"""Arithmetic within groups of rollouts, on arrays with an entry for each rollout."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewards.combine import Flags, Floats
from rewards.measurement import EPSILON

Ints = NDArray[np.int64]


class Groups:
    """NaN stands for unscored, and is left out of everything."""

    def __init__(self, ids: Ints) -> None:
        _, self.first, self.of, self.sizes = np.unique(ids, True, True, True)
        self.count = len(self.sizes)
        self.order = np.argsort(self.of, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._is_in_order = bool((np.diff(self.of) >= 0).all())
        self._are_rows = self._is_in_order and self.count > 0 and np.ptp(self.sizes) == 0

    def _grouped(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._is_in_order else values[self.order]

    def members(self, group: int) -> Ints:
        return self.order[self._starts[group] :][: self.sizes[group]]

    def sum(self, values: Floats | Flags) -> Floats:
        """For each group. `values` holds no NaN."""
        if self._are_rows:  # the usual case, and several times quicker
            return np.asarray(values.reshape(self.count, -1) @ np.ones(self.sizes[0]), float)
        return np.add.reduceat(self._grouped(values), self._starts, dtype=float)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each rollout, its group's value."""
        return np.repeat(values, self.sizes[0]) if self._are_rows else values[self.of]

    def any(self, flags: Flags) -> Flags:
        return self.sum(flags) > 0

    def lowest(self, values: Floats) -> Floats:
        return np.fmin.reduceat(self._grouped(values), self._starts)

    def highest(self, values: Floats) -> Floats:
        return np.fmax.reduceat(self._grouped(values), self._starts)

    def level(self, values: Floats) -> Flags:
        """For each group: whether it has values, and they are all equal.

        A group whose rewards are level is dead. Nothing else decides that.
        """
        return self.highest(values) - self.lowest(values) <= EPSILON

    def centred(self, values: Floats) -> Floats:
        """Less the group's mean, and 0 in place of NaN."""
        known = ~np.isnan(values)
        if known.all():
            return np.asarray(values - self.spread(self.sum(values) / self.sizes))
        filled = np.where(known, values, 0.0)
        means = self.sum(filled) / np.maximum(self.sum(known), 1)
        return np.where(known, filled - means[self.of], 0.0)

    def overtaken(self, old: Floats, new: Floats) -> Ints:
        """For each rollout, one of its group that `old` puts above it and `new` below, or -1."""
        found = np.full(len(old), -1)
        for block in self._blocks:
            before, after, rivals = old[block], new[block], found[block]
            over, under = before + EPSILON, after - EPSILON
            for place, other in enumerate(block):
                np.copyto(rivals, other, where=(before[place] > over) & (after[place] < under))
            found[block] = rivals
        return found

    @cached_property
    def _blocks(self) -> list[Ints]:
        """For each size, a column of positions for each group of that size."""
        return [
            self.order[self._starts[self.sizes == size] + np.arange(size)[:, None]]
            for size in np.unique(self.sizes[self.sizes > 1])
        ]
