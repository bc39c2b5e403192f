"""Merging the rows of an import with the tasks that an environment has."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from typing import IO, Literal, NamedTuple, TypeVar

from pydantic import Field, field_validator

from environments.common import jsondata
from environments.common.config import Config
from environments.formats.tables import TableRow
from environments.formats.task_mapping import TaskMapping, rows_with_tasks
from environments.tasks import Task
from webapp.catalog import task_store, tasks
from webapp.catalog.models import Version
from webapp.database import batches
from webapp.imports.tables import holding_out
from webapp.imports.tables.counts import ImportCounts
from webapp.imports.tables.task_index import TaskIndex, with_suffix

Item = TypeVar("Item")
Outcome = Literal["new", "replaced", "unchanged", "skipped"]

BATCH = 200


class TaskImport(Config):
    mapping: TaskMapping = TaskMapping()
    mode: Literal["add", "skip", "update", "replace"] = Field(
        "add",
        description="Where a row has a task's id and another prompt, “add” keeps both, “skip” "
        "keeps the task and “update” takes the row. “replace” also removes the tasks that no row "
        "has. A row with a task's id and prompt corrects that task, except under “skip”.",
    )
    hold_out_percent: float = Field(
        0,
        ge=0,
        le=100,
        description="Tasks that are here already keep their split, and equal prompts share one.",
    )
    note: str = ""
    base_version: int | None = Field(None, description="Refused if its tasks have changed since.")

    @field_validator("hold_out_percent", mode="before")
    @classmethod
    def _without_sign(cls, percent: object) -> object:
        return percent.strip(" %") if isinstance(percent, str) else percent


class MergedTask(NamedTuple):
    task: Task  # as the environment will hold it
    outcome: Outcome


class _IncomingTask(NamedTuple):
    task: Task
    start: str  # its start digest
    has_id: bool  # of its own, and not the row's number


class TaskMerge:
    """`counts` is complete once the rows have been read to their end."""

    _stored: TaskIndex

    def __init__(self, version: Version, options: TaskImport) -> None:
        self.version, self.options = version, options
        self.counts = ImportCounts()
        self._replaces_all = options.mode == "replace"
        self._overwrites = options.mode in ("update", "replace")
        self._last_number = 0
        if not self._replaces_all and options.mapping.id is None:
            self._last_number = tasks.last_number(version.environment)
        self._ids: set[str] = set()
        self._starts = Counter[str]()
        self._candidates = holding_out.HoldOutCandidates()

    def tasks_to_save(self, rows: Iterable[TableRow]) -> Iterator[Task]:
        for task, outcome in self.merged(rows):
            if self._replaces_all or outcome in ("new", "replaced"):
                yield task

    def merged(self, rows: Iterable[TableRow]) -> Iterator[MergedTask]:
        mapped = rows_with_tasks(self.options.mapping, rows, ids_after=self._last_number)
        if self.version.task_count or self.options.hold_out_percent:
            results = self._compared(mapped)
        else:
            results = (MergedTask(task, "new") for _, task in mapped)
        counts = self.counts
        for task, outcome in results:
            counts.rows += 1
            setattr(counts, outcome, getattr(counts, outcome) + 1)
            if task.split == "held_out":
                counts.held_out += 1
            yield MergedTask(task, outcome)
        if self._replaces_all:
            counts.removed = self.version.task_count - counts.replaced - counts.unchanged

    def _compared(self, mapped: Iterable[tuple[TableRow, Task]]) -> Iterator[MergedTask]:
        """Free ids depend on all the rows, and the share to hold out on all the matches."""
        with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as second:
            incoming = _read_ahead(self._incoming(mapped), first)
            self._stored = TaskIndex(self.version, self._ids, self._starts)
            matched = self._matched(incoming)
            if not self.options.hold_out_percent:
                yield from matched
                return
            tally = Counter[tuple[Outcome, str]]()
            noted = _read_ahead(self._with_candidates(matched, tally), second)
            self.counts.to_hold_out = self._to_hold_out(tally)
            chosen = self._candidates.choose(self.counts.to_hold_out)
            for (task, outcome), start in noted:
                if start in chosen:
                    moved = task.model_copy(update={"split": "held_out"})
                    yield MergedTask(moved, "new" if outcome == "new" else "replaced")
                else:
                    yield MergedTask(task, outcome)

    def _incoming(self, mapped: Iterable[tuple[TableRow, Task]]) -> Iterator[_IncomingTask]:
        for row, task in mapped:
            has_id = self._replaces_all or self.options.mapping.gives_id(row)
            if has_id:
                self._ids.add(task.id)
            start = task.start_digest
            self._starts[start] += 1
            yield _IncomingTask(task, start, has_id)

    def _matched(self, incoming: Iterable[_IncomingTask]) -> Iterator[MergedTask]:
        for batch in batches(incoming, BATCH):
            keys = [self._id_of_stored(row) for row in batch]
            found = task_store.find(self.version, filter(None, keys))
            for row, key in zip(batch, keys, strict=True):
                yield self._against(found[key], row) if key else self._new(row)

    def _id_of_stored(self, row: _IncomingTask) -> str | None:
        if self._replaces_all:
            return row.task.id if row.task.id in self._stored.start_by_id else None
        if row.has_id:
            key = self._stored.take_by_id(row.task.id, row.start)
            is_other_problem = key and self._stored.start_by_id[key] != row.start
            return None if is_other_problem and self.options.mode == "add" else key
        if key := self._stored.take_by_content(row.task, row.start):
            return key
        goes_by_prompt = self.options.mode != "add" and self._starts[row.start] == 1
        return self._stored.only_one_with(row.start) if goes_by_prompt else None

    def _new(self, row: _IncomingTask) -> MergedTask:
        earlier_split = self._stored.split_by_start.get(row.start)
        if earlier_split and not self._replaces_all:
            self.counts.repeated += 1
        update = {"id": self._free_id(row), "split": self._split(row, earlier_split)}
        return MergedTask(row.task.model_copy(update=update), "new")

    def _free_id(self, row: _IncomingTask) -> str:
        if not row.has_id:
            numbers = count(self._last_number + 1)
            self._last_number = next(each for each in numbers if str(each) not in self._ids)
            return str(self._last_number)
        if row.task.id not in self._stored.start_by_id:
            return row.task.id
        keys = (with_suffix(row.task.id, number) for number in count(2))
        key = next(k for k in keys if k not in self._ids and k not in self._stored.suffixed_ids)
        self._ids.add(key)
        self.counts.renamed += 1
        self.counts.first_renamed = self.counts.first_renamed or key
        return key

    def _against(self, old: Task, row: _IncomingTask) -> MergedTask:
        starts_alike = self._stored.start_by_id[old.id] == row.start
        task = self._in_place_of(old, row, starts_alike)
        if jsondata.digest(task.plain()) == jsondata.digest(old.plain()):  # as the store compares
            return MergedTask(old, "unchanged")
        if self.options.mode == "add" and not row.has_id:  # it differs only in its tags or split
            return MergedTask(old, "unchanged")
        if self.options.mode == "skip":
            return MergedTask(old, "skipped")
        return MergedTask(task, "replaced")

    def _in_place_of(self, old: Task, row: _IncomingTask, starts_alike: bool) -> Task:
        """What was set in the app stays, where the row says nothing of it."""
        earlier_split = old.split if starts_alike else self._stored.split_by_start.get(row.start)
        kept = []
        if not self._replaces_all:
            earlier_split = earlier_split or old.split
            kept = ["tags", "set_aside"]
            if starts_alike and not row.task.test_sets:
                kept += ["test_sets", "test_sets_from"]
        update = {name: getattr(old, name) for name in kept if not getattr(row.task, name)}
        update |= {"id": old.id, "split": self._split(row, earlier_split)}
        return row.task.model_copy(update=update)

    def _split(self, row: _IncomingTask, earlier: str | None) -> str:
        """With a share to hold out, a row that says “train” may go either way."""
        is_stated = "split" in row.task.model_fields_set and not self.options.hold_out_percent
        if is_stated or row.task.split == "held_out":
            return row.task.split
        return earlier or "train"

    def _with_candidates(
        self, matched: Iterable[MergedTask], tally: Counter[tuple[Outcome, str]]
    ) -> Iterator[tuple[MergedTask, str | None]]:
        """Each with its start digest, if it may move to the held-out split."""
        is_first_split = self._overwrites and not self._stored.held_out
        shares_splits = self.version.harness.shows_whole_start
        for merged in matched:
            task, outcome = merged
            tally[outcome, task.split] += 1
            start = task.start_digest if shares_splits else jsondata.digest(task.id)
            is_added = outcome == "new" or self._replaces_all
            if task.split == "held_out":
                self._candidates.held_out[start] += 1
                yield merged, None
            elif is_added and start not in self._stored.split_by_start:
                self._candidates.new[start] += 1
                yield merged, start
            elif is_first_split:
                self._candidates.earlier[start] += 1
                yield merged, start
            else:
                yield merged, None

    def _to_hold_out(self, tally: Counter[tuple[Outcome, str]]) -> int:
        """Of the rows. An environment that has this share keeps it, however small the files are."""
        percent, before = self.options.hold_out_percent, self.version.task_count
        if self._replaces_all or self._stored.held_out != holding_out.count_to_hold_out(
            percent, before
        ):
            return holding_out.count_to_hold_out(percent, tally.total())
        new = tally["new", "train"] + tally["new", "held_out"]
        held_earlier = self._candidates.held_out.total() - tally["new", "held_out"]
        return (
            held_earlier
            + holding_out.count_to_hold_out(percent, before + new)
            - self._stored.held_out
        )


def _read_ahead(items: Iterable[Item], file: IO[bytes]) -> Iterator[Item]:
    """Reads all of `items` now, into `file`, since they may not fit in memory."""
    batch_count = 0
    for batch in batches(items, BATCH):
        pickle.dump(batch, file)
        batch_count += 1
    file.seek(0)
    return (item for _ in range(batch_count) for item in pickle.load(file))
