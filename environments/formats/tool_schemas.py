"""Tools as datasets declare them: in OpenAI's shape or bare, and with other languages' types."""

import re
from collections.abc import Iterable
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats.messages.normalize import first_of

NAME_CHARS = 64  # the most that providers take

_JSON_TYPES = {
    "object": "object dict map hashmap hashtable",
    "array": "array list tuple set arraylist queue stack",
    "string": "string str char",
    "number": "number float double",
    "integer": "integer int long short byte bigint",
    "boolean": "boolean bool",
    "null": "null none",
}
_TYPE_BY_NAME = {name: kind for kind, names in _JSON_TYPES.items() for name in names.split()}
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions", "patternProperties")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")


def read_tool(given: Any) -> dict[str, Any]:
    """As `name`, `description` and `parameters`, the last in standard JSON Schema."""
    given = jsondata.from_text(given)
    if isinstance(given, dict) and isinstance(given.get("function"), dict):
        given = given["function"]
    if not isinstance(given, dict) or not isinstance(given.get("name"), str):
        raise InputError("a tool needs a “name”, and may have a “description” and “parameters”")
    schema = first_of(given, "parameters", "input_schema", "inputSchema")
    schema = jsondata.from_text(schema) or {}
    if not isinstance(schema, dict):
        raise InputError("a tool’s “parameters” should be a JSON schema")
    if _lists_parameters(schema):
        schema = {"properties": schema}
    parameters = {"type": "object", "properties": {}, **_standard_schema(schema)}
    description = jsondata.as_text(given.get("description"))
    return {"name": given["name"].strip(), "description": description, "parameters": parameters}


def are_tools(value: Any) -> bool:
    """Whether a cell declares tools, and is not a column of another kind that is called so."""
    if isinstance(value, str):
        value = jsondata.parse_or(value, None)
    items = [value] if isinstance(value, dict) else value
    if not (isinstance(items, list) and items):
        return False
    tools = (jsondata.parse_or(item, None) if isinstance(item, str) else item for item in items)
    return all(isinstance(tool, dict) and tool.keys() & {"name", "function"} for tool in tools)


def _lists_parameters(schema: dict[str, Any]) -> bool:
    """Some sets, such as xLAM, give the parameters by name with no schema around them."""
    values = [value for value in schema.values() if value is not None]
    return "properties" not in schema and all(isinstance(value, dict) for value in values)


def _standard_schema(schema: Any) -> Any:
    """Parquet gives each object the keys of all others, as nulls. Those are left out."""
    if isinstance(schema, list):
        return [_standard_schema(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    standard = {}
    for key, value in schema.items():
        if key == "type":
            value = _standard_type(value)
        elif key in _SCHEMAS:
            value = _standard_schema(value)
        elif key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            value = {n: _standard_schema(each) for n, each in value.items() if each is not None}
        if value is not None:
            standard[key] = value
    if standard.get("type") == "array":
        standard.setdefault("items", {})  # OpenAI refuses an array without it
    return standard


def _standard_type(name: Any) -> Any:
    """None for a type that JSON has no name for, such as BFCL's “any”."""
    if isinstance(name, list):
        names = [_standard_type(each) for each in name]
        return names if all(names) else None
    first_word = re.split(r"\W", jsondata.as_text(name).strip().lower())[0]
    return _TYPE_BY_NAME.get(first_word)


def sendable_names(names: Iterable[str]) -> dict[str, str]:
    """What to call the tools whose names providers refuse: math.hypot goes as math_hypot."""
    names = list(names)
    taken = set(names)
    renamed = {}
    for name in names:
        safe = first_choice = sendable_name(name)
        if safe == name:
            continue
        number = 1
        while safe in taken:
            number += 1
            safe = f"{first_choice[: NAME_CHARS - 5]}_{number}"
        taken.add(safe)
        renamed[name] = safe
    return renamed


def sendable_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:NAME_CHARS]
