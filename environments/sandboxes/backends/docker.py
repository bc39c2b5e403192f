"""Docker, through its SDK. A container's shell is its process 1, and we stay attached to it."""

import re
import shlex
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import docker
import urllib3
from docker.errors import APIError, DockerException, ImageNotFound, NotFound, StreamParseError
from filelock import FileLock

from environments.common import jsondata
from environments.common.files import plain_files
from environments.common.limits import MB
from environments.common.text import excerpt_end
from environments.sandboxes import base
from environments.sandboxes.backends import build_context
from environments.sandboxes.base import (
    BackendContext,
    Channel,
    Layer,
    SandboxBackend,
    SandboxDied,
    SandboxError,
    TaskSetupError,
)
from environments.sandboxes.spec import SandboxSpec, can_be_workdir

RUNTIME, OWNER = "rewardlab.lab", "rewardlab.owner"
WEIGH_SECONDS = 2.0

_FOR_INSTALLING = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "KILL"]  # as apt needs
_HARBORS = ["/logs", "/tests", "/solution"]
# The SDK reads streams past requests, so their errors come unwrapped.
FAULTS = (DockerException, OSError, StreamParseError, urllib3.exceptions.HTTPError)


class DockerBackend(SandboxBackend):
    name = "docker"

    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self.runtime = self.owner.home_name

    @cached_property
    def api(self) -> Any:
        return docker.from_env(timeout=600, max_pool_size=64).api

    def unavailable_reason(self) -> str:
        try:
            docker.from_env(timeout=5).close()  # it asks for the engine's version
        except FAULTS:
            return "no Docker engine answers"
        return ""

    def base(self, spec: SandboxSpec, log: Callable[[str], None]) -> Layer:
        name = spec.image or self.settings.sandbox_image
        if spec.dockerfile:
            if build_context.needs_buildkit(spec.dockerfile):
                advice = "Build the image with Docker, and give its name."
                raise TaskSetupError(f"It has {build_context.NEEDS_BUILDKIT}. {advice}")
            files = build_context.apply_dockerignore(spec.build_files)
            made_of = jsondata.digest([spec.dockerfile, plain_files(files)])
            name = f"rewardlab-{self.runtime}:{made_of}"
        with engine_errors(), FileLock(self.owner.layers / f"{jsondata.digest(name)}.lock"):
            try:
                found = self.api.inspect_image(name)
            except ImageNotFound:
                self._fetch(name, spec, log)
                found = self.api.inspect_image(name)
        workdir = (found["Config"] or {}).get("WorkingDir", "").rstrip("/")
        own = workdir if spec.has_image and can_be_workdir(workdir) else ""
        user = (found["Config"] or {}).get("User") or ""
        is_root = user.partition(":")[0] in ("root", "0")
        entrypoint = shlex.join((found["Config"] or {}).get("Entrypoint") or [])
        return Layer(self.name, found["Id"], {}, own, "" if is_root else user, entrypoint)

    def image_id(self, name: str) -> str:
        """Nothing if it is not here."""
        with suppress(*FAULTS):
            return str(self.api.inspect_image(name)["Id"])
        return ""

    def size(self, layer: Layer) -> int:
        """Only images that we made count, and of those only what we added."""
        with engine_errors(), suppress(ImageNotFound, NotFound):
            newest, *older = self.api.history(layer.image)
            if self._own_tags(newest["Tags"]):
                added = takewhile(lambda each: not each["Tags"], older)
                return int(4096 + newest["Size"] + sum(each["Size"] for each in added))
        return 0

    def remove_layer(self, layer: Layer) -> None:
        with engine_errors():
            for tag in self._own_tags(self.api.inspect_image(layer.image)["RepoTags"]):
                self.api.remove_image(tag)

    def _own_tags(self, tags: list[str] | None) -> list[str]:
        return [tag for tag in tags or [] if tag.startswith(f"rewardlab-{self.runtime}:")]

    def _fetch(self, name: str, spec: SandboxSpec, log: Callable[[str], None]) -> None:
        deadline = time.monotonic() + spec.setup_seconds
        what = "The Dockerfile does not build" if spec.dockerfile else f"{name} cannot be pulled"
        failure = TaskSetupError if spec.has_image else SandboxError
        late = f"it took more than {spec.setup_seconds:g} s"
        try:
            for event in self._build(name, spec) if spec.dockerfile else self._pull(name):
                # The API has deprecated “error” and “progress” for their details.
                cause = event.get("error") or (event.get("errorDetail") or {}).get("message")
                if cause := cause or (late if time.monotonic() > deadline else ""):
                    log(f"{cause}\n")
                    raise failure(f"{what}: {excerpt_end(cause)}")
                if not (event.get("progress") or event.get("progressDetail")):
                    line = event.get("stream") or f"{event.get('status', '')}\n".lstrip()
                    log(re.sub(r"\x1b\[[\d;]*m", "", line))
        except APIError as error:
            raise failure(f"{what}: {excerpt_end(str(error.explanation))}") from error
        except urllib3.exceptions.ReadTimeoutError as error:  # a step of the build is silent
            log(f"{late}\n")
            raise failure(f"{what}: {late}") from error

    def _pull(self, name: str) -> Iterable[dict[str, Any]]:
        return self.api.pull(name, stream=True, decode=True)  # type: ignore[no-any-return]

    def _build(self, name: str, spec: SandboxSpec) -> Iterable[dict[str, Any]]:
        return self.api.build(  # type: ignore[no-any-return]
            fileobj=build_context.pack_context(
                spec.dockerfile, build_context.apply_dockerignore(spec.build_files)
            ),
            custom_context=True,
            tag=name,
            rm=True,
            forcerm=True,
            decode=True,
            timeout=spec.setup_seconds,
            network_mode=self.settings.docker_network,
            use_config_proxy=False,
        )

    def has(self, layer: Layer) -> bool:
        with engine_errors(), suppress(ImageNotFound):
            return bool(self.api.inspect_image(layer.image))
        return False

    @property
    def labels(self) -> dict[str, str]:
        """By these the reaper knows what a dead process has left."""
        return {RUNTIME: self.runtime, OWNER: self.owner.name}

    def open(self, layer: Layer, spec: SandboxSpec, install: str = "") -> Channel:
        return self.open_with(layer, spec, {}, install)

    def open_with(
        self, layer: Layer, spec: SandboxSpec, options: dict[str, Any], install: str = ""
    ) -> Channel:
        """`options` go into the container's host config."""
        is_joining = options.get("network_mode", "").startswith("container:")
        with engine_errors():
            container = self.api.create_container(
                layer.image,
                entrypoint=["sh"],
                command=[],
                stdin_open=True,  # when it closes, the shell ends and the container is removed
                hostname=None if is_joining else "sandbox",
                labels=self.labels,
                healthcheck={"test": ["NONE"]},
                use_config_proxy=False,
                host_config=self._host_config(spec, bool(install or spec.writable_system), options),
            )["Id"]
            try:
                channel = _DockerChannel(self, container, layer)
                self.api.start(container)
                if layer.user:
                    self._make_room(container, spec, bool(install or spec.writable_system))
            except BaseException:
                self.remove(container)
                raise
        channel.limits = f"ulimit -d {spec.memory_mb * 1024}"
        if spec.writable_system and not install:
            threading.Thread(target=channel.weigh, args=(spec.disk_mb * MB,), daemon=True).start()
        return channel

    def _make_room(self, container: str, spec: SandboxSpec, writable: bool) -> None:
        """For a user who could neither create these folders nor write to a tmpfs over one."""
        mounts = [base.SCRATCH] if writable else [base.SCRATCH, "/tmp", spec.workdir]
        needed = [spec.workdir, base.PREFIX, base.TOOLKIT, base.AGENT] if writable else []
        needed += _HARBORS if spec.writable_system else []
        script = (
            f'chmod 1777 {shlex.join(mounts)}; for d; do [ -e "$d" ] || mkdir -pm 777 "$d"; done'
        )
        self.api.exec_start(
            self.api.exec_create(container, ["sh", "-c", script, "sh", *needed], user="0")
        )

    def _host_config(self, spec: SandboxSpec, writable: bool, options: dict[str, Any]) -> Any:
        sizes = {base.SCRATCH: base.SCRATCH_MB}
        sizes |= {} if writable else {"/tmp": spec.disk_mb, spec.workdir: spec.disk_mb}
        memory = (spec.memory_mb + sum(sizes.values())) * MB  # files in a tmpfs count as memory
        network = self.settings.docker_network if spec.network else "none"
        return self.api.create_host_config(
            auto_remove=True,
            init=False,
            read_only=not writable,
            tmpfs={path: f"rw,exec,nosuid,mode=1777,size={mb}m" for path, mb in sizes.items()},
            cap_drop=["ALL"],
            cap_add=_FOR_INSTALLING if writable else [],
            security_opt=["no-new-privileges"],
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=spec.processes,
            log_config={"type": "none"},
            **{"network_mode": network, **options},
        )

    def remove(self, container: str) -> None:
        with suppress(*FAULTS):  # it is going already, or the reaper will see to it
            self.api.remove_container(container, v=True, force=True)

    def remove_volume(self, name: str) -> None:
        """A container that removes itself holds its volumes for a moment longer."""
        for _ in range(20):
            with suppress(*FAULTS):
                self.api.remove_volume(name, force=True)
                return
            time.sleep(0.1)

    def reap(self, is_alive: Callable[[str], bool]) -> None:
        ours = {"label": f"{RUNTIME}={self.runtime}"}
        with suppress(*FAULTS):
            for found in self.api.containers(all=True, filters=ours):
                if not is_alive(found["Labels"].get(OWNER, "")):
                    self.remove(found["Id"])
            for found in self.api.volumes(ours)["Volumes"] or []:
                if not is_alive(found["Labels"].get(OWNER, "")):
                    self.remove_volume(found["Name"])

    def discard(self) -> None:
        with suppress(*FAULTS):
            for image in self.api.images(f"rewardlab-{self.runtime}"):
                for tag in self._own_tags(image["RepoTags"]):
                    with suppress(APIError):
                        self.api.remove_image(tag, force=True)


@contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        cause = getattr(error, "explanation", None) or error
        raise SandboxError(f"Docker failed: {excerpt_end(str(cause))}") from error


class _DockerChannel(Channel):
    def __init__(self, backend: DockerBackend, container: str, layer: Layer) -> None:
        self.backend, self.container, self.layer = backend, container, layer
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self.attached = backend.api.attach_socket(container, streams)
        self.socket: socket.socket = getattr(self.attached, "_sock", self.attached)
        self.socket.setblocking(False)
        self.frames = bytearray()
        self.ended = threading.Event()
        self.on_close: Callable[[], None] = lambda: None
        joining = {"network_mode": f"container:{container}"}
        self.open_neighbour = lambda layer, spec: backend.open_with(layer, spec, joining)

    def fileno(self) -> int:
        return self.socket.fileno()

    def pump(self, data: memoryview, seconds: float) -> tuple[int, list[tuple[int, bytes]]]:
        descriptor, sent = [self.socket.fileno()], 0
        waits = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
        try:
            base.wait_until_ready(descriptor, descriptor if data else [], seconds)
            with suppress(*waits):
                sent = self.socket.send(data[: 1 << 18]) if data else 0
            with suppress(*waits):
                if not (received := self.socket.recv(1 << 18)):
                    raise SandboxDied
                self.frames += received
        except OSError as error:
            raise SandboxDied from error
        return sent, list(self._whole_frames())

    def _whole_frames(self) -> Iterator[tuple[int, bytes]]:
        while len(self.frames) >= 8:
            stream, size = struct.unpack_from(">BxxxL", self.frames)
            if len(self.frames) < 8 + size:
                return
            yield stream, bytes(self.frames[8 : 8 + size])
            del self.frames[: 8 + size]

    def weigh(self, most: int) -> None:
        """Docker can limit a writable system only on some filesystems, so we watch it."""
        while not self.ended.wait(WEIGH_SECONDS):
            with suppress(*FAULTS):
                found = self.backend.api.containers(size=True, filters={"id": self.container})
                if any(each.get("SizeRw", 0) > most for each in found):
                    self.kill()

    def kill(self) -> None:
        self.ended.set()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.kill()
        self.attached.close()
        self.socket.close()
        self.backend.remove(self.container)
        self.on_close()

    def commit(self) -> Layer:
        with engine_errors():
            try:
                name, tag = f"rewardlab-{self.backend.runtime}", self.container[:32]
                made = self.backend.api.commit(self.container, name, tag)
            except NotFound as error:
                raise SandboxDied from error
        return replace(self.layer, image=made["Id"])
