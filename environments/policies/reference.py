from collections.abc import Iterable
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.files import plain_files
from environments.policies.base import EpisodeSpec, PolicyError
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes.base import TaskSetupError
from environments.tasks import Action, Reference, ReferenceTurn
from environments.trajectory import Step, ToolCall


class ReferencePolicy(RecordedPolicy):
    """Gives the task's reference solution. A sound reward counts it as a success."""

    own_tools = ("put_files", "bash")

    def script(self, episode: EpisodeSpec) -> list[Step]:
        if episode.task.reference is None:
            raise PolicyError("The task has no reference solution.")
        steps = steps_of(episode.task.reference)
        # A fork goes on in the stage that it has come to, and each reply ends a stage.
        starts = [0, *(number for number, step in enumerate(steps, 1) if not step.tool_calls)]
        done = sum(bool(step.stage_verdict) for step in episode.earlier)
        return steps[starts[min(done, len(starts) - 1)] :]

    def review(self, step: Step) -> None:
        for call, result in zip(step.tool_calls, step.results, strict=False):
            if call.name == "put_files" and result.error:
                raise TaskSetupError(f"Its reference cannot be put in place. {result.content}")


def turns_of(reference: Reference | None) -> list[ReferenceTurn]:
    """All that comes before its reply."""
    if reference is None:
        return []
    put = {"files": plain_files(reference.files), "patch": reference.patch}
    turns = [
        ReferenceTurn(
            tool="put_files", arguments={key: value for key, value in put.items() if value}
        ),
        ReferenceTurn(
            tool="bash", arguments={"command": reference.script} if reference.script else {}
        ),
    ]
    return [turn for turn in turns if turn.arguments] + reference.calls


def steps_of(reference: Reference) -> list[Step]:
    steps = [step_of(turn, number) for number, turn in enumerate(turns_of(reference), 1)]
    return steps + ([Step(reference.completion)] if reference.completion else [])


def step_of(turn: Action, number: int) -> Step:
    call = ToolCall(f"call_{number}", turn.tool, jsondata.dump(turn.arguments or {}))
    user = getattr(turn, "user", "") or None
    return Step(turn.say, tool_calls=[call] if turn.tool else [], user=user)


def reference_from(steps: Iterable[Step]) -> Reference:
    """A reference that takes the same actions, less the calls that were refused."""
    turns: list[dict[str, Any]] = []
    for step in steps:
        calls: list[dict[str, Any]] = [
            {"tool": call.name, "arguments": jsondata.parse(call.arguments or "{}")}
            for call, result in step.calls()
            if result and (not result.error or result.status is not None)
        ] or [{}]
        calls[0]["say"], calls[-1]["user"] = step.said_and_thought()[0], step.user or ""
        turns += [call for call in calls if any(call.values())]
    is_reply = bool(turns) and "tool" not in turns[-1]
    completion = turns.pop()["say"] if is_reply else ""
    if not (turns or completion):
        raise InputError("This attempt did nothing, so it cannot be the reference.")
    return Reference(calls=[ReferenceTurn(**turn) for turn in turns], completion=completion)
