"""A trajectory as ATIF. Harbor forbids unknown keys, so all that is ours goes under `extra`."""

from collections.abc import Iterator
from typing import Any

from environments.common import jsondata
from environments.formats.messages.chat import to_tools
from environments.formats.trajectories.atif import KEPT_OF_STEP, OURS, AtifExtra
from environments.trajectory import Step, ToolCall, ToolResult, Trajectory

VERSION = "ATIF-v1.8"
Data = dict[str, Any]


def write(
    trajectory: Trajectory, extra: AtifExtra, model: str, tokens: tuple[int | None, int | None]
) -> Data:
    told = [("system", trajectory.system), ("user", trajectory.prompt)]
    steps = [*_messages(told), *(each for step in trajectory.steps for each in _steps(step))]
    steps = steps or [{"source": "user", "message": ""}]
    agent = {"name": extra.facts.get("agent", OURS), "version": "unknown"}
    totals = {"total_prompt_tokens": tokens[0], "total_completion_tokens": tokens[1]}
    return {
        "schema_version": VERSION,
        "trajectory_id": extra.identity,
        "agent": agent | _given(model_name=model, tool_definitions=to_tools(trajectory)),
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        **_given(final_metrics=_given(**totals)),
        "extra": {OURS: extra.model_dump(mode="json", exclude_defaults=True)},
    }


def _given(**values: Any) -> Data:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}


def _extra(values: Data) -> Data:
    return {"extra": {OURS: values}} if values else {}


def _messages(told: list[tuple[str, Any]]) -> Iterator[Data]:
    return ({"source": source, "message": text} for source, text in told if text)


def _steps(step: Step) -> Iterator[Data]:
    told = [("system", step.system), ("user", step.user)]
    kept = {key: value for key, value in step.plain().items() if key in KEPT_OF_STEP}
    ids = [call.id for call in step.tool_calls]
    yield {
        "source": "agent",
        "message": step.content,
        **_given(
            reasoning_content=step.reasoning,
            tool_calls=[_call(call) for call in step.tool_calls],
            observation=_given(results=[_result(result, ids) for result in step.results]),
            metrics=_given(prompt_tokens=step.input_tokens, completion_tokens=step.output_tokens),
        ),
        **_extra({key: value for key, value in kept.items() if not dict(told).get(key)}),
    }
    yield from _messages(told)


def _call(call: ToolCall) -> Data:
    arguments = jsondata.parse_or(call.arguments, None)
    arguments = arguments if isinstance(arguments, dict) else {}
    is_same = jsondata.as_text(arguments) == call.arguments
    return {
        "tool_call_id": call.id,
        "function_name": call.name,
        "arguments": arguments,
        **_extra({} if is_same else {"arguments": call.arguments}),
    }


def _result(result: ToolResult, ids: list[str]) -> Data:
    marks = _given(error=result.error or None, status=result.status, trace=result.trace)
    if result.call_id and result.call_id in ids:
        return {"source_call_id": result.call_id, "content": result.content, **_extra(marks)}
    own = {} if "" in ids and not result.call_id else {"call_id": result.call_id}
    return {"content": result.content, **_extra(marks | own)}
