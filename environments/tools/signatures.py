"""A tool's description and JSON Schema, read from its source without running it."""

import ast
import re
from contextlib import suppress
from typing import Any

from environments.code import parse_source
from environments.common.errors import InputError
from environments.trajectory import ToolSpec

_SIMPLE = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "None": "null",
}


def tool_specs(source: str) -> list[ToolSpec]:
    """Each function whose first parameter is `state`, unless its name starts with an underscore."""
    module = parse_source(source)
    classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
    functions = {
        node.name: node
        for node in module.body
        if isinstance(node, ast.FunctionDef)
        and not node.name.startswith("_")
        and [each.arg for each in node.args.args[:1]] == ["state"]
    }
    if not functions:
        raise InputError("should define a function whose first parameter is “state”")
    return [_spec(node, classes) for node in functions.values()]


def _spec(node: ast.FunctionDef, classes: dict[str, ast.ClassDef]) -> ToolSpec:
    if not re.fullmatch(r"\w{1,64}", node.name, re.ASCII):
        raise InputError(f"line {node.lineno}: a tool's name is up to 64 ASCII letters and digits")
    about, _, listed = (ast.get_docstring(node) or "").partition("Args:")
    notes = dict(re.findall(r"(?ms)^ {1,4}(\w+)(?: \(.*?\))?: (.*?)(?=^ {0,4}\S|\Z)", listed))
    arguments = node.args
    padding = [None] * (len(arguments.args) - len(arguments.defaults))
    pairs = zip(
        [*arguments.args, *arguments.kwonlyargs],
        [*padding, *arguments.defaults, *arguments.kw_defaults],
        strict=True,
    )
    properties, required = {}, []
    for argument, default in list(pairs)[1:]:
        if argument.annotation is None:
            raise InputError(f"line {argument.lineno}: “{argument.arg}” needs a type, such as str")
        properties[argument.arg] = schema = _schema(argument.annotation, classes)
        if argument.arg in notes:
            schema["description"] = " ".join(notes[argument.arg].split())
        if default is None:
            required.append(argument.arg)
    return ToolSpec(node.name, about.strip(), _object(properties, required))


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    fields = {"properties": properties, "required": required, "additionalProperties": False}
    return {"type": "object", **fields}


def _schema(node: ast.expr, classes: dict[str, ast.ClassDef]) -> dict[str, Any]:
    def of(inner: ast.expr) -> dict[str, Any]:
        return _schema(inner, classes)

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return {"anyOf": [of(node.left), of(node.right)]}
    name = ast.unparse(node.value if isinstance(node, ast.Subscript) else node).rpartition(".")[2]
    if isinstance(node, ast.Subscript):
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        match name.lower(), items:
            case "list" | "sequence", [item]:
                return {"type": "array", "items": of(item)}
            case "dict" | "mapping", [_, item]:
                return {"type": "object", "additionalProperties": of(item)}
            case "optional", [item]:
                return {"anyOf": [of(item), {"type": "null"}]}
            case "union", _:
                return {"anyOf": list(map(of, items))}
            case "annotated", [item, ast.Constant(value=str(note)), *_]:
                return {**of(item), "description": note}
            case "literal", _:
                with suppress(ValueError):
                    values = list(map(ast.literal_eval, items))
                    if all(isinstance(value, str) for value in values):
                        return {"type": "string", "enum": values}
                    if all(isinstance(value, str | int | None) for value in values):
                        return {"enum": values}
    elif name in _SIMPLE:
        return {"type": _SIMPLE[name]}
    elif name == "Any":
        return {}
    elif name in classes and any("TypedDict" in ast.unparse(b) for b in classes[name].bases):
        others = {key: value for key, value in classes.items() if key != name}
        fields = {
            ast.unparse(line.target): _schema(line.annotation, others)
            for line in classes[name].body
            if isinstance(line, ast.AnnAssign)
        }
        return _object(fields, [] if classes[name].keywords else list(fields))
    raise InputError(
        f"line {node.lineno}: a model cannot send a {ast.unparse(node)}. Use str, int, float, "
        "bool, list, dict, Literal, a TypedDict, or one of them | None"
    )
