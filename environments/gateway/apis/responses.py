"""OpenAI's Responses API. The provider stores nothing, so the gateway keeps the earlier replies."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any, Literal

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.messages.normalize import Message
from environments.formats.messages.requests import FREEFORM_ARGUMENT, from_responses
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
from environments.gateway.request_log import Record, RequestLog
from environments.policies.relaying import RequestSettings
from environments.policies.responses import LAST_EVENTS
from environments.trajectory import Step, Stop, ToolCall

_INCOMPLETE = {Stop.TOKEN_LIMIT: "max_output_tokens", Stop.REFUSED: "content_filter"}
_AGENTS_TOOLS = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search"),
    *("computer", "computer_use_preview"),
)
_TEXT_EVENTS: dict[str, TextKind] = {
    "response.output_text.delta": "content",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
# For each kind of text: its events' names, and the key of its place in an item.
_PARTS = {
    "content": ("content_part", "output_text", "content_index"),
    "reasoning": ("reasoning_summary_part", "reasoning_summary_text", "summary_index"),
}


class ResponseWriter(ReplyWriter):
    def __init__(self, request: Body, model: str) -> None:
        super().__init__(request, model)
        self._numbers = count()
        self._items: list[Body] = []  # that are done
        self._open_kind: TextKind | None = None
        self._pieces: list[str] = []

    def whole(self, step: Step) -> Body:
        if not self._items:
            list(self.finish(step))
        reason = _INCOMPLETE.get(step.stop or Stop.FINISHED)
        sent, written = step.input_tokens or 0, step.output_tokens or 0
        usage = {
            "input_tokens": sent,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sent + written,
        }
        response = self._response("incomplete" if reason else "completed", self._items)
        return {**response, "incomplete_details": reason and {"reason": reason}, "usage": usage}

    def first_events(self) -> Iterator[Body]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress", []))

    def text_events(self, kind: TextKind, text: str) -> Iterator[Body]:
        part, name, _ = _PARTS[kind]
        if kind != self._open_kind:
            yield from self._close_text()
            self._open_kind, self._pieces = kind, []
            yield self._item_event("added", self._text_item(kind, []))
            yield self._text_event(kind, f"{part}.added", part=_part(kind, ""))
        self._pieces.append(text)
        yield self._text_event(kind, f"{name}.delta", delta=text, logprobs=[])

    def last_events(self, step: Step) -> Iterator[Body]:
        if not (self._open_kind or step.tool_calls):
            yield from self.text_events("content", "")
        yield from self._close_text()
        for call in step.tool_calls:
            item = self._call_item(call)
            key = "input" if "input" in item else "arguments"
            place = {"item_id": item["id"], "output_index": len(self._items)}
            yield self._item_event("added", {**item, key: "", "status": "in_progress"})
            yield self._event(f"{item['type']}_{key}.delta", **place, delta=item[key])
            done = {key: item[key], "name": call.name}
            yield self._event(f"{item['type']}_{key}.done", **place, **done)
            yield self._item_event("done", item)
            self._items.append(item)
        response = self.whole(step)
        yield self._event(response["status"], response=response)

    def _close_text(self) -> Iterator[Body]:
        if not (kind := self._open_kind):
            return
        (part, name, _), text = _PARTS[kind], "".join(self._pieces)
        item = self._text_item(kind, [_part(kind, text)])
        yield self._text_event(kind, f"{name}.done", text=text, logprobs=[])
        yield self._text_event(kind, f"{part}.done", part=_part(kind, text))
        yield self._item_event("done", item)
        self._items.append(item)
        self._open_kind = None

    def _text_item(self, kind: TextKind, parts: list[Body]) -> Body:
        if kind == "reasoning":
            return {"id": self._item_id("rs"), "type": "reasoning", "summary": parts}
        status = "completed" if parts else "in_progress"
        message = {"type": "message", "role": "assistant", "status": status, "content": parts}
        return {"id": self._item_id("msg"), **message}

    def _call_item(self, call: ToolCall) -> Body:
        item = {"id": self._item_id("fc"), "call_id": call.id, "name": call.name}
        tool, namespace = _find_tool(self.request.get("tools") or [], call.name)
        item |= {"status": "completed", **({"namespace": namespace} if namespace else {})}
        if tool.get("type") != "custom":
            return {**item, "type": "function_call", "arguments": call.arguments or "{}"}
        text = field(jsondata.parse_or(call.arguments, None), FREEFORM_ARGUMENT)
        text = call.arguments if text is None else jsondata.as_text(text)
        return {**item, "type": "custom_tool_call", "input": text}

    def _item_id(self, prefix: str) -> str:
        return f"{prefix}_{self.id}_{len(self._items)}"

    def _text_event(self, kind: TextKind, name: str, /, **fields: Any) -> Body:
        place = {"item_id": self._text_item(kind, [])["id"], "output_index": len(self._items)}
        return self._event(name, **place, **{_PARTS[kind][2]: 0}, **fields)

    def _item_event(self, name: str, item: Body) -> Body:
        return self._event(f"output_item.{name}", output_index=len(self._items), item=item)

    def _event(self, name: str, /, **fields: Any) -> Body:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}

    def _response(self, status: str, output: list[Body]) -> Body:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": status,
            "output": output,
            "error": None,
            "parallel_tool_calls": self.request.get("parallel_tool_calls") is not False,
            "tool_choice": self.request.get("tool_choice") or "auto",
            "tools": [],
        }


class ResponsesApi(ModelApi):
    protocol = "responses"
    path = "/responses"
    writer = ResponseWriter
    _withheld = ("plugins", "models", "fallbacks", "api_base", "base_url", "user_config")

    def complete(self, body: Body, log: RequestLog) -> Body:
        records = (record for record in log.records.values() if record.get("reply"))
        replies = {jsondata.as_text(record["reply"]["id"]): record for record in records}
        items, earlier = _items_of(body), body
        while id_ := jsondata.as_text(earlier.get("previous_response_id")):
            if not (record := replies.pop(id_, None)):
                raise InputError(f"No reply of this rollout has the id {quoted(id_)}.")
            earlier = record["body"]
            items = [*_items_of(earlier), *record["reply"]["output"], *items]
        whole = {key: value for key, value in body.items() if key != "previous_response_id"}
        return {**whole, "input": [_resolved(item, log) for item in items]}

    def messages(self, body: Body) -> list[Message]:
        return from_responses(body["input"], body.get("instructions"))

    def settings(self, body: Body) -> RequestSettings:
        for key in ("conversation", "prompt", "background"):
            if body.get(key):
                raise UnsupportedRequest(f"The gateway cannot record a request with {quoted(key)}.")
        settings = common_settings(body, None, body.get("max_output_tokens"))
        add_openai_choices(settings, body, field(body, "text", "format"))
        settings.effort = jsondata.as_text(field(body, "reasoning", "effort"))
        return settings

    def to_pass_on(self, body: Body, has_network: bool) -> tuple[Body, list[str]]:
        kept, left_out = super().to_pass_on(body, has_network)
        items = [
            with_sendable_arguments(item) if item.get("type") == "function_call" else item
            for item in body["input"]
        ]
        return {**kept, "input": items}, left_out

    def is_agents_tool(self, tool: Body) -> bool:
        if tool.get("type") == "shell":
            return field(tool, "environment", "type") in (None, "local")
        return tool.get("type") in _AGENTS_TOOLS

    def kept_of(self, reply: Body) -> Body:
        return {"id": reply.get("id"), "output": reply["output"]}

    def text_in(self, event: Body) -> Iterator[tuple[TextKind, str]]:
        if event["type"] in _TEXT_EVENTS and event.get("delta"):
            yield _TEXT_EVENTS[event["type"]], event["delta"]

    def stage_of(self, event: Body) -> Literal["start", "middle", "end"]:
        is_call = jsondata.as_text(field(event, "item", "type")).endswith("_call")
        if event["type"] in LAST_EVENTS or is_call:
            return "end"
        return "middle" if any(self.text_in(event)) else "start"

    def error_event(self, status: int, message: str, code: str) -> Body:
        error = {"code": code or "server_error", "message": message}
        return {"type": "error", **error, "param": None, "error": error}


def _items_of(body: Body) -> list[Any]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list):
        raise InputError("“input” should be text, or a list of items")
    return given


def _resolved(item: Any, log: RequestLog) -> Any:
    if field(item, "type") != "item_reference":
        return item
    records: Iterator[Record] = (each for each in log.records.values() if each.get("reply"))
    for known in (each for record in records for each in record["reply"]["output"]):
        if known.get("id") == item.get("id"):
            return known
    raise InputError(f"No reply of this rollout has the item {quoted(str(item.get('id')))}.")


def _find_tool(tools: list[Body], name: str) -> tuple[Body, str]:
    """With the name of its namespace, if it is in one."""
    for tool in tools:
        if tool.get("type") == "namespace":
            if found := _find_tool(tool.get("tools") or [], name)[0]:
                return found, tool.get("name", "")
        elif tool.get("name") == name:
            return tool, ""
    return {}, ""


def _part(kind: TextKind, text: str) -> Body:
    if kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}
