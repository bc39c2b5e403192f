"""Warm processes for work that can hang: regular expressions, symbolic math, templates.

The limit on an item is CPU time, so a busy machine does not change a result. A signal ends
most overruns in place; a process that does not answer the signal is killed by the clock.
"""

import multiprocessing
import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from enum import Enum
from importlib import import_module
from typing import NoReturn, TypeVar

import pebble

from environments import limits

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH = 1500
SLICE_SECONDS = 0.5  # after this a process hands back what it has, so that others get a turn
GRACE_SECONDS = 20.0


class Lost(Enum):
    """In place of a result."""

    OVERRAN = "it ran out of time or memory"
    CRASHED = "its process died"


class _Overrun(BaseException):
    """Not an `Exception`, so that no library's catch-all swallows it."""


_pool: pebble.ProcessPool | None = None
_lock = threading.Lock()


def guarded_map(
    function: Callable[[Item], Result], items: Sequence[Item], seconds: float
) -> Iterator[list[Result | Lost]]:
    """`function` of each item, in order. An item that overruns costs only its own result.

    Results come a slice at a time, so that a caller can store them, or give up, between slices.
    """
    start = singly_until = 0
    while start < len(items):
        alone = start < singly_until
        batch = items[start : start + (1 if alone else BATCH)]
        try:
            future = _running_pool().schedule(
                _run_slice, (function, batch, seconds), timeout=seconds + GRACE_SECONDS
            )
            results = future.result()
        except (TimeoutError, pebble.ProcessExpired, BrokenProcessPool) as error:
            if not alone:
                singly_until = start + len(batch)
                continue
            results = [Lost.OVERRAN if isinstance(error, TimeoutError) else Lost.CRASHED]
        start += len(results)
        yield results


@contextmanager
def off_the_clock() -> Iterator[None]:
    """For a slow import inside guarded work, which is no fault of the item in hand."""
    timer = signal.setitimer(signal.ITIMER_PROF, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, *timer)


def warm_up(*modules: str) -> None:
    """Start the processes now, with these imported, so that the first work need not wait."""
    _ = _running_pool(modules).active  # asking starts it


def shut_down() -> None:
    with _lock:
        if _pool and _pool.active:
            _pool.stop()  # type: ignore[no-untyped-call]
            _pool.join()


def _running_pool(modules: Sequence[str] = ()) -> pebble.ProcessPool:
    global _pool
    with _lock:
        if _pool is None or not _pool.active:
            _pool = pebble.ProcessPool(
                max_workers=min(4, max(2, os.cpu_count() or 2)),
                initializer=_prepare_process,
                initargs=[modules],
                context=multiprocessing.get_context("spawn"),
            )
        return _pool


def _prepare_process(modules: Sequence[str]) -> None:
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
    raise _Overrun


def _run_slice(
    function: Callable[[Item], Result], items: Sequence[Item], seconds: float
) -> list[Result | Lost]:
    results: list[Result | Lost] = []
    deadline = time.monotonic() + SLICE_SECONDS
    for item in items:
        result: Result | Lost
        try:
            try:
                signal.setitimer(signal.ITIMER_PROF, seconds, 0.1)
                result = function(item)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except (_Overrun, MemoryError, RecursionError):
            result = Lost.OVERRAN
        results.append(result)
        if time.monotonic() > deadline:
            break
    return results
