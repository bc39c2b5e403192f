"""Steps to and from chat messages. OpenAI's and Anthropic's shapes are both read."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from environments.common.errors import InputError, errors_at
from environments.common.jsondata import as_text, is_valid
from environments.common.text import quoted
from environments.formats.messages import text_calls
from environments.formats.messages.normalize import (
    READ_BLOCKS,
    REASONING_KEYS,
    check_nothing_is_missed,
    first_of,
    plain_text,
    standard_blocks,
    standard_call,
    standard_message,
    without_padding,
)
from environments.formats.messages.normalize import Message as Message
from environments.formats.tool_schemas import sendable_names
from environments.trajectory import Step, Stop, ToolCall, ToolResult, ToolSpec, Trajectory

DROPPED = "[This output was dropped to make room.]"
_BESIDE_CONTENT = (
    *REASONING_KEYS,
    "thinking_blocks",
    "reasoning_details",
    "tool_calls",
    "function_call",
)


def as_sent(trajectory: Trajectory) -> Trajectory:
    """What a model is given for its next turn. The replay shows the same."""
    if not all(step.is_main for step in trajectory.steps):
        trajectory = replace(trajectory, steps=trajectory.main_steps)
    if trajectory.dropped:
        steps = [
            replace(step, results=[replace(result, content=DROPPED) for result in step.results])
            for step in trajectory.steps[: trajectory.dropped]
        ]
        trajectory = replace(trajectory, steps=steps + trajectory.steps[trajectory.dropped :])
    if trajectory.calls_in_text:
        return text_calls.with_calls_as_text(trajectory)
    return _with_sendable_names(trajectory) if trajectory.tools else trajectory


def _with_sendable_names(trajectory: Trajectory) -> Trajectory:
    names = sendable_names(tool.name for tool in trajectory.tools)
    if not names:
        return trajectory
    messages = deepcopy(trajectory.prompt_messages)
    for message in messages:
        for function in (call["function"] for call in message.get("tool_calls", ())):
            function["name"] = names.get(function["name"], function["name"])
    return replace(
        trajectory,
        tools=[replace(tool, name=names.get(tool.name, tool.name)) for tool in trajectory.tools],
        steps=[replace(step, tool_calls=_renamed(step, names)) for step in trajectory.steps],
        prompt_messages=messages,
    )


def restore_tool_names(step: Step, tools: Sequence[ToolSpec]) -> None:
    """Undo what `as_sent` did to the names, in the calls that came back."""
    names = sendable_names(tool.name for tool in tools)
    step.tool_calls = _renamed(step, {sent: own for own, sent in names.items()})


def _renamed(step: Step, names: Mapping[str, str]) -> list[ToolCall]:
    return [replace(call, name=names.get(call.name, call.name)) for call in step.tool_calls]


def opening_messages(trajectory: Trajectory) -> list[Message]:
    """Those between the system prompt and the first step."""
    if trajectory.prompt_messages:
        return [
            {key: value for key, value in message.items() if key != "reasoning"}
            for message in trajectory.prompt_messages
        ]
    return [{"role": "user", "content": trajectory.prompt}] if trajectory.prompt else []


def to_messages(trajectory: Trajectory) -> list[Message]:
    messages: list[Message] = []
    if trajectory.system:
        messages.append({"role": "system", "content": trajectory.system})
    messages += opening_messages(trajectory)
    for step in trajectory.main_steps:
        messages.append({"role": "assistant", "content": step.content})
        if step.tool_calls:
            messages[-1]["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": sendable_arguments(call)},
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


def sendable_arguments(call: ToolCall) -> str:
    """Servers refuse a history with broken arguments. The tool's result says what was wrong."""
    arguments = call.arguments
    return arguments if arguments.lstrip().startswith("{") and is_valid(arguments) else "{}"


def with_valid_ids(step: Step, number: int, taken: set[str]) -> Step:
    """Other servers leave ids out, repeat them, or write them like “functions.bash:0”."""
    ids = [call.id for call in step.tool_calls]
    if len(set(ids) - taken) == len(ids) and all(re.fullmatch(r"[\w-]+", i, re.ASCII) for i in ids):
        return step
    renamed = replace(step, tool_calls=[], results=[])
    for place, (call, result) in enumerate(step.calls(), 1):
        id_ = f"step_{number}_call_{place}"
        renamed.tool_calls.append(replace(call, id=id_))
        renamed.results += [replace(result, call_id=id_)] if result else []
    return renamed


