"""A YAML list of rows, for tasks and attempts that are written by hand."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import RootModel

from environments.formats import yaml
from environments.formats.tables.base import Record, is_empty

_Rows = RootModel[list[dict[str, Any] | None] | None]


def count(path: Path) -> int:
    return len(list(rows(path)))


def rows(path: Path) -> Iterator[Record]:
    for number, values in enumerate(yaml.read(path, _Rows).root or [], 1):
        if values and not is_empty(values):
            yield f"item {number}", values
