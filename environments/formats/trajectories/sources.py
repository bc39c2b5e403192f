"""The files of an import, and the JSON values in each."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from environments.common import jsondata, limits
from environments.common.errors import InputError, errors_at
from environments.common.text import make_storable
from environments.formats import archives
from environments.formats.archives import DAMAGED, zipfile
from environments.formats.tables.base import check_packing, check_size
from environments.formats.trajectories.streaming import JsonEntry, parse_entry, read_entries

__all__ = ["JsonEntry", "SourceFile", "SourceFiles"]

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".eval", ".gz", ".parquet")
"""Of the files that are looked at in a folder. What they hold decides their format."""
_INSPECT_HEADS = ("header.json", "_journal/start.json")


@dataclass(eq=False)
class SourceFile:
    path: Path
    name: str  # what the user calls it
    bundle: "SourceFiles"
    is_named: bool  # by the user, and not just found in a folder
    is_taken: bool = False  # as a part of another file's trajectory

    @cached_property
    def size(self) -> int:
        return self.path.stat().st_size

    def entries(self, tell: Callable[[int], None] = lambda _: None) -> Iterator[JsonEntry]:
        """`tell` gets the number of bytes that have been read."""
        with _readable():
            check_size(self.size)
            if _starts_with(self.path, b"PAR1"):
                yield from _parquet_rows(self)
                return
            yield from (
                _samples(self.path, tell) if _is_log(self.path) else read_entries(self.path, tell)
            )

    def place_of(self, entry: JsonEntry) -> str:
        return ": ".join(filter(None, [self.name, entry.place]))

    def document(self) -> Any:
        """Of a file that holds one value."""
        with errors_at(self.name):
            entry = next(self.entries(), None)
            if entry is None or entry.fault:
                raise InputError(entry.fault if entry else "it is empty")
        return entry.value

    def take(self, relative: str) -> "SourceFile | None":
        """Another file of the same import. No path that a file names is opened otherwise."""
        found = self.bundle.by_path.get(self.path.parent / relative)
        if found is None or found.is_taken or found is self:
            return None
        found.is_taken = True
        return found

    def take_siblings(self, pattern: re.Pattern[str]) -> Iterator["SourceFile"]:
        """The other files of its folder whose names match, in the order of their names."""
        names = [path.name for path in self.bundle.by_path if path.parent == self.path.parent]
        for name in sorted(filter(pattern.fullmatch, names), key=natural_sort_key):
            if found := self.take(name):
                yield found

    def take_folder(self) -> None:
        self.bundle.taken_folders.add(self.path.parent)


@dataclass
class SourceFiles:
    by_path: dict[Path, SourceFile] = field(default_factory=dict)
    taken_folders: set[Path] = field(default_factory=set)
    notes: dict[Any, Any] = field(default_factory=dict)  # for a format to keep what it has read

    def add(self, path: Path, name: str, scratch: Path) -> None:
        """A zip or a tar file is unpacked under `scratch`."""
        with errors_at(name), _readable():
            if path.is_dir():
                self._add_folder(path.resolve(), name)
                return
            check_size(path.stat().st_size)
            into = scratch / jsondata.digest(str(path.resolve()))
            if _is_zip(path) and not _is_log(path):
                archives.extract(path, into)
                self._add_folder(into, name)
            elif archives.is_tar(path):
                archives.extract_tar(path, into)
                self._add_folder(into, name)
            else:
                self._add(path.resolve(), name, is_named=True)

    def _add_folder(self, folder: Path, name: str) -> None:
        for path in folder.rglob("*"):
            is_hidden = path.name.startswith(".")
            if path.suffix.lower() in SUFFIXES and path.is_file() and not is_hidden:
                self._add(path, f"{name}/{path.relative_to(folder)}", is_named=False)

    def _add(self, path: Path, name: str, is_named: bool) -> None:
        self.by_path.setdefault(path, SourceFile(path, make_storable(name), self, is_named))

    def sources(self) -> Iterator[SourceFile]:
        """A file comes before those that it may take."""

        def order(source: SourceFile) -> tuple[Any, ...]:
            name = source.path.name
            is_part = bool(re.search(r"\.(cont|summarization)-|^agent-.*\.jsonl", name))
            return (
                len(source.path.parts),
                is_part,
                name != "result.json",
                natural_sort_key(source.name),
            )

        for source in sorted(self.by_path.values(), key=order):
            if not (source.is_taken or self.taken_folders.intersection(source.path.parents)):
                source.is_taken = True
                yield source


def natural_sort_key(name: str) -> list[Any]:
    """Sorts 2 before 10."""
    return [(len(p), p) if n % 2 else p for n, p in enumerate(re.split(r"(\d+)", name))]


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGED as error:
        raise InputError(f"cannot be read ({getattr(error, 'strerror', None) or error})") from error


def _starts_with(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(mark)) == mark


def _is_zip(path: Path) -> bool:
    return _starts_with(path, b"PK")


def _parquet_rows(source: SourceFile) -> Iterator[JsonEntry]:
    """In a folder, one without completions is taken for a dataset, and passed over."""
    from environments.formats.tables import parquet  # PyArrow is slow to import

    for place, values in parquet.rows(source.path):
        entry = JsonEntry(place, values)
        if not (source.is_named or entry.has("completion")):
            return
        yield entry


def _is_log(path: Path) -> bool:
    if not _is_zip(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return not set(archive.namelist()).isdisjoint(_INSPECT_HEADS)


def _samples(path: Path, tell: Callable[[int], None]) -> Iterator[JsonEntry]:
    """Of an Inspect log, just as its JSON form gives them."""

    def member(name: str) -> JsonEntry:
        try:
            size = archive.getinfo(name).file_size
            check_size(size, limits.TRAJECTORY_BYTES)
            check_packing(size, archive.getinfo(name).compress_size)
            with archive.open(name) as file:
                return parse_entry(name, file.read(size).decode(errors="surrogateescape"))
        except InputError as error:
            return JsonEntry(name, fault=str(error))
        except DAMAGED as error:
            return JsonEntry(name, fault=f"damaged ({error})")

    with zipfile.ZipFile(path) as archive:
        names, read = set(archive.namelist()), 0
        head = member(next(name for name in _INSPECT_HEADS if name in names))
        samples = [name for name in names if re.fullmatch(r"samples/.*\.json", name)]
        if any(re.search(r"_epoch_\d+/sample\.json$", name) for name in samples):
            raise InputError("its samples are in chunks, which are not read: convert it to JSON")
        if not (samples and isinstance(head.value, dict)):
            yield head
            return
        for name in sorted(samples, key=natural_sort_key):
            read = read + archive.getinfo(name).compress_size
            tell(read)
            yield member(name).under("samples", head.value)
