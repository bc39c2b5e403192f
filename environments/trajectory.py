"""What happened in a rollout: its ordered steps, and why it stopped."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

from environments.common.errors import ErrorKind
from environments.reasoning import split_reasoning


class Stop(StrEnum):
    FINISHED = "finished"
    TOKEN_LIMIT = "token_limit"
    TURN_LIMIT = "turn_limit"
    TIME_LIMIT = "time_limit"
    REFUSED = "refused"
    CRASHED = "crashed"  # an agent's own program failed, which its model can cause
    ERROR = "error"  # not the policy's doing: the rollout cannot be scored


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the policy wrote them, which need not be JSON


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    content: str
    error: bool = False  # the call was wrong, or met a limit. A command may fail without that
    status: int | None = None  # a command's exit status
    trace: str = ""  # of a user's tool that raised: for the designer, never for the policy

    def answering(self, call_id: str) -> "ToolResult":
        return ToolResult(call_id, self.content, self.error, self.status, self.trace)

    def plain(self) -> dict[str, Any]:
        data = {"call_id": self.call_id, "content": self.content, "error": self.error}
        if self.trace:
            data["trace"] = self.trace
        return data if self.status is None else {**data, "status": self.status}


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class ImportedScore(NamedTuple):
    """What another tool's grader gave."""

    value: float | None
    explanation: str = ""
    answer: str = ""


@dataclass(frozen=True)
class Origin:
    """Of an imported rollout: what it was told, in place of its harness and task, and earned."""

    system: str
    prompt: str  # empty where the agent spoke first
    tools: Sequence[ToolSpec] = ()
    scores: Mapping[str, ImportedScore] = field(default_factory=dict)


@dataclass(frozen=True)
class Opening:
    """What the harness's `env` and MCP servers gave at the start of an episode, or an agent."""

    observation: str = ""
    tools: Sequence[ToolSpec] = ()
    played_by: str = ""  # a digest of the `env`'s code and of the task, as they then were
    agent: str = ""  # the name of one with its own loop. Then `tools` are its own, and all it has

    def plain(self) -> dict[str, Any]:
        return {**vars(self), "tools": [vars(tool) for tool in self.tools]}

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "tools": [ToolSpec(**tool) for tool in data["tools"]]})


