"""The weights of TRL's reward functions, worked out from the advantages that it logged.

An advantage is the weighted sum, less its group's mean, over some scale. So within groups the
advantages fix the ratios of the weights. TRL adds a small constant to the scale, which fixes
their size as well.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rewards.analysis.advantages import TRL_EPSILON
from rewards.analysis.groups import Groups, Ints
from rewards.combine import Flags, Floats

Scaling = Literal["group", "batch", "none"]
SCALINGS: tuple[Scaling, ...] = ("group", "batch", "none")
MIN_AGREEING = 0.95  # of the groups. A file that an evaluation wrote holds parts of two batches
_NOISE = 1e-3  # in advantages, as a group of equal rewards may leave it


@dataclass(frozen=True)
class RecoveredWeights:
    """`weights` has NaN for a column that is the same throughout each group."""

    weights: Floats
    scaling: Scaling | None  # None if only the weights' ratios are known
    groups: int  # in which the advantages were checked
    agreeing: int


class LoggedAdvantages:
    def __init__(self, values: Floats, advantages: Floats, groups: Ints, steps: Ints) -> None:
        """`values` has a row for each rollout, with NaN where a function returned None."""
        self.values, self.advantages = np.nan_to_num(values), np.nan_to_num(advantages)
        self.groups, self.steps = Groups(groups), Groups(steps)
        self.is_unscored: Flags = np.asarray(np.isnan(values).all(axis=1))
        # TRL's versions differ in what a rollout without any score does to its group.
        has_gap = self.groups.sum(self.is_unscored | np.isnan(advantages)) > 0
        self.squares = self.groups.sum(self.advantages**2)
        is_whole = ~has_gap & (abs(self.groups.sum(self.advantages)) < 10 * _NOISE)
        self.is_live: Flags = is_whole & (self.squares > _NOISE**2)
        self.is_usable: Flags = self.is_live | (is_whole & (self.squares == 0))
        self.centred = np.array([self.groups.centred(column) for column in self.values.T]).T
        self.centred = self.centred.reshape(values.shape) * self.is_usable[self.groups.of, None]
        self.varies: Flags = (abs(self.centred) > 1e-9).any(axis=0)

    def fit(self) -> RecoveredWeights | None:
        """None if no one weighting explains the advantages."""
        ones = self.varies.astype(float)
        if not self.varies.any():
            return None if self.is_live.any() else self._result(ones, "group", 0)
        ratios = self._ratios()
        for weights, scaling in self._candidates(ones, ratios):
            agreeing = self._count_agreeing(weights, scaling)
            if agreeing and agreeing >= MIN_AGREEING * self.is_live.sum():
                return self._result(weights, scaling, agreeing)
        return None if ratios is None else self._result(_rounded(ratios, 3), None, 0)

    def _result(self, weights: Floats, scaling: Scaling | None, agreeing: int) -> RecoveredWeights:
        known = np.where(self.varies, weights, np.nan)
        return RecoveredWeights(known, scaling, int(self.is_live.sum()), agreeing)

    def _candidates(self, ones: Floats, ratios: Floats | None) -> Iterator[tuple[Floats, Scaling]]:
        yield from ((ones, scaling) for scaling in SCALINGS)
        if ratios is None:
            return
        totals = self.values @ ratios
        products = self.groups.sum(self.groups.centred(totals) * self.advantages)
        scales = products[self.is_live] / self.squares[self.is_live]
        for scaling in SCALINGS:
            rest = float(np.median(scales - self._deviations(totals, scaling)[self.is_live]))
            if rest > 1e-10:
                size = (1 if scaling == "none" else TRL_EPSILON) / rest
                sizes = (float(f"{size:.{digits}g}") for digits in (1, 2, 3))
                rounded = next((each for each in sizes if abs(each / size - 1) < 0.004), size)
                yield from ((_rounded(rounded * ratios, n), scaling) for n in (3, 6))

    def _ratios(self) -> Floats | None:
        """The one weighting, up to its size, whose sums follow each group's advantages."""
        columns = self.centred[:, self.varies]
        lengths = np.linalg.norm(columns, axis=0)
        columns = columns / lengths
        along = np.array([self.groups.sum(column * self.advantages) for column in columns.T]).T
        along = along[self.is_live] / np.sqrt(self.squares[self.is_live, None])
        errors, directions = np.linalg.eigh(columns.T @ columns - along.T @ along)
        if not self.is_live.any() or (errors < 1e-6).sum() != 1:
            return None
        best = np.where(abs(directions[:, 0]) < 1e-4, 0, directions[:, 0])
        ratios = np.zeros(len(self.varies))
        ratios[self.varies] = best / lengths * np.sign((along @ best).sum())
        return ratios / abs(ratios).max() if ratios.any() else None

    def _deviations(self, totals: Floats, scaling: Scaling) -> Floats:
        """For each group: the standard deviation that its advantages were divided by."""
        if scaling == "none":
            return np.zeros(self.groups.count)
        sets = self.groups if scaling == "group" else self.steps
        centred = sets.centred(np.where(self.is_unscored, np.nan, totals))
        deviations = np.sqrt(sets.sum(centred**2) / np.maximum(sets.sum(~self.is_unscored) - 1, 1))
        by_group = np.zeros(self.groups.count)
        by_group[self.groups.of] = deviations[sets.of]
        return by_group

    def _count_agreeing(self, weights: Floats, scaling: Scaling) -> int:
        """The groups whose advantages these weights give, as nearly as 32-bit floats allow."""
        totals = self.values @ weights
        added = 1 if scaling == "none" else TRL_EPSILON
        scales = (self._deviations(totals, scaling) + added)[self.groups.of]
        errors = abs(self.groups.centred(totals) / scales - self.advantages)
        allowed = 3e-6 + 1e-6 * abs(self.values * weights).sum(axis=1).max() / scales
        return int((self.is_live & (self.groups.sum(errors > allowed) == 0)).sum())


def _rounded(values: Floats, digits: int) -> Floats:
    return np.array([float(f"{value:.{digits}g}") for value in values])
