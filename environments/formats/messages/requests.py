"""The conversation in a request to a model, as chat messages, whichever API it was written for.

Every message that comes out has one of four roles, and `content` that is text, or a list of text
and `image_url` parts if it has an image. An assistant's may have `tool_calls` and `reasoning`.
A tool's has `tool_call_id`, and may have `is_error`.
"""

from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError, errors_at
from environments.common.jsondata import as_text
from environments.formats.messages.chat import assistant_step
from environments.formats.messages.normalize import (
    Message,
    plain_text,
    standard_blocks,
    standard_message,
)
from environments.formats.messages.prompts import IMAGE_TYPES, image_address, image_part
from environments.trajectory import Step, ToolSpec

FREEFORM_ARGUMENT = "input"  # stands for the text that a tool without JSON arguments takes
_FREEFORM_SCHEMA = {
    "type": "object",
    "properties": {FREEFORM_ARGUMENT: {"type": "string"}},
    "required": [FREEFORM_ARGUMENT],
}


def from_chat(messages: Any, system: Any = None) -> list[Message]:
    """Of chat completions, or of Anthropic's messages, which has `system` beside them."""
    found = [{"role": "system", "content": _content(standard_blocks(system))}] if system else []
    for number, message in enumerate(_objects(messages, "messages"), 1):
        with errors_at(f"message {number}"):
            found += _read_message(standard_message(message))
    return found


def from_responses(items: Any, instructions: Any = None) -> list[Message]:
    """Of the Responses API's `input` or `output`. The items of one reply become one message."""
    found: list[Message] = []
    if instructions:
        found.append({"role": "system", "content": as_text(instructions)})
    if isinstance(items, str):
        return [*found, {"role": "user", "content": items}]
    for number, item in enumerate(_objects(items, "input"), 1):
        with errors_at(f"item {number}"):
            for message in _read_item(item):
                if found and message["role"] == found[-1]["role"] == "assistant":
                    _join(found[-1], message)
                else:
                    found.append(message)
    return found


def tools_in(tools: Any) -> list[ToolSpec]:
    """The tools that the agent itself runs, in any API's shape."""
    found = []
    for tool in _objects(tools or [], "tools"):
        kind = tool.get("type") or "function"
        inner = tool[kind] if isinstance(kind, str) and isinstance(tool.get(kind), dict) else tool
        schema = inner.get("parameters") or inner.get("input_schema")
        if kind == "namespace":
            found += tools_in(tool.get("tools"))
        elif kind in ("function", "custom") and inner.get("name"):
            if not isinstance(schema, dict):
                schema = _FREEFORM_SCHEMA if kind == "custom" else {"type": "object"}
            name, description = as_text(inner["name"]), as_text(inner.get("description"))
            found.append(ToolSpec(name, description, schema))
    return found


def assistant_message(step: Step) -> Message:
    message: Message = {"role": "assistant", "content": step.content}
    if step.reasoning:
        message["reasoning"] = step.reasoning
    if step.tool_calls:
        message["tool_calls"] = [_call(c.id, c.name, c.arguments) for c in step.tool_calls]
    return message


def _read_message(message: Message) -> list[Message]:
    role = message["role"]
    if role == "assistant":
        return [assistant_message(assistant_step(message))]
    if role == "tool":
        return [_result(message.get("tool_call_id"), message["content"])]
    if isinstance(message["content"], str):
        return [{"role": role, "content": message["content"]}]
    blocks = standard_blocks(message["content"])
    results = [
        _result(block["tool_use_id"], block["content"], bool(block["is_error"]))
        for block in blocks
        if block["type"] == "tool_result"
    ]
    content = _content([block for block in blocks if block["type"] != "tool_result"])
    return [*results, {"role": role, "content": content}] if content or not results else results


def _read_item(item: Message) -> list[Message]:
    kind = as_text(item.get("type")) or "message"
    if kind == "message" or item.keys() >= {"role", "content"}:
        return _read_message(standard_message(item))
    if kind == "reasoning":
        parts = _objects(item.get("content") or item.get("summary") or [], "summary")
        thought = "\n\n".join(map(plain_text, parts))
        return [{"role": "assistant", "content": "", "reasoning": thought}]
    if kind.endswith("_output"):
        return [_result(item.get("call_id") or item.get("id"), item.get("output"))]
    if kind.endswith("_call"):
        name = as_text(item.get("name")) or kind.removesuffix("_call")
        call = _call(as_text(item.get("call_id") or item.get("id")), name, _arguments(item))
        return [{"role": "assistant", "content": "", "tool_calls": [call]}]
    return []  # such as an encrypted summary, which has no text to show


def _arguments(item: Message) -> str:
    if item["type"] == "custom_tool_call":
        return jsondata.dump({FREEFORM_ARGUMENT: item.get("input")})
    given = (item.get(key) for key in ("arguments", "action", "operation"))
    return as_text(next((each for each in given if each is not None), {}))


def _join(message: Message, more: Message) -> None:
    for key in ("content", "reasoning"):
        if text := "\n\n".join(filter(None, [message.get(key), more.get(key)])):
            message[key] = text
    if "tool_calls" in more:
        message["tool_calls"] = [*message.get("tool_calls", ()), *more["tool_calls"]]


def _call(id_: str, name: str, arguments: str) -> Message:
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def _result(call_id: Any, content: Any, is_error: bool = False) -> Message:
    is_blocks = isinstance(content, list) and all(
        isinstance(block, dict) and "type" in block for block in content
    )
    shown = _content(standard_blocks(content)) if is_blocks else as_text(content)
    message = {"role": "tool", "tool_call_id": as_text(call_id), "content": shown}
    return {**message, "is_error": True} if is_error else message


def _content(blocks: list[Message]) -> str | list[Message]:
    parts = [_part(block) for block in blocks]
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def _part(block: Message) -> Message:
    if block["type"] == "text":
        return block
    source = block.get("source")
    if block["type"] == "image" and isinstance(source, dict) and source.get("data"):
        return image_part(f"data:{source.get('media_type')};base64,{source['data']}")
    if block["type"] in IMAGE_TYPES and (address := image_address(block)):
        return image_part(address)
    return {"type": "text", "text": f"[{as_text(block['type'])}]"}


def _objects(value: Any, name: str) -> list[Message]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"“{name}” should be a list of objects")
    return value
