"""The content-addressed store of workspaces and tool states, which all workers share.

A snapshot lists only what differs from its parent, so storage grows with the changes. A tree is a
snapshot written out: every path with its entry.
"""

import hashlib
import json
import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from environments.common.errors import ErrorKind, RolloutError
from environments.common.files import File, SpecialFile, content_of, parent_folders
from environments.storage.blobs import BlobStore, LocalBlobStore
from environments.storage.chunks import CHUNK_BYTES, WholeChunks, in_chunks


class FileEntry(NamedTuple):
    mode: int  # with the kind of file in it
    digest: str = ""  # of the content, or of a link's target
    size: int = 0

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


Tree = Mapping[str, FileEntry]
Changes = Mapping[str, FileEntry | None]  # None where the path is deleted

DIGEST = "[0-9a-f]{40}"
FOLDER = FileEntry(stat.S_IFDIR | 0o755)
LINK_MODE = stat.S_IFLNK | 0o777


class SnapshotMissing(RolloutError):
    """The store does not hold what a rollout refers to."""


class StoreFailed(SnapshotMissing):
    """It cannot be read or written just now, as when its disk is full."""


@contextmanager
def using_store() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"The snapshot store cannot be used: {error.strerror or error}."
        raise StoreFailed(message, ErrorKind.STORE) from error


@dataclass(frozen=True)
class _Snapshot:
    parent: str
    changes: Changes
    state: str


class SnapshotStore:
    def __init__(self, folder: Path, blobs: BlobStore | None = None) -> None:
        """With a `blobs`, the folder is not used."""
        self.folder, self.blobs = folder, blobs or LocalBlobStore(folder)
        self._snapshot = lru_cache(maxsize=2048)(self._read_snapshot)
        self.tree = lru_cache(maxsize=16)(self._tree)

    def put(self, content: bytes) -> str:
        """What is there already counts as new again, so that nobody clears it away just now."""
        digest = hashlib.sha256(content).hexdigest()[:40]
        with using_store():
            name = blob_name(digest)
            if not self.blobs.freshen(name):
                self.blobs.write(name, zlib.compress(content, 1))
        return digest

    def get(self, digest: str) -> bytes:
        return b"".join(self.stream(digest))

    def stream(self, digest: str) -> Iterator[bytes]:
        """The content in pieces, whether it is stored whole or in chunks."""
        with using_store():
            packed = self.blobs.read(blob_name(digest))
        chunks = self._chunks(digest) if packed is None else []
        for chunk in chunks:
            yield self.get(chunk)
        unpacker = zlib.decompressobj()
        with suppress(zlib.error):
            while packed:
                yield unpacker.decompress(packed, 16 * CHUNK_BYTES)
                packed = unpacker.unconsumed_tail
            yield unpacker.flush()
        if not (chunks or unpacker.eof):
            raise SnapshotMissing(f"The snapshot store has lost {digest}.")

    def _chunks(self, digest: str) -> list[str]:
        with using_store():
            listing = self.blobs.read(blob_name(_listing_of(digest)))
        with suppress(zlib.error):
            return zlib.decompress(listing or b"").decode().split()
        return []

    def links(self, digest: str) -> tuple[str, list[str]]:
        """A snapshot's parent, and the contents and state that it names. Others have neither."""
        try:
            found = self._read_snapshot(digest)
            entries = [entry for entry in found.changes.values() if entry]
            named = [found.state, *(entry.digest for entry in entries)]
            for entry in (entry for entry in entries if entry.size > CHUNK_BYTES):
                named += [_listing_of(entry.digest), *self._chunks(entry.digest)]
        except StoreFailed:
            raise
        except (SnapshotMissing, ValueError, TypeError, AttributeError, RecursionError):
            return "", []
        return str(found.parent), list(map(str, named))

    def entry(self, mode: int, content: bytes) -> FileEntry:
        if len(content) > CHUNK_BYTES:
            return self.streamed_entry(mode, [content], WholeChunks())
        return FileEntry(mode, self.put(content), len(content))

    def streamed_entry(self, mode: int, pieces: Iterable[bytes], start: WholeChunks) -> FileEntry:
        """Of a file that goes on with `pieces` after `start`, to which its whole chunks are added.

        It is stored in chunks, and its digest is still that of its whole content.
        """
        rest = b""
        for chunk in in_chunks(pieces):
            if len(chunk) == CHUNK_BYTES:
                start.add(chunk, self.put(chunk))
            else:
                rest = chunk
        whole = start.hash.copy()
        whole.update(rest)
        digest, chunks = whole.hexdigest()[:40], [*start.digests, self.put(rest)]
        size = start.size + len(rest)
        if size > CHUNK_BYTES:  # or else its one chunk has that digest
            with using_store():
                listing = zlib.compress(" ".join(chunks).encode(), 1)
                self.blobs.write(blob_name(_listing_of(digest)), listing)
        return FileEntry(mode, digest, size)

    def put_files(self, files: Mapping[str, File | None]) -> dict[str, FileEntry | None]:
        return {
            path: None if file is None else self.entry(_mode(file), content_of(file))
            for path, file in files.items()
        }

    def link_target(self, entry: FileEntry) -> str:
        return os.fsdecode(self.get(entry.digest))

    def commit(self, parent: str, changes: Changes, state: Any = None) -> str:
        """The snapshot that follows `parent`. Without `state`, the state stays as it was."""
        before = self._snapshot(parent).state if parent else ""
        after = before if state is None else self.put(json.dumps(state).encode())
        if parent and not changes and after == before:
            return parent
        return self.put(json.dumps([parent, changes, after], sort_keys=True).encode())

    def changes(self, snapshot: str) -> Changes:
        """From its parent."""
        return self._snapshot(snapshot).changes

    def state(self, snapshot: str) -> Any:
        digest = self._snapshot(snapshot).state
        return json.loads(self.get(digest)) if digest else {}

    def _read_snapshot(self, digest: str) -> _Snapshot:
        parent, changes, state = json.loads(self.get(digest))
        return _Snapshot(
            parent, {p: FileEntry(*e) if e else None for p, e in changes.items()}, state
        )

    def _tree(self, snapshot: str) -> Tree:
        chain = []
        while snapshot:
            found = self._snapshot(snapshot)
            chain.append(found)
            snapshot = found.parent
        merged: dict[str, FileEntry | None] = {}
        for found in reversed(chain):
            merged.update(found.changes)
        return {path: entry for path, entry in merged.items() if entry}


