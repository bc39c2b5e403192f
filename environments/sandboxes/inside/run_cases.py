"""Runs cases, each in a process of its own, and writes down what came back as plain data.

It is never told what is expected, so nothing that runs here can learn it or judge itself.
"""

from __future__ import annotations

import builtins
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from .clock import FairClock, wait_for_children

CONTEST_MODULES = ("collections", "itertools", "functools", "heapq", "bisect", "math", "typing")


def plain(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__next__"):
        return list(value)
    raise TypeError(f"it returned a {type(value).__name__}, which is not plain data")


def import_as_contest_sites_do() -> None:
    """Their solutions use List, deque and the like without importing them."""
    for module in map(importlib.import_module, CONTEST_MODULES):
        vars(builtins).setdefault(module.__name__, module)
        public = [name for name in vars(module) if not name.startswith("_")]
        for name in getattr(module, "__all__", public):
            vars(builtins).setdefault(name, getattr(module, name))


def attribute(owner: Any, name: str) -> Any:
    """A method such as Solution.add comes from a new instance, as contest sites call it."""
    found = getattr(owner, name)
    if isinstance(owner, type):
        defined = next((vars(kind)[name] for kind in owner.__mro__ if name in vars(kind)), None)
        is_method = hasattr(defined, "__get__") and callable(defined)
        if is_method and not isinstance(defined, staticmethod) and takes_self(found):
            return getattr(owner(), name)
    return found


def takes_self(function: Any) -> bool:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    return code is None or code.co_varnames[:1] in (("self",), ("_",), ("this",), ("args",))


def call(case: dict[str, Any]) -> str:
    try:
        module, _, name = case["function"].partition(":")
        if name.startswith("Solution."):
            import_as_contest_sites_do()
        for own in os.listdir():  # noqa: PTH208 - such as bisect.py, which we have imported too
            if own.endswith(".py"):
                sys.modules.pop(own[:-3], None)
        function: Any = importlib.import_module(module)
        for part in name.split("."):
            function = attribute(function, part)
    except BaseException as error:
        return json.dumps({"broken": f"{type(error).__name__}: {error}"[:300]})
    try:
        value = function(*case["args"], **case["kwargs"])
    except BaseException as error:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        return json.dumps({"raised": kinds, "message": str(error)[:300]})
    try:
        return json.dumps({"value": value}, default=plain, allow_nan=False)
    except BaseException as error:
        return json.dumps({"broken": str(error)[:300]})


def run(case: dict[str, Any]) -> str:
    done = subprocess.run(
        case["run"], shell=True, input=case["stdin"].encode(), stdout=subprocess.PIPE
    )
    if done.returncode:
        return json.dumps({"broken": f"it exited with status {done.returncode}"})
    return json.dumps({"value": done.stdout.decode(errors="replace")})


def apart(case: dict[str, Any], job: dict[str, Any], answer: IO[bytes]) -> Any:
    clock = FairClock(job["seconds"], job["cores"])
    child = os.fork()
    if not child:
        try:
            os.setsid()
            answer.write((run(case) if "run" in case else call(case)).encode())
            answer.flush()
        finally:
            os._exit(0)

    def has_ended(seconds: float) -> bool:
        time.sleep(min(seconds, 0.001))
        return bool(os.waitpid(child, os.WNOHANG)[0])

    is_in_time = wait_for_children(clock, has_ended)
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    if not is_in_time:
        with suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)  # or its CPU time would be added during the next case
        return {"broken": f"it took more than {job['seconds']:g} s", "starved": clock.was_starved}
    answer.seek(0)
    content = answer.read((job["result_mb"] << 20) + 1)
    if len(content) > job["result_mb"] << 20:
        return {"broken": f"its result is larger than {job['result_mb']} MB"}
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return {"broken": "it ended without a result"}


def main() -> None:
    job_file = Path(sys.argv.pop())
    job = json.loads(job_file.read_text())
    job_file.unlink()
    sys.path[:1] = [str(Path.cwd()), str(Path.cwd() / "src")]
    with Path(job["report"]).open("w") as report:
        for case in job["cases"]:
            with tempfile.TemporaryFile(dir=Path(job["report"]).parent) as answer:
                report.write(json.dumps(apart(case, job, answer)) + "\n")
            report.flush()
