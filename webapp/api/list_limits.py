"""Refusing a JSON body whose lists are too long, before it is parsed.

Parsing 64 MB of small objects takes many seconds and some gigabytes, and only then would pydantic
count them. Here the commas are counted, and reading ends at the first one too many.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import get_args, get_origin

from pydantic import BaseModel

from environments.common.errors import InputError
from environments.common.limits import NESTING

MAX_VALUES = 4_000_000  # in all of a body's lists and objects together

Path = tuple[str, ...]

_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{},]', re.DOTALL)


@dataclass
class _OpenList:
    """A list or an object that has begun and not yet ended."""

    path: Path | None  # None where no limit can apply, to it or to what it holds
    is_list: bool
    most: int
    items: int = 1


def check(text: str, model: type[BaseModel]) -> None:
    """Text that is not JSON may pass. The parser then names what is wrong with it."""
    limits = _limits(model)
    if text.count(",") < min(limits.values(), default=MAX_VALUES):
        return
    stack = list[_OpenList]()
    last_string = ""
    values = 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] == '"':
            last_string = token
        elif token in "]}":
            del stack[-1:]
        elif token in "[{":
            path = _path(stack, last_string)
            most = limits.get(path or (), MAX_VALUES) if token == "[" else MAX_VALUES
            stack.append(_OpenList(path, token == "[", most))
            if len(stack) > NESTING:
                raise InputError(f"nested more than {NESTING} levels deep")
        elif stack:
            inner = stack[-1]
            inner.items += 1
            values += 1
            if values >= MAX_VALUES:
                raise InputError(f"holds more than {MAX_VALUES:,} values, the limit")
            if inner.items > inner.most:
                name = ".".join(inner.path or ())
                raise InputError(f"{name}: should have at most {inner.most:,} items")


def _path(stack: list[_OpenList], key: str) -> Path | None:
    if not stack:
        return ()
    outer = stack[-1]
    return None if outer.path is None or outer.is_list else (*outer.path, key[1:-1])


@cache
def _limits(model: type[BaseModel]) -> dict[Path, int]:
    """The `max_length` of each list in the model, and in the models that it holds directly."""
    found: dict[Path, int] = {}
    for name, field in model.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if get_origin(kind) in (list, tuple):
                lengths = (
                    each.max_length for each in field.metadata if hasattr(each, "max_length")
                )
                found[name,] = min(lengths, default=MAX_VALUES)
                break
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                found |= {(name, *path): most for path, most in _limits(kind).items()}
    return found
