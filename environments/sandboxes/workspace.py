"""Moving a workspace between a sandbox and the snapshot store.

Changes are found as git finds them: by comparing stat listings, and by reading again whatever was
changed in the same tick of the clock as the last listing.
"""

import io
import os
import stat
import tarfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from shlex import quote

from environments.common import limits
from environments.common.files import LITTER, parent_folders
from environments.common.text import excerpt_end
from environments.sandboxes.base import SandboxDied
from environments.sandboxes.shell import CommandResult, Sandbox, UnreadableFile
from environments.sandboxes.streams import ByteStream
from environments.storage.chunks import WholeChunks
from environments.storage.snapshots import (
    LINK_MODE,
    Changes,
    FileEntry,
    SnapshotStore,
    Tree,
    diff_trees,
)

_END = b"//\n"  # no path holds two slashes in a row
_PRUNE = " -o ".join(f"-name {name}" for name in LITTER)
_GNU_KINDS = {b"f": stat.S_IFREG, b"d": stat.S_IFDIR, b"l": stat.S_IFLNK}
_PAGE = 4096  # a tmpfs counts whole ones
_FEW_FILES = 8
_BATCH_BYTES = 8 * limits.MB
_GROWTH_BYTES = 32 * limits.MB  # that files may gain between their listing and their reading
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
_GIVE_READ_ACCESS = "chmod -R u+rX . 2>/dev/null"


class WorkspaceTooLarge(Exception):
    """The workspace is past a limit. The message says which."""


class WorkspaceBusy(Exception):
    """Its files could only be read with nothing else running."""


