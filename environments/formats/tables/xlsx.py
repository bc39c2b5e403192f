"""Excel workbooks. Cells are read as text, so that a sheet and its CSV give the same rows."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from environments.errors import InputError
from environments.formats import archives
from environments.formats.tables import grid
from environments.formats.tables.base import Record, seekable

warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read


def count(path: Path) -> int:
    with _workbook(path) as book:
        stated = {sheet.title: sheet.max_row or 1 for sheet in book.worksheets}
        return int(stated[_table_sheet(book).title]) - 1


def rows(path: Path) -> Iterator[Record]:
    with _workbook(path) as book:
        yield from grid.records(_cells(_table_sheet(book)), "row")


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    with seekable(path) as file:
        try:
            archives.check_bulk(entries := zipfile.ZipFile(file).infolist())
            if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in entries):
                raise zipfile.BadZipFile  # no workbook is packed so
            yield openpyxl.load_workbook(file, read_only=True, data_only=True)
        except InputError:
            raise
        except (
            *archives.DAMAGED,
            zipfile.BadZipFile,
            LookupError,
            SyntaxError,
            TypeError,
        ) as error:
            raise InputError("not an xlsx workbook, or a damaged one") from error


def _table_sheet(book: Any) -> Any:
    """The one visible sheet that holds a table. Sheets of notes are passed over."""
    shapes = {sheet: _shape(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    best = [sheet for sheet, shape in shapes.items() if shape == max(shapes.values())]
    if len(best) > 1 and any(shapes[best[0]]):
        titles = ", ".join(f"“{sheet.title}”" for sheet in best)
        raise InputError(f"several sheets hold a table ({titles}); hide or remove all but one")
    return best[0]


def _shape(sheet: Any) -> tuple[bool, bool]:
    counts = [grid.filled(cells) for _, cells in islice(_cells(sheet), grid.SAMPLE)]
    return sum(count > 1 for count in counts) > 1, sum(count > 0 for count in counts) > 1


def _cells(sheet: Any) -> Iterator[grid.Cells]:
    sheet.reset_dimensions()  # some writers state a wrong size
    for number, cells in enumerate(sheet.iter_rows(), 1):
        for cell in cells:
            if cell.data_type == "e":
                raise InputError(f"row {number}: {cell.coordinate} holds the error {cell.value}")
        yield number, [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and cell.number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel shows
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
