"""Files of rows: JSONL, JSON, CSV, TSV, xlsx, Parquet and YAML, plain or gzipped."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType

from environments.common import limits
from environments.common.errors import InputError, errors_at
from environments.formats.tables.base import TableRow, check_size

__all__ = ["SUFFIXES", "Table", "TableRow"]

SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".yaml": "yaml",
    ".yml": "yaml",
}
"""The module that reads each. A module has `rows(path)`, and `count(path)`, which is quicker."""


@dataclass(frozen=True)
class Table:
    path: Path
    name: str  # what the user calls the file: it gives the format, and starts every message

    @classmethod
    def at(cls, path: Path) -> "Table":
        return cls(path, path.name)

    def count(self) -> int:
        """About how many rows there are. Refuses a file that is past the limits."""
        with self._reading() as reader:
            count: int = reader.count(self.path)
            if count > limits.ROWS:
                raise InputError(f"more than {limits.ROWS:,} rows, which is the limit")
            return count

    def rows(self) -> Iterator[TableRow]:
        """Every row that is not empty, numbered from 1."""
        with self._reading() as reader:
            number = 0
            for number, (place, values) in enumerate(reader.rows(self.path), 1):
                yield TableRow.of(number, self.name, place, values)
            if not number:
                raise InputError("there are no rows in it")

    def head(self, count: int) -> list[TableRow]:
        return list(islice(self.rows(), count))

    @contextmanager
    def _reading(self) -> Iterator[ModuleType]:
        with errors_at(self.name):
            suffix = Path(self.name.lower().removesuffix(".gz")).suffix
            if suffix not in SUFFIXES:
                raise InputError(f"the name should end in one of {', '.join(SUFFIXES)}")
            try:
                check_size(self.path.stat().st_size)
                yield import_module(f"{__name__}.{SUFFIXES[suffix]}")
            except (OSError, EOFError, zlib.error) as error:
                cause = getattr(error, "strerror", None) or error
                raise InputError(f"cannot be read ({cause})") from error
