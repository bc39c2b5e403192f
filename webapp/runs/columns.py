"""Each grader's measurements of a run as arrays, kept warm, and adding to them."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

import numpy as np
from django.db.models import Case, FloatField, When
from django.db.models.functions import Coalesce
from django.utils import timezone
from numpy.typing import NDArray

from environments import jsondata
from rewards import measurement
from rewards.combine import Floats, Matrix
from rewards.grader_spec import GraderSpec
from rewards.groups import Ints
from rewards.measurement import Status
from rewards.spec import Reward
from webapp.database import batches, insert_rows, plain_rows
from webapp.runs import packing
from webapp.runs.models import Column, Measurement, Run

ABSENT, OK, CREDITED, FAILED, ERROR = range(5)
MOST_CELLS = 20_000_000  # of nine bytes
SETTLING = timedelta(seconds=10)  # a column that is still being written is not packed
_STORED = (
    *("rollout_id", "grader", "task", "status", "value"),
    *("explanation", "extracted", "credits", "details"),
)


@dataclass(frozen=True, eq=False)
class Cells:
    """An entry for each rollout, in the order of their ids."""

    values: Floats
    codes: NDArray[np.int8]


Stamp = tuple[int, datetime | None]

_warm: OrderedDict[tuple[Any, ...], tuple[Stamp, Cells]] = OrderedDict()
_lock = threading.Lock()


def of_parts(run: Run, ids: Ints, reward: Reward, keys: Mapping[str, str]) -> list[Cells]:
    """`keys` gives today's key for each stored one that counts."""
    found = _cells(run, ids, list(keys))
    merged: dict[str, Cells] = {}
    for then, now in keys.items():
        own, other = found[then], merged.get(now)
        merged[now] = own
        if other:  # the run was measured by two versions of the grader's code
            has = own.codes != ABSENT
            merged[now] = Cells(
                np.where(has, own.values, other.values), np.where(has, own.codes, other.codes)
            )
    return [merged[key] for key in reward.part_keys]


def matrix(parts: Sequence[Cells], count: int) -> Matrix:
    values = np.array([cells.values for cells in parts]).reshape(len(parts), count).T
    codes = np.array([cells.codes for cells in parts]).reshape(len(parts), count).T
    return Matrix(values, codes == FAILED, codes == ABSENT)


def stamps_of(run: Run, keys: Iterable[str]) -> dict[str, Stamp]:
    written = dict(run.columns.filter(grader__in=keys).values_list("grader", "written"))
    return {key: (run.revision, written.get(key)) for key in keys}


def _cells(run: Run, ids: Ints, keys: list[str]) -> dict[str, Cells]:
    stamps = stamps_of(run, keys)
    with _lock:
        held = {key: _warm.get((run.pk, run.created, key)) for key in keys}
    found = {key: pair[1] for key, pair in held.items() if pair and pair[0] == stamps[key]}
    found |= read(run, ids, {key: stamps[key] for key in keys if key not in found})
    with _lock:
        for key, cells in found.items():
            _warm[name := (run.pk, run.created, key)] = stamps[key], cells
            _warm.move_to_end(name)
        while len(_warm) > 1000 or sum(len(c.codes) for _, c in _warm.values()) > MOST_CELLS:
            _warm.popitem(last=False)
    return found


def read(run: Run, ids: Ints, stamps: Mapping[str, Stamp]) -> dict[str, Cells]:
    packed = {key: packing.find(run, key, stamp) for key, stamp in stamps.items()}
    found = {key: Cells(**arrays) for key, arrays in packed.items() if arrays}
    unread = [key for key in stamps if key not in found]
    for key, cells in (_load(run, ids, unread) if unread else {}).items():
        found[key], written = cells, stamps[key][1]
        if cells.codes.any() and not (written and timezone.now() - written < SETTLING):
            packing.keep(run, key, stamps[key], vars(cells))
    return found


def _load(run: Run, ids: Ints, keys: list[str]) -> dict[str, Cells]:
    stored = Measurement.objects.filter(rollout__run_id=run.pk, grader__in=keys).annotate(
        column=Case(*(When(grader=key, then=n) for n, key in enumerate(keys))),
        code=Case(
            When(credits__isnull=False, then=CREDITED),
            When(status=Status.OK.value, then=OK),
            When(status=Status.FAILED.value, then=FAILED),
            When(status=Status.ERROR.value, then=ERROR),
            default=ABSENT,
        ),
        number=Coalesce("value", 0.0, output_field=FloatField()),
    )
    rows = plain_rows(stored.values_list("rollout_id", "column", "code", "number"))
    table = np.fromiter(chain.from_iterable(rows), float, 4 * len(rows)).reshape(-1, 4)
    places = table[:, 1].astype(int), np.searchsorted(ids, table[:, 0].astype(int))
    values, codes = np.full((len(keys), len(ids)), np.nan), np.zeros((len(keys), len(ids)), np.int8)
    values[places] = np.where(np.isin(table[:, 2], (OK, CREDITED)), table[:, 3], np.nan)
    codes[places] = table[:, 2]
    return {key: Cells(values[n].copy(), codes[n].copy()) for n, key in enumerate(keys)}


def whole(ids: Sequence[int], keys: Mapping[str, str]) -> list[dict[str, measurement.Measurement]]:
    """For each rollout, its measurements with their texts, by today's key."""
    found: dict[int, dict[str, measurement.Measurement]] = {id_: {} for id_ in ids}
    for batch in batches(found):
        for stored in Measurement.objects.filter(rollout_id__in=batch, grader__in=keys):
            found[stored.rollout_id][keys[stored.grader]] = stored.measurement
    return [found[id_] for id_ in ids]


Row = tuple[Any, ...]


def rows(rollout: int, task: int, found: Mapping[str, measurement.Measurement]) -> Iterator[Row]:
    for key, each in found.items():
        extras = (jsondata.dump(extra) if extra else None for extra in (each.credits, each.details))
        texts = (each.explanation, each.extracted or "")
        yield rollout, key, task, each.status.value, each.value, *texts, *extras


def insert(new: Iterable[Row]) -> None:
    insert_rows(Measurement, _STORED, new, skip_existing=True)


def add(run: Run, new: Sequence[Row], graders: Mapping[str, GraderSpec]) -> None:
    """In a transaction. What was skipped or an error gives way, and so does a group's old rank."""
    gaps = Measurement.objects.filter(status__in=(Status.SKIPPED.value, Status.ERROR.value))
    for key in {row[1] for row in new}:
        for batch in batches(row[0] for row in new if row[1] == key):
            old = Measurement.objects if graders[key].reads_group else gaps
            old.filter(grader=key, rollout_id__in=batch).delete()
        facts = {"written": timezone.now(), "reads_group": graders[key].reads_group}
        Column.objects.update_or_create(run=run, grader=key, defaults=facts)
    insert(new)