@dataclass
class Step:
    """One policy turn, with what came back: tool results, or the user's next message."""

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    user: str | None = None
    stop: Stop | None = None  # set where this turn ends the rollout whatever else it holds
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    provider: dict[str, Any] = field(default_factory=dict)  # finish reason, model name and so on
    before: str | None = None  # the snapshots on either side of it
    after: str | None = None
    submitted: str | None = None  # the answer, where it called `submit`
    dropped: int | None = None  # the model no longer saw the tool output of steps 1 to this
    tool_seconds: float | None = None
    user_tokens: int | None = None  # that the user simulator spent on its reply
    user_leaves: bool | None = None  # the user said goodbye, and will not answer again
    verdict: dict[str, Any] | None = None  # of tests that ran in the agent's own sandbox
    stage_verdict: dict[str, Any] | None = None  # of the task's stage that ended here
    stage_end: str | None = None  # the snapshot before its tests ran, and the next stage began
    next_stage_start: str | None = None  # that stage's first snapshot, where `after` may be later
    system: str | None = None  # what the system said after it, in an imported rollout
    offered_tools_only: bool | None = (
        None  # a model wrote it, so no replay may do more than it could
    )

    opening: dict[str, Any] | None = None  # on the first step: an `Opening`, as JSON data
    reward: float | None = None  # that the harness's `env` gave for it
    rewards: dict[str, float] | None = None  # by name, where it gave several
    ends: bool | None = None  # the `env` or a tool ended the episode here
    no_reply: bool | None = None  # the policy stopped without a turn, so the `env` hears nothing
    notice: str | None = None  # for people, and never for the policy

    # Of an agent with its own loop, whose steps are rebuilt from its calls to the model.
    thread: int | None = None  # from 1: a sub-agent, or another conversation beside the main one
    discarded: bool | None = None  # the agent sent the request again, and did not use this reply
    rewritten: bool | None = None  # its request held a shortened or changed history
    requests: list[dict[str, Any]] | None = None  # see `RequestLog`. Failed ones are among them
    agent_output: str | None = None  # on the last step: the end of what its program printed
    files: dict[str, Any] | None = None  # to play it again: put in place, and no call is run

    @property
    def is_main(self) -> bool:
        """Whether it belongs to the one conversation that leads to the final reply."""
        return not (self.thread or self.discarded)

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0) + (self.user_tokens or 0)

    @property
    def characters(self) -> int:
        """All that the policy wrote."""
        calls = sum(len(call.arguments) for call in self.tool_calls)
        return len(self.content) + len(self.reasoning) + calls

    def plain(self) -> dict[str, Any]:
        """As JSON data, without the empty fields."""
        data = {key: value for key, value in vars(self).items() if value is not None}
        if self.tool_calls:
            data["tool_calls"] = [vars(call) for call in self.tool_calls]
        if self.results:
            data["results"] = [result.plain() for result in self.results]
        for key in ("tool_calls", "results", "provider", "verdict"):
            if not data.get(key, True):
                del data[key]
        return data

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Self:
        step = cls(**data)
        step.tool_calls = [ToolCall(**call) for call in data.get("tool_calls", [])]
        step.results = [ToolResult(**result) for result in data.get("results", [])]
        step.stop = Stop(step.stop) if step.stop else None
        return step

    def calls(self) -> Iterator[tuple[ToolCall, ToolResult | None]]:
        """Each call with its result. Some servers use an id twice."""
        unclaimed = list(self.results)
        for call in self.tool_calls:
            result = next((each for each in unclaimed if each.call_id == call.id), None)
            if result:
                unclaimed.remove(result)
            yield call, result

    def forget_rewards(self) -> None:
        """Before it is played again."""
        self.reward = self.rewards = self.ends = self.stage_verdict = self.stage_end = None
        self.next_stage_start = None

    def add_rewards(self, reward: float | None, by_name: Mapping[str, float] | None) -> None:
        if reward is not None:
            self.reward = (self.reward or 0.0) + reward
        if by_name:
            known = self.rewards or {}
            self.rewards = known | {name: known.get(name, 0.0) + r for name, r in by_name.items()}

    def said_and_thought(self) -> tuple[str, str]:
        """The visible text, and all the reasoning, whether it came apart or in the text."""
        said, thought = split_reasoning(self.content)
        return said, "\n\n".join(filter(None, [self.reasoning.strip(), thought]))


def without_verdicts(step: Mapping[str, Any]) -> dict[str, Any]:
    """A step as JSON data, for someone who must not learn what the tests or the `env` gave."""
    hidden = ("verdict", "stage_verdict", "reward", "rewards")
    return {key: value for key, value in step.items() if key not in hidden}


@dataclass
class Trajectory:
    system: str
    prompt: str
    steps: list[Step] = field(default_factory=list)
    stop: Stop = Stop.FINISHED
    error: str = ""
    tools: Sequence[ToolSpec] = ()
    prompt_messages: Sequence[dict[str, Any]] = ()  # where `prompt` has earlier turns or images
    opening: Opening | None = None  # `prompt` and `tools` hold it already
    calls_in_text: bool = False  # for a model without tool calls of its own
    dropped: int = 0  # what the next step's `dropped` will be
    scores: Mapping[str, ImportedScore] = field(default_factory=dict)  # that it was imported with
    error_kind: ErrorKind = ErrorKind.OTHER
    error_trace: str = ""  # the traceback, where the user's code raised
    error_output: str = ""  # of an agent that ended before it had a step

    @cached_property
    def reply(self) -> str:
        """The final reply of a finished trajectory. It never includes reasoning."""
        last = self.final_step
        return (last.submitted or last.said_and_thought()[0]) if last else ""

    @property
    def main_steps(self) -> list[Step]:
        return [step for step in self.steps if step.is_main]

    @property
    def final_step(self) -> Step | None:
        """The last of the main conversation. A sub-agent or a side call may end after it."""
        return next((step for step in reversed(self.steps) if step.is_main), None)

    def calls(self) -> Iterator[tuple[int, ToolCall, ToolResult | None]]:
        """Each call that was made, with its step's number and its result."""
        for number, step in enumerate(self.steps, 1):
            if not step.discarded:
                for call, result in step.calls():
                    yield number, call, result
