"""Rows to a file, for people who will open it in a spreadsheet."""

import csv
import io
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import IO, Any

from environments.common import jsondata

Values = Mapping[str, Any]
_FORMULA = r"(?='*[=+\-@\t\r])"


def escape_formula(value: Any) -> Any:
    """Text that a spreadsheet would run gets an apostrophe in front."""
    return re.sub(f"^{_FORMULA}", "'", value) if isinstance(value, str) else value


def unescape_formula(value: Any) -> Any:
    return re.sub(f"^'{_FORMULA}", "", value) if isinstance(value, str) else value


def temporary_file(write: Callable[[IO[bytes]], object]) -> IO[bytes]:
    """What `write` wrote, to be read from the start. It goes when it is closed."""
    with ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        write(file)
        on_failure.pop_all()
    file.seek(0)
    return file


def write_jsonl(file: IO[bytes], rows: Iterable[Any]) -> None:
    file.writelines(f"{jsondata.dump(row)}\n".encode() for row in rows)


def write_csv(file: IO[bytes], columns: Sequence[str], rows: Iterable[Values]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, list):
            is_plain = all(isinstance(item, str | int) for item in value)
            value = "; ".join(map(str, value)) if is_plain else jsondata.dump(value)
        return str(value).lower() if isinstance(value, bool) else escape_formula(value)

    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text)
    writer.writerow(map(escape_formula, columns))
    writer.writerows([cell(row.get(name)) for name in columns] for row in rows)
    text.detach()


def write_parquet(file: IO[bytes], columns: Mapping[str, type], rows: Iterable[Values]) -> None:
    import pyarrow as arrow  # slow to import

    kinds = {str: arrow.string(), int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_()}
    kinds[list] = arrow.list_(arrow.string())
    write_arrow(file, arrow.schema([(name, kinds[kind]) for name, kind in columns.items()]), rows)


def write_arrow(file: IO[bytes], schema: Any, rows: Iterable[Values]) -> None:
    """Parquet, for rows that need one of Arrow's schemas to describe them."""
    from pyarrow import Table, parquet

    remaining = iter(rows)
    with parquet.ParquetWriter(file, schema) as writer:
        while batch := list(islice(remaining, 5000)):
            writer.write_table(Table.from_pylist(batch, schema))
