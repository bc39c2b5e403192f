"""Tests' outcomes in what a runner prints: pytest, unittest and Django, and SymPy's own."""

import re
from collections.abc import Collection, Iterable, Iterator

_OUTCOMES = {
    "passed": ("PASSED", "XPASS", "ok", "X"),
    "failed": ("FAILED", "ERROR", "FAIL", "unexpected success", "F", "E", "T", "K"),
    "skipped": ("SKIPPED", "XFAIL", "skipped", "expected failure", "f", "s", "w"),
}
_OUTCOME_OF = {word: outcome for outcome, words in _OUTCOMES.items() for word in words}

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PYTEST_WORD = "(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)"
_PYTEST_SUMMARY = re.compile(rf"{_PYTEST_WORD} (\S+?::[^\s\[]+(?:\[.*?\](?= - |$))?)(?: .*)?")
_PYTEST_VERBOSE = re.compile(rf"(\S+?::.+?) {_PYTEST_WORD}(?: .*)?")
_PYTEST_UNNAMED_SKIP = re.compile(r"SKIPPED \[\d+\] (\S+?):? ")
_UNNAMED = "the tests at"
_UNITTEST_START = re.compile(r"\w+ \([\w.]+\)(?= \.\.\. |$)")
_UNITTEST_END = re.compile(
    r"(?:^|\.\.\. )(ok|FAIL|ERROR|skipped|expected failure|unexpected success)(?: ['\"].*)?$"
)
_UNITTEST_SUMMARY = re.compile(r"(?:FAIL|ERROR): (\w+ \([\w.]+\))")
_SYMPY_FILE = re.compile(r"(\S+\.py)\[\d+\]")
_SYMPY_TEST = re.compile(r"(test_\w+) (?:.* )?(ok|[FEfsXTKw])(?: +\[(?:OK|FAIL)\])?")
_LONGEST_LINE = 5000


def read_outcomes(content: bytes, docstrings: Collection[str] = ()) -> list[tuple[str, str]]:
    """Each test's name, with "passed", "failed" or "skipped".

    A test that is shown with one of the `docstrings` is given under that line too.
    """
    text = _COLOUR.sub("", content.decode(errors="replace"))
    lines = [line.rstrip() for line in text.split("\n") if len(line) < _LONGEST_LINE]
    of_pytest = list(_of_pytest(lines))
    if any(word == "SKIPPED" and "::" in name for name, word in of_pytest):
        of_pytest = [pair for pair in of_pytest if not has_unnamed_skips(pair[:1])]
    found = [*of_pytest, *_of_unittest(lines, docstrings), *_of_sympy(lines)]
    return [(name, _OUTCOME_OF[word]) for name, word in found]


def has_unnamed_skips(names: Iterable[str]) -> bool:
    """Without -v, pytest shows only the place of skipped tests."""
    return any(name.startswith(_UNNAMED) for name in names)


def _of_pytest(lines: list[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        if found := _PYTEST_SUMMARY.fullmatch(line):
            yield found[2], found[1]
        elif found := _PYTEST_VERBOSE.fullmatch(line):
            yield found[1], found[2]
        elif found := _PYTEST_UNNAMED_SKIP.match(line):
            yield f"{_UNNAMED} {found[1]}", "SKIPPED"


def _of_unittest(lines: list[str], docstrings: Collection[str]) -> Iterator[tuple[str, str]]:
    """A docstring, or what the test prints, can come between its name and its outcome."""
    names: list[str] = []
    for line in lines:
        if found := _UNITTEST_SUMMARY.match(line):
            yield found[1], "FAIL"
        # A test with a failed subtest gets no outcome, and the next begins on its line.
        for piece in line.split(" ... "):
            if found := _UNITTEST_START.match(piece):
                names = [found[0]]
            elif names and piece in docstrings:
                names.append(piece)
        if found := _UNITTEST_END.search(line):
            yield from ((name, found[1]) for name in names)
            names = []


def _of_sympy(lines: list[str]) -> Iterator[tuple[str, str]]:
    file = ""
    for line in lines:
        if found := _SYMPY_FILE.match(line):
            file = found[1]
            continue
        found = _SYMPY_TEST.fullmatch(line) if file else None
        if found:
            yield f"{file}::{found[1]}", found[2]
