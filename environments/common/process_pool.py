"""Warm processes for work that can hang: regular expressions, symbolic math, templates.

The limit on an item is CPU time, so a busy machine does not change a result. A signal ends
most overruns in place, and a second one kills a process that does not answer the first. The wall
clock only ends work that gets no CPU at all, which is never the item's fault.
"""

import gc
import math
import multiprocessing.context
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from enum import Enum
from importlib import import_module
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn, TypeVar

import pebble

from environments.common import limits, machine
from environments.sandboxes.inside.clock import longest_wait

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH = 1500
SLICE_SECONDS = 0.5  # after this a process hands back what it has, so that others get a turn
GRACE_SECONDS = 2.0  # of CPU, between the two signals
PROCESSES = min(4, max(2, machine.count_cores()))
_TIMERS = (signal.ITIMER_PROF, signal.ITIMER_VIRTUAL)


class PoolFailure(Enum):
    """In place of a result."""

    OVERRAN = "it ran out of time or memory"
    CRASHED = "its process died"
    STALLED = "the machine was too busy to finish it"


class _TimeLimitReached(BaseException):
    """Not an `Exception`, so that no library's catch-all swallows it."""


class _PoolContext(multiprocessing.context.SpawnContext):
    """A process that replaces a dead one is never forked, since threads are running by then."""

    may_fork = False

    def Process(self, **options: Any) -> BaseProcess:  # type: ignore[override]
        method = "fork" if self.may_fork else "spawn"
        process: BaseProcess = multiprocessing.get_context(method).Process(**options)  # type: ignore[attr-defined]
        return process


_pool: pebble.ProcessPool | None = None
_lock = threading.Lock()


def map_with_time_limit(
    function: Callable[[Item], Result], items: Sequence[Item], seconds: float
) -> Iterator[list[Result | PoolFailure]]:
    """`function` of each item, in order. An item that overruns costs only its own result.

    Results come a slice at a time, so that a caller can store them, or give up, between slices.
    Quick work goes to one process. What turns out slow is shared among all of them.
    """
    for first in range(0, len(items), BATCH):
        yield from _map_batch(function, items[first : first + BATCH], seconds)


def _map_batch(
    function: Callable[[Item], Result], items: Sequence[Item], seconds: float
) -> Iterator[list[Result | PoolFailure]]:
    waiting = [range(len(items))]
    running: dict[pebble.ProcessFuture[list[Result | PoolFailure]], range] = {}
    finished: dict[int, list[Result | PoolFailure]] = {}  # by the index of the first
    given = 0
    while given < len(items):
        waiting.sort(key=lambda span: span.start)
        while waiting and len(running) < PROCESSES:
            span = waiting.pop(0)
            arguments = (function, items[span.start : span.stop], seconds)
            future = _running_pool().schedule(_run_slice, arguments, timeout=longest_wait(seconds))
            running[future] = span
        wait(running, return_when=FIRST_COMPLETED)
        for future in [future for future in running if future.done()]:
            span = running.pop(future)
            try:
                results = future.result()
            except (TimeoutError, pebble.ProcessExpired, BrokenProcessPool) as error:
                results = [_lost_to(error)] if len(span) == 1 else []  # or else, find out which
                if not results:
                    waiting += _split(span, len(span))
                    continue
            finished[span.start] = results
            waiting += _split(span[len(results) :], PROCESSES)
        while given in finished:
            results = finished.pop(given)
            given += len(results)
            yield results


def _split(span: range, count: int) -> list[range]:
    size = max(1, math.ceil(len(span) / count))
    return [span[start : start + size] for start in range(0, len(span), size)]


def _lost_to(error: Exception) -> PoolFailure:
    if isinstance(error, TimeoutError):
        return PoolFailure.STALLED
    return (
        PoolFailure.OVERRAN
        if getattr(error, "exitcode", 0) == -signal.SIGVTALRM
        else PoolFailure.CRASHED
    )


@contextmanager
def pause_time_limit() -> Iterator[None]:
    """For a slow import inside guarded work, which is no fault of the current item."""
    timers = {kind: signal.setitimer(kind, 0) for kind in _TIMERS}
    try:
        yield
    finally:
        for kind, timer in timers.items():
            signal.setitimer(kind, *timer)


def warm_up(*modules: str) -> None:
    """Start the processes now, with these imported, so that the first work need not wait.

    Call it before opening anything or starting a thread. The processes are then copies of this
    one, and need not import it all again.
    """
    for name in modules:
        import_module(name)
    context = _PoolContext()
    context.may_fork = sys.platform == "linux" and threading.active_count() == 1
    _ = _running_pool(modules, context).active  # asking starts it
    context.may_fork = False


def shut_down() -> None:
    with _lock:
        if _pool and _pool.active:
            _pool.stop()  # type: ignore[no-untyped-call]
            _pool.join()


def _running_pool(
    modules: Sequence[str] = (), context: _PoolContext | None = None
) -> pebble.ProcessPool:
    global _pool
    with _lock:
        if _pool is None or not _pool.active:
            _pool = pebble.ProcessPool(
                max_workers=PROCESSES,
                initializer=_prepare_process,
                initargs=[modules],
                context=context or _PoolContext(),
            )
        return _pool


def _prepare_process(modules: Sequence[str]) -> None:
    gc.set_threshold(50_000)  # at the usual 700, imports spend much of their time on collecting
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread reserves address space
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (limits.POOL_MEMORY_BYTES,) * 2)
    signal.signal(signal.SIGPROF, _interrupt)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for name in modules:
        import_module(name)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _interrupt(*_: object) -> NoReturn:
    raise _TimeLimitReached


def _run_slice(
    function: Callable[[Item], Result], items: Sequence[Item], seconds: float
) -> list[Result | PoolFailure]:
    results: list[Result | PoolFailure] = []
    deadline = time.monotonic() + SLICE_SECONDS
    signal.setitimer(signal.ITIMER_VIRTUAL, SLICE_SECONDS + seconds + GRACE_SECONDS)
    try:
        for item in items:
            results.append(_run_item(function, item, seconds))
            if time.monotonic() > deadline:
                break
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return results


def _run_item(
    function: Callable[[Item], Result], item: Item, seconds: float
) -> Result | PoolFailure:
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds, 0.1)
            return function(item)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except (_TimeLimitReached, MemoryError, RecursionError):
        return PoolFailure.OVERRAN
