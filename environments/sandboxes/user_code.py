"""Running the Python that users write, in sandboxes that stay warm."""

import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from environments.code import Code
from environments.common import jsondata, machine
from environments.common.caching import unlocked_cached_property
from environments.common.errors import InputError
from environments.sandboxes import toolkit
from environments.sandboxes.base import (
    MachineBusy,
    Opener,
    SandboxDied,
    SandboxError,
    TaskSetupError,
)
from environments.sandboxes.inside.clock import longest_wait
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.spec import SandboxSpec
from environments.sandboxes.task_setup import TaskSetup
from environments.storage.snapshots import overlay
from environments.tasks import Task

LOAD_SECONDS = 120

# Libraries download to the home folder. Under $PREFIX it is kept with the installed packages.
_KEPT_HOME = 'export HOME="$PREFIX/home" XDG_CACHE_HOME="$PREFIX/home/.cache"'

Message = dict[str, Any]


@dataclass
class UserCodeError(Exception):
    """The function raised, or its process died."""

    error: str
    refused: bool = False  # by a ValueError or a LookupError, which is how a tool says no
    message: str = ""  # of a refusal, where it explains itself
    file: str = ""
    line: int | None = None
    trace: str = ""
    is_value_error: bool = False  # which is how a class or an MCP server says no

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{place}: {self.error}"


class UserCodeTimeout(Exception):
    """The function passed its time limit."""


class UserCode:
    """The functions in one source. Each call runs in a fresh fork, and so sees no other."""

    def __init__(
        self, session: SandboxSession, code: Code, name: str, *, network: bool = False
    ) -> None:
        """`name` is the file that tracebacks show, where the code names none."""
        self.session, self.code, self.network = session, code, network
        self.name = code.file or name
        self.image: list[str] = []  # under Docker, the name and id of the last call's image
        self.seconds_used = 0.0  # by the last call, on the fair clock
        self.opener: Opener | None = None
        self.wants_constants = False  # of the code that a call runs, in place of its result
        self._key = f"{code.digest} {self.name} {network}"

    def call(
        self,
        function: str,
        arguments: Mapping[str, Any],
        seconds: float,
        *,
        seed: int | str = 0,
        records: Sequence[str] = (),
        keep: str = "",
        is_trainers: bool = False,
    ) -> tuple[Any, Any]:
        """What it returned, and the argument `keep` as it left it.

        Arguments named in `records` give their keys as attributes too. With `is_trainers`, it is a
        reward function for TRL or verl, and is called as they would call it.
        """
        request: Message = {"function": function, "arguments": arguments, "seed": seed}
        request |= {"records": records, "keep": keep, "is_trainers": is_trainers}
        request["wants_constants"] = self.wants_constants
        self._prepare()
        with self.session.turn(self.session.runtime.calling):
            sandbox, answer = self._first_answer(request, seconds)
            self._keep_warm(sandbox)
        return self._value_of(answer, seconds), answer["kept"]

    def _prepare(self) -> None:
        if not self.session.runtime.has_warm(self._key):
            self._setup.prepare()  # installing takes long, so it holds nobody's turn

    def _first_answer(self, request: Message, seconds: float) -> tuple[Sandbox, Message]:
        if warm := self.session.runtime.take_warm(self._key):
            self.session.sandboxes.add(warm)
            with suppress(SandboxDied):  # it may have gone while it waited
                return warm, self._ask(warm, request, seconds)
        try:
            sandbox = self._fresh()
            return sandbox, self._ask(sandbox, request, seconds)
        except SandboxDied as error:
            raise self._died() from error

    def _died(self) -> SandboxError:
        return SandboxError(f"The sandbox of {self.name} died, or gave too much.")

    def _ask(self, sandbox: Sandbox, request: Message, seconds: float) -> Message:
        self.image = sandbox.image
        line = json.dumps({**request, "seconds": seconds}).encode() + b"\n"
        try:
            answer: Message = jsondata.parse(sandbox.talk(line, longest_wait(seconds)).decode())
        except InputError as error:
            return {"error": f"its result is {error}", "refused": True}
        except BaseException:
            self.session.release(sandbox)
            raise
        return answer

    def _value_of(self, answer: Message, seconds: float) -> Any:
        self.seconds_used = answer.pop("took", 0)
        if answer.get("overran"):
            if answer.get("starved") and machine.is_overloaded():
                raise MachineBusy
            self.seconds_used = max(self.seconds_used, seconds)
            raise UserCodeTimeout
        if "error" in answer:
            raise self._raised(answer)
        return answer["value"]

    def _raised(self, answer: Message) -> UserCodeError:
        answer.setdefault("file", self.name)
        return UserCodeError(**answer)

    def _keep_warm(self, sandbox: Sandbox) -> None:
        self.session.sandboxes.discard(sandbox)
        self.session.runtime.keep_warm(self._key, sandbox)

    @unlocked_cached_property
    def _setup(self) -> TaskSetup:
        """Only a set-up script gets the files. Without one, editing them installs nothing again."""
        code = self.code
        lines = [f"pip install --quiet {shlex.join(code.packages)}"] if code.packages else []
        if code.setup:
            lines += [_KEPT_HOME, 'mkdir -p "$HOME"', code.setup]
        task = Task(id=self.name[:100], prompt="-", files=code.include if code.setup else {})
        spec = SandboxSpec(setup="\n".join(lines), network=self.network)
        return TaskSetup(self.session, spec, task)

    def _fresh(self) -> Sandbox:
        code = self.code
        files = {} if code.setup else dict(code.include)
        if code.file:
            files[code.file] = code.source
        tree = overlay(self._setup.tree if code.setup else {}, self.session.store.put_files(files))
        sandbox = self._setup.open(tree, self.opener).sandbox
        script = sandbox.put_scratch(
            "serve.pyz", toolkit.script("serve", "reward_functions", "constants")
        )
        is_own = sandbox.channel.is_init  # so that no other program has files or processes there
        sandbox.become(f"{_KEPT_HOME if code.setup else ':'}; exec python3 {shlex.quote(script)}")
        load = {"name": self.name, "source": code.source, "cores": machine.count_cores()}
        answer = self._ask(sandbox, {**load, "is_own_sandbox": is_own}, LOAD_SECONDS)
        if "error" in answer:
            self.session.release(sandbox)
            raised = self._raised(answer)
            message = f"The code does not load: {raised}"
            if raised.error.startswith("ModuleNotFoundError"):
                message += ". List your own modules under “include”, and others under “packages”."
            raise TaskSetupError(message, trace=raised.trace)
        return sandbox


