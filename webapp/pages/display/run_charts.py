"""The data of the run page's charts. static/charts.js draws it with Plotly."""

from typing import Any
from urllib.parse import urlencode

import numpy as np

from rewards.analysis.statistics import widened
from rewards.combine import Floats
from webapp.runs.reports.summary import RunSummary

BINS = 20
DISTINCT = 12  # up to this many different values, each has a bar of its own


def histogram(values: Floats, bounds: tuple[float, float], colour: str, part: str = "") -> Any:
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
    ranges = list(zip(values[starts].tolist(), values[starts + counts - 1].tolist(), strict=True))
    return {
        "kind": "bars",
        "colour": colour,
        "x": centres.tolist(),
        "y": counts.tolist(),
        "width": width * 0.85,
        "range": [low - width, low + span + width],
        "labels": [f"{a:.3g}" if a == b else f"{a:.3g} to {b:.3g}" for a, b in ranges],
        "links": [f"?{urlencode({'part': part, 'low': a, 'high': b})}#rollouts" for a, b in ranges],
    }


def pass_curves(summary: RunSummary) -> Any:
    return {
        "kind": "lines",
        "x": [int(k) for k in summary.pass_at_k],
        "labels": [f"{count:,} tasks" for count in summary.pass_k_tasks.values()],
        "lines": [
            {"name": "pass@k", "y": list(summary.pass_at_k.values()), "colour": "accent"},
            {"name": "pass^k", "y": list(summary.pass_all_k.values()), "colour": "muted"},
        ],
    }
