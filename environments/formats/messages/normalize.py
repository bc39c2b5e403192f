"""Chat messages as other tools write them, put into OpenAI's and Anthropic's shapes.

Attempt files and imports both go through this, so a shape that one reads, the other reads too.
"""

from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.common.text import join_names, quoted

Message = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
READ_BLOCKS = ("text", "refusal", "thinking", "redacted_thinking", "tool_use", "tool_result")
"""The types of content block that have a place in a step."""

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model", "gpt", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_CONTENT_KEYS = ("content", "parts", "value", "text")
_UNREAD_CALL_KEYS = ("function_calls", "tool_call", "toolinvocations", "invalid_tool_calls")
_TEXT_KEYS = ("text", "value", "content")
_MEDIA = ("image", "image_url", "audio", "video", "document", "file")
# Gemini and Bedrock give a block no type, but one key that says what it is.
_TYPE_BY_KEY = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_use"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    "reasoningContent": "thinking",
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "file"),
    **{media: media for media in ("image", "document", "video")},
}
_TYPE_BY_NAME = {
    **dict.fromkeys(("input_text", "output_text", "summary_text"), "text"),
    **dict.fromkeys(("reasoning", "reasoning_text", "thought"), "thinking"),
    **dict.fromkeys(("tool_call", "tool-call", "function_call"), "tool_use"),
    **dict.fromkeys(("tool_call_response", "tool-result", "function_call_output"), "tool_result"),
}
# What a message may hold beside its content, without being any of what was said.
_NO_CONTENT = (
    *("role", "from", "name", "id", "type", "model", "source", "timestamp", "status", "channel"),
    *("finish_reason", "stop_reason", "usage", "metadata", "extra", "weight", "loss_weight"),
)


def first_of(source: Message, *keys: str) -> Any:
    for key in keys:
        if source.get(key) is not None:
            return source[key]
    return None


def is_message(value: Any) -> bool:
    keys = {key.lower() for key in value} if isinstance(value, dict) else set()
    return "role" in keys or keys >= {"from", "value"}


def standard_message(given: Message) -> Message:
    """With one of four roles, and with all that it says under `content` and `tool_calls`."""
    message = {key.lower(): value for key, value in given.items()}
    written = as_text(first_of(message, "role", "from"))
    role = _ROLES.get(written.strip().lower())
    if role is None:
        raise InputError(
            f"it has the unknown role {quoted(written)}" if written else "it has no role"
        )
    parts = message.get("parts")
    contents = [message.pop(key, None) for key in _CONTENT_KEYS]
    content = next((each for each in contents if each not in (None, "", [])), contents[0])
    if isinstance(content, str) and isinstance(parts, list):
        content = _with_parts(content, parts)
    if message.get("toolcalls") and not message.get("tool_calls"):
        message["tool_calls"] = message.pop("toolcalls")
    if written.strip().lower() == "function_call":  # ShareGPT: the calls, as JSON text
        calls = jsondata.parse(content) if isinstance(content, str) else content
        message["tool_calls"], content = calls if isinstance(calls, list) else [calls], None
    return {**message, "role": role, "content": content}


def _with_parts(text: str, parts: Any) -> Any:
    """Where a message has both, `content` repeats only the text of its `parts`."""
    kinds = ("thinking", "tool_use", "tool_result")
    others = [block for block in standard_blocks(parts) if block["type"] in kinds]
    return [*others, {"type": "text", "text": text}] if others else text


