"""The messages and tools in a model's span, under each convention that is in use.

GenAI has `gen_ai.input.messages`. Its earlier versions have `gen_ai.prompt.N.`, or an event for
each message. OpenInference has `llm.input_messages.N.message.`.
"""

from typing import Any

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.common.text import quoted
from environments.formats.messages import requests
from environments.formats.messages.normalize import Message, first_of, plain_text
from environments.formats.traces.spans import Span
from environments.trajectory import ToolSpec

_HIDDEN = "__REDACTED__"  # OpenInference writes it in place of content
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_MESSAGE_EVENTS = {f"gen_ai.{r}.message": r for r in ("system", "user", "assistant", "tool")}
_READ_PARTS = ("reasoning", "thinking", "blob", "tool_call", "tool_call_response", "tool_result")
_ROLE_ALIASES = {"tool-call": "assistant", "tool-response": "user"}  # of smolagents


def input_messages(span: Span) -> list[Message]:
    """As `requests` gives them. Empty where the span has no content."""
    given = _listed(span, "gen_ai.input.messages") or _flattened(span, "llm.input_messages")
    given = given or _flattened(span, "gen_ai.prompt") or _events(span, _MESSAGE_EVENTS)
    prompts = span.get("llm.prompts.0.prompt.text", "llm.prompts")  # of a plain completion
    if prompts and not given:
        given = [{"content": prompts}]
    messages = requests.from_responses([_message(each, "user") for each in given])
    if not any(message["content"] not in ("", _HIDDEN) for message in messages):
        return []
    instructions = _attribute(span, "gen_ai.system_instructions")
    if instructions and messages[0]["role"] != "system":
        parts = _decoded(instructions)
        return requests.from_chat([], parts if isinstance(parts, list) else instructions) + messages
    return messages


def output_messages(span: Span) -> list[Message]:
    """One for each choice that was asked for. Each may have a `finish_reason`."""
    given = _listed(span, "gen_ai.output.messages") or _flattened(span, "llm.output_messages")
    given = given or _flattened(span, "gen_ai.completion")
    given = given or _events(span, {"gen_ai.choice": "assistant"})
    if not given and (text := span.get("llm.choices.0.completion.text")):
        given = [{"content": text}]
    items = [{**_message(each, "assistant"), "role": "assistant"} for each in given]
    if any(item["content"] in (_HIDDEN, [{"type": "text", "text": _HIDDEN}]) for item in items):
        return []
    replies = []
    for together in [[item] for item in items] if _has_choices(span) else [items]:
        for reply in requests.from_responses(together):
            replies.append({**reply, "finish_reason": together[-1].get("finish_reason")})
    return replies


def has_content(span: Span) -> bool:
    try:
        return bool(input_messages(span))
    except InputError:
        return True


def offered_tools(span: Span) -> list[ToolSpec]:
    given = _listed(span, "gen_ai.tool.definitions") or _flattened(span, "llm.request.functions")
    given = given or [
        _inner(each, "tool").get("json_schema") for each in _flattened(span, "llm.tools")
    ]
    tools = [tool for tool in map(_decoded, given) if isinstance(tool, dict)]
    return requests.tools_in([{**t, "parameters": _decoded(t.get("parameters"))} for t in tools])


def _has_choices(span: Span) -> bool:
    """Otherwise several messages are the items of one reply, as the Responses API gives them."""
    settings = _decoded(span.get("llm.invocation_parameters"))
    asked = settings.get("n") if isinstance(settings, dict) else None
    return (span.get("gen_ai.request.choice.count") or asked) not in (None, 1, "1")


def _attribute(span: Span, key: str) -> Any:
    in_events = (each.get(key) for name, each in span.events if name == _DETAILS_EVENT)
    return span.get(key) or next(filter(None, in_events), None)


def _decoded(value: Any) -> Any:
    return jsondata.parse_or(value, value) if isinstance(value, str) else value


def _listed(span: Span, key: str) -> list[Any]:
    value = _decoded(_attribute(span, key) or [])
    if not isinstance(value, list):
        raise InputError(
            f"{quoted(key)} is not a list in JSON. If it was cut short, "
            "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        )
    return [_decoded(item) for item in value]


def _flattened(span: Span, name: str) -> list[Any]:
    """The list that attributes such as `name.0.role` and `name.1.role` stand for."""
    root: dict[str, Any] = {}
    for key, value in span.attributes.items():
        if key.startswith(f"{name}."):
            *path, last = key.removeprefix(f"{name}.").split(".", limits.NESTING)
            holder = root
            for part in path:
                if not isinstance(holder.get(part), dict):
                    holder[part] = {}
                holder = holder[part]
            holder.setdefault(last, value)
    return _numbered(root)


def _numbered(value: Any) -> list[Any]:
    """The items of a flattened list, whose keys are their numbers."""
    value = _decoded(value)
    if not isinstance(value, dict):
        return value if isinstance(value, list) else []
    numbers = sorted(filter(str.isdecimal, value), key=lambda number: (len(number), number))
    return [value[number] for number in numbers]


def _events(span: Span, roles: dict[str, str]) -> list[Message]:
    found = []
    for name, attributes in span.events:
        content = first_of(attributes, "content", "message")
        if name in roles and (content or "tool_calls" in attributes):
            blocks = _decoded(content)
            is_blocks = isinstance(blocks, list) and all(isinstance(b, dict) for b in blocks)
            message = {
                **attributes,
                "role": roles[name],
                "content": blocks if is_blocks else content,
            }
            message.pop("message", None)
            if roles[name] == "tool":
                message["tool_call_id"] = attributes.get("id")
            found.append(message)
    return found


def _inner(value: Any, key: str) -> Message:
    """OpenInference wraps each item of a list in one more key."""
    if not isinstance(value, dict):
        raise InputError("its messages should be objects")
    return value[key] if isinstance(value.get(key), dict) else value


def _message(given: Any, default_role: str) -> Message:
    """In a shape that `requests` reads."""
    message = _inner(given, "message")
    role = as_text(message.get("role")) or default_role
    role = _ROLE_ALIASES.get(role, role)
    content = message.get("content")
    parts = message.get("parts") or [
        _inner(each, "message_content") for each in _numbered(message.get("contents"))
    ]
    if isinstance(parts, list) and parts:
        texts = [content] if content and content not in map(plain_text, parts) else []
        content = [_part(part) for part in [*parts, *texts]]
        if role == "tool" and any(part.get("type") == "tool_call_response" for part in content):
            role = "user"  # so that each part gives a result, with its own id
    calls = [_inner(each, "tool_call") for each in _numbered(message.get("tool_calls"))]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    kept = ("tool_call_id", "finish_reason", "refusal", "reasoning_content", "function_call")
    others = {key: message[key] for key in kept if key in message}
    return {**others, "role": role, "content": content or "", "tool_calls": calls}


def _part(part: Any) -> Message:
    if not isinstance(part, dict):
        return {"type": "text", "text": as_text(part)}
    text = first_of(part, "text", "content")
    if isinstance(text, str) and part.get("type") not in _READ_PARTS:  # such as a summary
        return {"type": "text", "text": text}
    address = part.get("uri")
    if part.get("type") == "image" and isinstance(part.get("image"), dict):
        address = _inner(part["image"], "image").get("url")
    elif part.get("modality") != "image":
        return part
    elif part.get("type") == "blob":
        address = f"data:{part.get('mime_type')};base64,{part.get('content')}"
    return {"type": "image_url", "image_url": {"url": address}} if address else part
