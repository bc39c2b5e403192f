"""A suite's health board: a row for each environment. It reads no run, so thousands are quick."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from rewards.measurement import EPSILON
from webapp.database import among, plain_rows
from webapp.runs.models import Run
from webapp.suites import suites
from webapp.suites.models import LatestCheck, Suite, SuiteRun
from webapp.suites.reports import figures

Concern = Literal[
    "broken", "findings", "invalid", "unscored", "dominant", "hard", "easy", "dead", "drowned"
]
CONCERNS: dict[Concern, str] = {
    "broken": "did not run",
    "findings": "flawed reward",
    "invalid": "has unsound tasks",
    "unscored": "often unscored",
    "dominant": "drowns others",
    "hard": "too hard",
    "easy": "too easy",
    "dead": "mostly dead groups",
    "drowned": "drowned out",
}
"""From the worst down."""
RARELY = 0.05
MOSTLY = 0.8
DROWNED = 0.25  # of the share that its weight asks for
_SORTS = (
    *("concern", "name", "weight", "validation", "audit", "success_rate", "dead_share"),
    *("unscored_share", "cost", "signal_share", "unscaled_share"),
)


@dataclass(order=True, slots=True)
class CheckBrief:
    faults: int  # findings, or tasks that are not sound
    is_incomplete: bool
    is_outdated: bool  # the environment has been edited since
    run: int


@dataclass(slots=True)
class BoardRow:
    environment: int
    name: str
    weight: float
    weight_share: float
    validation: CheckBrief | None = None
    audit: CheckBrief | None = None
    run: int | None = None
    error: str = ""
    scored: int = 0
    mean_reward: float | None = None
    success_rate: float | None = None
    dead_share: float | None = None
    unscored_share: float | None = None
    cost: float | None = None
    signal_share: float | None = None  # under GRPO
    unscaled_share: float | None = None  # where advantages are not divided by the group's deviation
    concerns: list[Concern] = field(default_factory=list)

    @property
    def concern(self) -> int:
        """Higher is worse."""
        return sum(2 ** (len(CONCERNS) - _RANKS[each]) for each in self.concerns)


_RANKS = {name: rank for rank, name in enumerate(CONCERNS)}


class BoardFilter(Config):
    run: int | None = Field(None, ge=1, lt=2**63, description="By default, the latest launch.")
    search: str = Field("", max_length=500, description="Text in the name.")
    concern: Concern | Literal["any", "none"] | None = None
    sort: str = Field(
        "-concern",
        pattern=f"^-?({'|'.join(_SORTS)})$",
        description="A field of a row. With a minus, the highest comes first.",
    )

    def apply(self, rows: list[BoardRow]) -> list[BoardRow]:
        """Unknown values come last in both directions."""
        if wanted := self.search.strip().casefold():
            rows = [row for row in rows if wanted in row.name.casefold()]
        if self.concern in ("any", "none"):
            rows = [row for row in rows if bool(row.concerns) == (self.concern == "any")]
        elif self.concern:
            rows = [row for row in rows if self.concern in row.concerns]
        name = self.sort.lstrip("-")
        key: Any = (lambda row: row.name.casefold()) if name == "name" else attrgetter(name)
        known = sorted(
            (r for r in rows if key(r) is not None), key=key, reverse=self.sort[0] == "-"
        )
        return known + [row for row in rows if key(row) is None]


@dataclass(frozen=True)
class Board:
    run: SuiteRun | None
    rows: list[BoardRow]  # in the suite's order

    @property
    def counts(self) -> dict[Concern, int]:
        found = Counter(each for row in self.rows for each in row.concerns)
        return {name: found[name] for name in CONCERNS if found[name]}

    @property
    def faulty(self) -> list[BoardRow]:
        """The members with a weight that are broken, whatever the policy."""
        return [row for row in self.rows if row.weight and any(_faults(row))]

    def weighted(self, name: str) -> float | None:
        pairs = [(getattr(row, name), row.weight) for row in self.rows]
        known = [(value, weight) for value, weight in pairs if value is not None and weight]
        return sum(v * w for v, w in known) / sum(w for _, w in known) if known else None


def launch_numbered(suite: Suite, number: int | None) -> SuiteRun | None:
    """By default, the latest."""
    launches = suite.runs.filter(kind=SuiteRun.Kind.LAUNCH)
    if number is None:
        return launches.first()
    if found := launches.filter(pk=number).first():
        return found
    raise InputError(f"This suite has no run {number}.")


def make_board(suite: Suite, run_id: int | None = None, hidden: Collection[int] = ()) -> Board:
    """Of the suite's latest version. Runs that are `hidden` give no figures."""
    weights = suite.head.weights
    listed = suites.environments_of(suite.head).values_list("pk", "name", "head_number")
    present = {pk: (name, head) for pk, name, head in plain_rows(listed)}
    total = sum(weights[pk] for pk in present) or 1
    rows = {
        pk: BoardRow(pk, present[pk][0], weight, weight / total)
        for pk, weight in weights.items()
        if pk in present
    }
    checks = LatestCheck.objects.filter(environment__in=among(rows))
    columns = ("environment", "kind", "faults", "is_incomplete", "version_number", "run")
    for pk, kind, faults, is_incomplete, version, run in plain_rows(checks.values_list(*columns)):
        if run not in hidden:
            brief = CheckBrief(faults, bool(is_incomplete), version < present[pk][1], run)
            setattr(rows[pk], "audit" if kind == Run.Kind.AUDIT else "validation", brief)
    if suite_run := launch_numbered(suite, run_id):
        _add_figures(rows, suite_run, hidden)
    is_scripted = suite_run and suite_run.settings["policy"] in ("reference", "noop")
    for row in rows.values():
        row.concerns = [*_faults(row), *(() if is_scripted else _weaknesses(row))]
    return Board(suite_run, list(rows.values()))


