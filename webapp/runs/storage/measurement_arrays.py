"""Each grader's measurements of a run as cached arrays, and adding to them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from django.db.models import Case, FloatField, QuerySet, When
from django.db.models.functions import Coalesce
from django.utils import timezone
from numpy.typing import NDArray

from environments.common import jsondata
from rewards import measurement
from rewards.analysis.groups import Ints
from rewards.combine import Floats, ValueMatrix
from rewards.grader_spec import GraderSpec
from rewards.measurement import Status
from rewards.spec import Reward
from webapp.database import batches, insert_rows, row_batches
from webapp.runs.models import BackfilledGrader, MeasurementRow, Run
from webapp.runs.storage import packing
from webapp.work.memory_cache import CacheSection

ABSENT, OK, CREDITED, FAILED, ERROR = range(5)
SETTLING = timedelta(seconds=10)  # a column that is still being written is not packed
_STORED = (
    *("rollout_id", "grader", "task", "status", "value"),
    *("explanation", "extracted", "credits", "details"),
)

Found = dict[str, measurement.Measurement]


@dataclass(frozen=True, eq=False)
class MeasurementArrays:
    """An entry for each rollout, in the order of their ids."""

    values: Floats
    codes: NDArray[np.int8]

    def over(self, other: "MeasurementArrays | None") -> "MeasurementArrays":
        if other is None:
            return self
        has = self.codes != ABSENT
        return MeasurementArrays(
            np.where(has, self.values, other.values), np.where(has, self.codes, other.codes)
        )


class ArraySource(NamedTuple):
    key: str
    with_later: bool = False

    @property
    def name(self) -> str:
        return f"{self.key}+" if self.with_later else self.key


_cache = CacheSection[MeasurementArrays](1000, lambda each: each.values.nbytes + each.codes.nbytes)


def load_own(run: Run, ids: Ints) -> list[MeasurementArrays]:
    """For each part of the run's own reward, as the run measured it."""
    merged: dict[str, MeasurementArrays] = {}
    found = _read_cached(run, ids, {ArraySource(key): None for key in run.grader_keys})
    for then, now in run.grader_keys.items():  # two versions of a grader's code may have run
        merged[now] = found[ArraySource(then)].over(merged.get(now))
    return [merged[key] for key in run.reward.spec.part_keys]


def load_latest(run: Run, ids: Ints, reward: Reward) -> list[MeasurementArrays]:
    """For each part of any reward, with later measurements in place of the run's own."""
    written = dict(run.columns.filter(grader__in=reward.graders).values_list("grader", "written"))
    sources = {key: ArraySource(key, key in written) for key in reward.graders}
    found = _read_cached(run, ids, {source: written.get(key) for key, source in sources.items()})
    return [found[sources[key]] for key in reward.part_keys]


def to_matrix(parts: Sequence[MeasurementArrays], count: int) -> ValueMatrix:
    values = np.array([cells.values for cells in parts]).reshape(len(parts), count).T
    codes = np.array([cells.codes for cells in parts]).reshape(len(parts), count).T
    return ValueMatrix(values, codes == FAILED, codes == ABSENT)


def _read_cached(
    run: Run, ids: Ints, written: Mapping[ArraySource, datetime | None]
) -> dict[ArraySource, MeasurementArrays]:
    found, unread = {}, {}
    for source, when in written.items():
        if cells := _cache.get((run.pk, source), (run.cache_revision, when)):
            found[source] = cells
        else:
            unread[source] = when
    for source, cells in read(run, ids, unread).items():
        _cache.put((run.pk, source), (run.cache_revision, unread[source]), cells)
        found[source] = cells
    return found


def read(
    run: Run, ids: Ints, written: Mapping[ArraySource, datetime | None]
) -> dict[ArraySource, MeasurementArrays]:
    packed = {s: packing.find(run, s.name, (run.revision, when)) for s, when in written.items()}
    found = {source: MeasurementArrays(**arrays) for source, arrays in packed.items() if arrays}
    unread = [source for source in written if source not in found]
    loaded = _load(run, ids, unread) if unread else []
    for source, (first, later) in zip(unread, loaded, strict=True):
        found[source] = cells = later.over(first) if source.with_later else first
        when = written[source]
        if cells.codes.any() and not (when and timezone.now() - when < SETTLING):
            packing.keep(run, source.name, (run.revision, when), vars(cells))
    return found


