"""A limit on the memory of all a sandbox's processes together, where no cgroup can be had.

One thread looks at every sandbox four times a second, through the sandbox's own /proc. Past the
limit it kills the largest process, as the kernel would in a container.
"""

import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

LOOK_SECONDS = 0.25
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")

_limits: dict[int, int] = {}  # bytes, by the open /proc folder of a sandbox's first process
_starting = threading.Lock()


def watch(init: int, most_bytes: int) -> None:
    """Until the process `init` ends. Its folder is held open, since its id may be used again."""
    with suppress(FileNotFoundError):
        _limits[os.open(f"/proc/{init}", os.O_DIRECTORY)] = most_bytes
    with _starting:
        _start_thread()


@cache
def _start_thread() -> None:
    threading.Thread(target=_keep_watching, name="sandbox-memory", daemon=True).start()


def _keep_watching() -> None:
    while True:
        time.sleep(LOOK_SECONDS)
        for init, most_bytes in _limits.copy().items():
            if _read(init, "statm"):
                with suppress(OSError), _opened(init, "root/proc") as folder:
                    if _is_sandbox_s_own(folder, init):
                        _enforce(folder, most_bytes)
            else:
                del _limits[init]
                os.close(init)


def _is_sandbox_s_own(folder: int, init: int) -> bool:
    """Until bubblewrap has changed its root, the folder is still the machine's /proc."""
    return os.path.samestat(os.stat("1/ns/pid", dir_fd=folder), os.stat("ns/pid", dir_fd=init))


def _enforce(folder: int, most_bytes: int) -> None:
    pids = [entry.name for entry in os.scandir(folder) if entry.name.isdigit()]
    if sum(_resident_bytes(folder, pid) for pid in pids) <= most_bytes:
        return
    sizes = {pid: _own_bytes(folder, pid) for pid in pids if pid != "1"}
    while sum(sizes.values()) > most_bytes:
        largest = max(sizes, key=sizes.__getitem__)
        del sizes[largest]
        with suppress(OSError), _opened(folder, largest) as process:
            signal.pidfd_send_signal(process, signal.SIGKILL)


def _resident_bytes(folder: int, pid: str) -> int:
    """Quick to read, but it counts shared pages in full for each process."""
    pages = _read(folder, f"{pid}/statm").split()
    return int(pages[1]) * _PAGE_BYTES if pages else 0


def _own_bytes(folder: int, pid: str) -> int:
    """With its share of shared pages, and without programs and libraries."""
    rollup = _read(folder, f"{pid}/smaps_rollup")
    return 1024 * sum(map(int, re.findall(rb"Pss_(?:Anon|Shmem): +(\d+)", rollup)))


def _read(folder: int, path: str) -> bytes:
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY, dir_fd=folder), "rb") as file:
        return file.read()
    return b""


@contextmanager
def _opened(folder: int, path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_DIRECTORY, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
