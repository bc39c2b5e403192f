"""OpenAI's chat completions."""

import time
from collections.abc import Iterator
from typing import Literal

from environments.common import jsondata
from environments.formats.messages.normalize import Message, first_of
from environments.formats.messages.requests import assistant_message, from_chat
from environments.gateway.apis.base import (
    Body,
    ModelApi,
    ReplyWriter,
    TextKind,
    UnsupportedRequest,
    add_openai_choices,
    common_settings,
    field,
    with_sendable_arguments,
)
from environments.policies.relaying import RequestSettings
from environments.trajectory import Step, Stop

_FINISH = {Stop.TOKEN_LIMIT: "length", Stop.REFUSED: "content_filter"}


class ChatWriter(ReplyWriter):
    def whole(self, step: Step) -> Body:
        message = assistant_message(step)
        if "reasoning" in message:
            message["reasoning_content"] = message.pop("reasoning")
        if step.tool_calls and not step.content:
            message["content"] = None
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(step)}
        return {**self._head("chat.completion"), "choices": [choice], "usage": _usage(step)}

    def first_events(self) -> Iterator[Body]:
        yield self._chunk({"role": "assistant", "content": ""})

    def text_events(self, kind: TextKind, text: str) -> Iterator[Body]:
        yield self._chunk({"content" if kind == "content" else "reasoning_content": text})

    def last_events(self, step: Step) -> Iterator[Body]:
        for index, call in enumerate(assistant_message(step).get("tool_calls", ())):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, _finish_reason(step))
        yield {**self._head("chat.completion.chunk"), "choices": [], "usage": _usage(step)}

    def _chunk(self, delta: Body, finish: str | None = None) -> Body:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**self._head("chat.completion.chunk"), "choices": [choice]}

    def _head(self, kind: str) -> Body:
        created = int(time.time())
        return {
            "id": f"chatcmpl-{self.id}",
            "object": kind,
            "created": created,
            "model": self.model,
        }


class ChatApi(ModelApi):
    protocol = "openai"
    path = "/chat/completions"
    writer = ChatWriter
    end_of_stream = b"data: [DONE]\n\n"
    # The last four would have LiteLLM's proxy send its key to another server.
    _withheld = (
        *("web_search_options", "search_parameters", "plugins", "models", "data_sources"),
        *("fallbacks", "api_base", "base_url", "user_config"),
    )

    def messages(self, body: Body) -> list[Message]:
        return from_chat(body.get("messages"))

    def settings(self, body: Body) -> RequestSettings:
        if body.get("n") not in (None, 1):
            raise UnsupportedRequest("The gateway records one reply to a request. “n” must be 1.")
        limit = first_of(body, "max_completion_tokens", "max_tokens")
        settings = common_settings(body, body.get("stop"), limit)
        add_openai_choices(settings, body, body.get("response_format"))
        settings.effort = jsondata.as_text(body.get("reasoning_effort"))
        return settings

    def to_pass_on(self, body: Body, has_network: bool) -> tuple[Body, list[str]]:
        kept, left_out = super().to_pass_on(body, has_network)
        return {**kept, "messages": list(map(_with_sendable_calls, body["messages"]))}, left_out

    def is_agents_tool(self, tool: Body) -> bool:
        return tool.get("type") in (None, "function", "custom")

    def text_in(self, event: Body) -> Iterator[tuple[TextKind, str]]:
        delta = _choice(event).get("delta")
        if thought := field(delta, "reasoning_content") or field(delta, "reasoning"):
            yield "reasoning", jsondata.as_text(thought)
        if said := field(delta, "content"):
            yield "content", jsondata.as_text(said)

    def stage_of(self, event: Body) -> Literal["start", "middle", "end"]:
        choice = _choice(event)
        if choice.get("finish_reason") or choice.get("error") or event.get("error"):
            return "end"
        return "middle" if any(self.text_in(event)) else "start"

    def is_wanted(self, event: Body, request: Body) -> bool:
        """The chunk with the token counts has no choices, so a client has to ask for it."""
        return bool(event.get("choices") or field(request, "stream_options", "include_usage"))

    def encode(self, event: Body) -> bytes:
        return f"data: {jsondata.dump(event)}\n\n".encode()


def _with_sendable_calls(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    calls = [
        {**call, "function": with_sendable_arguments(call["function"])}
        if "function" in call
        else call
        for call in message["tool_calls"]
    ]
    return {**message, "tool_calls": calls}


def _choice(event: Body) -> Body:
    choice: Body = (event.get("choices") or [{}])[0]
    return choice


def _finish_reason(step: Step) -> str:
    return _FINISH.get(step.stop or Stop.FINISHED, "tool_calls" if step.tool_calls else "stop")


def _usage(step: Step) -> Body:
    sent, written = step.input_tokens or 0, step.output_tokens or 0
    return {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}
