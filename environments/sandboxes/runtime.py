"""The snapshot store, the sandbox back ends and their caches, under one folder."""

import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from weakref import WeakSet, WeakValueDictionary

from environments.common import machine
from environments.sandboxes.backends import backend_types
from environments.sandboxes.base import BackendContext, Layer, Opener, SandboxBackend, SandboxError
from environments.sandboxes.owners import SandboxOwner, remove
from environments.sandboxes.proxy import Address, NetworkRules
from environments.sandboxes.settings import SandboxSettings
from environments.sandboxes.setup_cache import SetupCache
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.spec import SandboxSpec
from environments.storage.blobs import BlobStore, LocalBlobStore
from environments.storage.snapshots import SnapshotStore, using_store

MAX_WARM = 8
PINNED_SECONDS = 10  # well below the time from taking a pin away until its content is erased


class SandboxRuntime:
    """Several processes may share a folder. Nothing is started until it is needed."""

    def __init__(
        self,
        folder: Path,
        settings: SandboxSettings | None = None,
        hidden: Sequence[Path] = (),
        blobs: Callable[[str], BlobStore] | None = None,
        services: Sequence[Address] = (),
    ) -> None:
        """Runtimes on several machines share what `blobs` gives for each kind, and not the folder.

        `hidden` folders and the app's own `services` are kept out of set-up's reach.
        """
        self.folder, self.settings = (
            folder.resolve(),
            settings or SandboxSettings.from_environment(),
        )
        self.hidden, self.services = [self.folder, *hidden], services
        blobs = blobs or (lambda kind: LocalBlobStore(self.folder / kind))
        self.store = SnapshotStore(self.folder / "snapshots", blobs("snapshots"))
        self.verdicts = blobs("verdicts")  # for a judge's request, the digest of its exchange
        self.pins = blobs("pins")  # named for what a cache needs of the store
        self._pinned: dict[str, float] = {}  # when each was last seen there
        self.setups = SetupCache(self.folder / "sandboxes" / "layers", self.backend)
        self.slots = threading.Semaphore(self.settings.sandboxes)
        self.grading = threading.Semaphore(2 * machine.count_cores())
        self.calling = threading.Semaphore(MAX_WARM)
        self._sessions = WeakSet[SandboxSession]()  # that have opened a sandbox
        self._backends: dict[str, SandboxBackend] = {}
        self._working: set[str] = set()
        self._warm: list[tuple[str, Sandbox]] = []
        self._semaphores = WeakValueDictionary[tuple[str, int], threading.Semaphore]()
        self._lock = threading.RLock()

    @classmethod
    @contextmanager
    def temporary(cls, settings: SandboxSettings | None = None) -> Iterator[Self]:
        runtime = cls(Path(tempfile.mkdtemp(prefix="rewardlab-")), settings)
        try:
            yield runtime
        finally:
            runtime.close()
            for backend in runtime._backends.values():
                backend.discard()
            remove(runtime.folder)

    @property
    def owner(self) -> SandboxOwner:
        with self._lock:
            return self._owner

    @cached_property
    def _owner(self) -> SandboxOwner:
        return SandboxOwner(self.folder / "sandboxes")

    def backend(self, name: str) -> SandboxBackend:
        with self._lock:
            if name not in self._backends:
                context = BackendContext(self.owner, self.settings, self.hidden, self.services)
                self._backends[name] = backend_types()[name](context)
            return self._backends[name]

    def network(self, variables: Mapping[str, str]) -> NetworkRules:
        """What a program with these variables may reach while it prepares a task."""
        return NetworkRules.of(self.settings.setup_hosts, self.services, variables)

    def image_id(self, name: str) -> str:
        """What a Docker image's name stands for here, if anything. Empty names the default."""
        if not self._has_used_docker:
            return ""
        return self.backend("docker").image_id(name or self.settings.sandbox_image)

    @property
    def _has_used_docker(self) -> bool:
        return (self.folder / "sandboxes" / "used-docker").exists()

    def backend_for(self, spec: SandboxSpec, *, needs_docker: bool = False) -> SandboxBackend:
        chosen, needs_docker = self.settings.sandbox, needs_docker or spec.needs_docker
        names = ["bubblewrap", "docker"] if chosen == "auto" else [chosen]
        if needs_docker and "docker" not in names:
            raise SandboxError(f"This task needs Docker, and REWARDLAB_SANDBOX is {chosen}.")
        reasons = []
        for name in ["docker"] if needs_docker else names:
            reason = "" if name in self._working else self.backend(name).unavailable_reason()
            if not reason:
                self._working.add(name)
                return self.backend(name)
            reasons.append(reason)
        lead = "This task needs Docker, and" if needs_docker else "There is no sandbox:"
        raise SandboxError(f"{lead} {', and '.join(reasons)}.")

    def unavailable_reason(self, spec: SandboxSpec) -> str:
        try:
            self.backend_for(spec)
        except SandboxError as error:
            return str(error)
        return ""

    def pin(self, *digests: str) -> None:
        """Keep them in the store, though no rollout may refer to them."""
        with using_store():
            for digest in filter(None, digests):
                self.pins.write(digest, b"")

    def unpin(self, digest: str) -> None:
        self._pinned.pop(digest, None)
        with using_store():
            self.pins.remove(digest)

    def forget(self, cutoff: float) -> None:
        """Drop the set-ups that have lost their pin, and other results unused since `cutoff`."""
        self.setups.forget(cutoff, self.has_pinned)

    def has_pinned(self, *digests: str) -> bool:
        """Another worker may take a pin away, so what we remember of it does not last."""
        for digest in filter(None, digests):
            if self._pinned.get(digest, -math.inf) < time.monotonic() - PINNED_SECONDS:
                with using_store():
                    if not self.pins.look(digest):
                        return False
                self._pinned[digest] = time.monotonic()
        return True

    def note(self, session: "SandboxSession") -> None:
        with self._lock:
            self._sessions.add(session)

    def count_sandboxes(self) -> int:
        """Those in use, and so not the warm ones."""
        with self._lock:
            return sum(len(session.sandboxes) for session in self._sessions)

    def semaphore(self, key: str, count: int) -> threading.Semaphore:
        """The same for all who ask while it is in use."""
        with self._lock:
            return self._semaphores.setdefault((key, count), threading.Semaphore(count))

    def has_warm(self, key: str) -> bool:
        with self._lock:
            return any(name == key for name, _ in self._warm)

    def take_warm(self, key: str) -> Sandbox | None:
        with self._lock:
            found = next((pair for pair in reversed(self._warm) if pair[0] == key), None)
            if found:
                self._warm.remove(found)
            return found[1] if found else None

    def keep_warm(self, key: str, sandbox: Sandbox) -> None:
        with self._lock:
            self._warm.append((key, sandbox))
            cold, self._warm = self._warm[:-MAX_WARM], self._warm[-MAX_WARM:]
        for _, each in cold:
            each.close()

    def reap(self) -> None:
        """Remove what killed processes left, and the set-ups that there is no room for."""
        self.owner.reap()
        used = self._working - {"docker"}
        if self._has_used_docker:  # in any process
            used.add("docker")
        for name in used:
            self.backend(name).reap(self.owner.is_alive)
        with self._lock:
            in_use = [sandbox for session in self._sessions for sandbox in session.sandboxes.copy()]
            in_use += [sandbox for _, sandbox in self._warm]
        self.setups.mark_used({name for sandbox in in_use for name in sandbox.cached_as})
        for digest in self.setups.evict(int(self.settings.setup_cache_gb * 2**30)):
            self.unpin(digest)

    def close(self) -> None:
        with self._lock:
            warm, self._warm = self._warm, []
        for _, sandbox in warm:
            sandbox.close()
        if "_owner" in vars(self):
            self.owner.leave()


