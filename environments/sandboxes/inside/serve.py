"""Calls users' code: a request on each line of input, and an answer on each of output.

The first request loads the source. After that, each call of a function runs in a process of its
own, and each instance of a class lives in one until it is closed. What such a process leaves is
removed, so that no call and no episode sees another's.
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
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from .clock import FairClock, wait_for_children
from .constants import constants_used
from .reward_functions import call_as_trainer

MOST_BYTES = 48 << 20
WORKSPACE = Path.cwd()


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
    """The workspace mirrors the environment's folder, so imports and paths work as there."""
    path = WORKSPACE / name
    module = sys.modules["user"] = types.ModuleType("user")
    module.__file__ = str(path)
    module.__package__ = ".".join(Path(name).parent.parts)
    is_in_package = (path.parent / "__init__.py").exists()
    sys.path[:0] = [str(WORKSPACE)] if is_in_package else [str(path.parent), str(WORKSPACE)]
    sys.argv[:] = [name]
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise TimeoutError(f"it was still loading after {seconds:g} s")

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # again each second, in case it is caught
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def fault(error: BaseException, name: str) -> dict[str, Any]:
    """The place is the last line of the user's own files. The traceback has libraries too."""
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [frame for frame in frames if "/_rewardlab/" not in frame.filename]
    inside = f"{WORKSPACE}/"
    own = [frame for frame in frames if frame.filename == name or frame.filename.startswith(inside)]
    said = "".join(traceback.format_exception_only(type(error), error))
    is_refusal = isinstance(error, (ValueError, LookupError))
    trace = "".join(traceback.format_list(frames[-20:])) + said
    return {
        "error": said.strip()[-2000:],
        "message": str(error)[:2000] if is_refusal and not isinstance(error, KeyError) else "",
        "refused": is_refusal,
        "is_value_error": isinstance(error, ValueError),
        "file": own[-1].filename.removeprefix(inside) if own else name,
        "line": own[-1].lineno if own else None,
        "trace": trace.replace(f'File "{inside}', 'File "')[-8000:],
    }


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not plain data: use text, numbers, lists, dicts")


@cache
def event_loop() -> Any:
    import asyncio  # slow to import, and seldom needed

    return asyncio.new_event_loop()


class Caller:
    """Lives in a forked process."""

    def __init__(self, module: types.ModuleType) -> None:
        self.module = module
        self.instance: Any = None

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        arguments = request.get("arguments", {})
        for name in set(request.get("records", ())) & set(arguments):
            arguments[name] = records(arguments[name])
        if "files" in request.get("records", ()):
            files = arguments["files"].items()
            arguments["files"] = {p: f if isinstance(f, str) else b64decode(f[0]) for p, f in files}
        if "seed" in request:
            random.seed(request["seed"])
        if request.get("wants_constants"):
            return {"value": constants_used(lambda: self.call(request, arguments)), "kept": None}
        value = self.call(request, arguments)
        if inspect.iscoroutine(value):
            value = event_loop().run_until_complete(value)
        value = list(value) if inspect.isgenerator(value) else value
        return {"value": value, "kept": arguments.get(request.get("keep"))}

    def call(self, request: dict[str, Any], arguments: dict[str, Any]) -> Any:
        if "class" in request:
            kind = getattr(self.module, request["class"])
            self.instance = kind()
            return [name for name in dir(kind) if callable(getattr(kind, name, None))]
        if "method" in request:
            return getattr(self.instance, request["method"])(*arguments.values())
        function = getattr(self.module, request["function"])
        if request["is_trainers"]:
            return call_as_trainer(function, **arguments)
        return function(**arguments)


class Child:
    """A forked process that answers requests."""

    def __init__(self, module: types.ModuleType, settings: dict[str, Any]) -> None:
        self.cores = settings["cores"]
        requests, to_child = os.pipe()
        self.answers, from_child = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                self.serve(Caller(module), settings["name"], requests, from_child)
            finally:
                os._exit(0)
        os.close(requests)
        os.close(from_child)
        self.requests = os.fdopen(to_child, "wb")

    @staticmethod
    def serve(caller: Caller, name: str, requests: int, answers: int) -> None:
        with os.fdopen(requests, "rb") as lines, os.fdopen(answers, "w") as pipe:
            for line in lines:
                try:
                    found = caller.answer(json.loads(line))
                    answer = json.dumps(found, allow_nan=False, default=plain)
                except BaseException as error:
                    answer = json.dumps(fault(error, name))
                pipe.write(answer + "\n")
                pipe.flush()

    def ask(self, line: bytes, seconds: float) -> bytes:
        clock = FairClock(seconds, self.cores)
        received = bytearray()
        with suppress(BrokenPipeError):  # reading will tell that it died
            self.requests.write(line)
            self.requests.flush()

        def receive(seconds: float) -> bool:
            while (
                not received.endswith(b"\n") and select.select([self.answers], [], [], seconds)[0]
            ):
                chunk, seconds = os.read(self.answers, 1 << 16), 0
                received.extend(chunk)
                if not chunk:
                    received[:] = b'{"error": "its process died"}\n'
                elif len(received) > MOST_BYTES:
                    received[:] = b'{"error": "its result is larger than 48 MB", "refused": true}\n'
            return received.endswith(b"\n")

        if not wait_for_children(clock, receive):
            overran = {"overran": True, "starved": clock.was_starved}
            received[:] = json.dumps(overran).encode() + b"\n"
        return b'{"took": %f, ' % clock.stop() + received[1:]

    def kill(self) -> None:
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.answers)
        with suppress(BrokenPipeError):
            self.requests.close()


class Cleaner:
    """Puts the sandbox back as it was when the source had been loaded."""

    def __init__(self, is_own_sandbox: bool) -> None:
        """Before the source is loaded."""
        self.is_own_sandbox = is_own_sandbox
        self.folders = [WORKSPACE, *map(Path, ["/tmp", "/dev/shm"] if is_own_sandbox else [])]
        self.kept = self.listing()

    def note_loaded(self) -> None:
        made = self.listing() - self.kept
        self.kept |= made
        self.given = [*made, *(path for folder in (WORKSPACE, *made) for path in folder.rglob("*"))]
        self.times = self.change_times()

    def listing(self) -> set[Path]:
        return {path for folder in self.folders for path in folder.iterdir()}

    def change_times(self) -> list[int] | None:
        with suppress(OSError):
            return [path.lstat().st_ctime_ns for path in self.given]
        return None

    def kill_other_processes(self) -> None:
        if self.is_own_sandbox:
            with suppress(OSError):
                os.kill(-1, signal.SIGKILL)  # all in the sandbox, but for this one and its shell

    def clear(self) -> None:
        for path in self.listing() - self.kept:
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        if self.listing() - self.kept or self.change_times() != self.times:
            sys.exit()  # the next call gets a new sandbox


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)

    def send(line: bytes) -> None:
        answers.write(line)
        answers.flush()

    send(b"ready\n")
    settings = json.loads(requests.readline())
    cleaner = Cleaner(settings["is_own_sandbox"])
    try:
        with time_limit(settings["seconds"]):
            module = load(settings["name"], settings["source"])
    except BaseException as error:
        send(json.dumps(fault(error, settings["name"])).encode() + b"\n")
        return
    cleaner.note_loaded()
    send(b"{}\n")
    child = None
    for line in requests:
        request = json.loads(line)
        child = child or Child(module, settings)
        send(b"{}\n" if "close" in request else child.ask(line, request["seconds"]))
        if "close" in request or "function" in request:
            child.kill()
            child = None
            if "close" in request:
                cleaner.kill_other_processes()
            cleaner.clear()
