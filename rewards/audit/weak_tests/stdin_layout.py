"""Standard input as a list of arguments, so that it is varied as a function's input is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

MAX_HEADER_LINES = 4
MAX_FIELDS = 4


def _fields(line: str) -> list[Any]:
    """A line with no number, or with uneven spaces, is one text."""
    fields = [_field(word) for word in line.split(" ")]
    if not line:
        return []
    return [line] if "" in fields or all(isinstance(each, str) for each in fields) else fields


def _field(word: str) -> Any:
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", word):
        return int(word)
    is_decimal = re.fullmatch(r"-?[0-9]{1,9}\.[0-9]{1,6}", word) and str(float(word)) == word
    return float(word) if is_decimal else word


def _lines(text: str) -> list[list[Any]]:
    return [_fields(line) for line in text.removesuffix("\n").split("\n")]


def _outline(lines: Sequence[Sequence[Any]]) -> str:
    """What may say how much follows: the length of each line, and each number that stands alone."""
    return repr([line if len(line) == 1 and type(line[0]) is int else len(line) for line in lines])


@dataclass(frozen=True)
class StdinLayout:
    widths: list[int | None]  # of each first line: its fields, or None if they form one list
    has_rows: bool  # any number of further lines, which form the last argument
    outlines: set[str] | None  # where the rows follow no pattern, only these are known to be valid
    ending: str

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        inputs = [_lines(text) for text in texts]
        fewest = min(map(len, inputs))
        counted = next(
            (n for n in range(1, min(fewest, MAX_HEADER_LINES) + 1) if _counts_rows(inputs, n)), 0
        )
        is_fixed = all(len(lines) == fewest for lines in inputs) and fewest <= MAX_HEADER_LINES
        header = fewest if is_fixed and (not counted or fewest == 2) else counted
        widths = [_width([lines[at] for lines in inputs], inputs, at) for at in range(header)]
        has_rows = not is_fixed or header < fewest
        is_ragged = any(len({len(row) for row in lines[header:]}) > 1 for lines in inputs)
        outlines = set(map(_outline, inputs)) if is_ragged else None
        return cls(widths, has_rows, outlines, "\n" if texts[0].endswith("\n") else "")

    def read(self, text: str) -> list[Any]:
        lines = _lines(text)
        arguments: list[Any] = []
        for line, width in zip(lines, self.widths, strict=False):
            arguments += [line] if width is None else line
        if self.has_rows:
            arguments.append([tuple(row) for row in lines[len(self.widths) :]])
        return arguments

    def write(self, arguments: Sequence[Any]) -> str | None:
        """None if it would not look like the known inputs."""
        rest, lines = list(arguments), []
        for width in self.widths:
            lines.append(rest[0] if width is None else rest[:width])
            rest = rest[1 if width is None else width :]
        lines += map(list, rest[0]) if self.has_rows else []
        if self.outlines is not None and _outline(lines) not in self.outlines:
            return None
        return "\n".join(" ".join(map(str, line)) for line in lines) + self.ending


def _counts_rows(inputs: list[list[list[Any]]], header: int) -> bool:
    """Whether one field of the first lines always says how many lines follow them."""
    places = [(at, n) for at in range(header) for n in range(MAX_FIELDS)]
    return any(
        all(lines[at][n : n + 1] == [len(lines) - header] for lines in inputs) for at, n in places
    )


def _width(same_line: list[list[Any]], inputs: list[list[list[Any]]], at: int) -> int | None:
    widths = set(map(len, same_line))
    is_counted = at and all(len(lines[at]) in lines[at - 1] for lines in inputs)
    is_text = all(len(line) == 1 and isinstance(line[0], str) for line in same_line)
    if len(widths) > 1 or max(widths) > MAX_FIELDS or (is_counted and not is_text):
        return None
    return widths.pop()
