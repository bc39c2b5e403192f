"""Python that users write: tools, graders and task generators. It runs in warm sandboxes."""

import ast
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from environments.common import jsondata, machine
from environments.common.caching import unlocked_cached_property
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.sandboxes import toolkit
from environments.sandboxes.base import MachineBusy, SandboxDied, SandboxError, TaskSetupError
from environments.sandboxes.inside.clock import longest_wait
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.spec import SandboxSpec
from environments.sandboxes.task_setup import TaskSetup
from environments.tasks import Task

LOAD_SECONDS = 120


def parse_source(source: str) -> ast.Module:
    """Parsing runs nothing, so the web process may do it."""
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"line {error.lineno}: {error.msg}") from error
    except (RecursionError, MemoryError) as error:
        raise InputError("it is nested too deeply") from error


def check_parameters(source: str, function: str, allowed: Sequence[str]) -> list[str]:
    """The names that `function` takes, all of which must be `allowed`."""
    for node in reversed(parse_source(source).body):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            names = [each.arg for each in (*node.args.args, *node.args.kwonlyargs)]
            if unknown := [name for name in names if name not in allowed]:
                offered = ", ".join(allowed)
                raise InputError(f"line {node.lineno}: “{unknown[0]}” is none of {offered}")
            return names
    raise InputError(f"should define {function}({', '.join(allowed)})")


def _is_requirement(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9][^\n]{0,300}", text):
        raise ValueError(f"{quoted(text)} is not a package, such as numpy==2.1.0")
    return text


Packages = Annotated[
    list[Annotated[str, AfterValidator(_is_requirement)]],
    Field(max_length=100, description="For pip to install, once. Pin their versions."),
]


@dataclass
class UserCodeError(Exception):
    """The function raised, or its process died."""

    error: str
    refused: bool = False  # by a ValueError or a LookupError, which is how a tool says no
    message: str = ""  # of a refusal, where it explains itself
    line: int | None = None
    trace: str = ""

    def __str__(self) -> str:
        return f"line {self.line}: {self.error}" if self.line else self.error


class UserCodeTimeout(Exception):
    """The function passed its time limit."""


class UserCode:
    """The functions in one source. `name` is the file that tracebacks show."""

    def __init__(
        self, session: SandboxSession, name: str, source: str, packages: Sequence[str]
    ) -> None:
        self.session, self.name, self.source, self.packages = session, name, source, packages
        self.image: list[str] = []  # under Docker, the name and id of the last call's image
        self.seconds_used = 0.0  # by the last call, on the fair clock

    @unlocked_cached_property
    def _key(self) -> str:
        return jsondata.digest([self.name, self.source, self.packages])

    def call(
        self,
        function: str,
        arguments: Mapping[str, Any],
        seconds: float,
        *,
        seed: int | str = 0,
        records: Sequence[str] = (),
        keep: str = "",
    ) -> tuple[Any, Any]:
        """What it returned, and the argument `keep` as it left it.

        Arguments named in `records` give their keys as attributes too.
        """
        request: dict[str, Any] = {"name": self.name, "source": self.source, "function": function}
        request |= {"seconds": seconds, "cores": machine.count_cores(), "seed": seed}
        request |= {"records": records, "keep": keep, "arguments": arguments}
        answer = self._ask(json.dumps(request).encode() + b"\n", longest_wait(seconds))
        self.seconds_used = answer.pop("took", 0)
        if answer.get("overran"):
            if answer.get("starved") and machine.is_overloaded():
                raise MachineBusy
            self.seconds_used = max(self.seconds_used, seconds)
            raise UserCodeTimeout
        if "error" in answer:
            raised = UserCodeError(**{key: answer[key] for key in answer.keys() - {"load"}})
            raise (
                TaskSetupError(f"{self.name} does not load: {raised}")
                if "load" in answer
                else raised
            )
        return answer["value"], answer["kept"]

    def _ask(self, line: bytes, seconds: float) -> dict[str, Any]:
        session, seconds = self.session, seconds + LOAD_SECONDS
        if not session.runtime.has_warm(self._key):
            self._start.prepare()  # installing takes long, so it holds nobody's turn
        with session.turn(session.runtime.calling):
            if warm := session.runtime.take_warm(self._key):
                with suppress(SandboxDied):  # it may have gone while it waited
                    return self._through(warm, line, seconds)
            try:
                return self._through(self._fresh(), line, seconds)
            except SandboxDied as error:
                cause = f"The sandbox of {self.name} died, or gave too much."
                raise SandboxError(cause) from error

    def _through(self, sandbox: Sandbox, line: bytes, seconds: float) -> dict[str, Any]:
        self.session.sandboxes.add(sandbox)
        self.image = sandbox.image
        try:
            answer: dict[str, Any] = jsondata.parse(sandbox.talk(line, seconds).decode())
        except InputError as error:
            answer = {"error": f"its result is {error}", "refused": True}
        except BaseException:
            self.session.release(sandbox)
            raise
        self.session.sandboxes.discard(sandbox)
        self.session.runtime.keep_warm(self._key, sandbox)
        return answer

    @unlocked_cached_property
    def _start(self) -> TaskSetup:
        setup = f"pip install --quiet {shlex.join(self.packages)}" if self.packages else ""
        return TaskSetup(
            self.session, SandboxSpec(setup=setup), Task(id=self.name[:100], prompt="-")
        )

    def _fresh(self) -> Sandbox:
        sandbox = self._start.open({}).sandbox
        script = sandbox.put_scratch("serve.pyz", toolkit.script("serve"))
        writable = [sandbox.workdir, *(["/tmp", "/dev/shm"] if sandbox.channel.is_init else [])]
        sandbox.become(f"exec python3 {shlex.join([script, *writable])}")
        return sandbox
