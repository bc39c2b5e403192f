"""Edits on top of tasks that come from templates or a generator. `rewardlab pull` writes them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import Field

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError, errors_at
from environments.common.text import quoted
from environments.formats.tables import TableRow
from environments.tasks import Task, TaskId

PlainTask = dict[str, Any]


class TaskEdit(Config):
    id: TaskId
    added: bool = False
    removed: bool = False
    fields: dict[str, Any] = Field({}, description="They replace the task's. Null: the default.")
    row: str = Field("", description="A digest of the row that the edit was made for.")

    def applied(self, task: PlainTask) -> Task:
        fields = {**task, **self.fields, "id": self.id}
        return Task.model_validate({name: v for name, v in fields.items() if v is not None})


def with_edits(tasks: Iterable[Task], rows: Iterable[TableRow]) -> Iterator[Task]:
    """Added tasks come last. An edit whose row has changed or gone is an error."""
    edits: dict[str, tuple[str, TaskEdit]] = {}
    for row in rows:
        with errors_at(row.place):
            edit = TaskEdit.model_validate(row.values)
            if edit.id in edits:
                raise InputError(f"an earlier row has the id {quoted(edit.id)} too")
        edits[edit.id] = row.place, edit
    for task in tasks:
        if task.id not in edits:
            yield task
            continue
        place, edit = edits.pop(task.id)
        with errors_at(place):
            _check_fits(edit, task)
            edited = None if edit.removed else edit.applied(task.plain())
        if edited:
            yield edited
    for place, edit in edits.values():
        with errors_at(place):
            if not (edit.added or edit.removed):
                raise InputError(f"there is no task {quoted(edit.id)} to edit. Delete this line")
            added = edit.applied({}) if edit.added else None
        if added:
            yield added


def _check_fits(edit: TaskEdit, task: Task) -> None:
    if edit.added:
        raise InputError(f"a row has the id {quoted(edit.id)} too. Give one of them another")
    if edit.row not in ("", _row_digest(task.plain())):
        raise InputError(
            f"the row of task {quoted(edit.id)} has changed since this edit was made. If the edit "
            "still holds, delete its “row”. Otherwise delete this line"
        )


def edits_between(old: Mapping[str, PlainTask], new: Mapping[str, PlainTask]) -> list[TaskEdit]:
    edits = [
        TaskEdit(id=key, removed=True, row=_row_digest(old[key])) for key in old if key not in new
    ]
    for key, task in new.items():
        if key not in old:
            fields = {name: value for name, value in task.items() if name != "id"}
            edits.append(TaskEdit(id=key, added=True, fields=fields))
        elif jsondata.digest(task) != jsondata.digest(was := old[key]):
            fields = {
                name: task.get(name)
                for name in {**was, **task}
                if jsondata.digest(task.get(name)) != jsondata.digest(was.get(name))
            }
            edits.append(TaskEdit(id=key, fields=fields, row=_row_digest(was)))
    return edits


def _row_digest(task: PlainTask) -> str:
    """Templates keep the row as the task's columns, so editing a template does not change it."""
    return jsondata.digest(task.get("columns") or task)[:8]
