"""Excel workbooks. Cells are read as text, so that a sheet and its CSV give the same rows."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time, timedelta
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from environments.common import limits
from environments.common.errors import InputError
from environments.formats import archives
from environments.formats.tables import grid
from environments.formats.tables.base import Record, open_seekable
from environments.formats.tables.cell_formats import date_as_shown, number_as_shown

warnings.filterwarnings("ignore", module="openpyxl")  # about parts that are not read


def count(path: Path) -> int:
    with open_seekable(path) as file, _workbook(file) as book:
        stated = {sheet.title: sheet.max_row or 1 for sheet in book.worksheets}
        return int(stated[_table_sheet(book).title]) - 1


def rows(path: Path) -> Iterator[Record]:
    with open_seekable(path) as file, _workbook(file) as book:
        sheet = _table_sheet(book)
        yield from grid.to_records(_cells(sheet, _Formulas(file, sheet.title)), "row")


@contextmanager
def _workbook(file: IO[bytes]) -> Iterator[Any]:
    try:
        entries = zipfile.ZipFile(file).infolist()
        archives.check_unpacked_size(entries)
        if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in entries):
            raise zipfile.BadZipFile  # no workbook is packed so
        yield openpyxl.load_workbook(file, read_only=True, data_only=True)
    except InputError:
        raise
    except (*archives.DAMAGED, zipfile.BadZipFile, LookupError, SyntaxError, TypeError) as error:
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
    sheet.reset_dimensions()  # some writers state a wrong size
    rows = islice(sheet.iter_rows(), grid.SAMPLE)
    counts = [grid.count_filled([_text(cell) for cell in cells]) for cells in rows]
    return sum(count > 1 for count in counts) > 1, sum(count > 0 for count in counts) > 1


def _cells(sheet: Any, formulas: "_Formulas") -> Iterator[grid.Cells]:
    for number, cells in enumerate(sheet.iter_rows(), 1):
        for cell in cells:
            if cell.data_type == "e":
                raise InputError(f"row {number}: {cell.coordinate} holds the error {cell.value}")
            if formulas.lacks_value(cell):
                raise InputError(
                    f"row {number}: {cell.coordinate} holds a formula with no saved value; open "
                    "the workbook in a spreadsheet program, and save it again"
                )
        yield number, [_text(cell) for cell in cells]


class _Formulas:
    """A library that writes a formula does not work it out. It saves no value, or else a 0."""

    def __init__(self, file: IO[bytes], title: str) -> None:
        self.file, self.title = file, title
        self._row: tuple[int, Sequence[Any]] = (0, ())
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.endswith("/workbook.xml")]
            settings = archive.open(names[0]).read(limits.MB) if names else b""
        is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', settings)
        self._placeholders = (None, 0) if is_stale else (None,)

    def lacks_value(self, cell: Any) -> bool:
        """Cells must be asked about in the order of their rows."""
        if cell is EMPTY_CELL or cell.data_type != "n" or cell.value not in self._placeholders:
            return False
        while self._row[0] < cell.row:
            self._row = next(self._rows)
        return bool(self._row[1][cell.column - 1].data_type == "f")

    @cached_property
    def _rows(self) -> Iterator[tuple[int, Sequence[Any]]]:
        """The sheet once more, with formulas in place of their values."""
        sheet: Any = openpyxl.load_workbook(self.file, read_only=True)[self.title]
        sheet.reset_dimensions()
        return enumerate(sheet.iter_rows(), 1)


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return number_as_shown(value, cell.number_format)
    if isinstance(value, date | time | timedelta):
        return date_as_shown(value, cell.number_format)
    return "" if value is None else str(value)
