"""The bodies of a request and its response, which OpenInference keeps beside the messages.

An SDK keeps 128 attributes of a span by default. Numbered messages pass that after some 16 tool
calls, and the later ones are then dropped with the reply. The bodies are set first, and so stay.
"""

from typing import Any

from environments.common import jsondata
from environments.formats.messages import requests
from environments.formats.messages.normalize import Message, first_of
from environments.formats.traces.spans import Span


def has_lost_messages(span: Span) -> bool:
    is_numbered = any(key.startswith(("llm.", "gen_ai.prompt.")) for key in span.attributes)
    return span.has_dropped and is_numbered and "gen_ai.input.messages" not in span.attributes


def request_messages(span: Span) -> list[Message]:
    body = _body(span, "input.value")
    if "input" in body:
        return requests.from_responses(body["input"], body.get("instructions"))
    return requests.from_chat(body.get("messages", []), body.get("system"))


def response_messages(span: Span) -> list[Message]:
    """One for each choice, with its `finish_reason`."""
    body = _body(span, "output.value")
    if isinstance(body.get("choices"), list):
        choices = map(_object, body["choices"])
        given = [([each.get("message")], each.get("finish_reason")) for each in choices]
    elif "output" in body:
        given = [(body["output"], _object(body.get("incomplete_details")).get("reason"))]
    else:
        given = [([body], body.get("stop_reason"))] if "role" in body else []
    return [
        {**message, "finish_reason": reason}
        for items, reason in given
        for message in requests.from_responses(items)
    ]


def lost_attributes(span: Span) -> dict[str, Any]:
    """The model's name and the tokens, under OpenInference's names."""
    usage = _object(_body(span, "output.value").get("usage"))
    return {
        "llm.model_name": _body(span, "input.value").get("model"),
        "llm.token_count.prompt": first_of(usage, "prompt_tokens", "input_tokens"),
        "llm.token_count.completion": first_of(usage, "completion_tokens", "output_tokens"),
    }


def _body(span: Span, key: str) -> dict[str, Any]:
    return _object(jsondata.parse_or(span.text(key), None))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