class Workspace:
    def __init__(self, sandbox: Sandbox, store: SnapshotStore, tree: Tree | None = None) -> None:
        """`tree` is what the sandbox holds already."""
        self.sandbox, self.store = sandbox, store
        self.tree: dict[str, FileEntry] = dict(tree or {})
        self.may_stop_processes = True  # to read the files. If not, it raises `WorkspaceBusy`
        self._lines: set[bytes] = set()  # of the last listing
        self._racy: set[bytes] = set()
        self._starts: dict[str, WholeChunks] = {}  # of the large files that have been read
        if self.tree:
            self._trust_listing()

    def restore(self, tree: Tree) -> None:
        """Make the workspace equal `tree`. Call `capture` first if anything has run since."""
        changes = diff_trees(self.tree, tree)
        gone = [
            path
            for path, entry in changes.items()
            if path in self.tree and not (entry and entry.is_folder and self.tree[path].is_folder)
        ]
        if self.tree and changes:
            self.sandbox.do("find . -type d ! -perm -200 -exec chmod u+w {} +")
        for batch in _batches(gone):
            self._must(f"rm -rf -- {_arguments(batch)}")
        self.unpack({path: entry for path, entry in changes.items() if entry})
        self.tree = dict(tree)
        if changes:
            self._trust_listing(changes)

    def unpack(self, entries: Tree) -> None:
        """Write files, where their paths say. The next `capture` finds those in the workspace."""
        now = int(time.time())
        for batch in _batches(sorted(entries), [entries[path].size for path in sorted(entries)]):
            for root in (".", "/"):
                if paths := [path for path in batch if path.startswith("/") == (root == "/")]:
                    packed = self._packed({path: entries[path] for path in paths}, now)
                    result = self.sandbox.do(f"tar -xpof - -C {root}", packed)
                    if result.status:
                        raise WorkspaceTooLarge(
                            f"The files could not be written: {excerpt_end(result.output)}"
                        )

    def _packed(self, entries: Tree, now: int) -> ByteStream:
        """As a tar archive, whose files are read from the store as they go in."""
        headers = {path: self._header(path, entry, now) for path, entry in entries.items()}
        files = {path: entry for path, entry in entries.items() if stat.S_ISREG(entry.mode)}
        padding = {path: -entry.size % tarfile.BLOCKSIZE for path, entry in files.items()}

        def pieces() -> Iterator[bytes]:
            for path, header in headers.items():
                yield header
                if path in files:
                    yield from self.store.stream(files[path].digest)
                    yield bytes(padding[path])
            yield _END_OF_ARCHIVE

        size = sum(map(len, headers.values())) + len(_END_OF_ARCHIVE)
        size += sum(entry.size for entry in files.values()) + sum(padding.values())
        return ByteStream(size, _joined(pieces()))

    def _header(self, path: str, entry: FileEntry, now: int) -> bytes:
        member = tarfile.TarInfo(path.lstrip("/"))
        member.mode, member.mtime = stat.S_IMODE(entry.mode), now
        if entry.is_folder:
            member.type = tarfile.DIRTYPE
        elif entry.is_link:
            member.type, member.linkname = tarfile.SYMTYPE, self.store.link_target(entry)
        else:
            member.size = entry.size
        return member.tobuf(tarfile.GNU_FORMAT)

    def capture(self) -> dict[str, FileEntry | None]:
        """What has changed since the last call, with new content put in the store."""
        stamp, lines = self._listing()
        fresh = (lines - self._lines) | (lines & self._racy)
        listed = dict(filter(None, map(self._parsed, fresh)))
        gone = {_path(line) for line in self._lines - lines} - listed.keys()
        if any(p.count("/") > limits.FOLDER_DEPTH or len(os.fsencode(p)) > 3000 for p in listed):
            raise WorkspaceTooLarge(
                f"A path passed the limit of {limits.FOLDER_DEPTH} folders or 3,000 bytes."
            )
        sizes = (entry.size for path, entry in (self.tree | listed).items() if path not in gone)
        if (
            listed
            and sum(-(-size // _PAGE) * _PAGE for size in sizes)
            > self.sandbox.spec.disk_mb * limits.MB
        ):
            raise WorkspaceTooLarge(
                f"The workspace passed its limit of {self.sandbox.spec.disk_mb:,} MB."
            )
        found = {path: entry for path, entry in listed.items() if entry.is_folder}
        large = {p: e for p, e in listed.items() if stat.S_ISREG(e.mode) and e.size > limits.MB}
        for path in large:
            found |= self._fetch_large(path, large[path])
        files = sorted(listed.keys() - found.keys() - large.keys())
        for batch in _batches(files, [listed[path].size for path in files]):
            found |= self._fetch({path: listed[path] for path in batch})
        changes: dict[str, FileEntry | None] = dict.fromkeys(gone & self.tree.keys())
        changes |= {path: entry for path, entry in found.items() if self.tree.get(path) != entry}
        for path, entry in changes.items():
            if entry:
                self.tree[path] = entry
            else:
                del self.tree[path]
        if any(
            p not in self.tree or not self.tree[p].is_folder
            for f in found
            for p in parent_folders(f)
        ):
            raise SandboxDied  # no real listing looks so
        missed = {line for line in fresh if _path(line) in listed and _path(line) not in found}
        self._lines, self._racy = lines, missed | {line for line in fresh if line >= stamp}
        return changes

    def _trust_listing(self, written: Changes | None = None) -> None:
        """Take what we have just written as known, without reading it back."""
        stamp, lines = self._listing()
        if written is None or not self._lines:
            self._lines = lines
        else:
            self._lines = {line for line in self._lines if _path(line) not in written}
            self._lines |= {line for line in lines if _path(line) in written}
        self._racy |= {line for line in lines if line >= stamp}

    def _listing(self) -> tuple[bytes, set[bytes]]:
        """The time now, and a line for each path. A line starts with when it last changed."""
        show = (
            "-printf '%C@|%y|%m|%s|%i|%p//\\n'"
            if self.sandbox.gnu_find
            else "-exec stat -c '%z|x|%f|%s|%i|%n//' {} +"
        )
        stamp = quote(f"{self.sandbox.scratch}/stamp")
        most = limits.WORKSPACE_FILES * 400
        find = f"find {stamp} . \\( {_PRUNE} \\) -prune -o {show}"
        script = f"true >{stamp} && {find}"
        result = self.sandbox.fetch(script, most)
        if result.status:
            result = self._again(script, most)
        first, *lines = result.data.split(_END)[:-1] or [b""]
        if len(lines) > limits.WORKSPACE_FILES + 1:
            raise WorkspaceTooLarge(
                f"The workspace passed its limit of {limits.WORKSPACE_FILES:,} files."
            )
        return first.partition(b"|")[0], set(lines[1:])

    def _again(self, script: str, most: int) -> CommandResult:
        """Try once more with read access put back, and then with nothing else running."""
        script = f"{_GIVE_READ_ACCESS}; {script}"
        result = self.sandbox.do(script, most=most)
        if result.status:
            if not self.may_stop_processes:
                raise WorkspaceBusy
            self.sandbox.stop_processes()
            result = self.sandbox.do(script, most=most)
        if result.status:
            raise SandboxDied
        return result

    def _parsed(self, line: bytes) -> tuple[str, FileEntry] | None:
        """None for what no snapshot holds, such as a socket."""
        try:
            _, kind, mode, size, _, _ = line.split(b"|", 5)
            bits = int(mode, 16) if kind == b"x" else int(mode, 8) | _GNU_KINDS.get(kind, 0)
            path, entry = _path(line), FileEntry(bits & ~0o7000, "", abs(int(size)))
        except ValueError as error:
            raise SandboxDied from error
        if {"", ".", ".."}.intersection(path.split("/")) or "\0" in path:
            raise SandboxDied
        if stat.S_IFMT(bits) not in _GNU_KINDS.values():
            return None
        return path, FileEntry(entry.mode | stat.S_IRWXU) if entry.is_folder else entry

    def _fetch_large(self, path: str, listed: FileEntry) -> dict[str, FileEntry]:
        """Straight into the store, and only the end if it has just grown. Nothing if it is gone."""
        for _ in range(2):
            start = self._starts.pop(path, None)
            if not (start and start.size <= listed.size and self._still_starts_with(path, start)):
                start = WholeChunks()
            with suppress(UnreadableFile):
                rest = self.sandbox.stream(f"./{path}", start.size, listed.size - start.size)
                entry = self.store.streamed_entry(listed.mode, rest, start)
                self._starts[path] = start
                return {path: entry}
            self.sandbox.do(_GIVE_READ_ACCESS)
        return {}

    def _still_starts_with(self, path: str, start: WholeChunks) -> bool:
        """An agent that forges this only gets a snapshot of bytes that it has written itself."""
        script = f"command -v tail >/dev/null && head -c {start.size} <{quote(f'./{path}')} | cksum"
        said = self.sandbox.fetch(script, 1000).data.split()
        return said == [b"%d" % start.cksum, b"%d" % start.size]

    def _fetch(self, listed: Tree) -> dict[str, FileEntry]:
        are_regular = all(stat.S_ISREG(entry.mode) for entry in listed.values())
        quick = self._read_plainly(listed) if are_regular else None
        if quick:
            return quick
        most = 2 * sum(entry.size + 4096 for entry in listed.values()) + _GROWTH_BYTES
        literally = "--no-unquote" if self.sandbox.gnu_tar else ""
        script = f"tar {literally} -cf - -- {_arguments(list(listed))}"
        result = self.sandbox.do(script, most=most)
        if result.status and (not result.data or "denied" in result.output):
            result = self._again(script, most)  # else a file changed or went while it was read
        found: dict[str, FileEntry] = {}
        try:
            with tarfile.open(fileobj=io.BytesIO(result.data), mode="r:") as archive:
                for member in archive:
                    path = member.name.removeprefix("./")
                    if path not in listed:
                        continue
                    if entry := self._entry(archive, member, found):
                        found[path] = entry
        except (tarfile.TarError, ValueError) as error:
            raise SandboxDied from error
        return found

    def _read_plainly(self, listed: Tree) -> dict[str, FileEntry]:
        """Half the cost of tar, for a few files. Nothing if they differ from the listing."""
        size = sum(entry.size for entry in listed.values())
        if len(listed) > _FEW_FILES or size > limits.MB:
            return {}
        result = self.sandbox.fetch(f"cat {_arguments(list(listed))}", _GROWTH_BYTES)
        if result.status or len(result.data) != size:
            return {}
        data = io.BytesIO(result.data)
        return {path: self.store.entry(e.mode, data.read(e.size)) for path, e in listed.items()}

    def _entry(
        self, archive: tarfile.TarFile, member: tarfile.TarInfo, found: Tree
    ) -> FileEntry | None:
        if member.islnk():
            return found.get(member.linkname.removeprefix("./"))
        if member.issym():
            return self.store.entry(LINK_MODE, os.fsencode(member.linkname))
        if not member.isreg() or member.issparse():
            return None
        if file := archive.extractfile(member):
            return self.store.entry(stat.S_IFREG | member.mode & 0o777, file.read())
        return None

    def _must(self, script: str) -> None:
        if self.sandbox.do(script).status:
            raise SandboxDied


def _path(line: bytes) -> str:
    return os.fsdecode(line.split(b"|", 5)[-1][2:])


def _arguments(paths: Sequence[str]) -> str:
    return " ".join(quote(f"./{path}") for path in paths)


def _joined(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Many small pieces would each cost a write."""
    held = bytearray()
    for piece in pieces:
        held += piece
        if len(held) >= limits.MB:
            yield bytes(held)
            held.clear()
    yield bytes(held)


def _batches(paths: Sequence[str], sizes: Sequence[int] = ()) -> Iterator[list[str]]:
    """Each fits one command line, and a fair amount of memory."""
    batch: list[str] = []
    letters = weight = 0
    for path, size in zip(paths, sizes or [0] * len(paths), strict=True):
        if batch and (letters > 60_000 or weight + size > _BATCH_BYTES):
            yield batch
            batch, letters, weight = [], 0, 0
        batch.append(path)
        letters, weight = letters + len(path) + 4, weight + size
    if batch:
        yield batch
