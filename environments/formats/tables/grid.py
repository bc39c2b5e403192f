"""Rows of cells, as in a CSV file or a sheet: finding the header, and naming the cells by it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from environments.common.columns import normalize_name
from environments.common.errors import InputError
from environments.common.text import make_storable, quoted
from environments.formats.tables.base import Record

Cells = tuple[int, list[str]]
"""A row's number in the file, and its cells."""

SAMPLE = 60
_NAME = re.compile(r"[^\W\d][^=]*(?<![.?!])")
_ERROR = re.compile(  # as spreadsheets export them, in their commonest languages
    r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|FIELD!|BLOCKED!|GETTING_DATA"
    r"|NV|WERT!|BEZUG!|ZAHL!|VALEUR!|NOM\?|NOMBRE[!?]|N/D|¡(?:DIV/0|VALOR|REF|NUM)!|¿NOMBRE\?"
    r"|VALORE?!|NOME\?|RIF!|WAARDE!|DEEL/0!|NAAM\?|N/B|VERW!|ДЕЛ/0!|ЗНАЧ!|Н/Д|ИМЯ\?|ССЫЛКА!)"
    r"|Err:5\d\d"
)


def count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def header_index(sample: Sequence[Cells]) -> int:
    """Which of the first rows, none of them empty, is the header.

    Rows above it are a title: they reach less far to the right, and what follows looks like names.
    """
    widths = [_width(cells) for _, cells in sample]
    usual = max(Counter(widths).items(), key=lambda item: (item[1], item[0]))[0]
    for index, width in enumerate(widths[:-1]):
        set_apart = sample[index + 1][0] > sample[index][0] + 1
        is_short = width * 2 <= usual or (set_apart and width < usual)
        if not (is_short or (width == 1 and widths[index + 1] > 1)):
            return index if _looks_like_names(sample[index][1]) else 0
    return 0


def _width(cells: Sequence[str]) -> int:
    return max(place for place, cell in enumerate(cells, 1) if cell.strip())


def _looks_like_names(cells: Sequence[str]) -> bool:
    """Most of them are a few words that make no sentence."""
    names = [cell for cell in cells if _NAME.fullmatch(cell.strip()) and len(cell.split()) <= 5]
    return len(names) * 2 > count_filled(cells)


def to_records(rows: Iterator[Cells], unit: str) -> Iterator[Record]:
    rows = (row for row in rows if count_filled(row[1]))
    sample = list(islice(rows, SAMPLE))
    if not sample:
        return
    start = header_index(sample)
    header = sample[start][1]
    names = _names(header, f"{unit} {sample[start][0]}")
    for number, cells in chain(sample[start + 1 :], rows):
        if count_filled(cells[len(names) :]):
            raise InputError(
                f"{unit} {number}: has more cells than the header has names ({len(names)}); "
                "name every column, and put quotes around text that holds the separator"
            )
        if cells != header:  # files that were joined repeat it
            cells += [""] * (len(names) - len(cells))
            _check_no_error(cells, names, f"{unit} {number}")
            named = zip(names, cells, strict=False)
            yield (
                f"{unit} {number}",
                {name: make_storable(cell) for name, cell in named if name}
                | {
                    f"column_{index + 1}": make_storable(cells[index])
                    for index, name in enumerate(names)
                    if not name and cells[index].strip()
                },
            )


def _check_no_error(cells: list[str], names: list[str], place: str) -> None:
    for index, cell in enumerate(cells):
        if _ERROR.fullmatch(cell.strip()):
            name = quoted(names[index] or f"column_{index + 1}")
            raise InputError(
                f"{place}: the column {name} holds the spreadsheet error {cell.strip()}; correct "
                "the cell, or use JSONL if that text is meant"
            )


def _names(header: list[str], place: str) -> list[str]:
    names = [make_storable(cell.strip()) for cell in header]
    del names[_width(names) :]
    for name, uses in Counter(normalize_name(name) for name in names if name).items():
        if uses > 1:
            raise InputError(f"{place}: the header names the column {quoted(name)} twice")
    return names
