"""Recognising the columns that hold a multiple-choice question's options."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from string import ascii_lowercase
from typing import NamedTuple

_LISTS = ("options", "choices", "endings", "answer_choices", "answer_options", "alternatives")
_SURE_WORDS = ("option", "options", "opt", "choice", "choices", "ending", "alternative")
_UNSURE_WORDS = ("", "answer", "answers", "ans", "op", "sol", "solution", "response", "candidate")
_WORDS = "|".join((*_SURE_WORDS, *_UNSURE_WORDS))
_NAME = re.compile(rf"(?P<word>{_WORDS})[_. #]*[(\[]?(?P<mark>[a-z]|\d\d?)[)\].:]?", re.IGNORECASE)
_LISTED_IN_PROMPT = re.compile(r"(?s)(?<!\S)\(?A[).:] .*\s\(?B[).:] ")
_NUMBER = re.compile(r"[-+]?[\d.,]*")
MAX_OPTIONS = len(ascii_lowercase)

Cells = Callable[[str], list[str]]
"""Gives a column's text in each of the first rows."""


class _Place(NamedTuple):
    series: tuple[str, bool]  # the word, and whether numbers follow it
    position: int


def suggest(columns: Iterable[str], cells: Cells, prompt: str, target: str) -> list[str]:
    """`prompt` and `target` name those columns, or are empty."""
    if prompt and all(map(_LISTED_IN_PROMPT.search, cells(prompt))):
        return []
    names = [name for name in columns if name not in (prompt, target)]
    for name in names:
        if name in _LISTS:
            return [name]
    targets = cells(target) if target else []
    for word, series in sorted(_series(names), key=lambda found: found[0] not in _SURE_WORDS):
        if word in _SURE_WORDS or _look_like_options(word, [*map(cells, series)], targets):
            return series
    return []


def in_order(columns: Sequence[str]) -> list[str]:
    """Column B is option B, wherever it stands in the file."""
    whole = (series for _, series in _series(columns) if len(series) == len(columns))
    return next(whole, list(columns))


def later_names(columns: Sequence[str]) -> list[str]:
    """How a series would go on, since a row far down a JSON file may have more options."""
    match = _NAME.fullmatch(columns[-1])
    if not match or not any(series == list(columns) for _, series in _series(columns)):
        return []
    mark = match["mark"]
    (start, end) = match.span("mark")
    steps = range(1, MAX_OPTIONS - len(columns) + 1)
    marks = (str(int(mark) + n) if mark.isdecimal() else chr(ord(mark) + n) for n in steps)
    return [columns[-1][:start] + each + columns[-1][end:] for each in marks]


def _place(name: str) -> _Place | None:
    match = _NAME.fullmatch(name)
    if not match:
        return None
    mark = match["mark"].lower()
    position = int(mark) if mark.isdecimal() else ascii_lowercase.find(mark)
    return _Place((match["word"].lower(), mark.isdecimal()), position)


def _series(names: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Runs of two or more names that count up from A, 0 or 1, each with its word."""
    found: dict[tuple[str, bool], dict[int, str]] = defaultdict(dict)
    for name in names:
        if place := _place(name):
            found[place.series][place.position] = name
    runs = []
    for (word, is_numbered), by_position in found.items():
        position = 1 if is_numbered and 0 not in by_position else 0
        run = []
        while position in by_position:
            run.append(by_position[position])
            position += 1
        if len(run) > 1:
            runs.append((word, run))
    return runs


def _look_like_options(word: str, columns: list[list[str]], targets: list[str]) -> bool:
    """Columns a and b may as well be a sum's terms, and answer1 and answer2 both be right."""
    rows = list(zip(*columns, strict=True))
    are_numbers = all(_NUMBER.fullmatch(cell.strip()) for row in rows for cell in row)
    is_usual = len(columns) >= 4 and word in ("", "op")  # as in A, B, C and D
    if is_usual and not (are_numbers and targets):
        return True
    if not targets:
        return len(columns) == 3 and not word and not are_numbers
    may_be_a_number = is_usual or not are_numbers
    keys = set(ascii_lowercase[: len(columns)])
    if may_be_a_number:
        keys |= {str(number) for number in range(len(columns) + 1)}
    fitting = 0
    for row, target in zip(rows, targets, strict=True):
        marks = set(re.findall(r"\w+", target.lower())) - {"and", "option"}
        is_a_cell = not word and may_be_a_number and target.strip() in map(str.strip, row)
        if is_a_cell or (marks and marks <= keys):
            fitting += 1
    return fitting > len(rows) / 2
