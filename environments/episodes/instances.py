"""The programs that hold an episode's state in memory: the harness's `env`, and its MCP servers.

No snapshot holds that state. To get back to a step, they start anew and the actions are replayed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import ValidationError

from environments.common import jsondata
from environments.common.errors import ErrorKind, InputError, RolloutError, explain_error
from environments.common.text import excerpt, make_storable, quoted
from environments.episodes.task_servers import TaskServerClient
from environments.harness import Harness
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.services import TaskMcpServer
from environments.sandboxes.user_code import (
    LOAD_SECONDS,
    UserCodeError,
    UserCodeTimeout,
    UserObject,
)
from environments.tasks import DeclaredTool, Task
from environments.tools.base import ToolOutput
from environments.tools.mcp import McpServer
from environments.trajectory import Opening, Step, ToolSpec

_NO_OBSERVATION = "[No output.]"

ToolOwner = UserObject | TaskServerClient


class Transition(NamedTuple):
    observation: str
    reward: float
    rewards: dict[str, float]  # by name, where there are several
    done: bool


def played_by(harness: Harness, task: Task) -> str:
    """Stands for all that decides what the harness's `env` does in this task."""
    assert harness.env is not None
    return jsondata.digest([harness.env.digest, harness.env.class_name, task.as_argument()])[:16]


class EpisodeInstances:
    def __init__(self, session: SandboxSession, harness: Harness, task: Task, seed: int) -> None:
        self.session, self.harness, self.task, self.seed = session, harness, task, seed
        self.env: UserObject | None = None
        self.tools: list[ToolSpec] = []
        self._objects: list[ToolOwner] = []
        self._needs_finish = False
        self._owners: dict[str, tuple[ToolOwner, str]] = {}  # by tool: who has it, and as what

    def start(self, own_client: Callable[[TaskMcpServer], TaskServerClient]) -> Opening:
        """`own_client` gives the client for a server that runs in the task's containers."""
        self.close()
        observation = self._start_env() if self.harness.env else ""
        for server in self.harness.mcp_servers:
            self._connect(server)
        for own in self.task.mcp_servers:
            if not self.task.is_own_server(own):
                self._connect(McpServer(**own.plain()))
                continue
            client = own_client(own)
            self._objects.append(client)
            with _blaming(f"The MCP server {quoted(own.name)}", LOAD_SECONDS, has_lines=False):
                client.connect()
                self._offer(client, client.call_method("tools", {}, LOAD_SECONDS), own.name)
        mark = played_by(self.harness, self.task) if self.env else ""
        return Opening(observation, self.tools, mark)

    def _connect(self, server: McpServer) -> None:
        told = server.connection(self.session.runtime.settings)
        client = UserObject(self.session, server.client, "mcp", network=bool(server.url))
        self._objects.append(client)
        with _blaming(f"The MCP server {quoted(server.name)}", LOAD_SECONDS, has_lines=False):
            client.create("McpClient", LOAD_SECONDS, self.seed)
            client.call_method("connect", {"server": told}, LOAD_SECONDS)
            self._offer(client, client.call_method("tools", {}, LOAD_SECONDS), server.name)

    def _start_env(self) -> str:
        spec = self.harness.env
        assert spec is not None
        self.env = env = UserObject(self.session, spec, "env.py", network=spec.network)
        self._objects.append(env)
        seconds = max(LOAD_SECONDS, self.harness.command_seconds)
        with _blaming("The environment", seconds):
            seed = f"{self.seed} {self.task.id}"  # of `random`
            methods = env.create(spec.class_name, seconds, seed, spec.max_concurrent)
            self._needs_finish = "finish" in methods
            arguments = {"task": self.task.as_argument(), "seed": self.seed}
            first = env.call_method("reset", arguments, seconds)
            if "tools" in methods and "call" in methods:
                self._offer(env, env.call_method("tools", {}, seconds), "env")
        is_gymnasiums = isinstance(first, list) and len(first) == 2 and isinstance(first[1], dict)
        return jsondata.as_text(first[0] if is_gymnasiums else first)

    def _offer(self, owner: ToolOwner, schemas: Any, prefix: str) -> None:
        """A tool whose name is taken gets its server's name in front."""
        if not isinstance(schemas, list):
            raise InputError("tools() should return a list of JSON schemas")
        for tool in map(DeclaredTool.model_validate, schemas):
            taken = {*self._owners, *(spec.name for spec in self.harness.tool_specs)}
            name = f"{prefix}_{tool.name}" if tool.name in taken else tool.name
            self._owners[name] = owner, tool.name
            self.tools.append(ToolSpec(name, tool.description, tool.parameters))

    def has_tool(self, name: str) -> bool:
        return name in self._owners

    def runs_in_sandbox(self, tool: str) -> bool:
        owner = self._owners[tool][0]
        return isinstance(owner, TaskServerClient) and owner.server.is_in_sandbox

    def act(self, step: Step, action: str) -> None:
        """Give a reply to the `env`, and note on the step what comes of it."""
        assert self.env is not None
        seconds = self.harness.command_seconds
        with _blaming("The environment", seconds):
            result = _transition(self.env.call_method("step", {"action": action}, seconds), "step")
        step.user = result.observation or (None if result.done else _NO_OBSERVATION)
        step.tool_seconds = round((step.tool_seconds or 0) + self.env.seconds_used, 4)
        self._note(step, result)

    def finish(self, step: Step) -> None:
        """The episode stops after `step`. An `env` that is not done may still give a reward."""
        if self.env and self._needs_finish:
            seconds, self._needs_finish = self.harness.command_seconds, False
            with _blaming("The environment", seconds):
                step.add_rewards(*_rewards(self.env.call_method("finish", {}, seconds), "finish"))

    def _note(self, step: Step, result: Transition) -> None:
        step.add_rewards(result.reward, result.rewards)
        if result.done:
            step.ends, self._needs_finish = True, False

    def call(self, step: Step, name: str, arguments: dict[str, Any]) -> ToolOutput:
        owner, own_name = self._owners[name]
        is_env, seconds = owner is self.env, self.harness.command_seconds
        culprit = "The environment" if is_env else f"The MCP server of {quoted(name)}"
        with _blaming(culprit, seconds, has_lines=is_env):
            try:
                value = owner.call_method("call", {"name": own_name, "args": arguments}, seconds)
            except UserCodeError as raised:
                if not raised.is_value_error:
                    raise
                return ToolOutput(f"Error: {raised.message}", True, seconds=owner.seconds_used)
            if is_env:
                result = _transition(value, "call")
                self._note(step, result)
                value = result.observation
        return ToolOutput(value, seconds=owner.seconds_used)

    def close(self) -> None:
        for each in self._objects:
            each.close()
        self.env, self.tools, self._objects, self._owners = None, [], [], {}


