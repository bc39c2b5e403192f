"""No isolation at all, for an app that already sits in a throwaway container.

Commands run as the worker's user, and can read its data and keys. It is never chosen by default.
"""

import os
import signal
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from environments.sandboxes.backends.local import LocalBackend, ProcessChannel
from environments.sandboxes.base import SCRATCH, Channel, Layer
from environments.sandboxes.owners import remove
from environments.sandboxes.spec import SandboxSpec


class UnisolatedBackend(LocalBackend):
    name = "unisolated"

    def unavailable_reason(self) -> str:
        return ""

    def open(self, layer: Layer, spec: SandboxSpec, install: str = "") -> Channel:
        channel = _UnisolatedChannel(self.owner, layer, install)
        channel.folder = Path(tempfile.mkdtemp(dir=self.owner.folder))
        own = {spec.workdir: channel.folder / "workspace", SCRATCH: channel.folder / "scratch"}
        channel.paths = {
            place: str(folder) for place, folder in (self.folders(channel.layer) | own).items()
        }
        channel.start(["/bin/sh"], str(channel.folder))
        return channel

    def open_listening(self, layer: Layer, spec: SandboxSpec) -> Channel:
        channel = self.open(layer, spec)
        channel.listener = socket.create_server(("127.0.0.1", 0))
        return channel


class _UnisolatedChannel(ProcessChannel):
    is_init = False
    folder: Path

    def kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        super().close()
        remove(self.folder)
