"""What an import would do, before it is started."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.formats.attempts import ParsedAttempt
from environments.formats.tables import TableRow
from environments.tasks import Task
from webapp.catalog import recordings, task_store
from webapp.catalog.models import Upload, Version
from webapp.imports.tables import uploads
from webapp.imports.tables.counts import ImportCounts
from webapp.imports.tables.merging import MergedTask, TaskImport, TaskMerge

SHOWN_ROWS = 5
COUNTED_ROWS = 5000
READING_SECONDS = 5


@dataclass(frozen=True)
class UploadPreview:
    rows: list[TableRow]
    merged: list[MergedTask] = field(default_factory=list)
    attempts: list[tuple[Task, ParsedAttempt]] = field(default_factory=list)
    counts: ImportCounts | None = None
    counts_all_rows: bool = False
    later_fault: str = ""  # in a row after those that are shown

    @property
    def tasks(self) -> list[Task]:
        return [each.task for each in self.merged]


def of_upload(
    upload: Upload, options: TaskImport | uploads.AttemptImport, first_rows: Sequence[TableRow] = ()
) -> UploadPreview:
    """`first_rows` spares reading the file again, for a caller that has them."""
    if upload.environment is None or upload.purpose == Upload.Purpose.TRAJECTORIES:
        raise InputError("This upload has no preview.")
    rows = list(first_rows[:SHOWN_ROWS]) or uploads.open_table(upload).head(SHOWN_ROWS)
    version = upload.environment.head
    if isinstance(options, uploads.AttemptImport):
        matcher = recordings.get_matcher(version)
        attempts = [(matcher.key(each), each) for each in options.attempts(rows)]
        tasks = task_store.find(version, (key for key, _ in attempts))
        return UploadPreview(rows, attempts=[(tasks[key], each) for key, each in attempts])
    try:
        return of_tasks(version, options, *rows_to_count(uploads.open_table(upload).rows()))
    except InputError as fault:
        return UploadPreview(
            rows, list(TaskMerge(version, options).merged(rows)), later_fault=str(fault)
        )


def of_tasks(
    version: Version, options: TaskImport, rows: list[TableRow], is_all: bool
) -> UploadPreview:
    merge = TaskMerge(version, options)
    merged = list(merge.merged(rows))[:SHOWN_ROWS]
    if not is_all:
        merge.counts.removed = 0  # the other rows may have those tasks
    return UploadPreview(rows[:SHOWN_ROWS], merged, counts=merge.counts, counts_all_rows=is_all)


def rows_to_count(
    rows: Iterable[TableRow], most: int = COUNTED_ROWS
) -> tuple[list[TableRow], bool]:
    """As many as someone can wait for, and whether that is all of them."""
    taken: list[TableRow] = []
    size, deadline = 0, time.monotonic() + READING_SECONDS
    for row in islice(rows, most + 1):
        is_enough = size > limits.ROW_BYTES or time.monotonic() > deadline
        if len(taken) == most or (is_enough and len(taken) >= SHOWN_ROWS):
            return taken, False
        taken.append(row)
        size += len(jsondata.dump(row.values))
    return taken, True
