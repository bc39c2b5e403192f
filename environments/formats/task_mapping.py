"""Turning the rows of a file into tasks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, JsonValue, ValidationError, model_validator

from environments.common import jsondata
from environments.common.columns import get_column, no_such_column
from environments.common.config import Config
from environments.common.errors import (
    InputError,
    Location,
    errors_at,
    explain_error,
    field_error,
    format_location,
)
from environments.common.text import quoted
from environments.formats import dataset_rows
from environments.formats.tables import Table, TableRow
from environments.formats.templates import Template, check_syntax, render_rows
from environments.formats.tool_schemas import are_tools
from environments.sandboxes.services import HealthCheck, Service, TaskMcpServer
from environments.sandboxes.spec import SandboxSpec
from environments.tasks import Reference, Repository, Stage, Task, UserSpec, VerifierSpec

_OBJECTS = (
    *("columns", "files", "repository", "sandbox", "state", "user"),
    *("hidden_files", "goal_state", "verifier", "test_sets", "test_sets_from", "healthcheck"),
)
_LISTS: dict[str, type[BaseModel]] = {
    "stages": Stage,
    "services": Service,
    "mcp_servers": TaskMcpServer,
}


def _filled(value: Any, place: Location, fill: Callable[[Location, str], str]) -> Any:
    """`value` with `fill` applied to each text in it, and to each key that is a template."""
    if isinstance(value, dict):
        return {
            fill((*place, key), key) if "{" in key else key: _filled(item, (*place, key), fill)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_filled(item, (*place, index), fill) for index, item in enumerate(value)]
    return fill(place, value) if isinstance(value, str) else value


def _checked(model: type[BaseModel] | None, value: JsonValue) -> JsonValue:
    def check(place: Location, source: str) -> str:
        try:
            return check_syntax(source)
        except ValueError as error:
            raise field_error((place, str(error))) from error

    if model and isinstance(value, dict):
        unknown = value.keys() - model.model_fields
        if unknown:
            raise field_error(((min(unknown),), "unknown key"))
    _filled(value, (), check)
    return value


def _shaped(model: type[BaseModel] | None) -> AfterValidator:
    return AfterValidator(partial(_checked, model))


Templates = Annotated[JsonValue, _shaped(None)]
"""Data with templates for its texts, or one template that gives all of it as JSON."""


class TaskMapping(Config):
    """A template for each field. With none at all, the rows are tasks as they stand."""

    id: Template | None = Field(None, description="By default, the row's number from 1.")
    prompt: Template | Annotated[list[JsonValue], _shaped(None)] | None = None
    system: Template | None = None
    tools: Templates = None
    target: Template | None = None
    reference: Annotated[JsonValue, _shaped(Reference)] = None
    split: Template | None = None
    tags: Template | list[Template] | None = None
    columns: dict[str, Template] = Field({}, description="More columns, for graders to read.")
    files: Templates = None
    repository: Annotated[JsonValue, _shaped(Repository)] = None
    sandbox: Annotated[JsonValue, _shaped(SandboxSpec)] = None
    state: Templates = None
    user: Annotated[JsonValue, _shaped(UserSpec)] = None
    max_seconds: Templates = None
    hidden_files: Templates = None
    test_patch: Template | None = None
    goal_state: Templates = None
    verifier: Annotated[JsonValue, _shaped(VerifierSpec)] = None
    stages: Templates = None
    services: Templates = None
    mcp_servers: Templates = None
    healthcheck: Annotated[JsonValue, _shaped(HealthCheck)] = None

    @model_validator(mode="after")
    def _has_prompt(self) -> Self:
        if self.prompt is None and self.given():
            raise field_error((("prompt",), "this is required"))
        return self

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(TaskMapping.model_fields), exclude_defaults=True)

    def gives_id(self, row: TableRow) -> bool:
        is_literal = self.prompt is None
        return self.id is not None or (is_literal and "id" in row.values)

    def templates(self) -> dict[str, str]:
        """Each once, under the name of its first place."""
        found: dict[str, str] = {}

        def note(place: Location, source: str) -> str:
            name = format_location(place)
            while found.setdefault(name, source) != source:
                name += " "
            return source

        _filled(self.given(), (), note)
        return found


def map_tasks(
    mapping: TaskMapping, rows: Iterable[TableRow], folder: Path | None = None
) -> Iterator[Task]:
    return (task for _, task in rows_with_tasks(mapping, rows, folder=folder))


def rows_with_tasks(
    mapping: TaskMapping,
    rows: Iterable[TableRow],
    *,
    ids_after: int = 0,
    folder: Path | None = None,
) -> Iterator[tuple[TableRow, Task]]:
    """Rows without an id are numbered on from `ids_after`. Paths of images start at `folder`."""
    templates, given = mapping.templates(), mapping.given()
    if templates:
        mapped = (
            (row, _fields(row, given, {templates[name]: text for name, text in texts.items()}))
            for row, texts in render_rows(templates, rows)
        )
    else:
        mapped = ((row, _literal(row)) for row in rows)
    seen: set[str] = set()
    for row, fields in mapped:
        try:
            fields = dataset_rows.with_images(fields, folder, is_templated=bool(templates))
            task = Task.model_validate({"id": ids_after + row.number, **fields})
        except (ValidationError, InputError) as error:
            raise InputError(f"{row.place}: {explain_error(error)}") from error
        if task.id in seen:
            raise InputError(f"{row.place}: an earlier row has the id {quoted(task.id)} too")
        seen.add(task.id)
        yield row, task


def joined_by_id(rows: Iterable[TableRow], other: Table) -> Iterator[TableRow]:
    """For a set that keeps its answers in a second file, as BFCL does."""
    by_id: dict[str, dict[str, Any]] = {}
    for row in other.rows():
        with errors_at(row.place):
            if by_id.setdefault(_id_of(row), row.values) is not row.values:
                raise InputError(f"an earlier row has the id {quoted(_id_of(row))} too")
    for row in rows:
        with errors_at(row.place):
            if _id_of(row) not in by_id:
                raise InputError(f"{other.name} has no row with the id {quoted(_id_of(row))}")
        yield replace(row, values=by_id[_id_of(row)] | row.values)


def _id_of(row: TableRow) -> str:
    return jsondata.as_text(get_column(row.values, "id")).strip()


def _fields(row: TableRow, given: dict[str, Any], rendered: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = _filled(given, (), lambda _, source: rendered[source])
    tags = fields.get("tags")
    if isinstance(tags, list) and len(tags) == 1:
        fields["tags"] = tags[0]
    fields["columns"] = row.values | fields.get("columns", {})
    conversation = dataset_rows.conversation_in(fields["prompt"])
    if conversation is None:
        return fields
    fields["prompt"] = conversation
    if conversation == dataset_rows.conversation_in(row.values.get("prompt")):
        return fields
    with errors_at(row.place):
        return dataset_rows.with_reply_as_reference(fields)


def _literal(row: TableRow) -> dict[str, Any]:
    with errors_at(row.place):
        values = dataset_rows.with_task_fields(row.values)
    if "prompt" not in values:
        missing = no_such_column("prompt", row.values)
        raise InputError(f"{row.place}: {missing}; say which column holds the prompt")
    fields = {name: value for name, value in values.items() if _is_field(name, value)}
    others = {name: value for name, value in values.items() if name not in fields}
    return {**fields, "columns": {**others, **fields.get("columns", {})}}


def _is_field(name: str, value: Any) -> bool:
    """A column such as “state” or “user” is that field only where it holds an object."""
    if name == "tools":
        return are_tools(value)
    if name == "system":
        return isinstance(value, str)
    if name in _LISTS:
        items = jsondata.parse_or(value, None) if isinstance(value, str) else value
        known = _LISTS[name].model_fields.keys()
        return (
            isinstance(items, list)
            and bool(items)
            and all(
                isinstance(each, dict) and "name" in each and each.keys() <= known for each in items
            )
        )
    if name in _OBJECTS:
        is_json = name != "columns" and isinstance(value, str) and value.lstrip().startswith("{")
        return is_json or isinstance(value, dict)
    return name in Task.model_fields and not (value is None and name in ("test_patch", "set_aside"))