class SandboxSession:
    """One piece of work in a runtime. Aborting it, from any thread, ends its sandboxes at once."""

    def __init__(self, runtime: SandboxRuntime, failures: dict[str, Any] | None = None) -> None:
        """Sessions that share `failures` do not try the same broken set-up again."""
        self.runtime, self.store = runtime, runtime.store
        self.failures = {} if failures is None else failures
        self.activity = ""  # the slow thing that it is doing, for whoever is watching
        self.sandboxes: set[Sandbox] = set()
        self._is_aborted = False
        self._held = ExitStack()

    def open(
        self,
        layer: Layer,
        spec: SandboxSpec,
        variables: Mapping[str, str] | None = None,
        install: str = "",
        opener: Opener | None = None,
    ) -> Sandbox:
        self.check()
        if layer.backend == "docker":
            (self.runtime.owner.home / "used-docker").touch()
        try:
            backend = self.runtime.backend(layer.backend)
            channel = opener(layer, spec) if opener else backend.open(layer, spec, install)
        except OSError as error:
            raise SandboxError(f"The sandbox did not start: {error}") from error
        sandbox = Sandbox(channel, spec, {**spec.variables, **(variables or {})})
        self.sandboxes.add(sandbox)
        self.runtime.note(self)
        try:
            self.check()
            sandbox.greet()
        except BaseException:
            self.release(sandbox)
            raise
        return sandbox

    def release(self, sandbox: Sandbox) -> None:
        self.sandboxes.discard(sandbox)
        sandbox.close()

    @contextmanager
    def turn(self, places: threading.Semaphore) -> Iterator[None]:
        while not places.acquire(timeout=0.2):
            self.check()
        try:
            yield
        finally:
            places.release()

    def until_closed(self, context: AbstractContextManager[None]) -> ExitStack:
        """Enter `context`, and leave it when the result is closed, or else when the session is."""
        stack = self._held.enter_context(ExitStack())
        stack.enter_context(context)
        return stack

    def check(self) -> None:
        if self._is_aborted:
            raise SandboxError("The work was broken off.")

    def abort(self) -> None:
        self._is_aborted = True
        for sandbox in self.sandboxes.copy():
            sandbox.channel.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        for sandbox in sorted(self.sandboxes.copy(), key=lambda each: -each.opened):
            self.release(sandbox)  # the newest first, since it may use an older one's volumes
        self._held.close()
