"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Literal

from environments.common import jsondata
from environments.formats.messages.chat import sendable_arguments
from environments.formats.messages.normalize import Message
from environments.formats.messages.requests import from_chat
from environments.gateway.apis.base import (
    Body,
    ModelApi,
    ReplyWriter,
    TextKind,
    common_settings,
    field,
)
from environments.policies.relaying import RequestSettings
from environments.trajectory import Step, Stop, ToolCall

_STOP_REASONS = {Stop.TOKEN_LIMIT: "max_tokens", Stop.REFUSED: "refusal"}
_ERRORS = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}
_AGENTS_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "tool_search_")


class MessageWriter(ReplyWriter):
    _index = -1  # of the latest block
    _open_kind = ""

    def whole(self, step: Step) -> Body:
        blocks = [_text_block("reasoning", step.reasoning)] if step.reasoning else []
        blocks += [_text_block("content", step.content)] if step.content else []
        blocks += map(_call_block, step.tool_calls)
        return {**self._head(), "content": blocks, **_ending(step), "usage": _usage(step)}

    def first_events(self) -> Iterator[Body]:
        empty: Body = {
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(Step()),
        }
        yield {"type": "message_start", "message": {**self._head(), **empty}}

    def text_events(self, kind: TextKind, text: str) -> Iterator[Body]:
        if kind != self._open_kind:
            yield from self._open(kind, _text_block(kind, ""))
        name = "text" if kind == "content" else "thinking"
        yield self._delta({"type": f"{name}_delta", name: text})

    def last_events(self, step: Step) -> Iterator[Body]:
        for call in step.tool_calls:
            yield from self._open("call", {**_call_block(call), "input": {}})
            yield self._delta(
                {"type": "input_json_delta", "partial_json": sendable_arguments(call)}
            )
        yield from self._close()
        yield {"type": "message_delta", "delta": _ending(step), "usage": _usage(step)}
        yield {"type": "message_stop"}

    def _open(self, kind: str, block: Body) -> Iterator[Body]:
        yield from self._close()
        self._index, self._open_kind = self._index + 1, kind
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _close(self) -> Iterator[Body]:
        if self._open_kind:
            yield {"type": "content_block_stop", "index": self._index}

    def _delta(self, delta: Body) -> Body:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _head(self) -> Body:
        return {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}


class MessagesApi(ModelApi):
    protocol = "anthropic"
    path = "/messages"
    writer = MessageWriter
    _withheld = ("mcp_servers", "container", "fallbacks", "api_base", "base_url", "user_config")

    def messages(self, body: Body) -> list[Message]:
        return from_chat(body.get("messages"), body.get("system"))

    def settings(self, body: Body) -> RequestSettings:
        settings = common_settings(body, body.get("stop_sequences"), body.get("max_tokens"))
        kind = jsondata.as_text(field(body, "tool_choice", "type"))
        settings.tool_choice = {"any": "required", "none": "none"}.get(kind, "")
        settings.tool = jsondata.as_text(field(body, "tool_choice", "name"))
        settings.one_call = field(body, "tool_choice", "disable_parallel_tool_use") is True
        shape = field(body, "output_config", "format") or body.get("output_format")
        settings.schema = field(shape, "schema") or None
        return settings

    def is_agents_tool(self, tool: Body) -> bool:
        return jsondata.as_text(tool.get("type") or "custom").startswith(_AGENTS_TOOLS)

    def text_in(self, event: Body) -> Iterator[tuple[TextKind, str]]:
        if thought := field(event, "delta", "thinking"):
            yield "reasoning", thought
        if said := field(event, "delta", "text"):
            yield "content", said

    def stage_of(self, event: Body) -> Literal["start", "middle", "end"]:
        if event["type"] == "message_delta" or field(event, "content_block", "type") == "tool_use":
            return "end"
        return "middle" if any(self.text_in(event)) else "start"

    def error(self, status: int, message: str, code: str) -> Body:
        kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
        if code == "context_length_exceeded":  # agents know it by these words
            message = f"prompt is too long. {message}"
        return {"type": "error", "error": {"type": kind, "message": message}}


def _text_block(kind: TextKind, text: str) -> Body:
    if kind == "content":
        return {"type": "text", "text": text}
    return {"type": "thinking", "thinking": text, "signature": "none"}


def _call_block(call: ToolCall) -> Body:
    arguments = jsondata.parse(sendable_arguments(call))
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _ending(step: Step) -> Body:
    usual = "tool_use" if step.tool_calls else "end_turn"
    return {
        "stop_reason": _STOP_REASONS.get(step.stop or Stop.FINISHED, usual),
        "stop_sequence": None,
    }


def _usage(step: Step) -> Body:
    return {"input_tokens": step.input_tokens or 0, "output_tokens": step.output_tokens or 0}
