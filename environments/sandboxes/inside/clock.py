"""A clock for time limits that leaves out the time spent waiting for a busy machine.

It looks at a tree of processes several times a second. While they all sleep, it runs like the
wall clock. While one is ready to run, it goes by the CPU time that they are given. So code gets
the same time on a busy machine as on an idle one. Without /proc, it is the wall clock.

The worker uses it for commands, and the scripts beside it for the processes that they start.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Callable, Iterable, NamedTuple  # noqa: UP035 - for Python 3.7

STAT_FILES = ("/proc/[0-9]*/stat", "/proc/[0-9]*/task/*/stat")
TICKS_A_SECOND = 100  # the unit of CPU time in /proc
FIRST_INTERVAL, LONGEST_INTERVAL = 0.02, 0.25


class ClockSample(NamedTuple):
    cpu_seconds: float  # so far, with that of the processes that have ended
    running: int  # threads that are on a CPU, or wait for one or for the disk
    hides_cpu: bool = False  # a parent ignores its children's end, so their CPU time is lost


def longest_wait(seconds: float) -> float:
    """How long a limit of `seconds` may take by the wall clock, before we give up."""
    return 30 * seconds + 60


class FairClock:
    def __init__(self, limit: float, cores: int, now: Callable[[], float] = time.monotonic) -> None:
        self.limit, self.cores, self._now = limit, cores, now
        self.used = 0.0
        self._cpu_seconds = 0.0
        self._began = self._sampled_at = now()
        self._last: ClockSample | None = None

    @property
    def is_over(self) -> bool:
        waited = self._now() - self._began
        return self.used >= self.limit or waited > longest_wait(self.limit)

    @property
    def was_starved(self) -> bool:
        """Once it is over: whether the code never got the time that the limit allows."""
        return max(self.used, self._cpu_seconds) < self.limit

    @property
    def until_next_sample(self) -> float:
        return self._sampled_at + self._interval - self._now()

    @property
    def _interval(self) -> float:
        interval = min(self._sampled_at - self._began, self.limit / 40, LONGEST_INTERVAL)
        return max(FIRST_INTERVAL, interval)

    def add(self, sample: ClockSample) -> None:
        now, last = self._now(), self._last
        passed = now - self._sampled_at
        if last is None:
            charged = min(passed, FIRST_INTERVAL) if sample.running else passed
        elif sample.hides_cpu and sample.running:
            charged = passed
        else:
            cpu_seconds = max(0.0, sample.cpu_seconds - last.cpu_seconds)
            asleep = passed * [last.running, sample.running].count(0) / 2
            side_by_side = max(1, min(last.running, sample.running, self.cores))
            charged = asleep + cpu_seconds / side_by_side
            self._cpu_seconds += cpu_seconds
        self.used = min(self.used + charged, now - self._began)
        self._sampled_at, self._last = now, sample

    def stop(self) -> float:
        """The seconds used in all. Where a sample is overdue, the machine was slow."""
        return self.used + min(self._now() - self._sampled_at, self._interval)


def sample_of(root: int, stats: Iterable[tuple[str, str]]) -> ClockSample:
    """Of the processes below `root`, from the path and content of each of the STAT_FILES."""
    children: dict[int, list[int]] = {}
    ticks: dict[int, int] = {}
    running: dict[int, int] = {}
    careless: set[int] = set()
    has_ended = False
    for path, content in stats:
        fields = content.rpartition(")")[2].split()  # from the state on, as proc(5) lists them
        has_ended = has_ended or (not content and "*" not in path)
        with suppress(ValueError, IndexError):
            pid = int(path.split("/")[2])
            if "/task/" in path:
                running[pid] = running.get(pid, 0) + (fields[0] in ("R", "D"))
            else:
                own, of_ended_children = map(int, fields[11:13]), map(int, fields[13:15])
                ticks[pid] = sum(of_ended_children) + (0 if pid == root else sum(own))
                children.setdefault(int(fields[1]), []).append(pid)
                if int(fields[30]) >> (signal.SIGCHLD - 1) & 1:  # among the ignored signals
                    careless.add(pid)
    parents = set(children)
    below = children.pop(root, [])
    for pid in below:
        below.extend(children.pop(pid, []))
    cpu_seconds = sum(ticks.get(pid, 0) for pid in [root, *below]) / TICKS_A_SECOND
    # A process that ended while we looked was at work, and the next one is not listed yet.
    at_work = sum(running.get(pid, 0) for pid in below) or int(has_ended)
    return ClockSample(
        cpu_seconds, at_work, any(pid in parents for pid in careless.intersection(below))
    )


def wait_for_children(clock: FairClock, is_done: Callable[[float], bool]) -> bool:
    """Whether `is_done` came true in time. It is given the seconds that it may wait."""
    while not is_done(max(0.0, clock.until_next_sample)):
        if clock.until_next_sample <= 0:
            clock.add(sample_of(os.getpid(), _own_stats()))
            if clock.is_over:
                return is_done(0)
    return True


def _own_stats() -> list[tuple[str, str]]:
    stats = []
    for path in [path for pattern in STAT_FILES for path in glob(pattern)]:  # noqa: PTH207
        try:
            stats.append((path, Path(path).read_text(errors="replace")))
        except OSError:
            stats.append((path, ""))
    return stats
