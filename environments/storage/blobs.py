"""Where a runtime keeps what all workers share: named bytes, in a folder or in any other store."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class BlobInfo(NamedTuple):
    name: str
    size: int
    written: float  # in seconds, by the store's own clock


class BlobStore(ABC):
    """Its methods raise `OSError` where it cannot be used."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if it is not there."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """A reader gets all of it or nothing."""

    @abstractmethod
    def freshen(self, name: str) -> bool:
        """Have it count as written just now. If that fails, it must be written."""

    @abstractmethod
    def look(self, name: str) -> BlobInfo | None: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def remove_older(self, name: str, cutoff: float) -> BlobInfo | None:
        """What it removed, if that was last written before `cutoff`."""
        found = self.look(name)
        if found and found.written < cutoff:
            self.remove(name)
            return found
        return None

    def move_older(self, name: str, cutoff: float, other: "BlobStore") -> BlobInfo | None:
        """Like `remove_older`, once `other` has it."""
        found = self.look(name)
        content = self.read(name) if found and found.written < cutoff else None
        if content is None:
            return None
        other.write(name, content)
        return self.remove_older(name, cutoff)

    @abstractmethod
    def __iter__(self) -> Iterator[BlobInfo]: ...


class LocalBlobStore(BlobStore):
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        return None

    def write(self, name: str, content: bytes) -> None:
        path = self.path / name
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            draft.write_bytes(content)
            draft.rename(path)
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def freshen(self, name: str) -> bool:
        with suppress(FileNotFoundError, PermissionError):
            os.utime(f"{self.path}/{name}")
            return True
        return False

    def look(self, name: str) -> BlobInfo | None:
        with suppress(FileNotFoundError):
            found = (self.path / name).stat()
            return BlobInfo(name, found.st_size, found.st_mtime)
        return None

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def remove_older(self, name: str, cutoff: float) -> BlobInfo | None:
        """It is moved aside for the last look. Whoever wants it after that writes it anew."""
        path, aside = self.path / name, f"{name}.{os.urandom(8).hex()}"
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < cutoff:
                path.rename(self.path / aside)
                if found := super().remove_older(aside, cutoff):
                    return found._replace(name=name)
                (self.path / aside).rename(path)
        return None

    def move_older(self, name: str, cutoff: float, other: BlobStore) -> BlobInfo | None:
        """Between folders it is renamed, which works on a full disk too."""
        found = self.look(name)
        if not (found and found.written < cutoff and isinstance(other, LocalBlobStore)):
            return super().move_older(name, cutoff, other)
        (other.path / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            (self.path / name).rename(other.path / name)
            moved = other.look(name)
            other.freshen(name)
            if moved and moved.written >= cutoff:  # it was stored again just now
                (other.path / name).rename(self.path / name)
                return None
        return found

    def drop_unused(self, seconds: float) -> None:
        """For a folder of copies, which are freshened as they are used."""
        for each in self:
            if each.written < time.time() - seconds:
                self.remove(each.name)

    def __iter__(self) -> Iterator[BlobInfo]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        for parent, _, names in os.walk(self.path, onerror=fail):
            within = Path(parent).relative_to(self.path)
            yield from filter(None, (self.look(str(within / name)) for name in names))


class BlobStoreWithTrash(BlobStore):
    """What `remove_older` takes away waits in `trash`, and comes back if it is read."""

    def __init__(self, kept: BlobStore, trash: BlobStore) -> None:
        self.kept, self.trash = kept, trash

    def read(self, name: str) -> bytes | None:
        content = self.kept.read(name)
        if content is None:
            content = self.trash.read(name)
            if content is None:
                return self.kept.read(name)  # another may have brought it back meanwhile
            with suppress(OSError):  # it stays in the trash, and so can still be read
                self.kept.write(name, content)
                self.trash.remove(name)
        return content

    def write(self, name: str, content: bytes) -> None:
        self.kept.write(name, content)

    def freshen(self, name: str) -> bool:
        return self.kept.freshen(name)

    def look(self, name: str) -> BlobInfo | None:
        return self.kept.look(name)

    def remove(self, name: str) -> None:
        self.kept.remove(name)

    def remove_older(self, name: str, cutoff: float) -> BlobInfo | None:
        """So content that is stored again between the look and the removal is not lost."""
        return self.kept.move_older(name, cutoff, self.trash)

    def __iter__(self) -> Iterator[BlobInfo]:
        return iter(self.kept)
