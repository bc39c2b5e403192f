"""The episode loop. Every policy acts through it."""

import asyncio
import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from environments.common.errors import InputError, RolloutError
from environments.common.text import quoted
from environments.episodes import stages
from environments.episodes.env import Env
from environments.episodes.simulator import UserSimulator
from environments.formats.messages import prompts, text_calls
from environments.formats.messages.chat import keep_to_offered_tools, restore_tool_names
from environments.formats.messages.unparsed_calls import find_unparsed_call
from environments.formats.tool_schemas import sendable_names
from environments.harness import Harness
from environments.policies.base import ContextFull, EpisodeSpec, Policy, PolicyError
from environments.sandboxes.runtime import SandboxSession
from environments.tasks import Task
from environments.tools.arguments import parse_arguments
from environments.trajectory import (
    Opening,
    Origin,
    Step,
    Stop,
    ToolCall,
    ToolResult,
    ToolSpec,
    Trajectory,
)

Result = TypeVar("Result")

CHARS_PER_TOKEN = 4  # for what the server has not counted yet

NOT_AS_RECORDED = "The environment answered otherwise than in the recording, which has"
_NO_SUCH_TOOL = "Error: there is no tool “"
_THREADS = ThreadPoolExecutor(4096, "sandbox")  # they are made as needed, and mostly wait


async def run_in_thread(
    owner: SandboxSession | Env, function: Callable[..., Result], *arguments: Any
) -> Result:
    """Run `function` in a thread. Cancelling aborts `owner`, and waits for it to let go."""
    future = asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        owner.abort()
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([future], timeout=5)
        raise


def needs_sandbox_env(episode: EpisodeSpec, harness: Harness) -> bool:
    reference = episode.task.reference
    calls = (
        call
        for step in episode.recording
        if not step.offered_tools_only
        for call in step.tool_calls
    )
    return bool(
        harness.uses_sandbox_env
        or episode.task.uses_sandbox_env
        or (reference and (reference.files or reference.patch or reference.script))
        or any(call.name == "put_files" for call in calls)
        or any(step.files for step in episode.recording)
        or episode.needs_workspace
    )


def initial_trajectory(
    harness: Harness,
    task: Task,
    steps: Sequence[Step] = (),
    origin: Origin | None = None,
    opening: Opening | None = None,
) -> Trajectory:
    """A trajectory with all that the model is told before it acts.

    By default, `opening` is the one that the first of `steps` holds.
    """
    if opening is None and steps and steps[0].opening:
        opening = Opening.from_plain(steps[0].opening)
    trajectory = Trajectory(harness.system_for(task), task.prompt_text, list(steps))
    trajectory.tools = harness.tools_for(task, opening.tools if opening else ())
    trajectory.calls_in_text = harness.tool_calls == "text" and bool(trajectory.tools)
    trajectory.opening = opening
    if opening and opening.agent:
        trajectory.tools, trajectory.calls_in_text = opening.tools, False
    messages = task.messages
    if opening and opening.observation:
        messages = prompts.followed_by(messages, opening.observation)
        trajectory.prompt = prompts.as_one_text(messages)
    if origin:
        trajectory.system, trajectory.prompt = origin.system, origin.prompt
        trajectory.tools, trajectory.scores = origin.tools or trajectory.tools, origin.scores
    is_plain = len(messages) == 1 and isinstance(messages[0]["content"], str)
    if not is_plain and (not origin or origin.prompt == task.prompt_text):
        trajectory.prompt_messages = messages
    trajectory.dropped = max((step.dropped or 0 for step in steps), default=0)
    return trajectory


async def run_episode(
    episode: EpisodeSpec,
    harness: Harness,
    policy: Policy,
    *,
    env: Env | None = None,
    simulator: UserSimulator | None = None,
    on_step: Callable[[int, Step], None] | None = None,
) -> Trajectory:
    """Let `policy` act until it answers or meets a limit. Steps are numbered from 1.

    Without `env` the episode is a plain conversation, which needs no thread.
    A policy, simulator or sandbox that cannot be had ends the trajectory with `Stop.ERROR`.
    `PolicyUnusable` is left to the caller, since it concerns every other episode too.
    """
    loop = _EpisodeLoop(episode, harness, policy, env, simulator)
    try:
        await loop.reset()
        stop = None
        while not stop:
            step = await loop.next_step()
            loop.add(step)
            try:
                stop = await loop.carry_out(step)
            finally:
                if on_step:
                    on_step(len(loop.steps), step)
        loop.trajectory.stop = stop
    except RolloutError as error:
        loop.trajectory.stop, loop.trajectory.error = Stop.ERROR, str(error)
        loop.trajectory.error_kind, loop.trajectory.error_trace = error.kind, error.trace
    return loop.trajectory


