"""Finds the patterns that go with a signal, such as the advantage, failure, or a late step.

Rollouts are compared within their stratum, which is usually their group. The pattern that goes
most with the signal is taken, and then what it explains is taken out of the signal. So its
near-duplicates, and whatever merely comes along with it, are not listed again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from scipy import sparse

from rewards.analysis.groups import Groups, Ints
from rewards.behaviours.pattern_table import PatternTable
from rewards.behaviours.patterns import Pattern
from rewards.combine import Flags, Floats
from rewards.measurement import EPSILON

FALSE_DISCOVERY_RATE = 0.02
MAX_FOUND = 10
MAX_CHECKED = 40  # candidates for one place in the list
MAX_VARIANTS = 3
_ALIKE = 0.7  # of the rollouts that show either of two patterns, the share that show both
_LEAST_OWN_SHARE = 0.05
_TELLING = 2.5  # the z from which a short phrase is preferred to the longer one around it


@dataclass(frozen=True)
class Discovery:
    pattern: Pattern
    shown: Flags  # for each rollout
    z: float  # positive where it goes with more of the signal
    variants: list[Pattern]  # that nearly the same rollouts show


class Miner:
    def __init__(self, table: PatternTable, strata: Ints, tasks: Ints, usable: Flags) -> None:
        """Rollouts that are not `usable`, such as unscored ones, are left out of everything."""
        self.table, self.tasks, self.usable = table, tasks, usable
        self.strata = Groups(strata)
        self._sizes = self.strata.sum(usable)

    def centred(self, values: Floats | Flags) -> Floats:
        return self.strata.centred(np.where(self.usable, values, np.nan))

    @cached_property
    def _spreads(self) -> sparse.csr_array:
        """By pattern and stratum: the pattern's sample variance there."""
        places = self.strata.of, np.arange(len(self.usable))
        shape = self.strata.count, len(self.usable)
        members = sparse.csr_array((self.usable.astype(float), places), shape=shape)
        counts = sparse.csr_array(self.table.matrix.T @ members.T)
        sizes = self._sizes[counts.indices]
        counts.data *= (1 - counts.data / np.maximum(sizes, 1)) / np.maximum(sizes - 1, 1)
        return counts

    @cached_property
    def _squares(self) -> Floats:
        """For each pattern: its sum of squares within the strata, and never quite 0."""
        squares: Floats = np.maximum(self._spreads @ np.maximum(self._sizes - 1, 0), EPSILON)
        return squares

    def mine(
        self, signal: Floats, explained_by: Sequence[Floats] = (), only_up: bool = False
    ) -> list[Discovery]:
        """The strongest first. What `explained_by` accounts for in the signal does not count."""
        basis: list[Floats] = []
        whole = self.centred(signal)
        left = whole
        for values in explained_by:
            left = _take_out(self.centred(values), left, basis)
        found: list[Discovery] = []
        own_shares = self._unexplained(basis)
        while len(found) < MAX_FOUND and _square(left) > EPSILON * _square(whole):
            scores = self._scores(left) / np.sqrt(own_shares)
            scores = np.maximum(scores, 0) if only_up else scores
            if not (discovery := next(self._confirmed(scores, left, whole, basis, found), None)):
                break
            found += [discovery, *self._counterpart(discovery, scores)]
            left = _take_out(self.centred(discovery.shown), left, basis)
        return found[:MAX_FOUND]

    def _counterpart(self, found: Discovery, scores: Floats) -> list[Discovery]:
        """What the other rollouts show instead. Either explains all, and both must be listed."""
        opposed = -np.sign(found.z) * scores
        own = found.shown[self.usable]
        for column in np.argsort(-opposed.round(6), kind="stable")[:MAX_CHECKED].tolist():
            other = self.table.rollouts_with(column)[self.usable]
            is_reverse = min(_overlap(own, ~other), _overlap(~own, other)) >= _ALIKE
            if is_reverse and opposed[column] >= _ALIKE * abs(found.z):
                pattern, shown = self.table.describe(column)
                z = -np.sign(found.z) * min(opposed[column], abs(found.z))
                return [Discovery(pattern, shown, z, [])]
        return []

    def _unexplained(self, basis: list[Floats]) -> Floats:
        """Of each pattern's variance. One that goes with length has less to go with a signal."""
        explained = sum((self.table.matrix.T @ unit) ** 2 for unit in basis)
        shares: Floats = np.maximum(1 - explained / self._squares, _LEAST_OWN_SHARE)
        return shares

    def _scores(self, signal: Floats) -> Floats:
        """Each pattern's z against shuffling the signal within each stratum."""
        variances = self._spreads @ self.strata.sum(signal**2)
        sums = self.table.matrix.T @ signal
        is_tested = variances > EPSILON * _square(signal) / len(signal)
        scores = np.zeros(len(sums))
        np.divide(sums, np.sqrt(np.abs(variances)), scores, where=is_tested)
        return scores

    def _confirmed(
        self,
        scores: Floats,
        signal: Floats,
        whole: Floats,
        basis: list[Floats],
        found: list[Discovery],
    ) -> Iterator[Discovery]:
        """Of the best, those that hold over tasks too, since attempts at one task are alike."""
        if not (tested := np.count_nonzero(scores)):
            return
        # Benjamini and Hochberg's bound for the next place in the list.
        needed = -NormalDist().inv_cdf(FALSE_DISCOVERY_RATE * (len(found) + 1) / tested / 2)
        best = np.argsort(-np.abs(scores).round(6), kind="stable")[:MAX_CHECKED]
        clear = best[np.abs(scores[best]) >= needed]
        # A rare pattern's z is bounded, so a common word within it might otherwise come first.
        fits = (self.table.matrix[:, clear].T @ signal) ** 2 / self._squares[clear]
        for column in clear[np.argsort(-(fits / _square(signal)).round(9), kind="stable")].tolist():
            shown = self.table.rollouts_with(column)
            own, sign = self.centred(shown), np.sign(scores[column])
            # One that only corrects an earlier find does not go with the signal by itself.
            over_tasks = self._over_tasks(_without(own, basis) * signal)
            if sign * over_tasks >= needed and sign * (own * whole).sum() > 0:
                pattern, exact = self._whole_pattern(column, sign * signal)
                if not any(_overlap(exact, each.shown) >= _ALIKE for each in found):
                    z = sign * min(abs(over_tasks), abs(scores[column]))
                    yield Discovery(pattern, exact, z, self._variants(pattern, shown, best))

    def _whole_pattern(self, column: int, signal: Floats) -> tuple[Pattern, Flags]:
        """A word can beat its own sentence by chance, through a few rollouts that have it alone.

        So the sentence is taken, unless those rollouts go with the signal too.
        """
        short, long = self.table.describe(column), self.table.describe(column, _ALIKE)
        alone = self.centred(short[1] & ~long[1])
        return short if self._over_tasks(alone * signal) >= _TELLING else long

    def _over_tasks(self, products: Floats) -> float:
        sums = np.bincount(self.tasks, products).astype(float)
        return float(sums.sum() / np.sqrt(_square(sums))) if sums.any() else 0.0

    def _variants(self, pattern: Pattern, shown: Flags, others: Ints) -> list[Pattern]:
        variants: list[Pattern] = []
        for column in others.tolist():
            if len(variants) < MAX_VARIANTS and (
                _overlap(shown, self.table.rollouts_with(column)) >= _ALIKE
            ):
                other = self.table.describe(column)[0]
                if not any(_is_part(other, known) for known in (pattern, *variants)):
                    variants.append(other)
        return variants


def _square(values: Floats) -> float:
    return float(np.einsum("i,i", values, values))


def _without(values: Floats, basis: list[Floats]) -> Floats:
    for unit in basis:
        values = values - unit * np.einsum("i,i", unit, values)
    return values


def _take_out(values: Floats, signal: Floats, basis: list[Floats]) -> Floats:
    """The signal less what `values` explain of it. They join the `basis`."""
    new = _without(values, basis)
    if _square(new) <= EPSILON * _square(values):
        return signal
    basis.append(new / np.sqrt(_square(new)))
    return _without(signal, basis[-1:])


def _overlap(one: Flags, two: Flags) -> float:
    return int((one & two).sum()) / max(1, int((one | two).sum()))


def _is_part(one: Pattern, two: Pattern) -> bool:
    return one.kind == two.kind and (one.text in two.text or two.text in one.text)
