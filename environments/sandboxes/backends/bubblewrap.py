"""bubblewrap: namespaces over this machine's /usr. It starts in a few milliseconds."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from environments.common.limits import MB
from environments.sandboxes import proxy
from environments.sandboxes.backends import memory
from environments.sandboxes.backends.local import (
    PATH,
    PYTHON,
    PYTHON_PROGRAM,
    LocalBackend,
    ProcessChannel,
)
from environments.sandboxes.base import SCRATCH, SCRATCH_MB, BackendContext, Channel, Layer, is_root
from environments.sandboxes.owners import SandboxOwner
from environments.sandboxes.proxy import NetworkRules
from environments.sandboxes.spec import SandboxSpec

NOBODY = 65534
INSTALL = "sudo apt-get install bubblewrap"
APPARMOR_PROFILE = "abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_CERTIFICATES = ("ssl/certs", "ssl/cert.pem", "pki/tls/certs", "pki/ca-trust/extracted")
_ETC = ("alternatives", "ld.so.cache", "protocols", "services", *_CERTIFICATES)
_ETC_ONLINE = ("resolv.conf", "hosts", "nsswitch.conf")
_OWN_ETC = {
    "passwd": "agent:x:1000:1000::/tmp:/bin/sh\n",
    "group": "agent:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}

# The limit on processes does not bind root, so root becomes nobody first. Nobody cannot reach into
# our folders, so each is bound to an open place, in a mount namespace that only this sandbox has.
_STAGE = Path("/run/rewardlab-stage")
_AS_NOBODY = f"""
while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done
exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@"
"""

_SHELL = ("/bin/sh",)
_SEND_LISTENER = """
import os, signal, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as worker:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(worker, [b"."], [listener.fileno()])
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv("/bin/sh", ["/bin/sh"])
"""


class BubblewrapBackend(LocalBackend):
    name = "bubblewrap"

    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self.hidden = context.hidden
        self.network = NetworkRules.of(
            self.settings.setup_hosts, context.services, self.settings.variables_for_setup
        )
        self.etc = self.owner.folder / "etc"
        self.etc.mkdir(exist_ok=True)
        self.etc.chmod(0o755)
        for name, text in _OWN_ETC.items():
            (self.etc / name).write_text(text)
            (self.etc / name).chmod(0o644)

    def unavailable_reason(self) -> str:
        if not shutil.which("bwrap"):
            return f"bubblewrap is not installed (on Debian or Ubuntu: {INSTALL})"
        try:
            command = self._command(Layer(self.name), SandboxSpec(workdir="/workspace"), "", [])
            tried = subprocess.run(command, input=b"", capture_output=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap does not start ({error})"
        said = tried.stderr.decode(errors="replace").strip()
        return f"bubblewrap does not start here ({said}){_cure(said)}" if tried.returncode else ""

    def open(self, layer: Layer, spec: SandboxSpec, install: str = "") -> Channel:
        return self._open(layer, spec, install, listens=False)

    def open_listening(self, layer: Layer, spec: SandboxSpec) -> Channel:
        return self._open(layer, spec, "", listens=True)

    def _open(self, layer: Layer, spec: SandboxSpec, install: str, listens: bool) -> Channel:
        channel = _BubblewrapChannel(self.owner, layer, install)
        channel.limits = (
            f"ulimit -d {spec.memory_mb * 1024}; "
            # Without a cgroup to read, Java would size its heap by the whole machine's memory.
            f"export JAVA_TOOL_OPTIONS=-XX:MaxRAM={spec.memory_mb}m; "
            f"ulimit -u {spec.processes} 2>/dev/null || ulimit -p {spec.processes}"
        )
        if channel.new_folder and is_root():
            os.chown(channel.new_folder, NOBODY, NOBODY)
        if install and spec.network and not self.network.is_open:
            self._start_behind_proxy(channel, spec, install)
        elif listens:
            channel.listener = self._start_listening(channel, spec, install)
        else:
            self._start(channel, spec, install, [], _SHELL)
        if is_root():
            for pipe in channel.pipes[1:]:  # or /dev/stderr could not be opened
                os.fchown(pipe.fileno(), NOBODY, NOBODY)
        return channel

    def _start(
        self,
        channel: "_BubblewrapChannel",
        spec: SandboxSpec,
        install: str,
        descriptors: Sequence[int],
        program: Sequence[str],
    ) -> None:
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as info:
            try:
                command = self._command(
                    channel.layer, spec, install, ["--info-fd", str(writing)], program
                )
                channel.start(command, "/tmp", [writing, *descriptors])
            finally:
                os.close(writing)
            with suppress(ValueError, ProcessLookupError):  # it failed, and its output says why
                pid = json.load(info)["child-pid"]
                channel.init = os.pidfd_open(pid)
                memory.watch(pid, spec.memory_mb * MB)

    def _start_behind_proxy(
        self, channel: "_BubblewrapChannel", spec: SandboxSpec, install: str
    ) -> None:
        """It has no network but its own loopback, where our proxy listens."""
        offline = spec.model_copy(update={"network": False})
        if listener := self._start_listening(channel, offline, install):
            channel.variables = proxy.variables_for(listener.getsockname()[1], self.network)
            channel.cleanup.enter_context(proxy.serving(listener, self.network))

    def _start_listening(
        self, channel: "_BubblewrapChannel", spec: SandboxSpec, install: str
    ) -> socket.socket | None:
        """Gives a socket that listens on the sandbox's loopback, unless it did not start."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                program = [str(PYTHON_PROGRAM), "-ISc", _SEND_LISTENER, str(theirs.fileno())]
                self._start(channel, spec, install, [theirs.fileno()], program)
            descriptors = socket.recv_fds(ours, 1, 1)[1]
        return socket.socket(fileno=descriptors[0]) if descriptors else None

    def _command(
        self,
        layer: Layer,
        spec: SandboxSpec,
        install: str,
        more: Sequence[str],
        program: Sequence[str] = _SHELL,
    ) -> list[str]:
        staged: list[str] = []

        def reachable(folder: Path) -> str:
            if not is_root():
                return str(folder)
            place = _STAGE / str(len(staged) // 2)
            if not place.is_dir():
                place.mkdir(parents=True, exist_ok=True)
                _STAGE.chmod(0o755)
            staged.extend([str(folder), str(place)])
            return str(place)

        options = ["--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", *more]
        options += ["--as-pid-1", "--die-with-parent", "--new-session", "--hostname", "sandbox"]
        options += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        options += ["--share-net"] if spec.network else []
        sizes = {"/tmp": spec.disk_mb, "/dev/shm": 64, SCRATCH: SCRATCH_MB}
        for place, megabytes in {**sizes, spec.workdir: spec.disk_mb}.items():
            options += ["--size", str(megabytes * MB), "--tmpfs", place]
        options += _system(spec.network)
        etc = reachable(self.etc)
        for name in _OWN_ETC.keys() - (_ETC_ONLINE if spec.network else ()):
            options += ["--ro-bind", f"{etc}/{name}", f"/etc/{name}"]
        python = [] if _is_system(PYTHON) else [PYTHON / n for n in ("bin", "lib", "include")]
        if python:
            source = reachable(PYTHON)
            for folder in python:
                options += ["--ro-bind-try", f"{source}/{folder.name}", str(folder)]
        for folder in _outermost(self.hidden):
            if _is_system(folder) or any(map(folder.is_relative_to, python)):
                options += ["--tmpfs", str(folder), "--remount-ro", str(folder)]
        for place, folder in self.folders(layer).items():
            options += ["--bind" if place == install else "--ro-bind", reachable(folder), place]
        options += ["--remount-ro", "/dev", "--remount-ro", "/"]
        command = [shutil.which("bwrap") or "bwrap", *options, *program]
        if not is_root():
            return command
        unshare = shutil.which("unshare", path=PATH) or "unshare"
        return [unshare, "--mount", "sh", "-c", _AS_NOBODY, "sh", *staged, "--", *command]


def _system(network: bool) -> Iterator[str]:
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), str(path))
        elif path.is_dir():
            yield from ("--ro-bind", str(path), str(path))
    for name in (*_ETC, *_java_settings(), *(_ETC_ONLINE if network else ())):
        yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")