class _EpisodeLoop:
    def __init__(
        self,
        episode: EpisodeSpec,
        harness: Harness,
        policy: Policy,
        env: Env | None,
        simulator: UserSimulator | None,
    ) -> None:
        self.episode, self.harness, self.policy = episode, harness, policy
        self.env, self.simulator = env, simulator
        self._begin(None)

    def _begin(self, opening: Opening | None) -> None:
        episode = self.episode
        self.trajectory = initial_trajectory(
            self.harness, episode.task, episode.earlier, episode.origin, opening
        )
        self.steps = self.trajectory.steps

    async def reset(self) -> None:
        if self.env:
            opening = await run_in_thread(self.env, self.env.reset, self.episode.earlier)
            if opening:
                self._begin(opening)

    def add(self, step: Step) -> None:
        if self.trajectory.opening and not self.steps:
            step.opening = self.trajectory.opening.plain()
        self.steps.append(step)

    async def next_step(self) -> Step:
        if self.episode.first_action and len(self.steps) == len(self.episode.earlier):
            return replace(self.episode.first_action)
        is_full = self._seems_full()
        while not is_full or self._drop_old_output():
            try:
                step = await self.policy.act(self.episode, self.trajectory)
            except ContextFull as error:
                if not self.steps:  # the task alone is too long, which is no fault of the policy
                    raise PolicyError(str(error)) from error
                is_full = True
                continue
            if self.policy.is_model:
                step.dropped = self.trajectory.dropped or None
            is_written_out = self.policy.is_model or (
                self.episode.recording and not step.tool_calls
            )
            # Trainers get a task's own tools in its text, so a recording may call them there.
            is_trained_on = self.episode.task.tools and not self.policy.is_model
            if is_written_out and (self.trajectory.calls_in_text or is_trained_on):
                text_calls.parse_calls(step, len(self.steps) + 1)
                step.user = None if step.tool_calls else step.user  # that was their results
            if step.tool_calls:
                restore_tool_names(step, self.trajectory.tools)
            if self.policy.is_model or "text" in step.provider:
                keep_to_offered_tools(step)
            return step
        return Step(stop=Stop.TOKEN_LIMIT, provider={"finish_reason": "context_full"})

    def _seems_full(self) -> bool:
        if not (self.harness.context_tokens and self.steps and self.policy.is_model):
            return False
        last = self.steps[-1]
        new = sum(len(result.content) for result in last.results) + len(last.user or "")
        used = (last.input_tokens or 0) + (last.output_tokens or 0) + new / CHARS_PER_TOKEN
        return used > self.harness.context_tokens

    def _drop_old_output(self) -> bool:
        """Drop the older half of the tool output that is still shown. The newest always stays."""
        shown = [n for n, step in enumerate(self.steps[:-1], 1) if step.results]
        shown = [number for number in shown if number > self.trajectory.dropped]
        if self.harness.on_overflow == "stop" or not shown:
            return False
        self.trajectory.dropped = shown[(len(shown) - 1) // 2]
        return True

    async def carry_out(self, step: Step) -> Stop | None:
        """Give the step its results or the user's answer. The stop, if the episode ends here."""
        env, policy = self.env, self.policy
        is_cut_off = step.stop not in (None, Stop.FINISHED)
        if not is_cut_off:
            self._refuse_unparsed_call(step)
        if is_cut_off:
            if env:
                step.before = step.after = env.snapshot
        else:
            await self._act(step)
        policy.review(step)
        # An agent's recorded answer ends nothing, since its side conversations may follow.
        has_ended = (step.submitted is not None and step.files is None) or step.ends
        stop = step.stop or (Stop.FINISHED if has_ended else None)
        if step.stop == Stop.FINISHED and not has_ended:
            stop = self.episode.recorded_stop or stop
        if stop == Stop.ERROR:
            raise PolicyError("The rollout that it repeats was never played to the end.")
        if not (stop or step.tool_calls or step.user is not None):
            if self.simulator and step.said_and_thought()[0].strip():
                await self.simulator.answer(self.episode, self.steps)
            stop = Stop.FINISHED if step.user is None else None
        stop = stop or self._limit()
        if stop and env:
            await run_in_thread(env, env.close, step)
        return stop

    async def _act(self, step: Step) -> None:
        env, recorded = self.env, step.user
        own_tools = self.episode.own_tools or self.policy.own_tools
        if step.offered_tools_only:
            own_tools = ()
        declared = {call.name for call in step.tool_calls if self._is_declared(call, own_tools)}
        task = self.episode.task
        is_run_here = self.harness.uses_sandbox_env or task.mcp_servers or not step.results
        if env and (is_run_here or step.files is not None):
            await run_in_thread(env, env.step, step, self._seconds_left(), own_tools)
        elif not declared and step.files is None:
            step.results = _results_without_tools(step)
        if declared and step.files is None:
            step.ends = True
            results = zip(step.tool_calls, step.results, strict=False)
            step.results = [result for call, result in results if call.name not in declared]
        if self.harness.env and recorded and recorded.split() != (step.user or "").split():
            step.notice = f"{NOT_AS_RECORDED} {quoted(recorded, 300)}."

    def _is_declared(self, call: ToolCall, own_tools: Collection[str]) -> bool:
        """Whether nothing runs the call, so that it is the answer.

        Where no tool runs at all, a call under a wrong name is the answer too, and a wrong one.
        """
        task, opening = self.episode.task, self.trajectory.opening
        if not task.tools or self.episode.origin or call.name in own_tools:
            return False
        running = [*self.harness.tool_specs, *(opening.tools if opening else ())]
        if any(tool.name == call.name for tool in running):
            return False
        return not running or any(tool.name == call.name for tool in task.tools)

    def _refuse_unparsed_call(self, step: Step) -> None:
        if not self.policy.is_model or self.trajectory.calls_in_text:
            return
        if cause := describe_unparsed_call(step, self.trajectory.tools):
            if self.env:
                step.before = step.after = self.env.snapshot
            raise PolicyError(cause)

    def _seconds_left(self) -> float:
        """Waiting for a busy server, a sandbox or the simulator is not counted."""
        limit = self.episode.task.max_seconds or self.harness.max_seconds or math.inf
        left = limit - sum((step.seconds or 0) + (step.tool_seconds or 0) for step in self.steps)
        task = self.episode.task
        in_stage = stages.seconds_left(task, self.steps) if task.stages else None
        return left if in_stage is None else min(left, in_stage)

    def _limit(self) -> Stop | None:
        if self._seconds_left() <= 0:
            return Stop.TIME_LIMIT
        if sum(step.output_tokens or 0 for step in self.steps) >= (
            self.harness.max_tokens or math.inf
        ):
            return Stop.TOKEN_LIMIT
        if len(self.steps) >= self.harness.max_turns and not self.policy.has_own_end:
            return Stop.TURN_LIMIT
        return None


def describe_unparsed_call(step: Step, tools: Sequence[ToolSpec]) -> str:
    """A call that the server left in the text is not the policy's final answer."""
    if step.tool_calls or not tools or "finish_reason" not in step.provider:
        return ""
    offered = [tool.name for tool in tools]
    offered += sendable_names(offered).values()
    if found := find_unparsed_call(step.said_and_thought()[0], offered):
        return (
            f"The server left a tool call in the reply’s text, in the format of {found}. Start "
            "it with that model’s tool call parser (in vLLM, --enable-auto-tool-choice and "
            "--tool-call-parser), or set the harness’s tool calls to text."
        )
    return ""


def _results_without_tools(step: Step) -> list[ToolResult]:
    """A recording keeps the results that it got elsewhere. Any other call is refused.

    Chat messages cannot mark a result as an error, so a refusal of ours is known by its words.
    """
    results = [
        replace(result, error=True) if result.content.startswith(_NO_SUCH_TOOL) else result
        for result in step.results
    ]
    return results or [_refusal(call) for call in step.tool_calls]


def _refusal(call: ToolCall) -> ToolResult:
    try:
        parse_arguments(call, ())
    except InputError as error:
        return ToolResult(call.id, f"Error: {error}", error=True)
    raise AssertionError("no tool is offered")
