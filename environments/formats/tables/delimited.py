"""CSV and TSV, with a comma, semicolon, tab or bar between the cells."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from environments.common import limits
from environments.common.errors import InputError
from environments.formats.tables import grid
from environments.formats.tables.base import Record, read_lines
from environments.formats.tables.decimal_commas import DecimalConverter

csv.field_size_limit(limits.ROW_BYTES)

NUMBER_SAMPLE = 20_000  # rows that show how the file writes its numbers
_NO_ROW = re.compile(r"sep=.|```\w*")  # Excel's hint, and the fence around a pasted table


def count(path: Path) -> int:
    filled = (1 for _, cells in _cells(path, _separator(path)) if any(cells))
    return max(0, sum(islice(filled, limits.ROWS + 2)) - 1)


def rows(path: Path) -> Iterator[Record]:
    separator = _separator(path)
    records = grid.to_records(_cells(path, separator), "line")
    numbers = DecimalConverter(_first_records(path, separator))
    return map(numbers.with_points if separator.startswith(";") else numbers.checked, records)


def _first_records(path: Path, separator: str) -> Iterator[Record]:
    with suppress(InputError):  # it is reported when the reading gets there
        yield from islice(grid.to_records(_cells(path, separator), "line"), NUMBER_SAMPLE)


def _cells(path: Path, separator: str) -> Iterator[grid.Cells]:
    """`separator` may end in a space, as in a file that was typed. Otherwise spaces are text."""
    spaced = len(separator) > 1
    reader = csv.reader(
        read_lines(path), delimiter=separator[0], skipinitialspace=spaced, strict=True
    )
    start = 1
    try:
        for cells in reader:
            if len(cells) > 2 or not _NO_ROW.fullmatch(separator[0].join(cells)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a cell is longer than {limits.format_size(limits.ROW_BYTES)}, the limit"
        else:
            cause = "a quotation mark is not closed, or one inside a quoted cell is not doubled"
        raise InputError(f"line {start}: {cause}") from error


def _separator(path: Path) -> str:
    return max((*",;\t|", ", ", "; ", "| "), key=lambda separator: _fit(path, separator))


def _fit(path: Path, separator: str) -> tuple[bool, bool, float, int, bool]:
    """How well `separator` makes a table of the first rows. Higher is better."""
    sample: list[grid.Cells] = []
    with suppress(InputError):  # what was read so far still counts
        for row in islice(
            (r for r in _cells(path, separator) if grid.count_filled(r[1])), grid.SAMPLE
        ):
            sample.append(row)
    if not sample:
        return False, False, 0, 0, False
    start = grid.header_index(sample)
    header, body = sample[start][1], sample[start + 1 :]
    alike = sum(len(cells) == len(header) for _, cells in body) / max(1, len(body))
    tidy = not any(cell.startswith(" ") for cell in header[1:])
    split = grid.count_filled(header) > 1
    return (
        split and alike > 0,
        split,
        round(alike, 1),
        -start,
        tidy,
    )
