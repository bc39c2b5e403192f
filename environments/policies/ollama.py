"""Notices when Ollama has shortened a conversation to fit its context, which it does in silence.

It drops the oldest messages, the task first. Its OpenAI route has no way to forbid that.
"""

import re
from contextlib import suppress
from typing import Any

from environments.common import images, jsondata
from environments.formats.messages.chat import Message
from environments.formats.messages.prompts import image_urls, shown_text
from environments.policies.addresses import with_path
from environments.policies.base import PolicyError, RequestFailed
from environments.policies.http import ModelClient
from environments.trajectory import Step

FINGERPRINT = "fp_ollama"
TEMPLATE_TOKENS = 512  # the most that a chat template is taken to add


async def check_nothing_was_dropped(
    client: ModelClient, request: dict[str, Any], step: Step
) -> None:
    """Raises `PolicyError` unless the model saw all of `request` while it wrote `step`."""
    context = await _context_length(client, request["model"])
    counted = step.input_tokens or 0
    # A word takes at least one token, and a token at least one byte.
    told = (shown_text(each) for each in request["messages"] if each["role"] != "assistant")
    fewest_tokens = sum(len(text.split()) for text in told)
    most_tokens = len(jsondata.dump(request).encode()) + TEMPLATE_TOKENS
    is_shortened = (
        0 < counted < fewest_tokens
        or 0 < context < counted + (step.output_tokens or 0) - 1
        or (most_tokens > context and await _is_too_long(client, request))
    )
    if is_shortened:
        size = f" of {context:,} tokens" if context else ""
        raise PolicyError(
            f"The conversation does not fit Ollama’s context{size}, so Ollama dropped its start. "
            "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, and retry."
        )


async def _context_length(client: ModelClient, model: str) -> int:
    """Of the model as it is loaded now. 0 where a proxy or an old version does not tell."""
    with suppress(RequestFailed, LookupError, TypeError, ValueError):
        loaded = await client.fetch(with_path(client.url, "/api/ps", without="/v1"))
        for each in loaded["models"]:
            if each["name"].lower() in (model.lower(), f"{model.lower()}:latest"):
                return int(each["context_length"])
    return 0


async def _is_too_long(client: ModelClient, request: dict[str, Any]) -> bool:
    """Asks for one token on Ollama's own route, which can be told not to shorten anything."""
    probe = {
        "model": request["model"],
        "messages": [_in_own_shape(message) for message in request["messages"]],
        "tools": request.get("tools", []),
        "options": {"num_predict": 1},
        "stream": False,
        "truncate": False,
        "shift": False,
    }
    try:
        await client.fetch(with_path(client.url, "/api/chat", without="/v1"), probe)
    except RequestFailed as failure:
        return bool(re.search("context (length|size)", failure.detail))
    return False


def _in_own_shape(message: Message) -> Message:
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [
        {"function": {**function, "arguments": jsondata.parse(function["arguments"])}}
        for function in functions
    ]
    return {
        **message,
        "content": shown_text(message),
        "images": [images.split_data_url(url)[1] for url in image_urls([message])],
        "thinking": message.get("reasoning", ""),
        "tool_calls": calls,
    }
