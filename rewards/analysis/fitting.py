"""Bradley-Terry weights: P(a over b) = sigmoid(w · (a's part values − b's))."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rewards.analysis.groups import Ints
from rewards.analysis.statistics import Estimate, estimate
from rewards.combine import Floats
from rewards.measurement import EPSILON

RIDGE = 0.5  # on parts of unit spread; without it, preferences with no exception would diverge
RESAMPLES = 200
FOLDS = 5
MIN_TASKS = 10

Finding = Literal["clear", "unclear", "constant", "tangled"]
"""Its sign is known; its interval holds 0; it never differs; it always moves with other parts."""


@dataclass(frozen=True)
class BradleyTerryFit:
    weights: Floats  # in log-odds, and 0 for a constant part
    intervals: Floats  # 95%, a row for each part
    findings: list[Finding]
    held_out: Estimate  # the share of preferences that it gets right, on tasks it did not see
    today: Estimate  # the same for the weights that it is compared with
    gain: Estimate
    doubt: str  # why the data cannot tell, or nothing


def fit(differences: Floats, preferred: Floats, tasks: Ints, today: Floats) -> BradleyTerryFit:
    """A row for each preference. `preferred` is 1 for a, 0 for b and 0.5 for a tie.

    `today` is a's total less b's, under the weights to compare with.
    """
    tasks = np.unique(tasks, return_inverse=True)[1]
    spread = np.sqrt((differences**2).sum(axis=0) / max(1, len(differences)))
    varies, task_count = spread > EPSILON, len(np.unique(tasks))
    x = differences[:, varies] / spread[varies]
    random = np.random.default_rng(0)
    found, ends = _with_interval(x, preferred, tasks, random)
    weights, intervals = np.zeros(len(spread)), np.zeros((len(spread), 2))
    weights[varies], intervals[varies] = found / spread[varies], ends / spread[varies, None]
    tangled = np.zeros(len(spread), bool)
    tangled[varies] = _tangled(x)
    is_clear = (intervals.prod(axis=1) > 0) & (task_count >= MIN_TASKS)
    findings = [_finding(*each) for each in zip(varies, tangled, is_clear, strict=True)]
    folds, margins = random.permutation(task_count)[tasks] % FOLDS, np.zeros(len(x))
    for fold in np.unique(folds):
        margins[folds == fold] = x[folds == fold] @ _solve(x, preferred, 1.0 * (folds != fold))[0]
    new, old = correct_predictions(margins, preferred), correct_predictions(today, preferred)
    held_out = estimate(new, tasks, (0, 1))
    doubt = ""
    if task_count < MIN_TASKS:
        doubt = f"The preferences cover {task_count} of the {MIN_TASKS} tasks that it takes."
    elif not varies.any():
        doubt = "No part differs between the two rollouts of any pair."
    elif not (held_out.interval and held_out.interval[0] > 0.5):
        doubt = "On tasks that it did not see, the fit is not clearly better than a coin."
    compared = estimate(old, tasks, (0, 1)), estimate(new - old, tasks, (-1, 1))
    return BradleyTerryFit(weights, intervals, findings, held_out, *compared, doubt)


def _with_interval(
    x: Floats, preferred: Floats, tasks: Ints, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """The wider of a bootstrap over tasks and the curvature's, as few tasks fool a bootstrap."""
    found, curvature = _solve(x, preferred, np.ones(len(x)))
    margin = 1.96 * np.sqrt(np.diag(np.linalg.inv(curvature)))
    count = int(tasks.max(initial=0)) + 1
    draws = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
    again = np.array([_solve(x, preferred, 1.0 * draw[tasks], found)[0] for draw in draws])
    low, high = np.quantile(again, [0.025, 0.975], axis=0)
    return found, np.stack([np.minimum(low, found - margin), np.maximum(high, found + margin)], 1)


def _solve(
    x: Floats, preferred: Floats, counts: Floats, start: Floats | None = None
) -> tuple[Floats, Floats]:
    """By Newton's method: the weights, and the Hessian there."""

    def loss(weights: Floats) -> float:
        margins = x @ weights
        fitted = counts @ (np.logaddexp(0, margins) - preferred * margins)
        return float(fitted + RIDGE / 2 * weights @ weights)

    weights = np.zeros(x.shape[1]) if start is None else start
    for _ in range(100):
        chances = (1 + np.tanh(x @ weights / 2)) / 2
        gradient = x.T @ (counts * (chances - preferred)) + RIDGE * weights
        hessian = (x.T * (counts * chances * (1 - chances))) @ x + RIDGE * np.eye(len(weights))
        step = np.linalg.solve(hessian, gradient)
        if np.abs(step).max(initial=0) < 1e-6:
            break
        before = loss(weights)
        while loss(weights - step) > before and np.abs(step).max() > 1e-9:
            step = step / 2
        weights = weights - step
    return weights, hessian


def _tangled(x: Floats) -> list[bool]:
    """The parts that take a share in a combination which never differs."""
    sizes, directions = np.linalg.eigh(x.T @ x / max(1, len(x)))
    return list((np.abs(directions[:, sizes < 1e-10]) > 1e-4).any(axis=1))


def correct_predictions(margins: Floats, preferred: Floats) -> Floats:
    """Equal totals are right half the time. A tie between the two is left out."""
    chosen = np.where(np.abs(margins) <= EPSILON, 0.5, 1.0 * (margins > 0))
    return np.where((preferred == 0.5) | np.isnan(margins), np.nan, 1 - np.abs(chosen - preferred))


def _finding(varies: bool, is_tangled: bool, is_clear: bool) -> Finding:
    if not varies:
        return "constant"
    if is_tangled:
        return "tangled"
    return "clear" if is_clear else "unclear"
