"""The run page's charts. They are plain HTML, which is drawn with the page.

Places and sizes are percentages of the chart.
"""

from itertools import pairwise
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np

from environments.common.text import pluralize
from rewards.analysis.statistics import widened
from rewards.combine import Floats
from webapp.runs.reports.summary import RunSummary

BINS = 20
DISTINCT = 12  # up to this many different values, each has a bar of its own


class Mark(NamedTuple):
    """A bar, a point, or a label on the axis."""

    x: str
    y: str = ""
    title: str = ""
    link: str = ""


class Histogram(NamedTuple):
    bars: list[Mark]
    tallest: int
    ticks: list[Mark]


class PassCurve(NamedTuple):
    name: str
    points: list[Mark]

    @property
    def segments(self) -> list[tuple[Mark, Mark]]:
        return list(pairwise(self.points))


class PassCurves(NamedTuple):
    curves: list[PassCurve]
    ticks: list[Mark]


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"


def histogram(values: Floats, bounds: tuple[float, float], part: str = "") -> Histogram:
    """Each bar links to the rollouts in it."""
    values = np.sort(values[~np.isnan(values)].round(9))
    low, high = widened(bounds, values)
    span = (high - low) or 1.0
    width = span / BINS
    distinct = np.unique(values)
    if len(distinct) <= DISTINCT and np.diff(distinct).min(initial=span) >= width - 1e-9:
        places = values
    else:
        places = (
            low + (np.minimum(((values - low) / width + 1e-9).astype(int), BINS - 1) + 0.5) * width
        )
    centres, starts, counts = np.unique(places, return_index=True, return_counts=True)
    ranges = zip(values[starts].tolist(), values[starts + counts - 1].tolist(), strict=True)

    def x_of(value: float) -> str:
        return _percent((value - low + width) / (span + 2 * width))

    bars, tallest = [], int(counts.max(initial=0))
    for centre, count, (a, b) in zip(centres, counts, ranges, strict=True):
        label = f"{a:.3g}" if a == b else f"{a:.3g} to {b:.3g}"
        link = f"?{urlencode({'part': part, 'low': a, 'high': b})}#rollouts"
        bars.append(Mark(x_of(centre), _percent(count / tallest), f"{count:,} at {label}", link))
    ends = (low, low + span / 2, low + span)
    return Histogram(bars, tallest, [Mark(x_of(end), title=f"{end:.4g}") for end in ends])


def pass_curves(summary: RunSummary) -> PassCurves:
    last = max(map(int, summary.pass_at_k), default=1)

    def x_of(k: int) -> str:
        return _percent((k - 0.75) / (last - 0.5))

    curves = []
    for name, rates in {"pass@k": summary.pass_at_k, "pass^k": summary.pass_all_k}.items():
        points = []
        for k, rate in rates.items():
            tasks = pluralize(summary.pass_k_tasks[k], "task")
            title = f"{name[:-1]}{k} is {rate:.1%}, over {tasks}"
            points.append(Mark(x_of(int(k)), _percent(1 - rate), title))
        curves.append(PassCurve(name, points))
    step = -(-last // 10)
    return PassCurves(curves, [Mark(x_of(k), title=str(k)) for k in range(step, last + 1, step)])
