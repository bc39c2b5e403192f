"""A prompt that is a list of chat messages. It is kept in OpenAI's shape, whatever it came in."""

from collections.abc import Sequence
from typing import Any

from environments.common import images
from environments.common.errors import InputError, errors_at
from environments.common.jsondata import as_text
from environments.common.text import quoted
from environments.formats.messages.normalize import (
    REASONING_KEYS,
    Message,
    check_nothing_is_missed,
    first_of,
    is_message,
    plain_text,
    standard_blocks,
    standard_call,
    standard_message,
    without_padding,
)

IMAGE_TYPES = ("image", "image_url", "input_image")


def as_conversation(value: Any) -> list[Message] | None:
    """`value` if it is a list of messages. BFCL puts that list inside another."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    is_one = isinstance(value, list) and value and all(map(is_message, value))
    return value if is_one else None


def read_prompt(given: list[Any]) -> list[Message]:
    conversation = as_conversation(given)
    if conversation is None and given and all(map(as_conversation, given)):
        raise InputError(f"holds {len(given)} conversations, and a task takes one")
    if conversation is None:
        raise InputError("should be text, or a list of messages that each have a “role”")
    messages = read_messages(conversation)
    if not any(message["role"] == "user" for message in messages):
        raise InputError("has no message of the user")
    if messages[-1]["role"] == "assistant":
        raise InputError("ends with a message of the assistant, so there is nothing to answer")
    if messages[-1]["role"] == "user" and not shown_text(messages[-1]).strip():
        raise InputError("its last message is empty")
    return messages


def read_messages(conversation: list[Message]) -> list[Message]:
    messages: list[Message] = []
    for number, given in enumerate(without_padding(conversation), 1):
        with errors_at(f"message {number}"):
            messages += _read_message(standard_message(given))
    _pair_calls_with_results(messages)
    return messages


def _read_message(message: Message) -> list[Message]:
    """Anthropic puts tool results inside a user's message. Here each is a message of its own."""
    check_nothing_is_missed(message)
    role = message["role"]
    if role == "tool":
        return [_tool_message(message.get("tool_call_id"), message["content"])]
    results, parts = [], []
    calls = [standard_call(call) for call in message.get("tool_calls") or []]
    thoughts = [plain_text(first_of(message, *REASONING_KEYS))]
    for block in standard_blocks(message["content"]):
        if block["type"] == "tool_result":
            results.append(_tool_message(block["tool_use_id"], block["content"]))
        elif block["type"] == "tool_use":
            calls.append(block)
        elif block["type"] == "thinking":
            thoughts.append(block["thinking"])
        else:
            parts.append(_part(block, role))
    read = {"role": role, "content": _content(parts)}
    if calls:
        read["tool_calls"] = [_call(call) for call in calls]
    if any(thoughts):
        read["reasoning"] = "\n\n".join(filter(None, thoughts))
    return results if results and not read["content"] else [*results, read]


def _part(block: Message, role: str) -> Message:
    if block["type"] == "text":
        return block
    if block["type"] not in IMAGE_TYPES:
        raise InputError(f"a prompt holds text and images, and no {quoted(block['type'])}")
    if role != "user":
        raise InputError("only a message of the user can hold an image")
    address = image_address(block)
    if not address:
        raise InputError("it has a place for an image, and no image")
    return image_part(images.checked_url(address))


def image_address(image: Any) -> str:
    """Of a block in any provider's shape, or of a cell as Hugging Face's datasets write one."""
    while isinstance(image, dict):
        keys = ("image_url", "image", "source", "url", "data", "base64", "bytes", "path")
        image = first_of(image, *keys)
    return as_text(image)


def image_part(url: str) -> Message:
    return {"type": "image_url", "image_url": {"url": url}}


def _content(parts: list[Message]) -> str | list[Message]:
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return [part for part in parts if part.get("text") != ""]


def _call(call: Message) -> Message:
    function = {"name": as_text(call["name"]), "arguments": as_text(call["input"]) or "{}"}
    return {"id": as_text(call["id"]), "type": "function", "function": function}


def _tool_message(call_id: Any, content: Any) -> Message:
    blocks = content if isinstance(content, list) else []
    is_text = blocks and all(isinstance(b, dict) and b.get("type") == "text" for b in blocks)
    text = plain_text(content) if is_text else as_text(content)
    return {"role": "tool", "tool_call_id": as_text(call_id), "content": text}


def _pair_calls_with_results(messages: list[Message]) -> None:
    """Datasets often leave out the ids, which servers demand."""
    unanswered: list[str] = []
    for number, message in enumerate(messages, 1):
        for place, call in enumerate(message.get("tool_calls", ()), 1):
            call["id"] = call["id"] or f"earlier_{number}_{place}"
            unanswered.append(call["id"])
        if message["role"] == "tool" and unanswered:
            if message["tool_call_id"] not in unanswered:
                message["tool_call_id"] = unanswered[0]
            unanswered.remove(message["tool_call_id"])


def parts_of(message: Message) -> list[Message]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def shown_text(message: Message) -> str:
    """Its text, with a mark where it has an image."""
    return "\n".join(part.get("text", "[image]") for part in parts_of(message))


def image_urls(messages: Sequence[Message]) -> list[str]:
    parts = (part for message in messages for part in parts_of(message))
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def as_one_text(messages: Sequence[Message]) -> str:
    """For lists, search and judges. A single message is just its text."""
    if len(messages) == 1:
        return shown_text(messages[0])
    paragraphs = []
    for message in messages:
        functions = (call["function"] for call in message.get("tool_calls", ()))
        lines = [shown_text(message), *(f"{f['name']} {f['arguments']}" for f in functions)]
        paragraphs.append(f"{message['role'].capitalize()}: " + "\n".join(filter(None, lines)))
    return "\n\n".join(paragraphs)


def followed_by(messages: Sequence[Message], text: str) -> list[Message]:
    """Many chat templates refuse two messages of the user in a row, so `text` joins the last."""
    *earlier, last = messages
    if last["role"] != "user":
        return [*messages, {"role": "user", "content": text}]
    if isinstance(last["content"], str):
        return [*earlier, {**last, "content": f"{last['content']}\n\n{text}"}]
    return [*earlier, {**last, "content": [*last["content"], {"type": "text", "text": text}]}]
