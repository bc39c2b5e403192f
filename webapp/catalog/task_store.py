"""Storing tasks by content. A stored task belongs to nothing until a version takes it in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from django.db import transaction
from django.db.models import TextField
from django.db.models.functions import Cast, Length, Now

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.tasks import Task, prompt_digest
from webapp.catalog.models import StoredTask, Version
from webapp.database import batches, insert_rows

_APART = ("id", "split", "tags", "set_aside", "target", "prompt")
_COLUMNS = (
    *("digest", "key", "split", "tags", "prompt_digest"),
    *("start_digest", "holds_target", "set_aside", "target", "prompt", "rest"),
)


@dataclass
class TaskSet:
    """Stored tasks in order: for each task's own id, the id of its row."""

    stored: dict[str, int] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)


def store(tasks: Iterable[Task], progress: Callable[[int], None] | None = None) -> TaskSet:
    result = TaskSet()
    columns = dict[str, None]()
    for batch in batches(tasks):
        rows = [_row(task) for task in batch]
        found = StoredTask.objects.filter(digest__in=[row[0] for row in rows])
        with transaction.atomic():
            found.update(last_stored=Now())  # so that they are not cleared away just now
            insert_rows(StoredTask, _COLUMNS, rows, skip_existing=True)
        ids = dict(found.values_list("key", "id"))
        for task in batch:
            if task.id in result.stored:
                raise InputError(f"Two tasks have the id {quoted(task.id)}.")
            result.stored[task.id] = ids[task.id]
            if len(columns) < limits.COLUMNS:
                columns.update(dict.fromkeys(task.columns))
        if progress:
            progress(len(result.stored))
    result.columns = list(columns)
    return result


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


def _row(task: Task) -> tuple[object, ...]:
    plain = task.plain()
    line = len(jsondata.dump(plain)) + 1  # in the export, which has to be fit to import
    if line > limits.ROW_BYTES and not _was_too_large_already(task):
        most = limits.format_size(limits.ROW_BYTES)
        raise InputError(
            f"Task {quoted(task.id)} is larger than {most} with its files and columns, the limit. "
            "Bring large files through a git repository, an image or the set-up script."
        )
    rest = {name: value for name, value in plain.items() if name not in _APART}
    if isinstance(task.prompt, list):
        rest["prompt"] = task.prompt
    return (
        jsondata.digest(plain),
        task.id,
        task.split,
        f",{','.join(task.tags)}," if task.tags else "",
        prompt_digest(task.prompt_text),
        task.start_digest,
        task.holds_target,
        task.set_aside,
        task.target or "",
        task.prompt_text,
        jsondata.dump(rest),
    )


def _was_too_large_already(task: Task) -> bool:
    """One that was stored before there was a limit can still be tagged, moved and validated."""
    same = StoredTask.objects.filter(key=task.id, start_digest=task.start_digest)
    sized = same.alias(size=Length("prompt") + Length("target") + Length("rest"))
    return sized.filter(size__gt=limits.ROW_BYTES).exists()
