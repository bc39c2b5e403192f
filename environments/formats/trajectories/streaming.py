"""JSON a record at a time, from lines, a list, or an object that holds the list.

The streaming parsers on PyPI refuse the bare NaN that Inspect and pandas write, so this feeds the
standard decoder.
"""

import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.formats.tables.base import UNDECODED, check_row_size, check_size, open_unpacked

LISTS = ("samples", "simulations", "data", "resourceSpans")
"""Keys under which a document may list its records."""
CHUNK = 1 << 20
_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


@dataclass(frozen=True)
class JsonEntry:
    place: str  # in its file; empty for a whole document
    value: Any = None
    fault: str = ""  # in place of a value
    listed_as: str = ""
    head: dict[str, Any] = field(default_factory=dict)  # the keys that came before its list

    def under(self, key: str, head: dict[str, Any]) -> "JsonEntry":
        return replace(self, listed_as=key, head=head)

    @cached_property
    def keys(self) -> set[str]:
        return (
            {key.strip().lower() for key in self.value} if isinstance(self.value, dict) else set()
        )

    def has(self, *keys: str) -> bool:
        return self.keys.issuperset(keys)


def parse_entry(place: str, text: str) -> JsonEntry:
    try:
        return JsonEntry(place, jsondata.parse(_decoded(text), allow_nan=True))
    except InputError as error:
        return JsonEntry(place, fault=str(error))


def _decoded(text: str) -> str:
    if not text.isascii() and UNDECODED.search(text):
        raise InputError("not UTF-8 text; save the file as UTF-8")
    return text


def read_entries(path: Path, tell: Callable[[int], None]) -> Iterator[JsonEntry]:
    """A list of messages is one entry. After a fault in a document, nothing more can be read."""
    with _text(path) as (text, _):
        is_lines = _is_lines(text)
    with _text(path) as (text, position):
        found = _lines(text) if is_lines else _JsonScanner(text).entries()
        first = list(islice(found, 1))
        if first and first[0].has("role") and not first[0].has("messages"):
            yield _gathered(chain(first, found), text)
            return
        for entry in chain(first, found):
            tell(position())
            yield entry


@contextmanager
def _text(path: Path) -> Iterator[tuple[IO[str], Callable[[], int]]]:
    with open_unpacked(path) as file:
        raw: Any = file.fileobj if isinstance(file, gzip.GzipFile) else file
        yield io.TextIOWrapper(file, "utf-8-sig", "surrogateescape"), raw.tell


def _gathered(messages: Iterator[JsonEntry], text: IO[str]) -> JsonEntry:
    values = []
    for message in messages:
        if message.fault:
            return message
        check_size(text.buffer.tell(), limits.TRAJECTORY_BYTES)  # type: ignore[attr-defined]
        values.append(message.value)
    return JsonEntry("", values)


def _is_lines(text: IO[str]) -> bool:
    """Whether one of the first two lines is a record by itself, and no part of a list."""
    lines = islice(filter(str.strip, iter(lambda: text.readline(limits.ROW_BYTES), "")), 2)
    first, second = [*lines, "", ""][:2]
    if not (second and first.endswith("\n")) or first.rstrip().endswith(("[", "{", ",")):
        return False
    return any(
        isinstance(parse_entry("", line.strip()).value, dict | list) for line in (first, second)
    )


def _lines(text: IO[str]) -> Iterator[JsonEntry]:
    total = 0
    for number, line in enumerate(iter(lambda: text.readline(limits.TRAJECTORY_BYTES + 1), ""), 1):
        total = total + len(line)
        check_size(total)
        _check_record(len(line), f"line {number}")
        if line := line.strip().lstrip("\ufeff"):
            yield parse_entry(f"line {number}", line)


def _check_record(size: int, place: str) -> None:
    check_row_size(size, place, limits.TRAJECTORY_BYTES)


class _BrokenJson(Exception):
    pass


class _JsonScanner:
    def __init__(self, text: IO[str]) -> None:
        self.text, self.buffer, self.at = text, "", 0
        self.has_ended, self.passed, self.lines_passed = False, 0, 0

    def entries(self) -> Iterator[JsonEntry]:
        number = 0
        try:
            while mark := self._peek():
                if mark not in "[{":
                    raise _BrokenJson(self._cause("Expecting an object or a list", self.at))
                for entry in self._list("record") if mark == "[" else self._object(number):
                    number += 1
                    yield entry
        except _BrokenJson as broken:
            yield JsonEntry(f"after record {number}" if number else "", fault=str(broken))

    def _list(self, noun: str) -> Iterator[JsonEntry]:
        for number in self._members("]"):
            yield _cleaned(f"{noun} {number}", self._value())

    def _object(self, before: int) -> Iterator[JsonEntry]:
        head, has_listed, start = dict[str, Any](), False, self.passed + self.at
        for _ in self._members("}"):
            key = str(self._value())
            self._expect(":")
            if key in LISTS and self._peek() == "[" and not {"messages", "steps"} & head.keys():
                known = jsondata.clean(head)
                for entry in self._list("record"):
                    has_listed = True
                    yield entry.under(key, known)
                start = self.passed + self.at
            else:
                head[key] = self._value()
                _check_record(self.passed + self.at - start, key[:60])
        if not has_listed:
            yield _cleaned(f"record {before + 1}" if before else "", head)

    def _members(self, closing: str) -> Iterator[int]:
        self.at += 1
        for number in count(1):
            if self._peek() == closing:
                self.at += 1
                return
            if number > 1:
                self._expect(",")
            yield number

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise _BrokenJson(self._cause(f"Expecting '{mark}'", self.at))
        self.at += 1

    def _peek(self) -> str:
        while not (found := _NOT_SPACE.search(self.buffer, self.at)):
            self.at = len(self.buffer)
            if self.has_ended:
                return ""
            self._fill()
        self.at = found.start()
        return found[0]

    def _value(self) -> Any:
        self._peek()
        while True:
            edge = len(self.buffer) - 32  # what ends or fails past it may just be cut short
            try:
                value, end = _DECODER.raw_decode(self.buffer, self.at)
                if end < edge or self.has_ended:
                    self.at = end
                    return value
            except json.JSONDecodeError as error:
                if self.has_ended or (error.pos < edge and "Unterminated" not in error.msg):
                    raise _BrokenJson(self._cause(error.msg, error.pos)) from error
            except (RecursionError, ValueError) as error:
                raise _BrokenJson(self._cause("Too deep or too long a value", self.at)) from error
            _check_record(len(self.buffer) - self.at, "a record")
            self._fill()

    def _fill(self) -> None:
        self.passed += self.at
        self.lines_passed += self.buffer.count("\n", 0, self.at)
        more = _decoded(self.text.read(max(CHUNK, len(self.buffer) - self.at)))
        self.buffer, self.at, self.has_ended = self.buffer[self.at :] + more, 0, not more
        check_size(self.passed + len(self.buffer))

    def _cause(self, message: str, at: int) -> str:
        rest = self.buffer[at:].strip()
        is_cut = (
            "Unterminated" in message or not rest or (rest[-1] not in "]}" and self.passed + at)
        )
        if self.has_ended and is_cut:
            return "not valid JSON (the file is cut short)"
        line = self.lines_passed + self.buffer.count("\n", 0, at) + 1
        return f"not valid JSON ({message.removesuffix(' at')} at line {line})"


def _cleaned(place: str, value: Any) -> JsonEntry:
    try:
        return JsonEntry(place, jsondata.clean(value))
    except InputError as error:
        return JsonEntry(place, fault=str(error))
