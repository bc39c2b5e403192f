"""From a config's fields to form controls, and from what was typed back to the config's input.

A draft is that input before validation: nested dictionaries, with values as they were typed. A
control is named by its path in the draft, which is also where pydantic locates its errors.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, JsonValue
from pydantic.fields import FieldInfo

from environments.common import jsondata, limits
from environments.common.errors import InputError
from rewards.grader_spec import NEVER_FROM_COLUMN, column_name
from rewards.graders import grader_types
from rewards.parsing.answer_slots import AnswerSlot

Draft = dict[str, Any]
_DEFAULT_FOLLOWED = "tests"  # the grader that a new progress part starts with

Typed = Mapping[str, Any]

_WRITTEN = ("line", "area", "code", "json", "value")  # a row with none of these filled is empty
MAX_ROWS = 2 * limits.COLUMNS


@dataclass
class Control:
    kind: str  # the template in templates/controls
    name: str
    label: str
    help: str = ""
    value: Any = ""
    error: str = ""
    required: bool = False
    choices: Sequence[tuple[Any, str]] = ()
    children: dict[str, "Control"] = field(default_factory=dict)
    rows: list[dict[str, "Control"]] = field(default_factory=list)
    columns: Sequence[str] = ()  # that its value may come from
    column: str = ""
    language: str = ""  # of a code editor


@dataclass(frozen=True)
class ConfigField:
    key: str
    info: FieldInfo
    kind: str
    inner: Any  # the choices of a select, or the model of a group or of rows

    def hint(self, name: str) -> Any:
        return _hints(self.info).get(name)


def _hints(info: FieldInfo) -> dict[str, Any]:
    if not callable(info.json_schema_extra):
        return info.json_schema_extra or {}
    hints: dict[str, Any] = {}
    info.json_schema_extra(hints)
    return hints


def config_fields(model: type[BaseModel]) -> Iterator[ConfigField]:
    for name, info in sorted(
        model.model_fields.items(), key=lambda pair: "last" in _hints(pair[1])
    ):
        yield ConfigField(info.alias or name, info, *_kind(_bare(info.annotation), info))


def _bare(annotation: Any) -> Any:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated or origin in (Union, UnionType):
        return _bare(next(argument for argument in arguments if argument is not NoneType))
    return annotation


def _kind(annotation: Any, info: FieldInfo) -> tuple[str, Any]:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    hints = _hints(info)
    for kind in ("code", "files", "graders"):
        if kind in hints:
            return kind, None
    if annotation is JsonValue or (origin is list and arguments[0] is JsonValue):
        return "value", None
    if origin is dict and arguments == (str, str):
        return "variables", None
    if origin is Literal:
        return "select", [(choice, str(choice).replace("_", " ")) for choice in arguments]
    if origin is list:
        return ("lines", None) if _bare(arguments[0]) is str else ("rows", arguments[0])
    if origin in (tuple, dict):
        return "pair" if origin is tuple else "json", None
    if issubclass(annotation, BaseModel):
        return "slot" if annotation is AnswerSlot else "group", annotation
    if annotation is str:
        return ("area" if hints.get("multiline") else str(hints.get("format", "line"))), None
    return "checkbox" if annotation is bool else "number", None


def read(model: type[BaseModel], typed: Typed, prefix: str = "", skip: Sequence[str] = ()) -> Draft:
    """What is left empty is left out, and so takes its default."""
    draft = {}
    for setting in config_fields(model):
        if setting.key not in skip:
            name = prefix + setting.key
            value = _read(setting, typed, name)
            if value not in (None, "", [], {}) or _is_meant(setting, typed.get(name)):
                draft[setting.key] = value
    return draft


def _is_meant(setting: ConfigField, text: str | None) -> bool:
    """An empty value that was typed out, or a list that was emptied of its default items."""
    if setting.kind == "lines":
        return (
            text is not None
            and isinstance(setting.info.default, list)
            and bool(setting.info.default)
        )
    return setting.kind in ("value", "json") and bool(text and text.strip())


def add_row(draft: Draft, typed: Typed) -> None:
    """Carry out the form's action, if it is to add a row."""
    verb, _, name = typed.get("action", "").partition(":")
    if verb == "add-row" and f"{name}@count" in typed:
        *parents, last = name.split(".")
        holder: Any = draft
        with suppress(LookupError, ValueError, AttributeError, TypeError):
            for key in parents:
                holder = (
                    holder[int(key)] if isinstance(holder, list) else holder.setdefault(key, {})
                )
            rows = holder.get(last, [])  # without the blank ones, which are to stay too
            shown = {key[len(name) :].split(".")[1] for key in typed if key.startswith(f"{name}.")}
            holder[last] = [*rows, *({} for _ in range(max(0, len(shown) - len(rows)) + 1))]


def read_grader(typed: Typed, type_name: str, prefix: str, default: str) -> Draft:
    kind = grader_types().get(typed.get(type_name, "")) or grader_types()[default]
    grader = read(kind, typed, prefix)
    if typed.get(type_name.removesuffix("type") + "@type") != kind.type:
        shared = ("extract", "expected", "connection", "model", "prompt")
        grader = {key: grader[key] for key in shared if key in grader}
    return {"type": kind.type, **grader}  # the other settings were another grader's


