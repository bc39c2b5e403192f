"""Calls users' functions: a request on each line of input, and an answer on each of output.

Every source is loaded once, and every call runs in a process of its own, whose files are
removed after it, so no call sees another's leftovers.
"""

from __future__ import annotations

import inspect
import json
import linecache
import os
import random
import select
import shutil
import signal
import sys
import traceback
import types
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import Any

from .clock import FairClock, wait_for_children

MOST_BYTES = 48 << 20


class AttributeDict(dict):  # type: ignore[type-arg]
    """Both `task.target` and `task["target"]` work."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no {name!r} here, only {', '.join(self)}")
        return self[name]


def records(value: Any) -> Any:
    if isinstance(value, dict):
        return AttributeDict((key, records(item)) for key, item in value.items())
    return [records(item) for item in value] if isinstance(value, list) else value


def load(name: str, source: str) -> types.ModuleType:
    module = sys.modules["user"] = types.ModuleType("user")
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return module


def fault(error: BaseException, name: str) -> dict[str, Any]:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name
    ]
    said = "".join(traceback.format_exception_only(type(error), error))
    is_refusal = isinstance(error, (ValueError, LookupError))
    return {
        "error": said.strip()[-2000:],
        "message": str(error)[:2000] if is_refusal and not isinstance(error, KeyError) else "",
        "refused": is_refusal,
        "line": frames[-1].lineno if frames else None,
        "trace": ("".join(traceback.format_list(frames[-20:])) + said)[-8000:],
    }


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not plain data: use text, numbers, lists, dicts")


def call(module: types.ModuleType, request: dict[str, Any]) -> str:
    function, arguments = getattr(module, request["function"]), request["arguments"]
    for name in set(request["records"]) & set(arguments):
        arguments[name] = records(arguments[name])
    if "files" in request["records"]:
        files = arguments["files"].items()
        arguments["files"] = {p: f if isinstance(f, str) else b64decode(f[0]) for p, f in files}
    random.seed(request["seed"])
    value = function(**arguments)
    value = list(value) if inspect.isgenerator(value) else value
    answer = {"value": value, "kept": arguments.get(request["keep"])}
    return json.dumps(answer, allow_nan=False, default=plain)


def apart(module: types.ModuleType, request: dict[str, Any]) -> bytes:
    clock = FairClock(request["seconds"], request["cores"])
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.setsid()
            try:
                answer = call(module, request)
            except BaseException as error:
                answer = json.dumps(fault(error, request["name"]))
            with os.fdopen(writing, "w") as pipe:
                pipe.write(answer + "\n")
        finally:
            os._exit(0)
    os.close(writing)
    received = bytearray()

    def receive(seconds: float) -> bool:
        while not received.endswith(b"\n") and select.select([reading], [], [], seconds)[0]:
            chunk, seconds = os.read(reading, 1 << 20), 0
            received.extend(chunk)
            if not chunk:
                received[:] = b'{"error": "its process died"}\n'
            elif len(received) > MOST_BYTES:
                received[:] = b'{"error": "its result is larger than 48 MB", "refused": true}\n'
        return received.endswith(b"\n")

    if not wait_for_children(clock, receive):
        received[:] = json.dumps({"overran": True, "starved": clock.was_starved}).encode() + b"\n"
    took = clock.stop()
    os.close(reading)
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return b'{"took": %f, ' % took + received[1:]


def leftovers(kept: set[Path]) -> set[Path]:
    return {path for folder in sys.argv[1:] for path in Path(folder).iterdir()} - kept


def clear(kept: set[Path]) -> None:
    for path in leftovers(kept):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    if leftovers(kept):
        sys.exit()  # the next call gets a new sandbox


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    module, kept = None, leftovers(set())
    answers.write(b"ready\n")
    answers.flush()
    for line in requests:
        request = json.loads(line)
        try:
            if module is None:
                module = load(request["name"], request["source"])
                kept = leftovers(set())
        except BaseException as error:
            answers.write(json.dumps({**fault(error, request["name"]), "load": 1}).encode() + b"\n")
        else:
            answers.write(apart(module, request))
        answers.flush()
        clear(kept)