@cache
def _java_settings() -> list[str]:
    """OpenJDK's own folder has links to these."""
    return [path.name for pattern in ("java", "java-*") for path in Path("/etc").glob(pattern)]


def _cure(said: str) -> str:
    if "uid map" in said or "RTM_NEWADDR" in said:
        return (
            ". On Ubuntu 24.04 and later, AppArmor forbids it user namespaces. To allow them, put "
            f"“{APPARMOR_PROFILE}” in /etc/apparmor.d/bwrap and run: sudo systemctl reload apparmor"
        )
    return ". It must be version 0.7.0 or later" if "Unknown option" in said else ""


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, _SYSTEM))


def _outermost(folders: Sequence[Path]) -> set[Path]:
    return {f for f in folders if f.is_dir() and not set(f.parents).intersection(folders)}


class _BubblewrapChannel(ProcessChannel):
    init: int | None = None  # a pidfd: when process 1 goes, its whole namespace does
    _ending = threading.Lock()

    def __init__(self, owner: SandboxOwner, layer: Layer, install: str) -> None:
        super().__init__(owner, layer, install)
        self.cleanup = ExitStack()

    def close(self) -> None:
        with self.cleanup:
            super().close()

    def was_killed(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(0.5) in (-signal.SIGKILL, 128 + signal.SIGKILL)
        return False

    def kill(self) -> None:
        with self._ending:
            init, self.init = self.init, None
        if init is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(init, signal.SIGKILL)
            os.close(init)
        self.process.kill()