def _read(setting: ConfigField, typed: Typed, name: str) -> Any:
    if column := typed.get(f"{name}@column"):
        return {"column": column}
    text = typed.get(name, "")
    match setting.kind:
        case "checkbox":
            return bool(text) if f"{name}@shown" in typed else None
        case "group":
            return read(setting.inner, typed, f"{name}.")
        case "rows":
            rows = (
                read(setting.inner, typed, f"{name}.{n}.") for n in range(row_count(typed, name))
            )
            written = {each.key for each in config_fields(setting.inner) if each.kind in _WRITTEN}
            return [row for row in rows if written & row.keys()]
        case "graders":
            if typed.get(f"{name}.type") not in setting.hint("graders"):
                return None
            return read_grader(typed, f"{name}.type", f"{name}.", _DEFAULT_FOLLOWED)
        case "variables":
            pairs = (line.partition("=") for line in _lines(text))
            given = _json_or_text(text) if text.startswith("{") else None
            return given or {key.strip(): value for key, _, value in pairs}
        case "slot":
            column = typed.get(f"{name}.{text}@column")
            value = {"column": column} if column else typed.get(f"{name}.value", "")
            return {text: True if text == "boxed" else value} if text else None
        case "pair":
            ends = [typed.get(f"{name}.{end}", "") for end in (0, 1)]
            return ends if any(ends) else None
        case "lines":
            listed = _json_or_text(text)
            return listed if isinstance(listed, list) and text.startswith('["') else _lines(text)
        case "json" | "value" | "files":
            return _json_or_text(text)
        case "number":
            return text.strip().replace("−", "-")
    return text


def row_count(typed: Typed, name: str) -> int:
    text = typed.get(f"{name}@count", "")
    count = int(text[:9]) if text.isdecimal() else 0
    if count > MAX_ROWS:
        raise InputError(f"A form can hold {MAX_ROWS:,} rows at most.")
    return count


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _json_or_text(text: str) -> Any:
    return jsondata.parse_or(text, text.strip())  # validation objects, and the form shows it again


@dataclass
class ControlBuilder:
    """Makes controls. Each takes its own error out of `errors`, so what is left has no control."""

    errors: dict[str, str]
    columns: Sequence[str] = ()

    def controls(
        self, model: type[BaseModel], draft: Draft, prefix: str = "", skip: Sequence[str] = ()
    ) -> dict[str, Control]:
        return {
            setting.key: self._control(setting, draft.get(setting.key), prefix + setting.key)
            for setting in config_fields(model)
            if setting.key not in skip
        }

    def _control(self, setting: ConfigField, value: Any, name: str) -> Control:
        info = setting.info
        control = Control(
            kind=setting.kind,
            name=name,
            label=info.title or setting.key.replace("_", " ").capitalize(),
            help=info.description or "",
            required=info.is_required(),
            columns=()
            if setting.kind == "graders" or setting.key in NEVER_FROM_COLUMN
            else self.columns,
            column=column_name(value) or "",
            language=setting.hint("code") or "",
        )
        value = setting.hint("sample") if value is None else value
        if value is None and not info.is_required():
            value = (
                info.default.model_dump() if isinstance(info.default, BaseModel) else info.default
            )
            value = None if value == {} and setting.kind == "json" else value
        if not control.column:
            self._fill(control, setting, value)
        control.error = self.take_error(name)
        return control

    def take_error(self, name: str) -> str:
        inside = [key for key in self.errors if key == name or key.startswith(f"{name}.")]
        found = [self.errors.pop(key) for key in inside]
        return found[0][:1].upper() + found[0][1:] if found else ""

    def _fill(self, control: Control, setting: ConfigField, value: Any) -> None:
        nested = ControlBuilder(self.errors)
        match setting.kind:
            case "group":
                control.children = nested.controls(setting.inner, value or {}, f"{control.name}.")
            case "rows":
                first = next(config_fields(setting.inner)).key
                rows = [row if isinstance(row, dict) else {first: row} for row in value or []]
                control.rows = [
                    nested.controls(setting.inner, row, f"{control.name}.{index}.")
                    for index, row in enumerate(rows or ([{}] if control.required else []))
                ]
            case "graders":
                names = setting.hint("graders")
                control.choices = [(n, n) for n in names]
                value = value or {"type": _DEFAULT_FOLLOWED}
                control.value, kind = value["type"], grader_types()[value["type"]]
                control.children = self.controls(kind, value, f"{control.name}.")
            case "slot":
                ways = [(way.key, str(way.info.title)) for way in config_fields(AnswerSlot)]
                control.choices = [("", setting.hint("whole") or "The whole final reply"), *ways]
                control.value, inner = next(iter((value or {"": ""}).items()))
                text = "" if inner is True or column_name(inner) else str(inner)
                control.children = {
                    "value": Control("line", "", "", value=text, column=column_name(inner) or "")
                }
            case "select":
                blank = [("", "any")] if setting.info.default is None else []
                control.choices = [*blank, *setting.inner]
                control.value = value or ""
            case _:
                control.value = _shown(setting.kind, value)


def _shown(kind: str, value: Any) -> Any:
    if kind == "checkbox":
        return value in (True, "true", "True")
    if kind == "pair":
        return [_shown("number", end) for end in value or (None, None)]
    if kind == "lines" and isinstance(value, list):
        items = [str(item) for item in value]
        text = "\n".join(items)
        fits = _lines(text) == items and not text.startswith('["')
        return text if fits else json.dumps(items, ensure_ascii=False)
    if kind in ("value", "files"):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    if kind == "variables" and isinstance(value, dict):
        lines = [f"{key}={item}" for key, item in value.items()]
        text = "\n".join(lines)
        return text if _lines(text) == lines else json.dumps(value)
    if kind == "json" and isinstance(value, dict | list):
        line = json.dumps(value, ensure_ascii=False)
        return line if len(line) < 120 else json.dumps(value, indent=2, ensure_ascii=False)
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None or kind == "password" else str(value)
