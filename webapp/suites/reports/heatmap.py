"""Several runs of a suite side by side, with the members that got worse from one to the next."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from pydantic import Field

from environments.common.config import Config
from webapp.database import plain_rows
from webapp.suites import suites
from webapp.suites.models import Suite, SuiteRun
from webapp.suites.reports import board, figures

MAX_RUNS, USUAL_RUNS = 12, 6
FALSE_DISCOVERY_RATE = 0.05


@dataclass(slots=True)
class HeatmapCell:
    run: int
    version: int  # the id of the environment's version
    scored: int
    unscored: int
    success_rate: float | None
    mean_reward: float | None
    change: float | None = None  # from the run before, where the two can be compared
    verdict: Literal["better", "worse", ""] = ""  # where that is beyond noise


@dataclass(slots=True)
class HeatmapRow:
    environment: int
    name: str
    cells: list[HeatmapCell | None]

    @property
    def worst_regression(self) -> float:
        worse = (cell.change or 0 for cell in self.cells if cell and cell.verdict == "worse")
        return min(worse, default=0)


class HeatmapFilter(Config):
    runs: list[int] = Field(
        [], max_length=MAX_RUNS, description=f"By default, the latest {USUAL_RUNS} launches."
    )
    search: str = Field("", max_length=500, description="Text in the name.")
    only_regressions: bool = False

    def chosen_runs(self, suite: Suite) -> list[SuiteRun]:
        """The oldest first."""
        latest = suite.runs.filter(kind=SuiteRun.Kind.LAUNCH)[:USUAL_RUNS]
        asked = filter(None, (board.launch_numbered(suite, pk) for pk in set(self.runs)))
        return sorted(asked if self.runs else latest, key=lambda run: run.pk)

    def apply(self, rows: list[HeatmapRow]) -> list[HeatmapRow]:
        wanted = self.search.strip().casefold()
        rows = [row for row in rows if wanted in row.name.casefold()]
        return [row for row in rows if row.worst_regression or not self.only_regressions]


def make_heatmap(
    suite: Suite, runs: Sequence[SuiteRun], hidden: Collection[int] = ()
) -> list[HeatmapRow]:
    """The worst regression first."""
    names = dict(plain_rows(suites.environments_of(suite.head).values_list("pk", "name")))
    rows = {
        pk: HeatmapRow(pk, names[pk], [None] * len(runs))
        for pk in suite.head.weights
        if pk in names
    }
    columns = ("environment", "run", "version", "scored", "unscored", "success_rate", "mean_reward")
    for place, suite_run in enumerate(runs):
        figures.refresh(suite_run)
        played = suite_run.members.filter(scored__gt=0).exclude(run=None).order_by()
        for pk, *values in plain_rows(played.values_list(*columns)):
            if pk in rows and values[0] not in hidden:
                rows[pk].cells[place] = HeatmapCell(*values)
        if place and _drew_same_tasks(runs[place - 1], suite_run):
            _compare([(row.cells[place - 1], row.cells[place]) for row in rows.values()])
    return sorted(rows.values(), key=lambda row: row.worst_regression)


def _drew_same_tasks(one: SuiteRun, other: SuiteRun) -> bool:
    def tasks(run: SuiteRun) -> object:
        return run.settings.get("limit"), run.settings.get("tasks") or None

    return tasks(one) == tasks(other)


def _compare(pairs: list[tuple[HeatmapCell | None, HeatmapCell | None]]) -> None:
    """Benjamini and Hochberg's rule, since among thousands some always differ by chance."""
    tested = []
    for before, after in pairs:
        if not (before and after) or before.version != after.version:
            continue
        if before.success_rate is not None and after.success_rate is not None:
            after.change = after.success_rate - before.success_rate
            tested.append((_p_value(before, after), after))
    tested.sort(key=lambda pair: pair[0])
    passing = (
        rank
        for rank, (p, _) in enumerate(tested, 1)
        if p <= FALSE_DISCOVERY_RATE * rank / len(tested)
    )
    for _, cell in tested[: max(passing, default=0)]:
        cell.verdict = "worse" if (cell.change or 0) < 0 else "better"


def _p_value(before: HeatmapCell, after: HeatmapCell) -> float:
    """Agresti and Caffo's. Both runs had the same tasks, so only the sampling varies."""
    rates, variance = [], 0.0
    for cell in (before, after):
        rate = ((cell.success_rate or 0) * cell.scored + 1) / (cell.scored + 2)
        rates.append(rate)
        variance += rate * (1 - rate) / (cell.scored + 2)
    return 2 * NormalDist().cdf(-abs(rates[1] - rates[0]) / math.sqrt(variance))
