"""Column names, which match whatever their letter case, spacing or hyphens."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.common.text import quoted


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def normalize_columns(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` under normal names. Names that differ only in spelling stay as they are."""
    if len(values) > limits.COLUMNS:
        raise InputError(f"more than {limits.COLUMNS:,} columns, which is the limit")
    return dict(zip(_normal_names(tuple(values)), values.values(), strict=True))


def get_column(values: Mapping[str, Any], name: str) -> Any:
    for key in (name, normalize_name(name)):
        if key in values:
            return values[key]
    raise InputError(no_such_column(name, values))


def parse_list(text: str) -> list[Any] | None:
    """The list in a cell, if it is written as JSON or as pandas writes one."""
    if not re.fullmatch(r"""\s*\[\s*(["'{\d].*)?\]\s*""", text, re.DOTALL):
        return None
    if jsondata.is_valid(text):
        return list(jsondata.parse(text))
    if not re.search(r"""['"]\s+['"]""", text):  # NumPy leaves out commas, and Python would join
        with suppress(ValueError, SyntaxError, TypeError):
            return list(jsondata.clean(ast.literal_eval(text.strip())))
    raise InputError(f'{quoted(text)} looks like a list, but is not one such as ["a", "b"]')


def no_such_column(name: str, known: Iterable[str]) -> str:
    names = list(known)
    listed = ", ".join(quoted(name, 30) for name in names[:12]) + (", …" if names[12:] else "")
    return f"there is no column {quoted(name)}" + (f" (there are {listed})" if names else "")


@lru_cache(maxsize=256)
def _normal_names(names: tuple[str, ...]) -> tuple[str, ...]:
    uses = Counter(map(normalize_name, names))
    return tuple(
        normalize_name(name) if uses[normalize_name(name)] == 1 else name for name in names
    )