class UserObject(UserCode):
    """An instance of a user's class. It has a sandbox to itself until it is closed."""

    _sandbox: Sandbox | None = None
    _place: ExitStack | None = None

    def create(
        self, class_name: str, seconds: float, seed: int | str, most: int | None = None
    ) -> list[str]:
        """Returns the names of its methods. It waits while `most` instances are open."""
        self._prepare()
        if most:
            places = self.session.runtime.semaphore(self._key, most)
            self._place = self.session.until_closed(self.session.turn(places))
        self._sandbox, answer = self._first_answer({"class": class_name, "seed": seed}, seconds)
        return list(self._value_of(answer, seconds))

    def call_method(self, name: str, arguments: Mapping[str, Any], seconds: float) -> Any:
        """The arguments go by position, so the method may name them as it likes."""
        assert self._sandbox is not None
        request = {"method": name, "arguments": arguments, "records": ["task"]}
        try:
            return self._value_of(self._ask(self._sandbox, request, seconds), seconds)
        except SandboxDied as error:
            self._sandbox = None
            raise self._died() from error

    def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox and not sandbox.is_closed:
            with suppress(SandboxDied):
                self._ask(sandbox, {"close": True}, 5)
                self._keep_warm(sandbox)
        if self._place:
            self._place.close()


class JoinedObject(UserObject):
    """One in the network of an episode's services. No other episode can use its sandbox."""

    def __init__(self, session: SandboxSession, code: Code, name: str, opener: Opener) -> None:
        super().__init__(session, code, name)
        self.opener, self._key = opener, f"joined {self._key}"
        self._setup.needs_docker = True

    def _keep_warm(self, sandbox: Sandbox) -> None:
        self.session.release(sandbox)
