"""Turning the rows of a file into tasks."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from environments.columns import no_such_column
from environments.config import Config
from environments.errors import InputError, explain, invalid
from environments.formats.tables import Row
from environments.formats.templates import Template, render_rows
from environments.tasks import Task
from environments.text import quoted


class ReferenceMapping(Config):
    completion: Template


class TaskMapping(Config):
    """A template for each field. With none at all, the rows are tasks as they stand."""

    id: Template | None = Field(None, description="By default, the row's number from 1.")
    prompt: Template | None = None
    target: Template | None = None
    reference: ReferenceMapping | None = None
    split: Template | None = None
    tags: Template | list[Template] | None = None
    columns: dict[str, Template] = Field({}, description="More columns, for graders to read.")

    @model_validator(mode="after")
    def _has_prompt(self) -> Self:
        if self.prompt is None and self.templates():
            raise invalid((("prompt",), "this is required"))
        return self

    def templates(self) -> dict[str, str]:
        tags = [self.tags] if isinstance(self.tags, str) else self.tags or []
        named = {
            "id": self.id,
            "prompt": self.prompt,
            "target": self.target,
            "reference": self.reference.completion if self.reference else None,
            "split": self.split,
            **{f"tags.{index}": tag for index, tag in enumerate(tags)},
            **{f"columns.{name}": source for name, source in self.columns.items()},
        }
        return {name: source for name, source in named.items() if source is not None}


def map_tasks(mapping: TaskMapping, rows: Iterable[Row], *, ids_after: int = 0) -> Iterator[Task]:
    """The task of each row. Rows without an id are numbered on from `ids_after`."""
    templates = mapping.templates()
    if templates:
        mapped = ((row, _fields(row, texts)) for row, texts in render_rows(templates, rows))
    else:
        mapped = ((row, _literal(row)) for row in rows)
    seen: set[str] = set()
    for row, fields in mapped:
        try:
            task = Task.model_validate({"id": ids_after + row.number, **fields})
        except ValidationError as error:
            raise InputError(f"{row.place}: {explain(error)}") from error
        if task.id in seen:
            raise InputError(f"{row.place}: an earlier row has the id {quoted(task.id)} too")
        seen.add(task.id)
        yield task


def _fields(row: Row, texts: dict[str, str]) -> dict[str, Any]:
    tags = [texts.pop(name) for name in list(texts) if name.startswith("tags.")]
    made = [name for name in texts if name.startswith("columns.")]
    columns = row.values | {name.removeprefix("columns."): texts.pop(name) for name in made}
    return {**texts, "tags": tags[0] if len(tags) == 1 else tags, "columns": columns}


def _literal(row: Row) -> dict[str, Any]:
    if "prompt" not in row.values:
        missing = no_such_column("prompt", row.values)
        raise InputError(f"{row.place}: {missing}; say which column holds the prompt")
    fields = {name: value for name, value in row.values.items() if name in Task.model_fields}
    others = {name: value for name, value in row.values.items() if name not in fields}
    if not isinstance(fields.get("columns", {}), dict):
        others["columns"] = fields.pop("columns")
    return {**fields, "columns": {**others, **fields.get("columns", {})}}
