"""The rollouts of some runs, side by side in cached arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from django.db.models import QuerySet
from numpy.typing import NDArray
from pydantic import Field

from environments.common.errors import InputError
from environments.tasks import Split
from environments.trajectory import Stop
from rewards.analysis.groups import Groups, Ints
from rewards.analysis.learning_signal import RolloutBatch
from rewards.behaviours import usual
from rewards.behaviours.usual import Behaviour
from rewards.combine import Flags, ValueMatrix
from rewards.spec import Reward
from webapp.catalog.models import Environment
from webapp.runs.models import Run
from webapp.runs.reports.results import RunResults, results_of
from webapp.runs.run_types import kinds_with
from webapp.runs.storage import measurement_arrays
from webapp.work.memory_cache import CacheSection

MAX_RUNS = 12
MAX_ROLLOUTS = 1_000_000
RunId = Annotated[int, Field(ge=1, lt=2**63)]
SAMPLE = 32  # rollouts, filled up to whole groups


def ended_runs(environment: Environment) -> QuerySet[Run]:
    runs = environment.runs.exclude(state__in=Run.ACTIVE).exclude(total=0)
    return runs.select_related("version__reward")


def default_run(environment: Environment) -> Run | None:
    """The latest that has groups to compare within, or else the latest.

    Never a validation, whose rollouts were graded without the test sets that it derived.
    """
    kinds = kinds_with(is_studio_default=True)
    runs = list(ended_runs(environment).filter(kind__in=kinds)[:20])
    others = ended_runs(environment).exclude(kind=Run.Kind.VALIDATION)
    runs = [run for run in runs if run.scored] or runs or list(others[:1])
    grouped = (run for run in runs if run.rollouts.filter(group=1, attempt=2).exists())
    return next(grouped, next(iter(runs), None))


def runs_numbered(
    environment: Environment, ids: Sequence[int], or_training: bool = False
) -> list[Run]:
    """They must have ended. With `or_training`, a training may still go on."""
    ids = list(dict.fromkeys(ids))
    if len(ids) > MAX_RUNS:
        raise InputError(f"Choose {MAX_RUNS} runs at most.")
    found = environment.runs.select_related("version__reward").in_bulk(ids)
    for id_ in ids:
        if id_ not in found:
            raise InputError(f"This environment has no run {id_}.")
        if found[id_].is_active and not (or_training and found[id_].has_monitor):
            raise InputError(f"Run {id_} has not ended yet.")
        if not found[id_].total:
            raise InputError(f"Run {id_} has no rollouts.")
    if sum(run.total for run in found.values()) > MAX_ROLLOUTS:
        raise InputError(f"Together, the runs may hold {MAX_ROLLOUTS:,} rollouts at most.")
    return [found[id_] for id_ in ids]


def count_unmeasured(run: Run) -> int:
    """How many rollouts must be measured before it can be seen under its view."""
    if not run.reward_override:
        return 0
    runs_numbered(run.environment, [run.pk])
    results = results_of(run)
    return int((~results.scored & ~results.unscored).sum())


def select(runs: Sequence[Run], split: Split | None = None) -> "RunSelection":
    results = tuple(results_of(run.under(None)) for run in runs)
    key = tuple(run.pk for run in runs), split
    return _selections.get_or_make(key, results, lambda: RunSelection(results, split))


@dataclass(frozen=True, eq=False)
class PartTable:
    """A column for each part."""

    matrix: ValueMatrix  # nothing is absent from a rollout that was never played
    errors: Flags
    has_credits: list[bool]


_selections = CacheSection["RunSelection"](4, lambda chosen: 100 * len(chosen.ids))
_tables = CacheSection[PartTable](3, lambda table: 11 * table.errors.size)


def _table(
    chosen: "RunSelection", parts: tuple[tuple[measurement_arrays.MeasurementArrays, ...], ...]
) -> PartTable:
    cells = [
        measurement_arrays.MeasurementArrays(
            chosen.join([c.values for c in runs]), chosen.join([c.codes for c in runs])
        )
        for runs in parts
    ]
    found, played = measurement_arrays.to_matrix(cells, len(chosen.ids)), chosen.is_played[:, None]
    errors = np.isnan(found.values) & ~found.failed & ~found.absent & played
    credits = [bool((each.codes == measurement_arrays.CREDITED).any()) for each in cells]
    return PartTable(
        ValueMatrix(found.values, found.failed, found.absent & played), errors, credits
    )


class RunSelection:
    """Its arrays have an entry for each rollout, run after run."""

    def __init__(self, results: Sequence[RunResults], split: Split | None) -> None:
        self.results, self.split = results, split
        self.runs = [each.run for each in results]
        self._kept = [
            np.flatnonzero(each.held_out == (split == "held_out")) if split else slice(None)
            for each in results
        ]
        self.places = self.join([np.arange(len(each.ids)) for each in results])  # in their runs
        self.sources = self.join([np.full(len(each.ids), n) for n, each in enumerate(results)])
        self.ids: Ints = self.column("ids")
        self.is_played: Flags = self.column("is_played")
        self.groups = Groups(self.sources * 2**32 + self.column("groups"))

    def join(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([each[kept] for each, kept in zip(arrays, self._kept, strict=True)])

    def column(self, name: str) -> NDArray[Any]:
        return self.join([getattr(each, name) for each in self.results])

    @cached_property
    def task_keys(self) -> list[str]:
        return list(dict.fromkeys(self.column("task_keys")))

    @cached_property
    def tasks(self) -> Ints:
        """Places in `task_keys`."""
        places = {key: place for place, key in enumerate(self.task_keys)}
        return np.array([places[key] for key in self.column("task_keys")], dtype=np.int64)

    @cached_property
    def turns(self) -> Ints:
        """Each group's place in a fixed random order, so that any start of it is a fair sample."""
        lots = [np.random.default_rng(e.run.pk).random(len(e.ids)) for e in self.results]
        return np.argsort(np.argsort(self.join(lots)[self.groups.first]))

    @cached_property
    def in_sample(self) -> Flags:
        sizes = self.groups.sizes[np.argsort(self.turns)]
        return self.turns[self.groups.of] <= np.searchsorted(np.cumsum(sizes), SAMPLE)

    @cached_property
    def counts_tokens(self) -> bool:
        """Whether lengths are in tokens. They are in characters unless all have a count."""
        return not np.isnan(self.column("output_tokens")[self.is_played]).any()

    @cached_property
    def batch(self) -> RolloutBatch:
        lengths = self.column("output_tokens" if self.counts_tokens else "characters")
        stops = self.column("stops")
        by_itself = (stops == Stop.FINISHED.value) | (stops == Stop.REFUSED.value)
        return RolloutBatch(
            self.groups, lengths.astype(float), self.column("tool_calls"), ~by_itself
        )

    @cached_property
    def observed(self) -> dict[str, Behaviour]:
        """The behaviours that need no grader."""
        stops = self.column("stops")
        was_cut_off = np.isin(stops, list(filter(usual.is_cut_off, set(stops))))
        counts = (self.column(name).astype(float) for name in ("characters", "tool_calls"))
        return usual.observed(
            next(counts), next(counts), was_cut_off, self.column("flags").tolist()
        )

    def table(self, reward: Reward) -> PartTable:
        """The same object for as long as the graders and their measurements are the same."""
        by_part = tuple(zip(*(each.cells(reward) for each in self.results), strict=True))
        key = self, tuple(reward.part_keys)
        return _tables.get_or_make(key, by_part, lambda: _table(self, by_part))

    def by_run(self, positions: Ints) -> Iterator[tuple[RunResults, Ints, list[int]]]:
        """Each run's share of `positions`, and their places in the run's own results."""
        for source in np.unique(self.sources[positions]):
            own = positions[self.sources[positions] == source]
            yield self.results[source], own, self.places[own].tolist()
