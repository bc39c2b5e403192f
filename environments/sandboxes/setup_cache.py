"""What a worker has built and set up, by what went into it. The least recently used goes first."""

import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from environments.common.limits import MB
from environments.sandboxes.base import Layer, SandboxBackend, SandboxError

IDLE_SECONDS = 600  # an entry that was used more recently may be about to be used again
MIN_FREE_BYTES = 2048 * MB


@dataclass
class _CachedLayer:
    """One layer, and the entries that name it."""

    paths: list[Path] = field(default_factory=list)
    digests: set[str] = field(default_factory=set)  # that they pin in the store
    snapshots: set[str] = field(default_factory=set)  # "" for an entry that set up no task
    used: float = 0


class SetupCache:
    def __init__(self, folder: Path, backend: Callable[[str], SandboxBackend]) -> None:
        self.folder, self.backend = folder, backend
        self._sizes: dict[str, int] = {}

    def get(
        self,
        name: str,
        make: Callable[[], Any],
        is_there: Callable[[Any], bool],
        while_waiting: Callable[[], None],
    ) -> Any:
        """One maker at a time, over all who share the folder. The others wait for its result."""
        path = self.folder / f"{name}.json"

        def known() -> list[Any]:
            with suppress(FileNotFoundError):
                os.utime(path)
                return list(filter(is_there, [json.loads(path.read_text())]))
            return []

        while not (found := known()):
            while_waiting()
            with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0.2):
                if not known():
                    path.with_suffix(".new").write_text(json.dumps(make()))
                    path.with_suffix(".new").rename(path)
        return found[0]

    def peek(self, name: str) -> Any:
        """What is cached under `name`, or None. It does not count as a use."""
        with suppress(FileNotFoundError):
            return json.loads((self.folder / f"{name}.json").read_text())
        return None

    def mark_used(self, names: Iterable[str]) -> bool:
        """Whether they are all still there."""
        are_there = True
        for name in names:
            try:
                os.utime(self.folder / f"{name}.json")
            except FileNotFoundError:
                are_there = False
        return are_there

    def evict(self, most_bytes: int) -> set[str]:
        """Gives the digests that no entry needs of the store any more."""
        layers = self._layers()
        self._sizes = {key: self._size(key) for key in layers}
        lacking = MIN_FREE_BYTES - shutil.disk_usage(self.folder).free
        excess = max(sum(self._sizes.values()) - most_bytes, lacking)
        freed: set[str] = set()
        for key in sorted(layers, key=lambda key: layers[key].used):
            if excess > 0 and self._sizes[key] and self._remove(key, layers[key]):
                excess -= self._sizes[key]
                freed |= layers.pop(key).digests
        return freed.difference(*(held.digests for held in layers.values()))

    def forget(self, cutoff: float, has_pinned: Callable[[str], bool]) -> None:
        """Of what was last used before `cutoff`, keep only layers and checkouts in use."""
        layers = self._layers()
        for key, held in layers.items():
            if held.used < cutoff and not any(map(has_pinned, held.snapshots)):
                self._remove(key, held)
        of_layers = {path for held in layers.values() for path in held.paths}
        for path in set(self.folder.glob("*.json")) - of_layers:
            with suppress(FileNotFoundError):
                entry = json.loads(path.read_text())
                is_checkout = isinstance(entry, str) and has_pinned(entry)
                if path.stat().st_mtime < cutoff and not is_checkout:
                    path.unlink()

    def _layers(self) -> dict[str, _CachedLayer]:
        """By the layer, as JSON."""
        layers: dict[str, _CachedLayer] = defaultdict(_CachedLayer)
        for path in self.folder.glob("*.json"):
            with suppress(FileNotFoundError):
                entry = json.loads(path.read_text())
                if isinstance(entry, dict) and isinstance(entry.get("layer"), dict):
                    held = layers[json.dumps(entry["layer"], sort_keys=True)]
                    held.paths.append(path)
                    held.digests |= {entry["snapshot"], entry["log"]} - {""}
                    held.snapshots.add(entry["snapshot"])
                    held.used = max(held.used, path.stat().st_mtime)
        return dict(layers)

    def _size(self, key: str) -> int:
        layer = Layer(**json.loads(key))
        with suppress(SandboxError):
            return self._sizes.get(key) or self.backend(layer.backend).size(layer)
        return 0

    def _remove(self, key: str, held: _CachedLayer) -> bool:
        layer = Layer(**json.loads(key))
        with suppress(FileNotFoundError, SandboxError):
            if all(path.stat().st_mtime < time.time() - IDLE_SECONDS for path in held.paths):
                self.backend(layer.backend).remove_layer(layer)
                for path in held.paths:
                    path.unlink()
                return True
        return False
