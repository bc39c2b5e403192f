"""From measurements to rewards. The same arithmetic serves one rollout and a whole run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rewards.measurement import EPSILON, Measurement, Status
from rewards.spec import Reward

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class ValueMatrix:
    """A row for each rollout, a column for each part. A value is NaN unless its status is ok."""

    values: Floats
    failed: Flags
    absent: Flags = field(default_factory=lambda: np.zeros((1, 1), bool))  # not measured, so far

    @classmethod
    def of(cls, reward: Reward, rollouts: Sequence[Mapping[str, Measurement]]) -> Self:
        """From each rollout's measurements by grader key."""
        shape = (len(rollouts), len(reward.parts))
        cells = [found.get(part.grader.key) for found in rollouts for part in reward.parts]
        values = np.array([cell and cell.value for cell in cells], dtype=float)
        failed = np.array([bool(cell and cell.status == Status.FAILED) for cell in cells], bool)
        absent = np.array([not cell or cell.status == Status.SKIPPED for cell in cells], bool)
        return cls(values.reshape(shape), failed.reshape(shape), absent.reshape(shape))

    def filled(self, worst: Sequence[float]) -> Floats:
        """The values, with each part's worst in place of its failures."""
        values = self.values.copy(order="K")  # a large one lies column by column, which is quicker
        np.copyto(values, worst, where=self.failed)
        return values


@dataclass(frozen=True)
class CombinedRewards:
    """NaN stands for unknown here, and goes no further than the code that reads these arrays."""

    values: Floats  # with the worst value put in for failures
    reached: Floats  # 1 where the value is at least `pass_at`, else 0
    passed: Floats  # the same, but 0 as well where the part does not apply
    applies: Floats  # 1, or 0 where the part's condition is not met
    contributions: Floats  # a row sums to its total
    totals: Floats
    success: Floats  # 1 or 0
    gated: Flags  # a gate did not pass


def combine(reward: Reward, matrix: ValueMatrix) -> CombinedRewards:
    parts = reward.parts
    values = matrix.filled([part.worst for part in parts])
    is_unknown = np.isnan(values)
    reached = (values >= np.array([part.pass_at for part in parts]) - EPSILON).astype(float)
    np.copyto(reached, np.nan, where=is_unknown)
    applies, passed = _conditions(reward, reached)

    weights = np.array([part.weight if part.role == "score" else 0.0 for part in parts])
    contributions = weights * values
    contributions *= applies
    np.copyto(contributions, 0.0, where=(applies == 0) | (weights == 0))

    gates = np.array([part.role == "gate" for part in parts], dtype=bool)
    failed_gates = gates & (reached == 0)
    unknown_gates = gates & is_unknown
    gated = failed_gates.any(axis=1)
    is_blank = is_unknown.all(axis=1)  # so also where there are no parts
    totals = np.where(unknown_gates.any(axis=1) | is_blank, np.nan, contributions.sum(axis=1))
    totals[gated] = reward.floor_value

    # The first gate that failed takes back what the other parts gave, down to the floor.
    contributions[gated] = np.nan_to_num(contributions[gated])
    if gated.any():
        first = failed_gates[gated].argmax(axis=1)
        contributions[gated, first] = reward.floor_value - contributions[gated].sum(axis=1)
    contributions[np.isnan(totals)] = np.nan

    success = np.full_like(totals, np.nan)
    if reward.outcome:
        outcome = np.where(gated, 0, passed[:, reward.index(reward.outcome)])
        success = np.where(np.isnan(totals), np.nan, outcome)
    contributions += 0.0
    return CombinedRewards(
        values, reached, passed, applies, contributions, totals + 0.0, success, gated
    )


def missing_cells(reward: Reward, matrix: ValueMatrix) -> Flags:
    """The cells to measure. A judge is wanted only while every gate and its condition may pass."""
    is_judged = np.array([part.grader.is_judge for part in reward.parts], dtype=bool)
    if not (is_judged & matrix.absent).any():
        return matrix.absent
    best = [max(part.range[1], part.pass_at) for part in reward.parts]
    at_best = np.where(matrix.absent, best, matrix.values)
    best_case = combine(reward, ValueMatrix(at_best, matrix.failed))
    gates = [index for index, part in enumerate(reward.parts) if part.role == "gate"]
    is_open = (best_case.reached[:, gates] == 1).all(axis=1, keepdims=True)
    wanted: Flags = ~is_judged | (is_open & (best_case.applies == 1))
    return wanted & matrix.absent


def _conditions(reward: Reward, reached: Floats) -> tuple[Floats, Floats]:
    """Conditions chain: a part whose own condition is not met has not passed."""
    applies, passed = np.ones_like(reached), reached.copy(order="K")

    @cache
    def resolve(index: int) -> None:
        if name := reward.parts[index].only_if:
            other = reward.index(name)
            resolve(other)
            applies[:, index] = passed[:, other]
            either_no = (applies[:, index] == 0) | (reached[:, index] == 0)
            passed[:, index] = np.where(either_no, 0, applies[:, index] * reached[:, index])

    for index in range(len(reward.parts)):
        resolve(index)
    return applies, passed


def nan_to_none(number: float) -> float | None:
    return None if math.isnan(number) else float(number)
