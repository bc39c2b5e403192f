"""What the back ends share that start a process on this machine, with layers as folders."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from environments.sandboxes.base import (
    AGENT,
    ERR,
    OUT,
    PREFIX,
    TOOLKIT,
    Channel,
    Layer,
    SandboxBackend,
    SandboxDied,
    wait_until_ready,
)
from environments.sandboxes.owners import SandboxOwner, remove
from environments.sandboxes.spec import SandboxSpec

PYTHON = Path(sys.base_prefix).resolve()
PYTHON_PROGRAM = PYTHON / "bin" / "python{}.{}".format(*sys.version_info)
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# "Die with the parent" means with the thread that started it, so one thread starts them all.
_STARTER = ThreadPoolExecutor(1, "sandbox-starter")


class LocalBackend(SandboxBackend):
    def base(self, spec: SandboxSpec, log: Callable[[str], None]) -> Layer:
        return Layer(self.name, image=str(PYTHON_PROGRAM))

    def has(self, layer: Layer) -> bool:
        return all(folder.is_dir() for folder in self.folders(layer).values())

    def size(self, layer: Layer) -> int:
        own = self._own_folder(layer)
        if own is None:
            return 0
        paths = (Path(parent, name) for parent, _, names in os.walk(own) for name in names)
        with suppress(OSError):
            return 4096 + sum(path.lstat().st_blocks * 512 for path in paths)
        return 4096

    def remove_layer(self, layer: Layer) -> None:
        if own := self._own_folder(layer):
            remove(own)

    def _own_folder(self, layer: Layer) -> Path | None:
        """Of a set-up or of an agent. The toolkit is shared by all."""
        folders = self.folders(layer)
        return folders.get(AGENT) or folders.get(PREFIX)

    def with_agent(self, layer: Layer, install: Callable[[Layer], Layer]) -> Layer:
        """One installation serves every task, since it is only a folder."""
        installed = install(replace(layer, folders={TOOLKIT: layer.folders[TOOLKIT]}))
        return replace(layer, folders={**layer.folders, AGENT: installed.folders[AGENT]})

    def folders(self, layer: Layer) -> dict[str, Path]:
        return {place: self.owner.layers / name for place, name in layer.folders.items()}


class ProcessChannel(Channel):
    def __init__(self, owner: SandboxOwner, layer: Layer, install: str) -> None:
        self.owner, self.layer = owner, layer
        self.new_folder = owner.begin_layer() if install else None
        self.is_committed = False
        if self.new_folder:
            self.layer = replace(layer, folders={**layer.folders, install: self.new_folder.name})

    def start(self, command: Sequence[str], home: str, pass_fds: Sequence[int] = ()) -> None:
        self.process: subprocess.Popen[bytes] = _STARTER.submit(
            lambda: subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=pass_fds,
                cwd="/",
                env={"PATH": PATH, "HOME": home, "PYTHON": str(PYTHON_PROGRAM)},
                start_new_session=True,
            )
        ).result()
        pipes = (self.process.stdin, self.process.stdout, self.process.stderr)
        self.pipes = [cast(IO[bytes], pipe) for pipe in pipes]
        os.set_blocking(self.pipes[0].fileno(), False)

    def pump(self, data: memoryview, seconds: float) -> tuple[int, list[tuple[int, bytes]]]:
        stdin, *outputs = (pipe.fileno() for pipe in self.pipes)
        found, sent = wait_until_ready(outputs, [stdin] if data else [], seconds), 0
        streams = zip((OUT, ERR), outputs, strict=True)
        chunks = [(stream, os.read(pipe, 1 << 16)) for stream, pipe in streams if pipe in found]
        if chunks and not any(chunk for _, chunk in chunks):
            raise SandboxDied
        try:
            with suppress(BlockingIOError):
                sent = os.write(stdin, data) if stdin in found else 0
        except BrokenPipeError as error:
            if not chunks:
                raise SandboxDied from error
        return sent, chunks

    def close(self) -> None:
        self.kill()
        self.process.wait()
        for pipe in self.pipes:
            pipe.close()
        if self.listener:
            self.listener.close()
        if self.new_folder:
            self.owner.end_layer(self.new_folder, keep=self.is_committed)

    def commit(self) -> Layer:
        self.is_committed = True
        return self.layer