def _load(
    run: Run, ids: Ints, sources: list[ArraySource]
) -> list[tuple[MeasurementArrays, MeasurementArrays]]:
    """For each source, the run's own measurements and the later ones."""
    keys = [source.key for source in sources]
    own = MeasurementRow.objects.filter(
        rollout__run_id=run.pk, rollout__lte=int(ids.max(initial=0))
    )
    own = own.exclude(is_stale=True, grader__in=[each.key for each in sources if each.with_later])
    chosen = own.filter(grader__in=keys).annotate(
        column=Case(*(When(grader=key, then=2 * n) for n, key in enumerate(keys)))
        + Case(When(is_later=True, then=1), default=0),
        code=Case(
            When(credits__isnull=False, then=CREDITED),
            When(status=Status.OK.value, then=OK),
            When(status=Status.FAILED.value, then=FAILED),
            When(status=Status.ERROR.value, then=ERROR),
            default=ABSENT,
        ),
        number=Coalesce("value", 0.0, output_field=FloatField()),
    )
    shape = (2 * len(keys), len(ids))
    values, codes = np.full(shape, np.nan), np.zeros(shape, np.int8)
    for rows in row_batches(chosen.values_list("rollout_id", "column", "code", "number")):
        table = np.fromiter(chain.from_iterable(rows), float, 4 * len(rows)).reshape(-1, 4)
        places = table[:, 1].astype(int), np.searchsorted(ids, table[:, 0].astype(int))
        values[places] = np.where(np.isin(table[:, 2], (OK, CREDITED)), table[:, 3], np.nan)
        codes[places] = table[:, 2]
    cells = [MeasurementArrays(v.copy(), c.copy()) for v, c in zip(values, codes, strict=True)]
    return list(zip(cells[::2], cells[1::2], strict=True))


def stored_measurements(keys: Iterable[str], with_later: bool) -> QuerySet[MeasurementRow]:
    """A later one comes after the run's own, to take its place. None of those is stale."""
    found = MeasurementRow.objects.filter(grader__in=keys)
    if with_later:
        return found.filter(is_stale=False).order_by("is_later")
    return found.filter(is_later=False)


def load_measurements(ids: Sequence[int], keys: Mapping[str, str], with_later: bool) -> list[Found]:
    """For each rollout, its measurements with their texts. `keys` gives today's for each stored."""
    found: dict[int, Found] = {id_: {} for id_ in ids}
    for batch in batches(found):
        for row in stored_measurements(keys, with_later).filter(rollout_id__in=batch):
            found[row.rollout_id][keys[row.grader]] = row.measurement
    return [found[id_] for id_ in ids]


def load_latest_measurements(ids: Sequence[int], keys: Iterable[str]) -> list[Found]:
    return load_measurements(ids, {key: key for key in keys}, with_later=True)


Row = tuple[Any, ...]


def to_rows(task: int, found: Mapping[str, measurement.Measurement]) -> Iterator[Row]:
    """To insert them, put the rollout's id before each."""
    for key, each in found.items():
        extras = (jsondata.dump(extra) if extra else None for extra in (each.credits, each.details))
        texts = (each.explanation, each.extracted or "")
        yield key, task, each.status.value, each.value, *texts, *extras


def insert(new: Iterable[Row], is_later: bool = False) -> None:
    marked = ((*row, is_later) for row in new)
    insert_rows(MeasurementRow, (*_STORED, "is_later"), marked, skip_existing=True)


def add(run: Run, new: Sequence[Row], graders: Mapping[str, GraderSpec]) -> None:
    """Later measurements, in a transaction. The run's own stay as they are."""
    for key in {row[1] for row in new}:
        for batch in batches(row[0] for row in new if row[1] == key):
            MeasurementRow.objects.filter(is_later=True, grader=key, rollout_id__in=batch).delete()
        facts = {"written": timezone.now(), "reads_group": graders[key].reads_group}
        BackfilledGrader.objects.update_or_create(run=run, grader=key, defaults=facts)
    insert(new, is_later=True)
