"""Steps to and from chat messages. OpenAI's and Anthropic's shapes are both read."""

import re
from dataclasses import replace
from typing import Any

from environments.errors import InputError
from environments.formats import text_calls
from environments.jsondata import as_text, is_valid
from environments.text import quoted
from environments.trajectory import Step, Stop, ToolCall, ToolResult, Trajectory

Message = dict[str, Any]


DROPPED = "[This output was dropped to make room.]"


def as_sent(trajectory: Trajectory) -> Trajectory:
    """What a model is given for its next turn. The replay shows the same."""
    if trajectory.dropped:
        steps = [
            replace(step, results=[replace(result, content=DROPPED) for result in step.results])
            for step in trajectory.steps[: trajectory.dropped]
        ]
        trajectory = replace(trajectory, steps=steps + trajectory.steps[trajectory.dropped :])
    return text_calls.written(trajectory) if trajectory.calls_in_text else trajectory


def to_messages(trajectory: Trajectory) -> list[Message]:
    messages: list[Message] = []
    if trajectory.system:
        messages.append({"role": "system", "content": trajectory.system})
    if trajectory.prompt:
        messages.append({"role": "user", "content": trajectory.prompt})
    for step in trajectory.steps:
        messages.append({"role": "assistant", "content": step.content})
        if step.tool_calls:
            messages[-1]["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": sendable(call)},
                }
                for call in step.tool_calls
            ]
        for result in step.results:
            messages.append(
                {"role": "tool", "tool_call_id": result.call_id, "content": result.content}
            )
        for role, text in (("system", step.system), ("user", step.user)):
            if text:
                messages.append({"role": role, "content": text})
    return messages


def to_tools(trajectory: Trajectory) -> list[Message]:
    return [{"type": "function", "function": vars(tool)} for tool in trajectory.tools]


def sendable(call: ToolCall) -> str:
    """Servers refuse a history with broken arguments. The tool's result says what was wrong."""
    arguments = call.arguments
    return arguments if arguments.lstrip().startswith("{") and is_valid(arguments) else "{}"


def with_valid_ids(step: Step, number: int, taken: set[str]) -> Step:
    """Other servers leave ids out, repeat them, or write them like “functions.bash:0”."""
    ids = [call.id for call in step.tool_calls]
    if len(set(ids) - taken) == len(ids) and all(re.fullmatch(r"[\w-]+", i, re.ASCII) for i in ids):
        return step
    renamed = replace(step, tool_calls=[], results=[])
    for place, (_, call, result) in enumerate(Trajectory("", "", [step]).calls(), 1):
        id_ = f"step_{number}_call_{place}"
        renamed.tool_calls.append(replace(call, id=id_))
        renamed.results += [replace(result, call_id=id_)] if result else []
    return renamed


def to_steps(messages: Any) -> list[Step]:
    """The assistant's turns. What comes before the first of them is the task, and is left out."""
    steps: list[Step] = []
    for number, message in enumerate(_objects(messages, "messages"), 1):
        role = as_text(message.get("role")).strip().lower()
        if role == "assistant":
            steps.append(assistant_step(message))
        elif role not in ("system", "developer", "user", "tool", "function"):
            raise InputError(f"message {number} has the unknown role {quoted(role)}")
        elif steps:
            _attach(steps[-1], role, message)
    return steps or [Step()]


def assistant_step(message: Message) -> Step:
    blocks = _blocks(message.get("content"))
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    step = Step(_text(blocks), as_text(reasoning) or _text(blocks, "thinking"))
    for block in blocks:
        if block.get("type") == "tool_use":
            step.tool_calls.append(_call(block, block, "input"))
    for call in _objects(message.get("tool_calls") or [], "tool_calls"):
        is_custom = "custom" in call and not call.get("function")
        inner = _objects([call.get("custom" if is_custom else "function", call)], "tool_calls")[0]
        step.tool_calls.append(_call(call, inner, "input" if is_custom else "arguments"))
    old_style = message.get("function_call")
    if isinstance(old_style, dict) and old_style.get("name") and not step.tool_calls:
        step.tool_calls.append(_call({}, old_style, "arguments"))
    if not step.content and (refusal := message.get("refusal") or _text(blocks, "refusal")):
        step.content, step.stop = as_text(refusal), Stop.REFUSED
    return step


def _call(call: Message, function: Message, arguments: str) -> ToolCall:
    name = as_text(function.get("name"))
    return ToolCall(as_text(call.get("id")), name, as_text(function.get(arguments)))


def _attach(step: Step, role: str, message: Message) -> None:
    if role in ("tool", "function"):
        step.results.append(_result(message, "tool_call_id"))
        return
    blocks = _blocks(message.get("content"))
    step.results += [_result(b, "tool_use_id") for b in blocks if b.get("type") == "tool_result"]
    if text := _text(blocks):
        step.user = f"{step.user}\n\n{text}" if step.user else text


def _result(source: Message, id_key: str) -> ToolResult:
    content = source.get("content")
    in_blocks = isinstance(content, list) and all(
        isinstance(block, dict) and block.get("type") == "text" for block in content
    )
    text = _text(_blocks(content)) if in_blocks else as_text(content)
    return ToolResult(as_text(source.get(id_key)), text, bool(source.get("is_error")))


def _blocks(content: Any) -> list[Message]:
    if isinstance(content, list):
        return _objects(content, "content")
    return [{"type": "text", "text": content}]


def _text(blocks: list[Message], kind: str = "text") -> str:
    types = (kind, f"input_{kind}", f"output_{kind}")
    return "".join(as_text(block.get(kind)) for block in blocks if block.get("type", kind) in types)


def _objects(value: Any, name: str) -> list[Message]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"“{name}” should be a list of objects")
    return value
