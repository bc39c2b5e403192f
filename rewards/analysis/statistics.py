"""Means with intervals, and pass@k. NaN stands for unscored, and is left out."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from rewards.analysis.groups import Ints
from rewards.combine import Floats


@dataclass(frozen=True)
class Estimate:
    mean: float | None = None
    standard_error: float | None = None  # undefined for a single task
    interval: tuple[float, float] | None = None  # 95%


def widened(bounds: tuple[float, float], *arrays: Floats) -> tuple[float, float]:
    """So that they hold all these values. Those of an unbounded grader may lie outside."""
    low, high = bounds
    for values in arrays:
        low = float(np.fmin.reduce(values, axis=None, initial=low))
        high = float(np.fmax.reduce(values, axis=None, initial=high))
    return low, high


def estimate(values: Floats, tasks: Ints, bounds: tuple[float, float]) -> Estimate:
    """The mean, with its error clustered by task, since attempts at one task are alike.

    The interval is Wilson's on the scale of `bounds`, at the sample size that the clustered
    error is worth. It also leaves room for a kind of task that the sample has missed, scoring at
    either bound. So it stays inside the bounds, and twenty equal rewards are not a certainty.
    """
    scored = ~np.isnan(values)
    if not scored.any():
        return Estimate()
    values, mean = values[scored], float(values[scored].mean())
    sums = np.bincount(np.unique(tasks[scored], return_inverse=True)[1], values - mean)
    clusters = len(sums)
    if clusters < 2:
        return Estimate(mean)
    error = math.sqrt(clusters / (clusters - 1) * float((sums**2).sum())) / len(values)
    low, high = widened(bounds, values)
    span = high - low
    if span <= 0:
        return Estimate(mean, error, (mean, mean))
    share = min(1.0, max(0.0, (mean - low) / span))
    t = t_quantile(clusters - 1)
    size = share * (1 - share) / (error / span) ** 2 if error > 1e-12 * span else 0
    start, end = _wilson(share, size, t) if size else (share, share)
    unseen = 1 - 0.05 ** (1 / clusters)  # about 3/n
    start, end = min(start, share * (1 - unseen)), max(end, share + (1 - share) * unseen)
    return Estimate(mean, error, (min(mean, low + start * span), max(mean, low + end * span)))


def paired_difference(before: Floats, after: Floats, bounds: tuple[float, float]) -> Estimate:
    """From each task's mean on both sides, so the error is clustered by task.

    The interval is Student's. Where all differences are equal that would claim certainty, so it
    leaves room for unseen tasks as `estimate` does.
    """
    low, high = widened(bounds, before, after)
    span = high - low
    found = estimate(after - before, np.arange(len(before)), (-span, span))
    if found.mean is None or not found.standard_error or found.standard_error <= 1e-12 * span:
        return found
    margin = t_quantile(len(before) - 1) * found.standard_error
    interval = max(-span, found.mean - margin), min(span, found.mean + margin)
    return Estimate(found.mean, found.standard_error, interval)


def _wilson(share: float, size: float, z: float) -> tuple[float, float]:
    centre = share + z**2 / (2 * size)
    margin = z * math.sqrt(share * (1 - share) / size + z**2 / (4 * size**2))
    scale = 1 + z**2 / size
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)


def t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit  # a slow import that workers never need

    return float(stdtrit(degrees, 0.975))


@dataclass(frozen=True)
class PassRate:
    any_of_k: float  # pass@k
    all_of_k: float  # pass^k
    tasks: int  # those with at least k scored rollouts: the others cannot say


def pass_rates(success: Floats, tasks: Ints) -> dict[int, PassRate]:
    """Unbiased estimates for every k up to the most attempts that a task has."""
    scored = ~np.isnan(success)
    _, task, tries = np.unique(tasks[scored], return_inverse=True, return_counts=True)
    hits = np.bincount(task, success[scored]).astype(int)
    kinds = Counter(zip(tries.tolist(), hits.tolist(), strict=True))
    rates = {}
    for k in range(1, int(tries.max(initial=0)) + 1):
        able = [(n, c, count) for (n, c), count in kinds.items() if n >= k]
        total = sum(count for _, _, count in able)
        none = sum(count * (math.comb(n - c, k) / math.comb(n, k)) for n, c, count in able)
        every = sum(count * (math.comb(c, k) / math.comb(n, k)) for n, c, count in able)
        rates[k] = PassRate(1 - none / total, every / total, total)
    return rates
