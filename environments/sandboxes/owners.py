"""Who holds which sandboxes, so that what a killed process left can be removed.

An owner holds a file lock for as long as it lives. The kernel lets go of it, however it ends.
"""

import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class SandboxOwner:
    def __init__(self, home: Path) -> None:
        self.home, self.name = home, uuid.uuid4().hex
        self.layers = home / "layers"
        self.layers.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "owners.lock"):
            self.folder.mkdir(parents=True)
            self._lock = self._lock_of(self.name)
            self._lock.acquire()
            named = home / "name"
            named.touch()
            if not named.read_text():
                named.write_text(uuid.uuid4().hex[:12])
            # Not from its path, which is the same in all containers that share a Docker engine.
            # The inode tells a copy of the folder from its original.
            self.home_name = f"{named.read_text()}{named.stat().st_ino:x}"

    @property
    def folder(self) -> Path:
        """For what is of no use once the owner has gone."""
        return self.home / "owners" / self.name

    def begin_layer(self) -> Path:
        """A new folder, which the reaper removes unless `end_layer` keeps it."""
        layer = self.layers / uuid.uuid4().hex
        (self.folder / f"{layer.name}.layer").touch()
        layer.mkdir()
        return layer

    def end_layer(self, layer: Path, *, keep: bool) -> None:
        if not keep:
            remove(layer)
        (self.folder / f"{layer.name}.layer").unlink(missing_ok=True)

    def is_alive(self, name: str) -> bool:
        if not name.isalnum() or not (self.home / "owners" / name).is_dir():
            return False
        try:
            with self._lock_of(name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def reap(self) -> None:
        with FileLock(self.home / "owners.lock"):
            for folder in list(self.folder.parent.iterdir()):
                if not self.is_alive(folder.name):
                    for marker in folder.glob("*.layer"):
                        remove(self.layers / marker.stem)
                    remove(folder)

    def leave(self) -> None:
        self._lock.release()
        self.reap()

    def _lock_of(self, name: str) -> FileLock:
        return FileLock(self.home / "owners" / name / "lock", thread_local=False)


def remove(folder: Path) -> None:
    """Also what was left without write access. Links are not followed."""
    with suppress(OSError):
        folder.chmod(stat.S_IRWXU)
    for parent, folders, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in folders):
            if not inner.is_symlink():
                with suppress(OSError):
                    inner.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