def to_steps(messages: Any) -> list[Step]:
    """The assistant's turns. What comes before the first of them is the task, and is left out."""
    steps: list[Step] = []
    for number, given in enumerate(without_padding(_objects(messages, "messages")), 1):
        with errors_at(f"message {number}"):
            message = standard_message(given)
            if message["role"] == "assistant":
                steps.append(keep_to_offered_tools(assistant_step(message)))
            elif steps:
                _attach(steps[-1], message)
    return steps or [Step()]


def keep_to_offered_tools(step: Step) -> Step:
    """A recording may call `put_files`, which is how an attempt's files are put in place.

    A model may not, whether it acts now or its messages are scored later.
    """
    if any(call.name == "put_files" for call in step.tool_calls):
        step.offered_tools_only = True
    return step


def check_whole(messages: list[Message]) -> None:
    """Refuses messages in which `to_steps` would find an empty reply where there may be one."""
    has_reply = False
    for number, message in enumerate(map(standard_message, messages), 1):
        if message["role"] != "assistant":
            continue
        has_reply, step = True, assistant_step(message)
        with errors_at(f"message {number}"):
            check_nothing_is_missed(message)
            unread = step.provider.get("other_blocks")
            if unread and not (step.content or step.tool_calls):
                raise InputError(f"content of the type {quoted(unread[0]['type'])} cannot be read")
    if not has_reply:
        raise InputError("has no message of the assistant")


def assistant_step(message: Message) -> Step:
    content = message.get("content")
    if content and isinstance(content, str) and not any(map(message.get, _BESIDE_CONTENT)):
        return Step(content)  # the usual reply
    blocks = standard_blocks(content)
    step = Step(_text(blocks), _reasoning(message, blocks))
    calls = [block for block in blocks if block["type"] == "tool_use"]
    listed = map(standard_call, _objects(message.get("tool_calls") or [], "tool_calls"))
    in_blocks = {as_text(call["id"]) for call in calls if call["id"]}  # LangChain has both
    calls += [call for call in listed if as_text(call["id"]) not in in_blocks]
    old_style = message.get("function_call")
    if isinstance(old_style, dict) and old_style.get("name") and not calls:
        calls.append(standard_call(old_style))
    step.tool_calls = [
        ToolCall(*(as_text(c[key]) for key in ("id", "name", "input"))) for c in calls
    ]
    # Such as a search that the provider made. They are kept, but are no part of the reply.
    if unread := [block for block in blocks if block["type"] not in READ_BLOCKS]:
        step.provider["other_blocks"] = unread
    if step.content:
        return step
    if refusal := message.get("refusal") or _text(blocks, "refusal"):
        step.content, step.stop = as_text(refusal), Stop.REFUSED
    return step


def _reasoning(message: Message, blocks: list[Message]) -> str:
    given = next((message[key] for key in REASONING_KEYS if message.get(key)), None)
    beside = standard_blocks(message.get("thinking_blocks"))  # as LiteLLM writes them
    return plain_text(given) or _text(blocks + beside, "thinking", "\n\n") or _details(message)


def _details(message: Message) -> str:
    """OpenRouter's reasoning, of which encrypted items have no text."""
    details = message.get("reasoning_details")
    items = (
        [each for each in details if isinstance(each, dict)] if isinstance(details, list) else []
    )
    texts = (as_text(first_of(item, "text", "summary")) for item in items)
    return "\n\n".join(filter(None, texts))


def _attach(step: Step, message: Message) -> None:
    blocks = standard_blocks(message["content"])
    results = [_result(b, "tool_use_id") for b in blocks if b["type"] == "tool_result"]
    if message["role"] == "tool":
        step.results += results or [_result(message, "tool_call_id")]
        return
    step.results += results
    if text := _text(blocks):
        step.user = f"{step.user}\n\n{text}" if step.user else text


def _result(source: Message, id_key: str) -> ToolResult:
    content = source.get("content")
    in_blocks = isinstance(content, list) and all(
        isinstance(block, dict) and block.get("type") == "text" for block in content
    )
    text = _text(standard_blocks(content)) if in_blocks else as_text(content)
    return ToolResult(as_text(source.get(id_key)), text, bool(source.get("is_error")))


def _text(blocks: list[Message], kind: str = "text", between: str = "") -> str:
    texts = (as_text(block.get(kind)) for block in blocks if block["type"] == kind)
    return between.join(filter(None, texts))


def _objects(value: Any, name: str) -> list[Message]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"“{name}” should be a list of objects")
    return value
