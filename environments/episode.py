"""The episode loop. Every policy acts through it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from environments import jsondata
from environments.errors import InputError
from environments.harness import Harness
from environments.policies.base import Episode, Policy, PolicyError
from environments.text import quoted, storable
from environments.trajectory import Step, Stop, ToolCall, ToolResult, Trajectory

Tool = Callable[[dict[str, Any]], Awaitable[str]]


async def run_episode(
    episode: Episode,
    harness: Harness,
    policy: Policy,
    *,
    tools: Mapping[str, Tool] | None = None,
    on_step: Callable[[int, Step], None] | None = None,
) -> Trajectory:
    """Let `policy` act until it answers or meets a limit. Steps are numbered from 1.

    A policy that cannot be reached ends the trajectory with `Stop.ERROR`. `PolicyUnusable` is
    left to the caller, since it concerns every other episode too.
    """
    trajectory = Trajectory(harness.system, episode.task.prompt, stop=Stop.TURN_LIMIT)
    turns = len(episode.recording) or harness.max_turns  # a recording had its own limits
    for number in range(1, turns + 1):
        try:
            step = await policy.act(episode, trajectory)
        except PolicyError as error:
            trajectory.stop, trajectory.error = Stop.ERROR, str(error)
            break
        if not step.results and not step.stop:
            step.results = [await _call(call, tools or {}) for call in step.tool_calls]
        trajectory.steps.append(step)
        if on_step:
            on_step(number, step)
        if step.stop or not (step.tool_calls or step.user is not None):
            trajectory.stop = step.stop or Stop.FINISHED
            break
    return trajectory


async def _call(call: ToolCall, tools: Mapping[str, Tool]) -> ToolResult:
    """A mistake in the call goes back to the policy as the result, so that it can try again."""
    try:
        if call.name not in tools:
            offered = ", ".join(tools) or "none"
            raise InputError(f"there is no tool {quoted(call.name)}. Tools: {offered}")
        arguments = jsondata.parse(call.arguments or "{}")
        if not isinstance(arguments, dict):
            raise InputError("the arguments must be one JSON object")
        return ToolResult(call.id, storable(await tools[call.name](arguments)))
    except InputError as error:
        return ToolResult(call.id, f"Error: {error}", error=True)
