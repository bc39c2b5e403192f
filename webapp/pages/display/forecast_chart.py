"""The rows of the forecast's charts. Their geometry is in percent."""

from dataclasses import dataclass

from webapp.pages.templatetags.numbers import figure, percent
from webapp.studio.behaviours.forecasting import ForecastLine, RewardForecast
from webapp.training.checks.findings import CheckedForecast, TrainingForecast

SHOWN = 8  # lines, unless more are beyond noise
_SHARES = ("cut_off", "flag", "label")
_DIRECTIONS = {"up": "↑ up", "down": "↓ down", "unclear": "within noise", "none": "no push"}


@dataclass(frozen=True)
class ForecastRow:
    name: str
    line: ForecastLine
    bar: tuple[float, float]  # left and width
    whisker: tuple[float, float] | None
    now: str
    best: str
    curve: str  # an SVG path's points, in a box of 100 by 24


def forecast_rows(forecast: RewardForecast, outcome: str | None) -> list[ForecastRow]:
    """The outcome first, and then the hardest pushed. Bars are in standard deviations."""
    known = [(name, line) for name, line in forecast.behaviours.items() if line.now is not None]
    known.sort(key=lambda pair: (pair[0] != outcome, not pair[1].is_clear, -pair[1].strength))
    known = known[: max(SHOWN, 1 + sum(line.is_clear for _, line in known))]
    reach = max((line.strength for _, line in known), default=0) * 1.15 or 1
    curves = {name: _levels(line, forecast.comparable) for name, line in known}
    heights = [
        abs(v - curves[n][0]) / line.spread for n, line in known if line.spread for v in curves[n]
    ]
    tallest = max(heights, default=0) or 1

    def span(line: ForecastLine, *ends: float) -> tuple[float, float]:
        low, high = sorted(
            min(100, max(0, 50 + 50 * end / (line.spread or 1) / reach)) for end in ends
        )
        return low, high - low

    return [
        ForecastRow(
            name,
            line,
            span(line, 0, line.push or 0),
            span(line, *line.interval) if line.interval and line.direction != "none" else None,
            level_text(line.kind, line.now),
            level_text(line.kind, curves[name][-1]) if curves[name][1:] else "",
            _points(curves[name], (line.spread or 1) * tallest),
        )
        for name, line in known
    ]


@dataclass(frozen=True)
class CheckedRow:
    name: str
    line: CheckedForecast
    forecast: str
    early: str
    best: str
    late: str
    happened: str
    tone: str


def checked_rows(forecast: TrainingForecast) -> list[CheckedRow]:
    rows = []
    for name, line in forecast.behaviours.items():
        levels = line.now, line.best_of.get(forecast.size), line.late
        early, best, late = (level_text(line.kind, level) for level in levels)
        happened, tone = {"up": "rose", "down": "fell"}.get(line.happened, "no clear change"), ""
        if line.happened == line.direction != "unclear":
            happened, tone = f"{happened}, as forecast", "good"
        elif line.happened != "unclear":
            happened, tone = (
                f"{happened}, {'against it' if line.is_clear else 'unforeseen'}",
                "warn",
            )
        said = _DIRECTIONS[line.direction]
        title = f"{name}, in characters" if line.kind == "length" else name
        rows.append(CheckedRow(title, line, said, early, best, late, happened, tone))
    return rows


def level_text(kind: str, value: float | None) -> str:
    if kind in _SHARES:
        return percent(value)
    return figure(value, 0 if kind == "length" else 2)


def _levels(line: ForecastLine, sizes: list[str]) -> list[float]:
    return [line.now or 0, *(line.best_of[n] for n in sizes if n in line.best_of)]


def _points(levels: list[float], scale: float) -> str:
    step = 96 / max(1, len(levels) - 1)
    heights = (12 - 10 * (level - levels[0]) / scale for level in levels)
    return " ".join(f"{2 + step * place:.1f},{height:.1f}" for place, height in enumerate(heights))
