"""The child process that reads a folder and scores for `load`. Its end is webapp/cli/engine.py."""

import json
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

from rewardlab.client import RewardlabError

STOP_SECONDS = 10

_engines = weakref.WeakSet["EngineProcess"]()


class _EngineDied(Exception):
    pass


class EngineProcess:
    """It starts when it is needed: at first, after a crash, in a fork, and once it is unpickled.

    Calls from several threads take turns.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self._child: _Child | None = None
        self._lock = threading.Lock()
        _engines.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return EngineProcess, (self.settings,)

    @property
    def pid(self) -> int | None:
        return self._child.process.pid if self._child else None

    def call(self, method: str, **arguments: Any) -> Any:
        request = _encode(method, arguments)
        with self._lock:
            try:
                return self._ask(request)
            except _EngineDied:
                pass  # it stores nothing, so a new one may be asked the same
            try:
                return self._ask(request)
            except _EngineDied as error:
                raise RewardlabError(f"The engine ended twice in a row, {error}.") from None

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _ask(self, request: bytes) -> Any:
        try:
            answer = (self._child or self._start()).ask(request)
        except BaseException:  # after Ctrl-C too, or the next call would get this one's answer
            self._stop()
            raise
        return _result_of(answer)

    def _start(self) -> "_Child":
        self._child = _Child()
        digest = _result_of(self._child.ask(_encode("open", self.settings)))
        self.settings["digest"] = digest  # so that a later one refuses a folder that was edited
        return self._child

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def _after_fork(self) -> None:
        child, self._child, self._lock = self._child, None, threading.Lock()
        if child:
            child.disown()


class _Child:
    """One process. It ends when its input closes, or its parent is gone."""

    def __init__(self) -> None:
        main = Path(__file__).with_name("__main__.py")
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(main), "--engine"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,  # a buffer has a lock, which a fork could inherit while it is held
            start_new_session=True,  # Ctrl-C in a notebook is not meant for it
        )
        self.stop = weakref.finalize(self, _stop, self.process)

    def ask(self, request: bytes) -> dict[str, Any]:
        assert self.process.stdin
        assert self.process.stdout
        unsent, pieces = memoryview(request), [b""]
        try:
            while unsent:
                unsent = unsent[self.process.stdin.write(unsent) :]
            while not pieces[-1].endswith(b"\n"):
                pieces.append(self.process.stdout.read(1 << 16))
                if not pieces[-1]:
                    raise BrokenPipeError
        except BrokenPipeError:
            raise _EngineDied(f"with exit status {self.process.wait()}") from None
        return dict(json.loads(b"".join(pieces)))

    def disown(self) -> None:
        """In a fork. The process stays its parent's."""
        self.stop.detach()
        _close_pipes(self.process)
        self.process.returncode = 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    _close_pipes(process)
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _close_pipes(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout)):
        pipe.close()


def _encode(method: str, arguments: dict[str, Any]) -> bytes:
    return json.dumps({"method": method, "arguments": arguments}, default=_plain).encode() + b"\n"


def _plain(value: Any) -> Any:
    """Of a value from numpy or torch, or any other that JSON lacks."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _result_of(answer: dict[str, Any]) -> Any:
    if "error" in answer:
        raise RewardlabError(answer["error"])
    return answer["result"]


def _after_fork() -> None:
    for engine in _engines:
        engine._after_fork()


if hasattr(os, "register_at_fork"):  # Windows can still use `connect`
    os.register_at_fork(after_in_child=_after_fork)
