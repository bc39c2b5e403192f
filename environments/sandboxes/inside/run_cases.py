"""Runs cases, each in a process of its own, and writes down what came back as plain data.

It is never told what is expected, so nothing that runs here can learn it or judge itself.
"""

from __future__ import annotations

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

MOST_BYTES = 1 << 20


def plain(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__next__"):
        return list(value)
    raise TypeError(f"it returned a {type(value).__name__}, which is not plain data")


def call(case: dict[str, Any]) -> str:
    try:
        module, _, name = case["function"].partition(":")
        for own in os.listdir():  # noqa: PTH208 - such as bisect.py, which we have imported too
            if own.endswith(".py"):
                sys.modules.pop(own[:-3], None)
        function: Any = importlib.import_module(module)
        for part in name.split("."):
            function = getattr(function, part)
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


def apart(case: dict[str, Any], seconds: float, answer: IO[bytes]) -> Any:
    child = os.fork()
    if not child:
        try:
            os.setsid()
            answer.write((run(case) if "run" in case else call(case)).encode())
            answer.flush()
        finally:
            os._exit(0)
    deadline, is_late = time.monotonic() + seconds, False
    while not is_late and not os.waitpid(child, os.WNOHANG)[0]:
        time.sleep(0.001)
        is_late = time.monotonic() > deadline
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    if is_late:
        return {"broken": f"it took more than {seconds:g} s"}
    answer.seek(0)
    content = answer.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        return {"broken": "its result is larger than 1 MB"}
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
                report.write(json.dumps(apart(case, job["seconds"], answer)) + "\n")
            report.flush()


if __name__ == "__main__":
    main()
