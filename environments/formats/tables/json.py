"""One JSON document that holds a list of rows. Files of JSON Lines often have this suffix too."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from environments.common import limits
from environments.formats.tables import jsonl
from environments.formats.tables.base import Record, read_lines


def count(path: Path) -> int:
    return len(jsonl.document_items(path)) if _is_one_line(path) else jsonl.count(path)


def rows(path: Path) -> Iterator[Record]:
    return jsonl.document_rows(path) if _is_one_line(path) else jsonl.rows(path)


def _is_one_line(path: Path) -> bool:
    return len(list(islice(filter(str.strip, read_lines(path, limits.JSON_FILE_BYTES)), 2))) == 1
