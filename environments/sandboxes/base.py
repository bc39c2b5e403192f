"""What a back end provides: layers to start from, and a channel to a shell that runs in one."""

import os
import select
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from environments.common.errors import ErrorKind, RolloutError
from environments.sandboxes.owners import SandboxOwner
from environments.sandboxes.settings import SandboxSettings
from environments.sandboxes.spec import SandboxSpec

OUT, ERR = 1, 2
TOOLKIT = "/opt/rewardlab"  # Python, pip and pytest, for a task that names no image
PREFIX = "/opt/env"  # what a set-up script installs
AGENT = "/opt/rewardlab-agent"  # what an agent with its own loop installs
SCRATCH = "/run/rewardlab"
SCRATCH_MB = 160


class SandboxError(RolloutError):
    """No sandbox can be had, through no fault of the policy. The rollout is unscored."""


class TaskSetupError(SandboxError):
    """The task's image, repository, set-up script, service or tools do not work."""

    def __init__(self, cause: str, trace: str = "") -> None:
        super().__init__(f"The task cannot start. {cause}", ErrorKind.TASK_SETUP, trace)
        self.cause = cause


class MachineBusy(SandboxError):
    def __init__(self) -> None:
        super().__init__("The machine was too busy to give the code the time that it may take.")


class SandboxDied(Exception):
    """The shell has gone, or no longer answers. What ran in the sandbox may be the cause."""


@dataclass(frozen=True)
class Layer:
    """A system to start sandboxes from. It never changes."""

    backend: str
    image: str = ""
    folders: dict[str, str] = field(default_factory=dict)  # by where they appear
    workdir: str = ""  # the image's own
    user: str = ""  # the image's own, where that is not root
    entrypoint: str = ""  # the image's own, as a shell command


class Channel(ABC):
    """A running sandbox: the input and the two outputs of its shell."""

    is_init = True  # the shell is process 1 of its own namespace, and nothing inside can end it
    limits = ""  # shell commands that limit one command, where the back end has no other way
    variables: Mapping[str, str] = {}  # that its commands need, such as a proxy's address
    paths: Mapping[str, str] = {}  # where a place really is, if not under its own name
    # The two ways for the worker to serve a port on the sandbox's own loopback.
    listener: socket.socket | None = None  # from `open_listening`
    open_neighbour: "Opener | None" = None  # opens another sandbox in the same network

    @abstractmethod
    def pump(self, data: memoryview, seconds: float) -> tuple[int, list[tuple[int, bytes]]]:
        """Wait until `data` can be written or there is output: bytes written, and that output."""

    @abstractmethod
    def kill(self) -> None:
        """End all that runs in it. Any thread may call this. `pump` then raises `SandboxDied`."""

    def fileno(self) -> int:
        """To wait on before `pump`. Only a channel that `open_neighbour` gives needs it."""
        raise NotImplementedError

    def was_killed(self) -> bool:
        """After `SandboxDied`: whether it was ended from outside, and not by its own code."""
        return False

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def commit(self) -> Layer:
        """What was installed in it, if it was opened for that."""


Opener = Callable[[Layer, SandboxSpec], Channel]
"""Opens a sandbox in place of its back end, beside a task's services."""


@dataclass(frozen=True)
class BackendContext:
    """What the runtime gives each back end."""

    owner: SandboxOwner
    settings: SandboxSettings
    hidden: Sequence[Path]  # folders to keep out of sight, even where they lie under /usr
    services: Sequence[tuple[str, int]]  # the app's own hosts and ports, to keep out of reach


class SandboxBackend(ABC):
    name: ClassVar[str]

    def __init__(self, context: BackendContext) -> None:
        self.owner, self.settings = context.owner, context.settings

    @abstractmethod
    def unavailable_reason(self) -> str:
        """Why it cannot be used on this machine, or nothing."""

    @abstractmethod
    def base(self, spec: SandboxSpec, log: Callable[[str], None]) -> Layer:
        """The system that `spec` names, pulled or built if need be."""

    @abstractmethod
    def has(self, layer: Layer) -> bool: ...

    @abstractmethod
    def size(self, layer: Layer) -> int:
        """The bytes that `remove_layer` frees. It is 0 for a layer that must stay."""

    @abstractmethod
    def remove_layer(self, layer: Layer) -> None:
        """Raises `SandboxError` if it is in use."""

    @abstractmethod
    def open(self, layer: Layer, spec: SandboxSpec, install: str = "") -> Channel:
        """With `install`, that folder is writable, and `commit` keeps what is put in it."""

    def open_listening(self, layer: Layer, spec: SandboxSpec) -> Channel:
        """For an agent that calls the gateway. It needs `listener` or `open_neighbour`."""
        return self.open(layer, spec)

    def with_agent(self, layer: Layer, install: Callable[[Layer], Layer]) -> Layer:
        """`layer` with what `install` adds under `AGENT`. Its results are cached."""
        return install(layer)

    def image_id(self, name: str) -> str:
        """What an image's name stands for just now, where the back end has images."""
        return ""

    def reap(self, is_alive: Callable[[str], bool]) -> None:  # noqa: B027 - most leave nothing
        """Remove the sandboxes of owners that have died."""

    def discard(self) -> None:  # noqa: B027
        """Remove the layers that lie outside the runtime's folder."""


def wait_until_ready(reading: list[int], writing: list[int], seconds: float) -> set[int]:
    poll = select.poll()
    for descriptor in {*reading, *writing}:
        events = select.POLLIN * (descriptor in reading) | select.POLLOUT * (descriptor in writing)
        poll.register(descriptor, events)
    return {descriptor for descriptor, _ in poll.poll(max(0.0, seconds) * 1000)}


def is_root() -> bool:
    return os.geteuid() == 0
