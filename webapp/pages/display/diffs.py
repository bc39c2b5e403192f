"""Diffs as pages show them: a step's first lines and files, with the way to the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from environments.common.text import make_storable
from environments.storage.diffs import FileChange

FILES_SHOWN = 20
LINES_SHOWN = 400
LINE_CHARS = 500
_KINDS = {"+": "added", "-": "removed"}


@dataclass(frozen=True)
class DiffLine:
    kind: str  # "added", "removed", "gap", or "" where it is unchanged
    text: str
    trailing: str = ""  # white space at the end of a changed line, which is marked


def diff_lines(lines: Sequence[str]) -> list[DiffLine]:
    """Each given line starts with "+", "-" or a space, or with "@" where it is a remark."""
    endings = {line.endswith("\r") for line in lines if not line.startswith("@")}
    carriage_return = "␍" if len(endings) > 1 else ""
    return [_diff_line(line, carriage_return) for line in lines]


def _diff_line(line: str, carriage_return: str) -> DiffLine:
    if line.startswith("@"):
        return DiffLine("gap", line[2:] if line.startswith("@ ") else "⋯")
    ending = carriage_return if line.endswith("\r") else ""
    text = line.removesuffix("\r").replace("\r", "␍").replace("\x1b", "␛")
    if not (kind := _KINDS.get(line[:1], "")):
        return DiffLine(kind, text + ending)
    visible = text.rstrip(" \t")
    return DiffLine(kind, visible, text[len(visible) :] + ending)


@dataclass(frozen=True)
class ShortDiff:
    """The start of one file's diff, or of the state's."""

    path: str  # empty for the state
    kind: str
    added: int
    removed: int
    lines: list[str]
    lines_left_out: int
    has_long_lines: bool

    @classmethod
    def of_file(cls, change: FileChange) -> Self:
        return cls.of_lines(change.lines, make_storable(change.path), change.kind)

    @classmethod
    def of_lines(cls, lines: list[str], path: str = "", kind: str = "edited") -> Self:
        first = lines[:LINES_SHOWN]
        return cls(
            path=path,
            kind=kind,
            added=sum(line.startswith("+") for line in lines),
            removed=sum(line.startswith("-") for line in lines),
            lines=[line if len(line) <= LINE_CHARS else f"{line[:LINE_CHARS]}…" for line in first],
            lines_left_out=len(lines) - len(first),
            has_long_lines=any(len(line) > LINE_CHARS for line in first),
        )


@dataclass(frozen=True)
class ShortChanges:
    """The first files that changed in one step, or from the start up to it."""

    step: int
    since_start: bool
    files: list[ShortDiff]
    files_left_out: int = 0

    @classmethod
    def of(cls, changes: Sequence[FileChange], step: int, since_start: bool = False) -> Self:
        files = [ShortDiff.of_file(change) for change in changes[:FILES_SHOWN]]
        return cls(step, since_start, files, len(changes) - len(files))
