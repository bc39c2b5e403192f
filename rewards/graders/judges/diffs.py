"""A changed file as a judge reads it.

Pages pass over a file that is long or binary. A judge must not, or else padding a script, or
putting one stray byte in it, would hide what it does.
"""

import re
from collections.abc import Iterator

from rapidfuzz.distance import Levenshtein

from environments.common import limits
from environments.common.files import as_text
from environments.storage.diffs import MAX_BYTES, MAX_LINES, FileChange
from environments.storage.snapshots import FileEntry, SnapshotStore

MAX_TEXT_BYTES = 16 * limits.MB  # of one file's text that is compared

_WRITTEN_BY_PROGRAMS = re.compile(
    r"\.(?:pyc|class|[oa]|so|rlib|rmeta|wasm|jar|whl|zip|gz|pdf|png|jpe?g|gif|bmp|tiff?|wav|mp[34]"
    r"|np[yz]|pkl|pt|safetensors|h5|parquet|db|sqlite3?|coverage)$",
    re.IGNORECASE,
)
_EXECUTABLE = b"\x7fELF"
_READABLE_RUN = re.compile(rb"[\t\n\r -~]{12,}")


class TooMuchText(Exception):
    """The file holds more text than can be compared."""


def diff_lines(change: FileChange) -> list[str]:
    """Like `FileChange.lines`, for a file of any kind. May raise `TooMuchText`."""
    store, before, after = change.store, change.before, change.after
    if not after or (before and before.digest == after.digest):
        return change.lines
    if all(_is_short_text(store, entry) for entry in (before, after) if entry):
        return change.lines
    was_text = before is not None and not _is_binary(store, before)
    is_binary = not was_text and _is_binary(store, after)
    if is_binary and _is_program_output(change.path, _start(store, after)):
        return [f"@ A binary file of {after.size:,} bytes."]
    old = _text_lines(store, before, is_binary) if before else []
    new = _text_lines(store, after, is_binary)
    remarks = ["@ A binary file. Only the text in it is shown."] if is_binary else []
    return [*remarks, *_edits(old, new)]


def _is_short_text(store: SnapshotStore, entry: FileEntry) -> bool:
    text = as_text(store.get(entry.digest)) if entry.size <= MAX_BYTES else None
    return text is not None and text.count("\n") <= MAX_LINES


def _start(store: SnapshotStore, entry: FileEntry) -> bytes:
    return next(store.stream(entry.digest), b"")


def _is_binary(store: SnapshotStore, entry: FileEntry) -> bool:
    return b"\0" in _start(store, entry)


def _is_program_output(path: str, start: bytes) -> bool:
    return start.startswith(_EXECUTABLE) or bool(_WRITTEN_BY_PROGRAMS.search(path))


def _text_lines(store: SnapshotStore, entry: FileEntry, is_binary: bool) -> list[str]:
    text = bytearray()
    for piece in store.stream(entry.digest):
        piece = piece.replace(b"\0", b"")  # as a shell does when it runs the file
        if is_binary:
            piece = b"".join(run + b"\n" for run in _READABLE_RUN.findall(piece))
        text += piece
        if len(text) > MAX_TEXT_BYTES:
            raise TooMuchText
    return text.decode(errors="replace").removesuffix("\n").split("\n") if text else []


def _edits(old: list[str], new: list[str]) -> Iterator[str]:
    """Finding very many edits would take minutes, so the file then stands for them."""
    count = Levenshtein.distance(old, new, score_cutoff=MAX_LINES)
    if count > MAX_LINES:
        yield "@ The whole file:"
        yield "\n".join(new)
        return
    for edit in Levenshtein.opcodes(old, new, score_hint=count):
        if edit.tag != "equal":
            yield f"@ Line {edit.dest_start + 1}"
            yield from (f"-{line}" for line in old[edit.src_start : edit.src_end])
            yield from (f"+{line}" for line in new[edit.dest_start : edit.dest_end])
