"""Set-ups in the user's cache folder, for the commands that have no data folder.

What an attempt writes goes to a temporary store. Only what a set-up pins is copied to the cache.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from environments.sandboxes.base import SandboxError
from environments.sandboxes.owners import remove
from environments.sandboxes.runtime import SandboxRuntime
from environments.sandboxes.settings import SandboxSettings
from environments.sandboxes.setup_cache import IDLE_SECONDS
from environments.storage.blobs import BlobStore, LocalBlobStore
from environments.storage.snapshots import SnapshotStore, blob_name, using_store

UNUSED_SECONDS = 30 * 24 * 3600
SMALL_BYTES = 100_000  # such as a log, which is not worth losing its set-up for
FILES_SHARE = 0.25  # of the limit, for checkouts and the files that set-up left in workspaces


class _ScratchBlobs(LocalBlobStore):
    """Writes to its own folder, and also reads what is `kept`."""

    def __init__(self, path: Path, kept: BlobStore) -> None:
        super().__init__(path)
        self.kept = kept

    def read(self, name: str) -> bytes | None:
        content = super().read(name)
        return self.kept.read(name) if content is None else content


class CachedRuntime(SandboxRuntime):
    def __init__(self, folder: Path, scratch: Path, settings: SandboxSettings) -> None:
        self.scratch, self.kept = scratch, LocalBlobStore(folder / "snapshots")
        self._has_grown = False
        self._limit = settings.setup_cache_gb * 2**30
        stores = {
            "snapshots": _ScratchBlobs(scratch / "snapshots", self.kept),
            "verdicts": LocalBlobStore(scratch / "verdicts"),
            "pins": LocalBlobStore(folder / "pins"),
        }
        for_layers = {"setup_cache_gb": settings.setup_cache_gb * (1 - FILES_SHARE)}
        super().__init__(
            folder, settings.model_copy(update=for_layers), [scratch], stores.__getitem__
        )

    def pin(self, *digests: str) -> None:
        with using_store():
            for name in _blobs_needed(self.store, *digests):
                if not self.kept.freshen(name) and (content := self.store.blobs.read(name)):
                    self.kept.write(name, content)
        super().pin(*digests)
        self._has_grown = True

    def has_pinned(self, *digests: str) -> bool:
        """Asking counts as a use."""
        return all(self.pins.freshen(digest) for digest in filter(None, digests))

    def tidy(self) -> None:
        """Between pieces of work: forget the attempts, and keep the cache within its limit."""
        for folder in self.scratch.iterdir():
            remove(folder)
        self.setups.mark_used({name for _, sandbox in self._warm for name in sandbox.cached_as})
        if self._has_grown:
            self._has_grown = False
            with suppress(OSError, SandboxError):
                self._drop_files()
                self.setups.forget(time.time() - UNUSED_SECONDS, lambda _: False)
                self.setups.forget(time.time() - IDLE_SECONDS, self._is_pinned)
                self.reap()

    def _is_pinned(self, digest: str) -> bool:
        return not digest or bool(self.pins.look(digest))

    def _drop_files(self) -> None:
        """Those of the pins that were used longest ago. What was used just now may be in use."""
        store, now = SnapshotStore(self.kept.path), time.time()
        sizes = {blob.name: blob.size for blob in self.kept}
        needed, room = set[str](), self._limit * FILES_SHARE
        for pin in sorted(self.pins, key=lambda pin: -pin.written):
            if "." in pin.name:
                continue  # it is being written
            names = _blobs_needed(store, pin.name) - needed
            size = sum(sizes.get(name, 0) for name in names)
            age = now - pin.written
            if age > UNUSED_SECONDS or (size > max(room, SMALL_BYTES) and age > IDLE_SECONDS):
                self.unpin(pin.name)
            else:
                needed, room = needed | names, room - size
        for name in sizes.keys() - needed:
            self.kept.remove_older(name, now - IDLE_SECONDS)


def _blobs_needed(store: SnapshotStore, *digests: str) -> set[str]:
    needed = set[str]()
    for digest in digests:
        while digest:
            parent, named = store.links(digest)
            needed.update(filter(None, [digest, *named]))
            digest = parent
    return set(map(blob_name, needed))


@contextmanager
def open_runtime() -> Iterator[SandboxRuntime]:
    """With a limit of 0, or where the cache folder cannot be written, nothing is kept."""
    settings = SandboxSettings.from_environment()
    folder = Path(os.environ.get("REWARDLAB_CACHE") or platformdirs.user_cache_dir("rewardlab"))
    if not (settings.setup_cache_gb and _is_usable(folder := folder.absolute() / "setups")):
        with SandboxRuntime.temporary(settings) as runtime:
            yield runtime
        return
    with tempfile.TemporaryDirectory(prefix="rewardlab-") as scratch:
        cached = CachedRuntime(folder, Path(scratch), settings)
        try:
            yield cached
        finally:
            cached.tidy()
            cached.close()


def tidy(runtime: SandboxRuntime) -> None:
    """Between two pieces of work in what `open_runtime` gave."""
    if isinstance(runtime, CachedRuntime):
        runtime.tidy()


def _is_usable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.is_dir() and os.access(folder, os.W_OK)
