"""What differs between two workspaces, or two states of the tools."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from rapidfuzz.distance import Indel

from environments.common import limits
from environments.common.files import as_text
from environments.storage.snapshots import FileEntry, SnapshotStore, Tree, diff_trees, overlay
from environments.trajectory import Step

MAX_BYTES = 2 * limits.MB  # of a file that is compared line by line
MAX_LINES = 20_000
BYTES_A_LINE = 80  # what stands for a line in a file that cannot be compared so

Place = tuple[str | int, ...]


@dataclass(frozen=True)
class FileChange:
    store: SnapshotStore
    path: str
    before: FileEntry | None
    after: FileEntry | None

    @property
    def kind(self) -> Literal["added", "deleted", "edited"]:
        if not self.before:
            return "added"
        return "edited" if self.after else "deleted"

    @cached_property
    def _sides(self) -> list[list[str]] | None:
        sides = []
        for entry in (self.before, self.after):
            if entry and entry.size > MAX_BYTES:
                return None
            text = as_text(self.store.get(entry.digest)) if entry else ""
            if text is None or text.count("\n") > MAX_LINES:
                return None
            sides.append(_lines(text))
        return sides

    @property
    def size(self) -> int:
        """Lines added and lines removed."""
        if self.before and self.after and self.before.digest == self.after.digest:
            return 0
        if self._sides is None:
            return sum(-(-e.size // BYTES_A_LINE) for e in (self.before, self.after) if e)
        return Indel.distance(*self._sides)

    @cached_property
    def lines(self) -> list[str]:
        """Each starts with "+", "-" or a space, or with "@" where it is a remark."""
        remarks = []
        if any(entry and entry.is_link for entry in (self.before, self.after)):
            remarks.append("@ A link. Its target is shown, and never followed.")
        elif self.before and self.after and self.before.mode != self.after.mode:
            remarks.append(f"@ Mode {self.before.mode & 0o777:o} → {self.after.mode & 0o777:o}")
        if self._sides is None:
            return [*remarks, "@ A binary file, or one too long to compare."]
        return remarks + _remarks_on_line_ends(*self._sides) + list(unified_diff(*self._sides))


def _remarks_on_line_ends(old: list[str], new: list[str]) -> list[str]:
    """Such a change gives removed and added lines that look the same."""
    remarks = []
    before, after = _line_endings(old), _line_endings(new)
    if before and after and before != after:
        remarks.append(f"@ Line endings {before} → {after}")
    if old and new and old[-1].endswith("\n") != new[-1].endswith("\n"):
        happened = "added" if new[-1].endswith("\n") else "removed"
        remarks.append(f"@ The line break at the end of the file was {happened}")
    return remarks


def _line_endings(lines: list[str]) -> str:
    used = {"CRLF" if line.endswith("\r\n") else "LF" for line in lines if line.endswith("\n")}
    return " and ".join(sorted(used))


def given_tree(store: SnapshotStore, first: Tree, steps: Sequence[Step]) -> Tree:
    """The first files, with what later stages did to those that the agent had left alone."""
    given = first
    for step in steps:
        if step.stage_end and step.after:
            left = store.tree(step.stage_end)
            brought = diff_trees(left, store.tree(step.next_stage_start or step.after))
            given = overlay(given, {p: brought[p] for p in brought if left.get(p) == given.get(p)})
    return given


def file_changes(store: SnapshotStore, before: Tree, after: Tree) -> list[FileChange]:
    """Folders and git's own files are left out."""

    def file(entry: FileEntry | None) -> FileEntry | None:
        return None if entry and entry.is_folder else entry

    changes = (
        FileChange(store, path, file(before.get(path)), file(entry))
        for path, entry in sorted(diff_trees(before, after).items())
        if not is_gits(path)
    )
    return [change for change in changes if change.before != change.after]


def is_gits(path: str) -> bool:
    return path.startswith(".git/")


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def unified_diff(old: list[str], new: list[str]) -> Iterator[str]:
    """difflib only groups the changes: its own search takes minutes on some files."""
    if old == new:
        return
    if max(len(old), len(new)) > 2 * MAX_LINES:
        yield "@ Too long to compare."
        return
    matcher = difflib.SequenceMatcher()
    vars(matcher)["opcodes"] = Indel.opcodes(old, new).as_list()
    for group in matcher.get_grouped_opcodes():
        yield f"@ Line {group[0][3] + 1}"
        added: list[str] = []
        for kind, old_from, old_to, new_from, new_to in group:
            if kind == "equal":
                yield from added
                added = []
            mark = " " if kind == "equal" else "-"
            yield from (mark + line.rstrip("\n") for line in old[old_from:old_to])
            if kind != "equal":
                added += ["+" + line.rstrip("\n") for line in new[new_from:new_to]]
        yield from added


def leaves(value: Any, place: Place = ()) -> dict[Place, Any]:
    """Every value in JSON data that holds no other, by its place."""
    if not (value and isinstance(value, dict | list)):
        return {place: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, (*place, key)).items()}


def same_data(one: Any, other: Any, tolerance: float = 0) -> bool:
    """As JSON sees it: 1 is 1.0, and true is not 1. Whole numbers must be equal."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(
            same_data(item, other[key], tolerance) for key, item in one.items()
        )
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(
            same_data(a, b, tolerance) for a, b in zip(one, other, strict=True)
        )
    kinds = {type(one), type(other)}
    if float in kinds and kinds <= {int, float} and max(abs(one), abs(other)) < 1e300:
        return bool(abs(one - other) <= tolerance * max(1, abs(other)))
    return len(kinds) == 1 and bool(one == other)
