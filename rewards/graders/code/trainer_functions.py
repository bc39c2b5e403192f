"""Reward functions for TRL and verl: what they are given of a rollout, and what they return."""

import ast
import re
from dataclasses import replace
from typing import Any

from environments.common import jsondata
from environments.formats.messages.chat import to_messages
from environments.sandboxes.user_code import UserCodeError
from environments.tasks import Task
from environments.trajectory import Step
from rewards.graders.context import GradingContext
from rewards.measurement import GraderError

_READS_CONTENT = re.compile(r"\[(0|-1)\](\['content'\]|\.get\('content')")
_EXPECTED_MESSAGES = re.compile(r"(Type|Index)Error: string ind|AttributeError: 'str' object")


def reads_messages(definition: ast.AST | None) -> bool:
    """Whether the function itself has something like `completion[0]["content"]`."""
    return bool(definition and _READS_CONTENT.search(ast.unparse(definition)))


def expected_messages(raised: UserCodeError) -> bool:
    """Whether it failed as code does that takes text for a list of messages."""
    return bool(_EXPECTED_MESSAGES.match(raised.error))


def attempt_of(context: GradingContext, as_messages: bool) -> dict[str, Any]:
    """A trainer decodes all that the model wrote, so the text has its reasoning."""
    task, trajectory = context.task, context.trajectory
    steps = [replace(step, content=_as_decoded(step)) for step in trajectory.main_steps]
    prompt = to_messages(replace(trajectory, steps=[]))
    completion = to_messages(replace(trajectory, steps=steps))[len(prompt) :]
    for call in (call for message in completion for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = jsondata.parse(call["function"]["arguments"])
    text = "\n".join(filter(None, map(_as_text, steps)))
    counts = [step.output_tokens for step in steps if step.output_tokens is not None]
    return {
        "prompt": prompt if as_messages else trajectory.prompt,
        "completion": completion if as_messages else text,
        "text": text,
        "tokens": sum(counts) if len(counts) == len(steps) else None,
        "columns": _as_row(task),
        "ground_truth": _ground_truth(task),
    }


def _as_row(task: Task) -> dict[str, Any]:
    """Its columns, with those that became fields of the task."""
    fields = {
        "id": task.id,
        "split": task.split,
        "tags": task.tags,
        "system": task.system,
        "tools": [tool.plain() for tool in task.tools],
        "reference": task.reference and task.reference.completion,
    }
    return {name: value for name, value in fields.items() if value} | task.columns


def _as_decoded(step: Step) -> str:
    return (
        f"<think>\n{step.reasoning}\n</think>\n{step.content}" if step.reasoning else step.content
    )


def _as_text(step: Step) -> str:
    """Calls and results are written as the Hermes and Qwen templates do."""
    calls = (
        f'<tool_call>\n{{"name": {jsondata.dump(call.name)}, "arguments": {call.arguments}}}\n'
        "</tool_call>"
        for call in step.tool_calls
    )
    results = (f"<tool_response>\n{each.content}\n</tool_response>" for each in step.results)
    return "\n".join(filter(None, [step.content, *calls, *results]))


def _ground_truth(task: Task) -> Any:
    """A target is kept as text. Where verl's row has it as data, the function gets that."""
    scoring = task.columns.get("reward_model")
    given = scoring.get("ground_truth") if isinstance(scoring, dict) else None
    return given if jsondata.as_text(given) == (task.target or "") else task.target


def as_our_result(returned: Any, name: str, key: str) -> Any:
    """TRL's is a list with a number for each completion. verl's may be a dict with a `score`."""
    if isinstance(returned, list):
        if len(returned) != 1:
            raise GraderError(f"{name} returned {len(returned)} rewards for one completion.")
        return returned[0]
    if not isinstance(returned, dict):
        return returned
    numbers = {k: v for k, v in returned.items() if v is None or isinstance(v, int | float)}
    result = {"values": numbers, "explanation": f"{name} returned {jsondata.as_text(returned)}."}
    return result | ({"value": numbers["score"]} if "score" in numbers and not key else {})
