"""JSON Lines. A file of that name that is plainly one JSON document is read as one."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.formats.tables.base import (
    Record,
    check_row_size,
    is_empty,
    open_unpacked,
    read_lines,
)

_ROW_KEYS = ("data", "rows", "tasks", "examples", "records", "attempts")


def count(path: Path) -> int:
    if is_document(path):
        return len(document_items(path))
    return sum(1 for _ in islice(filter(str.strip, read_lines(path)), limits.ROWS + 1))


def rows(path: Path) -> Iterator[Record]:
    return document_rows(path) if is_document(path) else _line_rows(path)


def is_document(path: Path) -> bool:
    """Whether it starts with a list, or with an object that is spread over lines."""
    with open_unpacked(path) as file:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*(\[|\{\s*[\r\n])", file.read(4096)))


def document_items(path: Path) -> list[Any]:
    """The list that the document is, or holds as in `{"data": [...]}`."""
    document = jsondata.parse("".join(read_lines(path, limits.JSON_FILE_BYTES)), allow_nan=True)
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    keys = [key for key in _ROW_KEYS if isinstance(document.get(key), list) and document[key]]
    if len(keys) > 1:
        raise InputError(
            f"both “{keys[0]}” and “{keys[1]}” hold a list; keep the one with the rows"
        )
    return list(document[keys[0]]) if keys else [document]


def document_rows(path: Path) -> Iterator[Record]:
    for number, item in enumerate(document_items(path), 1):
        check_row_size(len(jsondata.dump(item)), f"row {number}")
        yield from _record(f"row {number}", item)


def _line_rows(path: Path) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path), 1):
        if text := line.strip().lstrip("\ufeff"):  # joined files keep their byte-order marks
            try:
                item = jsondata.parse(text, allow_nan=True)
            except InputError as error:
                raise InputError(f"line {number}: {error}") from error
            yield from _record(f"line {number}", item)


def _record(place: str, item: Any) -> Iterator[Record]:
    if not isinstance(item, dict):
        raise InputError(f"{place}: should be a JSON object, with a key for each column")
    if not is_empty(item):
        yield place, item
