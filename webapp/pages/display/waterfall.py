"""The geometry of a reward's waterfall and of its curve over the steps, in percent."""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from rewards.breakdown import Breakdown, PartResult


@dataclass(frozen=True)
class Bar:
    result: PartResult | None  # None for the total
    left: float
    width: float


@dataclass(frozen=True)
class Waterfall:
    breakdown: Breakdown
    bars: list[Bar]
    total: Bar
    zero: float
    places: int  # decimals with which the parts add up to the total


def build_waterfall(breakdown: Breakdown, bounds: tuple[float, float]) -> Waterfall:
    """Scores first and gates after, since a gate takes back what the scores gave."""
    order = {"score": 0, "gate": 1, "metric": 2}
    results = sorted(breakdown.parts, key=lambda result: order[result.part.role])
    levels = [0.0, *accumulate(result.contribution or 0.0 for result in results)]
    low = min(*levels, bounds[0])
    span = (max(*levels, bounds[1]) - low) or 1.0

    def bar(result: PartResult | None, start: float, end: float) -> Bar:
        return Bar(result, (min(start, end) - low) / span * 100, abs(end - start) / span * 100)

    bars = [bar(result, levels[n], levels[n + 1]) for n, result in enumerate(results)]
    amounts = [result.contribution or 0.0 for result in results]
    places = places_that_add_up(amounts, breakdown.reward or 0.0)
    return Waterfall(breakdown, bars, bar(None, 0, levels[-1]), -low / span * 100, places)


def places_that_add_up(amounts: list[float], total: float) -> int:
    """The fewest decimals at which the rounded amounts sum to the rounded total.

    Also, none may round to 0 or 1 unless it is that. Thirds never add up, and get four.
    """
    for places in range(2, 7):
        rounded = [round(each, places) for each in (*amounts, total)]
        is_exact = [round(each, 9) in (0, 1) for each in (*amounts, total)]
        misleads = any(
            n in (0, 1) and not exact for n, exact in zip(rounded, is_exact, strict=True)
        )
        if not misleads and round(sum(rounded[:-1]), places) == rounded[-1]:
            return places
    return 4


def step_rewards(breakdown: Breakdown, last_step: int) -> dict[int, float]:
    """What each step earned. A part that credits no steps pays at the last one."""
    earned: Counter[int] = Counter()
    for result in breakdown.parts:
        if result.contribution or result.paid:
            earned.update(result.paid or {last_step: result.contribution or 0.0})
    return dict(earned)


@dataclass(frozen=True)
class Curve:
    points: list[tuple[float, float]]  # one for each step, from step 0
    zero: float

    @property
    def path(self) -> str:
        return f"M0 {self.zero:.2f}" + "".join(f"H{x:.2f}V{y:.2f}" for x, y in self.points)


def build_curve(earned: dict[int, float], last_step: int, bounds: tuple[float, float]) -> Curve:
    levels = list(accumulate(earned.get(step, 0.0) for step in range(last_step + 1)))
    high = max(*levels, bounds[1], 0)
    span = (high - min(*levels, bounds[0], 0)) or 1.0
    points = [(n / max(1, last_step) * 100, (high - y) / span * 100) for n, y in enumerate(levels)]
    return Curve(points, high / span * 100)