def _add_figures(rows: dict[int, BoardRow], suite_run: SuiteRun, hidden: Collection[int]) -> None:
    figures.refresh(suite_run)
    columns = ("environment", "run", "error", "scored", "unscored", "mean_reward", "success_rate")
    more = ("groups", "dead_groups", "cost", "signal", "unscaled_signal")
    signals = []
    for pk, run, error, scored, unscored, mean, success, groups, dead, cost, *signal in plain_rows(
        suite_run.members.order_by().values_list(*columns, *more)
    ):
        if (row := rows.get(pk)) is None or run in hidden:
            continue
        row.run, row.error = run, error
        if run and (scored or unscored):
            row.scored, row.mean_reward, row.success_rate, row.cost = scored, mean, success, cost
            row.unscored_share = unscored / (scored + unscored)
        if run and groups:
            row.dead_share = dead / groups
            signals.append((row, row.weight * signal[0], row.weight * signal[1]))
    # Members without a measured signal keep their share out of it, so the two compare.
    measured = sum(row.weight_share for row, _, _ in signals)
    scaled, unscaled = sum(each[1] for each in signals), sum(each[2] for each in signals)
    for row, own, own_unscaled in signals if scaled and unscaled else ():
        row.signal_share = measured * own / scaled
        row.unscaled_share = measured * own_unscaled / unscaled


def _faults(row: BoardRow) -> Iterator[Concern]:
    if row.error:
        yield "broken"
    if row.audit and row.audit.faults:
        yield "findings"
    if row.validation and row.validation.faults:
        yield "invalid"
    if (row.unscored_share or 0) > RARELY:
        yield "unscored"


def _weaknesses(row: BoardRow) -> Iterator[Concern]:
    """As something to train this policy on."""
    has, due = row.unscaled_share or 0, max(row.signal_share or 0, row.weight_share)
    if DROWNED * has * (1 - due) > due * (1 - has) + EPSILON:  # odds, as a share ends at 1
        yield "dominant"
    if row.success_rate is not None and row.success_rate <= RARELY:
        yield "hard"
    elif row.success_rate is not None and row.success_rate >= 1 - RARELY:
        yield "easy"
    elif (row.dead_share or 0) >= MOSTLY:
        yield "dead"
    elif row.unscaled_share is not None and row.unscaled_share < DROWNED * row.weight_share:
        yield "drowned"
