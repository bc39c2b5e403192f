"""Tool calls in plain text, for models and servers that have none of their own."""

import re
from collections.abc import Sequence
from dataclasses import replace

from environments.common import jsondata
from environments.formats.messages.normalize import Message, first_of
from environments.trajectory import Step, ToolCall, ToolResult, ToolSpec, Trajectory

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)
_FENCE = re.compile(r"\A```\w*|```\Z")

_MANUAL = """You can use these tools:
{tools}

To use one, write a block like this and end your message:
<tool_call>{{"name": "NAME", "arguments": {{"ARGUMENT": "VALUE"}}}}</tool_call>
The result comes back in a <tool_result> block. A message without a call is your answer."""


def parse_calls(step: Step, number: int) -> None:
    """Move the calls in the step's text to its `tool_calls`. None in its reasoning counts."""
    said, thought = step.said_and_thought()
    if blocks := _CALL.findall(said):
        step.provider = {**step.provider, "text": step.content}
        step.content, step.reasoning = _CALL.sub("", said).strip(), thought
        step.tool_calls = [_call(f"call_{number}_{n}", text) for n, text in enumerate(blocks, 1)]


def _call(id_: str, text: str) -> ToolCall:
    text = _FENCE.sub("", text.strip()).strip()
    found = jsondata.parse_or(text, None)
    if isinstance(found, dict) and isinstance(found.get("name"), str):
        arguments = first_of(found, "arguments", "parameters")
        arguments = {} if arguments is None else arguments
        return ToolCall(id_, found["name"], jsondata.as_text(arguments))
    return ToolCall(id_, "", text)


def with_calls_as_text(trajectory: Trajectory) -> Trajectory:
    """The same conversation with no tools but in its text."""
    system = f"{trajectory.system}\n\n{_manual(trajectory.tools)}".strip()
    steps = [
        Step(_said(step), user="\n".join([*map(_result, step.results), step.user or ""]).strip())
        for step in trajectory.steps
    ]
    return replace(
        trajectory,
        system=system,
        prompt_messages=in_text(trajectory.prompt_messages),
        steps=steps,
        tools=(),
        calls_in_text=False,
    )


def in_text(messages: Sequence[Message]) -> list[Message]:
    return [_message_in_text(message) for message in messages]


def _message_in_text(message: Message) -> Message:
    if message["role"] == "tool":
        return {"role": "user", "content": _result(ToolResult("", message["content"]))}
    if "tool_calls" not in message:
        return message
    calls = [ToolCall(call["id"], **call["function"]) for call in message["tool_calls"]]
    return {"role": "assistant", "content": _said(Step(message["content"], tool_calls=calls))}


def _manual(tools: Sequence[ToolSpec]) -> str:
    return _MANUAL.format(tools="\n".join(jsondata.dump(vars(tool)) for tool in tools))


def _said(step: Step) -> str:
    calls = (
        f'<tool_call>{{"name": {jsondata.dump(c.name)}, "arguments": {c.arguments}}}</tool_call>'
        for c in step.tool_calls
    )
    return step.provider.get("text") or "\n".join([step.content, *calls]).strip()


def _result(result: ToolResult) -> str:
    return f"<tool_result>\n{result.content}\n</tool_result>"
