"""How much this machine has to give, and whether it is overloaded just now."""

import hashlib
import math
import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

OVERLOADED = 10  # times slower than when idle
_CPU_QUOTAS = (
    ["/sys/fs/cgroup/cpu.max"],
    ["/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"],
)


@cache
def count_cores() -> int:
    """Those that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in _CPU_QUOTAS:
        with suppress(OSError, ValueError):  # no such file, or “max”
            quota, period = map(int, " ".join(Path(file).read_text() for file in files).split())
            if quota > 0:
                return min(count or 1, math.ceil(quota / period))
    return count or 1


def is_overloaded() -> bool:
    """Time some work of our own, which no code in a sandbox can have a hand in."""
    began, cpu_began = time.monotonic(), time.thread_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 300_000)  # it lets other threads run meanwhile
    return time.monotonic() - began > OVERLOADED * (time.thread_time() - cpu_began)


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for want of memory, since it started."""
    return _figure("/proc/vmstat", "oom_kill") or 0


def has_free_memory(megabytes: int) -> bool:
    kilobytes = _figure("/proc/meminfo", "MemAvailable:")
    return kilobytes is None or kilobytes >= megabytes * 1024


def _figure(file: str, name: str) -> int | None:
    with suppress(OSError):
        if found := re.search(rf"(?m)^{name} +(\d+)", Path(file).read_text()):
            return int(found[1])
    return None
