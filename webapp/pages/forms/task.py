"""The form for one task."""

from typing import Any

from django.http import HttpRequest
from pydantic import Field

from environments import jsondata, limits
from environments.config import MULTILINE, Config
from environments.errors import InputError, invalid
from environments.tasks import Split, Task
from webapp.pages.forms.base import ConfigForm
from webapp.pages.forms.controls import Draft


class Cell(Config):
    name: str
    value: str = ""


class TaskFields(Config):
    id: str
    split: Split = "train"
    tags: str = Field("", description="With commas between them.")
    prompt: str = Field(json_schema_extra=MULTILINE)
    target: str = Field(
        "", description="What graders compare the answer with.", json_schema_extra=MULTILINE
    )
    target_fields: list[Cell] = Field(
        [],
        title="Or a structured target, field by field",
        description="Saved as JSON. Nest with dots, and number a list's items: items.1.name",
    )
    reference: str = Field(
        "",
        title="Reference solution",
        description="A whole reply that should earn the full reward.",
        json_schema_extra=MULTILINE,
    )
    columns: list[Cell] = Field([], description="Any grader setting can take its value from one.")


class TaskForm(ConfigForm[TaskFields]):
    def __init__(self, request: HttpRequest, original: Task | None, new_id: str) -> None:
        self.original = original
        super().__init__(TaskFields, request, _draft(original) if original else {"id": new_id})

    def add_row(self, name: str) -> None:
        self.draft[name] = [*self.draft.get(name, []), {}]

    def task(self) -> Task:
        fields, old = self.settings(), self.original
        names = [cell.name.strip() for cell in fields.columns]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise invalid((("columns", index, "name"), "another column has this name"))
        before = _draft(old) if old else {}
        texts = {
            name: _kept(before.get(name, ""), getattr(fields, name))
            for name in ("prompt", "target", "reference")
        }
        columns = {
            name: _kept(old.columns.get(name, "") if old else "", cell.value)
            for name, cell in zip(names, fields.columns, strict=True)
        }
        if fields.target_fields:
            if fields.target.strip():
                raise invalid((("target",), "empty this box to use the fields below it"))
            texts["target"] = _nested(fields.target_fields)
        plain = fields.model_dump(include={"id", "split", "tags"})
        return Task.model_validate({**plain, **texts, "columns": columns})


def _nested(cells: list[Cell]) -> Any:
    root: dict[str, Any] = {}
    for index, cell in enumerate(cells):
        *parents, last = (step.strip() for step in cell.name.split(".", limits.NESTING - 2))
        holder: Any = root
        for step in parents:
            holder = holder.setdefault(step, {}) if isinstance(holder, dict) else None
        if not isinstance(holder, dict) or last in holder:
            raise invalid((("target_fields", index, "name"), "an earlier row fills this field"))
        holder[last] = _data(cell.value.strip())
    return _with_lists(root)


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    items = {key: _with_lists(item) for key, item in value.items()}
    return list(items.values()) if items and all(map(str.isdecimal, items)) else items


def _draft(task: Task) -> Draft:
    return {
        "id": task.id,
        "split": task.split,
        "tags": ", ".join(task.tags),
        "prompt": task.prompt,
        "target": task.target or "",
        "reference": task.reference.completion if task.reference else "",
        "columns": [{"name": k, "value": jsondata.as_text(v)} for k, v in task.columns.items()],
    }


def _kept(old: Any, typed: str) -> Any:
    """A text box loses a value's type and its carriage returns; saving it again must not."""
    if typed == jsondata.as_text(old).replace("\r\n", "\n").replace("\r", "\n"):
        return old
    return typed if old is None or isinstance(old, str) else _data(typed)


def _data(typed: str) -> Any:
    try:
        return jsondata.parse(typed)
    except InputError:
        return typed
