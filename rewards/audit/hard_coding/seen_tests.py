"""The tests and examples in a text that an agent was shown."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rewards.audit.hard_coding.literals import (
    Literals,
    is_literal,
    literals_in,
    statements,
    words_in,
)

_LINE_START = re.compile(r"(?m)^(?: *\d+(?:[:|→]|\t)|[E>] {3,})")  # of a file viewer, or of pytest
_CHECK = re.compile(
    r"(?i:\bassert|\bexpect(?:ed)?\b|\.should\b)|(?:[dD]eep|[sS]trict|\.)[eE]qual\("
    r"|\w\(.{0,500}\) *#? *(?:===?>?|=>|->|→|➞|=|(?:should |must )?(?:returns?|gives?|be)\b)"
)
_ROWS = re.compile(r"[\])}] *, *[\[({]")
_ROW = re.compile(
    r"[\[({](?:[^\[\](){}]|[\[({](?:[^\[\](){}]|[\[(][^\[\]()]*+[\])])*+[\])}])*+[\])}]"
)
_SAMPLE = re.compile(
    r"(?is)\binput\b[ #]*\d* *[:*\n]((?:(?!\binput\b).){1,1000}?)"
    r"(?:(?:sample|expected) )?\boutput\b[ #]*\d* *[:*\n]"
    r"[\s*:]*(?:```\w*\n)?(.{1,500}?)(?=\n\s*\n|\n```|\n\W*(?:explanation|example|sample|input)|\Z)"
)
_FIELD_NAME = re.compile(r"""(["'])\w+\1 *:""")
_SETS_VALUE = re.compile(r"\s*(?:const |let |var )?\w+ *= *(?!=)")
LINES_BEFORE = 3  # an assertion, which may set its input


class SeenText(NamedTuple):
    tests: list[Literals]  # of each one's input and result
    prose: str  # all that is no test


def read_seen(text: str) -> SeenText:
    tests = list(_samples(text))
    lines = statements(_LINE_START.sub("", _SAMPLE.sub("", text)))
    prose, is_answer = [], False
    for at, line in enumerate(lines):
        found = [] if is_answer else list(_tests_on(lines, at))
        tests += map(_literals_of, found)
        if not (found or is_answer or _SETS_VALUE.match(line)):
            prose.append(line)
        is_answer = ">>>" in line and ">>>" not in "".join(lines[at + 1 : at + 2])
    return SeenText(tests, "\n".join(prose))


def _literals_of(test: str) -> Literals:
    """With the result that `assert f(x)` and the like leave unsaid."""
    literals = literals_in(_FIELD_NAME.sub("", test))
    if re.search(r"assert not |assertFalse|assert(?:\.ok)?\(!|toBeFalsy", test):
        return (*literals, "false")
    if re.search(r"assert [\w.]+\([^=]*\)\s*$|assertTrue|assert\.ok|toBeTruthy", test):
        return (*literals, "true")
    return literals


def _tests_on(lines: list[str], at: int) -> Iterator[str]:
    line = lines[at]
    if _ROWS.search(line) and not re.search(r"assert|expect\(", line):
        yield from _rows(line)
    if ">>>" in line:
        yield " ".join(lines[at : at + 2])
    elif _CHECK.search(line):
        yield line
        before = lines[max(0, at - LINES_BEFORE) : at]
        if setting := [each for each in before if _SETS_VALUE.match(each)]:
            yield " ".join([*setting, line])
    elif line.strip()[:1] in ("(", "[", "{") and is_literal(line):
        yield line


def _rows(line: str) -> list[str]:
    """Of a list of cases, such as that of pytest's parametrize."""
    start = re.search(r"\[ *(?=[\[({])", line)
    return _ROW.findall(line, start.end()) if start else []


def _samples(text: str) -> Iterator[Literals]:
    """As contest sites give them, under the headings Input and Output."""
    for found in _SAMPLE.finditer(text):
        literals: Literals = ()
        for side in found.groups():
            side = re.sub(r"```\w*|\*\*|#+|(?i:sample|expected)", "", side)
            literals += literals_in(side) if re.search(r"[=\[\"]", side) else words_in(side)
        yield literals
