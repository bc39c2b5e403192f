"""What a trainer sends, and the steps that it stands for."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.files import FileChanges, plain_files
from environments.common.text import quoted
from environments.formats.attempts import GivenTaskId
from environments.formats.messages import chat
from environments.harness import Harness
from environments.policies.model import Sampling
from environments.policies.reference import step_of
from environments.tasks import Action
from environments.trajectory import Step, Stop, ToolCall, ToolResult, Trajectory
from rewards.training import (
    NOT_THE_POLICY,
    Digest,
    GroupName,
    Seed,
    Tokens,
    TrainerAttempt,
    Truncated,
    read_calls,
)
from webapp.catalog.versions import Conflict
from webapp.runs.launch.launching import MAX_IN_GROUP

MAX_ATTEMPTS = 10_000
SPEAK = "message_user"
"""The tool that the client adds where a user answers, since TRL goes on only after a call."""

StepNumber = Annotated[
    int | None, Field(ge=0, le=10**9, description="Of the training. Empty: it is counted.")
]
GroupSize = Annotated[
    int | None, Field(ge=1, le=MAX_IN_GROUP, description="A group that has so many is full.")
]
Trains = Annotated[
    bool,
    Field(description="Held-out tasks are refused unless this is false, for an evaluation."),
]
RequestId = Annotated[str, Field(max_length=200)]


class TrainerBatch(Config):
    attempts: list[TrainerAttempt] = Field(min_length=1, max_length=MAX_ATTEMPTS)
    step: StepNumber = None
    group_size: GroupSize = None
    trains: Trains = True
    request_id: RequestId = Field(
        "", description="A repeat gets the first answer. Empty: every request is a new one."
    )


class GatewayTerms(Config):
    connection: int | None = Field(None, description="By default, the project's only one.")
    model: str = Field("", max_length=200, description="Empty: the connection's.")
    sampling: Sampling = Field(Sampling(), description="What is set here replaces the agent's own.")
    token_ids: bool = Field(False, description="Ask the server for token ids and logprobs.")
    agent: str = Field("agent", min_length=1, max_length=100, description="Its name, to show.")


class FinishRequest(Config):
    answer: str = Field("", description="Empty: the model's last reply.")
    files: FileChanges | None = Field(None, description="That the agent wrote. Null deletes one.")
    patch: str | None = Field(None, description="Or its changes, as `git diff` gives them.")
    crash: str = Field("", max_length=2000, description="Why the agent failed, if it did.")

    @property
    def has_changes(self) -> bool:
        return self.files is not None or self.patch is not None

    def as_step(self) -> Step:
        step = Step(self.answer, stop=Stop.FINISHED, notice=self.crash or None)
        if self.files or self.patch:
            changes = {"files": plain_files(self.files or {}), "patch": self.patch or ""}
            step.tool_calls = [ToolCall("changes", "put_files", jsondata.dump(changes))]
        return step


class ResetRequest(Config):
    task: GivenTaskId
    digest: Digest = ""
    step: StepNumber = None
    group: GroupName = ""
    group_size: GroupSize = None
    trains: Trains = True
    seed: Seed = Field(
        None, description="For set-up scripts and tools. Empty: one is drawn for its group."
    )
    deferred: bool = Field(False, description="It is not scored until it is sent in a batch.")
    by_call: bool = Field(
        False,
        description="Each step is one call of a turn, as TRL makes them. It is deferred, and its "
        "turns are read from the messages that come with it in the batch.",
    )
    gateway: GatewayTerms | None = Field(
        None, description="With it, an agent of your own plays the episode through the gateway."
    )
    request_id: RequestId = Field("", description="A repeat gets the same episode.")

    @field_validator("gateway", mode="before")
    @classmethod
    def _may_be_true(cls, gateway: Any) -> Any:
        return ({} if gateway else None) if isinstance(gateway, bool) else gateway

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if self.gateway and self.by_call:
            raise ValueError("has both “gateway” and “by_call”; keep one")
        return self

    @property
    def is_deferred(self) -> bool:
        return self.deferred or self.by_call


class StepRequest(Action):
    """One turn: `message`, or else `say` and a `tool` with its `arguments`."""

    message: dict[str, Any] | None = Field(None, description="The assistant's chat message.")
    number: int | None = Field(
        None, ge=1, le=10**9, description="From 1. With it, a repeat is not carried out again."
    )
    ends: bool = Field(False, description="Makes it the last, whatever it holds.")
    tokens: Tokens = None
    truncated: Truncated = False

    @model_validator(mode="after")
    def _is_one_form(self) -> Self:
        if self.message is not None and (self.say or self.tool):
            raise ValueError("has both “message” and “say” or “tool”; keep one")
        if self.message is not None and (
            self.message.get("role") in NOT_THE_POLICY
            or not {"content", "tool_calls"} & {*self.message}
        ):
            raise ValueError("“message” should be the assistant’s, with “content” or “tool_calls”")
        if self.arguments and not self.tool:
            raise ValueError("has “arguments” and no “tool”")
        return self

    def as_step(self, number: int, harness: Harness) -> Step:
        step = step_of(self, number) if self.message is None else chat.assistant_step(self.message)
        read_calls(step, number, harness)
        step.output_tokens = self.tokens
        last = Stop.FINISHED if self.ends else None
        step.stop = Stop.TOKEN_LIMIT if self.truncated else step.stop or last
        return step


def reused_id_error(request: str) -> Conflict:
    return Conflict(f"The request_id {quoted(request)} was used for another request.")


def regroup_into_turns(played: Trajectory, turns: Sequence[Step], harness: Harness) -> Trajectory:
    """An episode that was played call by call, as the turns that the trainer's model took.

    The words are the trainer's. Results and snapshots are ours, and nothing is run again.
    """
    waiting, steps = deque(played.steps), list[Step]()
    is_closing = waiting[-1].stop and (harness.env or not waiting[-1].characters)
    closing = waiting.pop() if is_closing else None
    snapshot = played.steps[0].before
    for turn in turns:
        step = _retold_turn(turn, waiting, snapshot)
        steps.append(step)
        snapshot = step.after
        if not (waiting or closing):
            break  # the episode ended by itself here, and what the model went on to say is no part
    if waiting:
        raise InputError("its messages lack a call that was made in the episode")
    stop, verdict = played.stop, played.steps[-1].verdict
    if closing and (steps[-1].stop or steps[-1].tool_calls):  # the trainer cut it short
        stop = Stop.TURN_LIMIT if len(steps) >= harness.max_turns else Stop.TOKEN_LIMIT
    if len(steps) > harness.max_turns:
        steps, stop, closing = steps[: harness.max_turns], Stop.TURN_LIMIT, None
        if verdict and steps[-1].after != snapshot:
            verdict = {"tests": verdict["tests"], "failed": "It went on past the turn limit."}
    if closing and closing.reward is not None:  # the final reply went to the environment too
        steps[-1].user, steps[-1].ends = closing.user, closing.ends
        steps[-1].add_rewards(closing.reward, closing.rewards)
    steps[0].opening = played.steps[0].opening
    steps[-1].verdict = verdict
    return replace(played, steps=steps, stop=stop)


def _retold_turn(turn: Step, waiting: deque[Step], snapshot: str | None) -> Step:
    step = replace(turn, tool_calls=[], results=[], user=None, before=snapshot, after=snapshot)
    for call, seen in turn.calls():
        if not (waiting and _is_same(call, waiting[0])):  # the trainer refused it
            step.tool_calls.append(call)
            step.results += [ToolResult(call.id, seen.content, error=True)] if seen else []
            continue
        done = waiting.popleft()
        step.after, step.submitted, step.ends = done.after, done.submitted, done.ends
        step.add_rewards(done.reward, done.rewards)
        step.stage_verdict = done.stage_verdict or step.stage_verdict
        if done.stage_end:
            step.stage_end, step.next_stage_start = done.stage_end, done.after
        step.tool_seconds = (step.tool_seconds or 0) + (done.tool_seconds or 0) or None
        if done.tool_calls:
            step.tool_calls.append(call)
            step.results += [replace(result, call_id=call.id) for result in done.results]
        else:
            step.content = f"{step.content}\n\n{done.content}".strip()
            step.user, step.user_tokens = done.user, done.user_tokens
    return step


def _is_same(call: ToolCall, done: Step) -> bool:
    given = jsondata.parse_or(call.arguments or "{}", None)
    if not done.tool_calls:
        return call.name == SPEAK and given == {"text": done.content}
    made = done.tool_calls[0]
    return call.name == made.name and given == jsondata.parse_or(made.arguments, None)
