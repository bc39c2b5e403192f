"""Storing tasks by content. A stored task belongs to nothing until a version takes it in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db import transaction
from django.db.models import TextField
from django.db.models.functions import Cast, Length, Now

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.tasks import Task, prompt_digest
from webapp.catalog.models import StoredTask, Version
from webapp.database import among_texts, batches, insert_rows, plain_rows

_APART = ("id", "split", "tags", "set_aside", "target", "prompt")
# Digests are scattered, so each transaction rewrites much of their index, however few it adds.
BATCH_ROWS, BATCH_CHARS = 30_000, 16_000_000


class _TaskRow(NamedTuple):
    digest: str
    key: str
    split: str
    tags: str
    prompt_digest: str
    start_digest: str
    holds_target: bool
    set_aside: str
    target: str
    prompt: str
    rest: str


@dataclass
class TaskSet:
    """Stored tasks in order: for each task's own id, the id of its row."""

    stored: dict[str, int] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)


def store(tasks: Iterable[Task], progress: Callable[[int], None] | None = None) -> TaskSet:
    result, columns = TaskSet(), dict[str, None]()
    rows: list[_TaskRow] = []
    size = 0

    def write() -> None:
        result.stored |= _write(rows)
        rows.clear()
        if progress:
            progress(len(result.stored))

    for task in tasks:
        if task.id in result.stored:
            raise InputError(f"Two tasks have the id {quoted(task.id)}.")
        result.stored[task.id] = 0  # which keeps its place, until its row is written
        if len(columns) < limits.COLUMNS:
            columns.update(dict.fromkeys(task.columns))
        rows.append(row := _row(task))
        size += len(row.prompt) + len(row.target) + len(row.rest)
        if len(rows) >= BATCH_ROWS or size > BATCH_CHARS:
            write()
            size = 0
    if rows:
        write()
    result.columns = list(columns)
    return result


def _write(rows: list[_TaskRow]) -> dict[str, int]:
    """The rows' ids, by their tasks' own."""
    found = StoredTask.objects.filter(digest__in=among_texts(sorted(row.digest for row in rows)))
    with transaction.atomic():
        found.update(last_stored=Now())  # so that they are not cleared away just now
        insert_rows(StoredTask, _TaskRow._fields, rows, skip_existing=True)
    return dict(plain_rows(found.values_list("key", "id")))


def task_set(version: Version) -> TaskSet:
    return TaskSet(dict(version.entries.values_list("key", "stored_id")), version.columns)


def tasks_of(version: Version) -> Iterator[Task]:
    return (entry.stored.task for entry in version.entries.select_related("stored").iterator())


def first_with(version: Version, field: str) -> Task | None:
    """The first task that is not set aside and has something in this field."""
    entries = version.entries.annotate(text=Cast("stored__rest", TextField()))
    entries = entries.filter(stored__set_aside="", text__contains=f'"{field}":')
    tasks = (entry.stored.task for entry in entries.select_related("stored").iterator())
    return next((task for task in tasks if getattr(task, field)), None)


def find(version: Version, keys: Iterable[str]) -> dict[str, Task]:
    return {key: stored.task for key, stored in find_stored(version, keys).items()}


def find_stored(version: Version, keys: Iterable[str]) -> dict[str, StoredTask]:
    entries = version.entries.order_by().select_related("stored")
    return {
        entry.key: entry.stored
        for batch in batches(set(keys))
        for entry in entries.filter(key__in=batch)
    }


def _row(task: Task) -> _TaskRow:
    plain, prompt = task.plain(), task.prompt_text
    rest = {name: value for name, value in plain.items() if name not in _APART}
    if isinstance(task.prompt, list):
        rest["prompt"] = task.prompt
    row = _TaskRow(
        jsondata.digest(plain),
        task.id,
        task.split,
        f",{','.join(task.tags)}," if task.tags else "",
        prompt_digest(prompt),
        task.start_digest,
        task.holds_target,
        task.set_aside,
        task.target or "",
        prompt,
        jsondata.dump(rest),
    )
    texts = len(prompt) + len(row.target) + len(row.tags) + len(row.set_aside) + 500
    if 6 * texts + len(row.rest) > limits.ROW_BYTES:  # JSON spells a character with six at most
        _check_size(task)
    return row


def _check_size(task: Task) -> None:
    line = len(jsondata.dump(task.plain())) + 1  # in the export, which has to be fit to import
    if line > limits.ROW_BYTES and not _was_too_large_already(task):
        most = limits.format_size(limits.ROW_BYTES)
        raise InputError(
            f"Task {quoted(task.id)} is larger than {most} with its files and columns, the limit. "
            "Bring large files through a git repository, an image or the set-up script."
        )


def _was_too_large_already(task: Task) -> bool:
    """One that was stored before there was a limit can still be tagged, moved and validated."""
    same = StoredTask.objects.filter(key=task.id, start_digest=task.start_digest)
    sized = same.alias(size=Length("prompt") + Length("target") + Length("rest"))
    return sized.filter(size__gt=limits.ROW_BYTES).exists()
