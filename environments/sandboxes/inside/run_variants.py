"""Runs several versions of a solution on the same inputs, and writes down what each gave.

An outcome is a line of text: "=" and the result, "!" and the exception's name, or "?" where
nothing is known, as after too long a time. A version stops after `most_misses` outcomes that are
unknown or unexpected, or when its CPU time is used up. run_variants.js does the same for
JavaScript functions.
"""

from __future__ import annotations

import ast
import importlib
import importlib.util
import json
import os
import resource
import runpy
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from .run_cases import CONTEST_MODULES, attribute, import_as_contest_sites_do, plain

UNKNOWN = "?"
LONGEST_RESULT = 5000
MORE_MEMORY = 256 << 20
LOAD_SECONDS = 5


class TooSlow(BaseException):
    pass


def interrupt(*_: object) -> None:
    raise TooSlow


def limit_memory() -> None:
    with suppress(OSError, ValueError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + MORE_MEMORY, used + MORE_MEMORY))


def limit_time(seconds: float) -> None:
    """CPU time, so that a busy machine changes nothing. It repeats, as code may catch it."""
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)


def load(function: str) -> Any:
    module, _, name = function.partition(":")
    if name.startswith("Solution."):
        import_as_contest_sites_do()
    found: Any = importlib.import_module(module)
    for part in name.split("."):
        found = attribute(found, part)
    return found


def call(job: dict[str, Any], function: str, text: str) -> str:
    args, kwargs = json.loads(text) if job["as_json"] else ast.literal_eval(text)
    try:
        try:
            limit_time(job["seconds"])
            value = load(function)(*args, **kwargs)
            if job["as_json"]:
                return "=" + json.dumps(value, default=plain, allow_nan=False)
            return "=" + repr(value)
        finally:
            limit_time(0)
    except (TooSlow, MemoryError, RecursionError):
        return UNKNOWN
    except BaseException as error:
        return "!" + type(error).__name__


def run_program(job: dict[str, Any], _: str, stdin: str) -> str:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(stdin.encode())
        given.seek(0)
        status = in_child(partial(become_program, job, given, printed))
        if os.WIFSIGNALED(status) or os.WEXITSTATUS(status) > 128:
            return UNKNOWN
        printed.seek(0)
        output = printed.read(LONGEST_RESULT).decode(errors="replace")
        return "!an error" if status else "=" + json.dumps(output)


def become_program(job: dict[str, Any], given: IO[bytes], printed: IO[bytes]) -> None:
    """A Python script runs in this fork, which is ten times quicker than starting Python."""
    os.dup2(given.fileno(), 0)
    os.dup2(printed.fileno(), 1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    signal.alarm(30)  # for one that only waits
    if not job["script"]:
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
        os.execvp("sh", ["sh", "-c", job["command"]])
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    limit_time(job["seconds"])
    limit_memory()
    sys.argv = [job["script"]]
    sys.path.insert(0, str(Path(job["script"]).resolve().parent))
    try:
        runpy.run_path(job["script"], run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    sys.stdout.flush()


def in_child(work: Callable[[], None]) -> int:
    """The status with which it ended."""
    child = os.fork()
    if not child:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


def run_variant(job: dict[str, Any], number: int, variant: dict[str, Any]) -> None:
    calls = [job["calls"][index] for index in variant["calls"]]
    resource.setrlimit(resource.RLIMIT_CPU, (LOAD_SECONDS + 5, LOAD_SECONDS + 5))
    signal.signal(signal.SIGPROF, interrupt)
    if not job["command"]:
        limit_time(LOAD_SECONDS)
        for function in {function for function, _ in calls}:
            load(function)
        limit_time(0)
        limit_memory()
    expected, misses = variant["expected"], 0
    deadline = time.process_time() + job["variant_seconds"]
    with Path(job["report"]).open("a") as report:
        for at, (function, text) in enumerate(calls):
            outcome = (run_program if job["command"] else call)(job, function, text)
            outcome = outcome if len(outcome) < LONGEST_RESULT else UNKNOWN
            report.write(json.dumps([number, outcome]) + "\n")
            report.flush()
            misses += outcome != expected[at] if expected else outcome == UNKNOWN
            if misses >= variant["most_misses"] or (expected and outcome == UNKNOWN):
                return
            if time.process_time() > deadline:
                return


def main() -> None:
    job = json.loads(Path(sys.argv.pop()).read_text())
    sys.dont_write_bytecode = True
    for module in (*CONTEST_MODULES, "re", "string", "pkgutil"):  # once, and not in each fork
        importlib.import_module(module)
    sys.path[:1] = [str(Path.cwd()), str(Path.cwd() / "src")]
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    for number, variant in enumerate(job["variants"]):
        path = Path(variant["path"])
        before = path.read_bytes()
        if path.suffix == ".py":
            sys.modules.pop(path.stem, None)
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()
        path.write_bytes(variant["source"].encode())
        in_child(partial(run_variant, job, number, variant))
        path.write_bytes(before)
