"""Changing files in a folder, in a way that can be undone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from environments.common.errors import InputError
from environments.common.text import quoted


def write_whole(path: Path, content: bytes, mode: int | None = None) -> None:
    """A reader finds the old content or the new, and never a part."""
    draft = path.with_name(f".rewardlab-{os.urandom(6).hex()}")
    try:
        draft.write_bytes(content)
        if mode is not None:
            draft.chmod(mode)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


class FileWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._replaced: list[tuple[Path, bytes | None, int | None]] = []  # content and mode
        self._made: list[Path] = []  # folders

    @property
    def changed(self) -> list[str]:
        paths = {path.relative_to(self.folder).as_posix() for path, _, _ in self._replaced}
        return sorted(paths)

    def is_inside(self, name: str) -> bool:
        return (self.folder / name).resolve().is_relative_to(self.folder)

    def is_free(self, name: str) -> bool:
        """Whether a file can be made there, with nothing in its way."""
        path = self.folder / name
        above = (each for each in path.parents if os.path.lexists(each))
        return not os.path.lexists(path) and next(above).is_dir() and self.is_inside(name)

    def free_name(self, name: str) -> str:
        path, number = Path(name), 1
        while not self.is_free(name):
            number += 1
            name = f"{path.stem}-{number}{path.suffix}"
        return name

    def write(self, name: str, content: bytes, *, executable: bool | None = None) -> None:
        """A link within the folder is followed. A file that has this content is not touched."""
        if not self.is_inside(name):
            raise InputError(f"{quoted(name)} leads out of the folder, so it is not written.")
        path = (self.folder / name).resolve()
        old, old_mode = _content_and_mode(path)
        mode = old_mode
        if executable is not None and executable != bool((mode or 0) & 0o100):
            mode = (mode or 0o644) | 0o111 if executable else (mode or 0) & ~0o111
        if (content, mode) == (old, old_mode):
            return
        for parent in reversed([each for each in path.parents if not each.exists()]):
            parent.mkdir()
            self._made.append(parent)
        self._replaced.append((path, old, old_mode))
        write_whole(path, content, mode)

    def remove(self, name: str) -> None:
        path = (self.folder / name).resolve()
        if path == self.folder / name and path.is_file():  # a link stays, and what it leads to
            self._replaced.append((path, *_content_and_mode(path)))
            path.unlink()

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        files, folders = len(self._replaced), len(self._made)
        try:
            yield
        except BaseException:
            while len(self._replaced) > files:
                path, content, mode = self._replaced.pop()
                if content is None:
                    path.unlink(missing_ok=True)
                else:
                    write_whole(path, content, mode)
            while len(self._made) > folders:
                with suppress(OSError):
                    self._made.pop().rmdir()
            raise


def _content_and_mode(path: Path) -> tuple[bytes | None, int | None]:
    return (path.read_bytes(), path.stat().st_mode & 0o777) if path.exists() else (None, None)
