"""Numbers in a file with semicolons between its cells, where 2,5 is 2.5 and 1.200 is 1200."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property

from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.tables.base import Record

_NUMBER = re.compile(  # what stands before it, the digits, and an exponent or a unit
    r"(\s*[-+−]?(?:[$€£] ?)?-?)"
    r"(\d[\d.,\xa0\u202f ]{1,40}\d)"
    r"((?:[eE][-+]?\d+)?\s?[^\d\s.,]{0,12}\s*)"
)
_LIST = re.compile(r"[\s(\[{]*-?[\d.]+(?:,\s*-?[\d.]+){2,}[\s)\]}]*|\s*-?\d+,(?: -?|-)\d+\s*")


class DecimalStyle(Enum):
    COMMA = auto()  # 2,5 and 1.200,5
    POINT = auto()  # 2.5 and 1,200.5
    EITHER = auto()  # 1.200 and 1,200
    LIST = auto()  # 1,2,3, beside which 2,5 is two numbers


_STYLES = {
    DecimalStyle.EITHER: re.compile(r"[1-9]\d{0,2}[.,]\d{3}"),
    DecimalStyle.COMMA: re.compile(
        r"(?:\d+|[1-9]\d{0,2}(?:[.\xa0\u202f ]\d{3})+),\d+|[1-9]\d{0,2}(?:\.\d{3}){2}"
    ),
    DecimalStyle.POINT: re.compile(
        r"(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)\.\d+|[1-9]\d{0,2}(?:,\d{3}){2,}"
    ),
}


def style_of(cell: str) -> DecimalStyle | None:
    if len(cell) > 80:
        return None
    if number := _NUMBER.fullmatch(cell):
        for style, pattern in _STYLES.items():
            if pattern.fullmatch(number[2]):
                return style
    return DecimalStyle.LIST if _LIST.fullmatch(cell) else None


class DecimalConverter:
    """A column's own numbers show which mark is the decimal one. Failing that, the file's do."""

    def __init__(self, sample: Iterable[Record]) -> None:
        self._sample = sample  # read only once a number calls for it

    @cached_property
    def _shown(self) -> dict[str, set[DecimalStyle]]:
        shown: dict[str, set[DecimalStyle]] = defaultdict(set)
        for _, values in self._sample:
            for name, cell in values.items():
                style = style_of(cell)
                if style and style != DecimalStyle.EITHER:
                    shown[name].add(style)
        return shown

    @cached_property
    def _in_file(self) -> set[DecimalStyle]:
        plain = (styles for styles in self._shown.values() if DecimalStyle.LIST not in styles)
        return {style for styles in plain for style in styles}

    def checked(self, record: Record) -> Record:
        """For other separators, where 2,5 may well be a list, and so stays as it is."""
        place, values = record
        for name, cell in values.items():
            is_doubtful = "." in cell and style_of(cell) in (
                DecimalStyle.EITHER,
                DecimalStyle.COMMA,
            )
            if is_doubtful and self._shown.get(name) == {DecimalStyle.COMMA}:
                raise _two_readings(cell, name, place, "the column has decimal commas")
        return record

    def with_points(self, record: Record) -> Record:
        place, values = record
        return place, {name: self._cell(cell, name, place) for name, cell in values.items()}

    def _cell(self, cell: str, column: str, place: str) -> str:
        style = style_of(cell)
        if style not in (DecimalStyle.COMMA, DecimalStyle.EITHER):
            return cell
        own = self._shown.get(column, set())
        shown = own or ({style} if style == DecimalStyle.COMMA else self._in_file)
        if shown == {DecimalStyle.COMMA}:
            return _NUMBER.sub(_with_point, cell)
        if (
            shown == {DecimalStyle.POINT}
            or DecimalStyle.LIST in own
            or (not shown and ",000" in cell)
        ):
            return cell
        cause = "mixes decimal commas and points" if own else "does not show which mark is decimal"
        raise _two_readings(cell, column, place, f"the file {cause}")


def _two_readings(cell: str, column: str, place: str, cause: str) -> InputError:
    return InputError(
        f"{place}: {quoted(cell)} in the column {quoted(column)} can be read in two ways, as "
        f"{cause}; save the file as xlsx, or with commas between the cells, decimal points and no "
        "thousands separators"
    )


def _with_point(number: re.Match[str]) -> str:
    digits = re.sub(r"[.\s]", "", number[2]).replace(",", ".")
    return number[1] + digits + number[3]
