"""A grader as a reward names it: a type and settings, any of which may come from a column."""

import builtins
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from inspect import isclass
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic.fields import FieldInfo

from environments.common import jsondata
from environments.common.columns import get_column, parse_list
from environments.common.errors import (
    InputError,
    Location,
    explain_error,
    field_error,
    list_problems,
)
from environments.tasks import Task
from rewards.graders import grader_types
from rewards.graders.base import ContextGrader, Grader
from rewards.graders.judges.base import ModelGrader
from rewards.measurement import GraderError

READING = 2  # the version of what all graders share, such as how reasoning is told from a reply
NEVER_FROM_COLUMN = ("between", "connection", "model", "include", "setup")


class GraderSpec(BaseModel):
    """`type`, and that grader's settings. Any setting may be `{"column": NAME}`."""

    model_config = ConfigDict(extra="allow", frozen=True)

    type: str
    _rivals: str = ""

    @model_validator(mode="after")
    def _settings_fit(self) -> Self:
        if self.type not in grader_types():
            known = ", ".join(grader_types())
            raise field_error((("type",), f"there is no grader “{self.type}”. Graders: {known}"))
        try:
            checked = self.kind.model_validate(self.settings).plain()
        except ValidationError as error:
            if found := [problem for problem in list_problems(error) if self._is_real(*problem)]:
                raise field_error(*found) from error
        if fixed := [path[:1] for path in self.columns if path[0] in NEVER_FROM_COLUMN]:
            raise field_error((fixed[0], "must be the same for every task"))
        if self.columns:
            checked = _checked_apart(self.kind, self.settings)
        self.settings.clear()  # one spelling for each config, so that equal graders are equal
        self.settings.update(checked)
        return self

    def _is_real(self, location: Location, message: str) -> bool:
        """What a column will supply cannot be checked until there is a task."""
        return not any(
            location[: len(path)] == path and (location != path or message != "unknown key")
            for path in self.columns
        )

    @property
    def kind(self) -> builtins.type[Grader]:
        return grader_types()[self.type]

    @property
    def settings(self) -> dict[str, Any]:
        return {} if self.__pydantic_extra__ is None else self.__pydantic_extra__

    @cached_property
    def columns(self) -> dict[Location, str]:
        """The column that each such setting names."""
        return {
            path: name
            for key, value in self.settings.items()
            if key != "grader"  # one inside another reads its own columns
            for path, name in _references(value, (key,))
        }

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return self.kind.bounds(self.settings)

    @cached_property
    def is_unbounded(self) -> bool:
        return self.innermost.kind.is_unbounded(self.innermost.settings)

    @cached_property
    def needs_context(self) -> bool:
        return issubclass(self.kind, ContextGrader)

    @cached_property
    def is_judge(self) -> bool:
        """Whether it asks a model, be that a chat model or a reward model."""
        return issubclass(self.kind, ModelGrader)

    @property
    def reads_text(self) -> bool:
        """So it is quick, and costs nothing."""
        return not (self.needs_context or self.is_judge)

    @property
    def reads_group(self) -> bool:
        return self.kind.reads_group

    def among(self, rivals: str) -> "GraderSpec":
        """For a judge of groups: `rivals` stands for the rules that say whom it compares."""
        spec = GraderSpec(type=self.type, **self.settings)
        spec._rivals = rivals
        return spec

    @property
    def innermost(self) -> "GraderSpec":
        return GraderSpec(**self.settings["grader"]) if "grader" in self.settings else self

    @property
    def runs_code(self) -> bool:
        return self.innermost.kind.runs_code

    @cached_property
    def key(self) -> str:
        """Stands for the config and the code: measurements are stored under it."""
        version = self.kind.code_version
        version += self.innermost.kind.code_version if "grader" in self.settings else 0
        return jsondata.digest([self.type + self._rivals, [READING, version], self.settings])[:16]

    def for_task(self, task: Task) -> Grader:
        if not self.columns:
            return self._fixed
        try:
            settings = {key: _resolve(value, task) for key, value in self.settings.items()}
            for key in [key for key in settings if (key,) in self.columns]:
                settings[key] = self._shaped(key, settings[key])
            return self.kind.model_validate(settings)
        except InputError as error:
            raise GraderError(f"In this task, {error}.") from error
        except ValidationError as error:
            raise GraderError(
                f"A column of this task does not fit {explain_error(error)}."
            ) from error

    @cached_property
    def _fixed(self) -> Grader:
        return self.kind.model_validate(self.settings)

    def _shaped(self, key: str, value: Any) -> Any:
        """Fit a cell to its setting: a sheet holds lists as text, and JSONL holds text as data."""
        field = _fields_of(self.kind)[key]
        kinds = {
            get_origin(kind) or kind for kind in (field.annotation, *get_args(field.annotation))
        }
        if str in kinds and list not in kinds:
            return jsondata.as_text(value)
        if value == "" and not field.is_required():
            return field.default
        if isinstance(value, str) and list in kinds:
            lines = [line.strip() for line in value.split("\n") if line.strip()]
            listed = parse_list(value)
            return lines if listed is None else listed
        if isinstance(value, str) and value.lstrip().startswith("{"):
            return jsondata.parse(value)
        return value


def _fields_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _checked_apart(model: type[BaseModel], settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that are not at their default, each validated without the others."""
    fields = _fields_of(model)
    checked = {
        key: _checked(fields[key].annotation, settings[key]) for key in fields if key in settings
    }
    return {
        key: value
        for key, value in checked.items()
        if value != _checked(fields[key].annotation, fields[key].default)
    }


def _checked(annotation: Any, value: Any) -> Any:
    if not any(_references(value, ("",))):
        adapter: TypeAdapter[Any] = TypeAdapter(annotation or Any)
        with suppress(ValidationError):  # it needs its grader's own validator
            valid = adapter.validate_python(value)
            return adapter.dump_python(valid, mode="json", exclude_defaults=True)
    elif isinstance(value, list) and get_origin(annotation) is list:
        return [_checked(get_args(annotation)[0], item) for item in value]
    elif not column_name(value) and isclass(annotation) and issubclass(annotation, BaseModel):
        in_other_names = {k: item for k, item in value.items() if k not in _fields_of(annotation)}
        return _checked_apart(annotation, value) | in_other_names
    return value


def column_name(value: Any) -> str | None:
    if isinstance(value, dict) and list(value) == ["column"] and isinstance(value["column"], str):
        return value["column"]
    return None


def _references(value: Any, path: Location) -> Iterator[tuple[Location, str]]:
    if name := column_name(value):
        yield path, name
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _references(item, (*path, key))


def _resolve(value: Any, task: Task) -> Any:
    if name := column_name(value):
        cell = get_column(task.columns, name)
        return "" if cell is None else cell
    if isinstance(value, dict):
        return {key: _resolve(item, task) for key, item in value.items()}
    return [_resolve(item, task) for item in value] if isinstance(value, list) else value