def standard_blocks(content: Any) -> list[Message]:
    """Any content as a list of blocks, each with a type. One of an unknown type stays as it is."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if isinstance(content, dict) and isinstance(content.get("parts"), list):
        content = content["parts"]
    if isinstance(content, dict) and _block(content)["type"] not in (*READ_BLOCKS, *_MEDIA):
        content = as_text(content)  # a reply in JSON that happens to have a “type”
    items = content if isinstance(content, list) else [content]
    return [_block(item if isinstance(item, dict) else {"text": item}) for item in items]


def _block(block: Message) -> Message:
    kind, inner = as_text(block.get("type")), block
    if not kind:
        key = next((key for key in _TYPE_BY_KEY if isinstance(block.get(key), dict)), "")
        kind, inner = (_TYPE_BY_KEY[key], block[key]) if key else ("text", block)
    kind = "thinking" if block.get("thought") is True else _TYPE_BY_NAME.get(kind, kind)
    if kind == "text":
        keys: tuple[str, ...] = _TEXT_KEYS if block.get("type") else ("text",)
        is_text = block.keys() & set(keys)
        return {
            "type": "text",
            "text": plain_text(first_of(block, *keys)) if is_text else as_text(block),
        }
    if kind == "thinking":
        keys = ("summary",) if block.get("redacted") else ("thinking", "reasoning", *_TEXT_KEYS)
        thought = first_of(inner, *keys, "reasoningText", "summary")
        return {"type": "thinking", "thinking": plain_text(thought)}
    if kind == "tool_use":
        return {"type": "tool_use", **standard_call(inner)}
    if kind == "tool_result":
        id_ = first_of(inner, "tool_use_id", "toolUseId", "toolCallId", "call_id", "id")
        output = first_of(inner, "content", "response", "result", "output", "value")
        is_error = inner.get("is_error") or inner.get("isError") or inner.get("status") == "error"
        return {**inner, "type": kind, "tool_use_id": id_, "content": output, "is_error": is_error}
    return block if block.get("type") else {**block, "type": kind}


def plain_text(text: Any) -> str:
    """Text may be wrapped once more: in `{"value": …}`, or in a list of text blocks."""
    if isinstance(text, list) and all(isinstance(each, dict) for each in text):
        return "".join(map(plain_text, text))
    inner = first_of(text, "text", "value") if isinstance(text, dict) else None
    if isinstance(inner, str):
        return inner
    return as_text(text)


def standard_call(call: Message) -> Message:
    """As `id`, `name` and `input`."""
    wrapped = first_of(call, "function", "custom", "value")
    if isinstance(wrapped, str) and "function" not in call:
        wrapped = jsondata.parse_or(wrapped, None)
    inner = wrapped if isinstance(wrapped, dict) else call
    name = first_of(inner, "name", "toolName", "function", "tool")
    keys = ("arguments", "input", "args", "parameters")
    arguments = first_of(inner, *keys)
    if arguments is None and inner.keys() & set(keys):
        arguments = {}
    if name is None and arguments is None:
        arguments = first_of(call, "value", "content", "text")  # a call that could not be parsed
    id_ = first_of(call, "call_id", "id", "toolUseId", "toolCallId")
    return {"id": id_, "name": name, "input": arguments}


def without_padding(messages: list[Message]) -> list[Message]:
    """Without the null arguments that a table has added to calls.

    Parquet and Hugging Face's datasets give all objects of a column the same keys, so each call
    gains the others' arguments, as null. It shows in that messages gain each other's keys too.
    """
    contents = [each["content"] for each in messages if isinstance(each.get("content"), list)]
    blocks = [block for content in contents for block in content if isinstance(block, dict)]
    is_padded = _are_padded(messages, "tool_calls") or _are_padded(blocks, "input")
    return [_unpadded(message) for message in messages] if is_padded else messages


def _are_padded(objects: list[Message], key: str) -> bool:
    have_same_keys = len({frozenset(each) for each in objects}) == 1
    return have_same_keys and any(key in each and each[key] is None for each in objects)


def _unpadded(value: Any, is_argument: bool = False) -> Any:
    if isinstance(value, list):
        return [_unpadded(item, is_argument) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _unpadded(item, is_argument or key in ("arguments", "input", "args"))
        for key, item in value.items()
        if item is not None or not is_argument
    }


def check_nothing_is_missed(message: Message) -> None:
    """Refuses a standard message whose calls would be lost, or that would be read as empty."""
    has_calls = message.get("tool_calls") or message.get("function_call")
    for key in _UNREAD_CALL_KEYS:
        if message.get(key) and message["role"] == "assistant" and not has_calls:
            raise InputError(f"its calls under {quoted(key)} cannot be read; give “tool_calls”")
    known = ("content", "tool_calls", "function_call", "refusal", *REASONING_KEYS)
    if any(message.get(key) not in (None, "", []) for key in known) or message["content"] == "":
        return
    passed_over = (*_NO_CONTENT, "tool_call_id", "tool_call_ids", "error")
    unread = [key for key, value in message.items() if value and key not in passed_over]
    if unread:
        raise InputError(
            f"it has no “content”, and {join_names(map(quoted, unread))} cannot be read"
        )