def blob_name(digest: str) -> str:
    """In the blob store."""
    if not re.fullmatch(DIGEST, digest):
        raise SnapshotMissing("That is not the name of a snapshot.")
    return f"{digest[:2]}/{digest[2:]}"


def _listing_of(digest: str) -> str:
    """The name of the list of a file's chunks. No content has it, as it comes from another hash."""
    return hashlib.blake2b(digest.encode(), digest_size=20).hexdigest()


def _mode(file: File) -> int:
    if isinstance(file, SpecialFile) and file.link:
        return LINK_MODE
    return stat.S_IFREG | (0o755 if isinstance(file, SpecialFile) and file.executable else 0o644)


def diff_trees(before: Tree, after: Tree) -> dict[str, FileEntry | None]:
    changed = {path: entry for path, entry in after.items() if before.get(path) != entry}
    return {**dict.fromkeys(before.keys() - after.keys()), **changed}


def overlay(tree: Tree, changes: Changes) -> dict[str, FileEntry]:
    """`tree` with `changes` on top. Whatever is in their way goes, such as a link for a folder."""
    closed = {path for path, entry in changes.items() if not (entry and entry.is_folder)}
    folders = {path for path in closed if path in tree and tree[path].is_folder}
    result = {
        path: entry
        for path, entry in tree.items()
        if path not in closed and not (folders and folders.intersection(parent_folders(path)))
    }
    for path, entry in changes.items():
        if entry:
            result[path] = entry
            for parent in parent_folders(path):
                if parent not in result or not result[parent].is_folder:
                    result[parent] = FOLDER
    return result