def _transition(value: Any, method: str) -> Transition:
    """Gym's four values and Gymnasium's five are read too."""
    if not (isinstance(value, list) and 3 <= len(value) <= 5):
        given = excerpt(jsondata.dump(value), 80)
        raise InputError(f"{method}() should return (observation, reward, done), and gave {given}")
    observation, reward, *flags = value
    flags = flags[:2] if len(value) == 5 else flags[:1]
    if not all(flag in (True, False, None) for flag in flags):
        raise InputError(f"{method}() gave a “done” that is neither true nor false")
    return Transition(jsondata.as_text(observation), *_rewards(reward, method), any(flags))


def _rewards(given: Any, method: str) -> tuple[float, dict[str, float]]:
    """The total, and each by its name if `given` is a dict."""
    by_name = given if isinstance(given, dict) else {}
    numbers = list(by_name.values()) if isinstance(given, dict) else [0 if given is None else given]
    if not all(isinstance(each, int | float) and abs(each) <= 1e6 for each in numbers):
        shown = excerpt(jsondata.dump(given), 80)
        raise InputError(f"{method}() gave the reward {shown}, which is no number within a million")
    return float(sum(numbers)), {name: float(each) for name, each in by_name.items()}


@contextmanager
def _blaming(culprit: str, seconds: float, *, has_lines: bool = True) -> Iterator[None]:
    """`has_lines` is false where the traceback would show only our own client."""
    try:
        yield
    except UserCodeError as raised:
        first, *others = raised.error.splitlines() or [""]
        cause = str(raised) if has_lines else " ".join([first, *others[-1:]])
        trace = raised.trace if has_lines else raised.error
        raise RolloutError(f"{culprit} broke: {cause}", ErrorKind.BROKEN_ENV, trace) from raised
    except UserCodeTimeout as error:
        message = f"{culprit} gave no answer in {seconds:g} s, the limit for a call."
        raise RolloutError(message, ErrorKind.BROKEN_ENV) from error
    except (InputError, ValidationError) as error:
        message = make_storable(f"{culprit} broke: {explain_error(error)}.")
        raise RolloutError(message, ErrorKind.BROKEN_ENV) from error


def first_difference(before: Sequence[Step], after: Sequence[Step], *, in_rewards: bool) -> str:
    """A sentence on where the same actions, played again, led to something else."""
    for number, (old, new) in enumerate(zip(before, after, strict=False), 1):
        pairs: list[tuple[Any, Any]] = [(old.user or "", new.user or "")]
        pairs += [(a.content, b.content) for a, b in zip(old.results, new.results, strict=False)]
        for first, second in pairs:
            if first != second:
                return f"Step {number} gave {quoted(first, 80)} then, and {quoted(second, 80)} now."
        if old.ends != new.ends:
            return f"Step {number} ended the episode {'then' if old.ends else 'now'} only."
        then, now = old.reward or 0, new.reward or 0
        if in_rewards and not math.isclose(then, now, abs_tol=1e-9):
            return f"Step {number} earned {then:g} then, and {now:g} now."
    return ""
