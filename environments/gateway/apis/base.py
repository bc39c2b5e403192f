"""What the gateway must know of an API: how to read a request, and how to write a reply."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from environments.common import jsondata
from environments.formats.messages.chat import sendable_arguments
from environments.formats.messages.normalize import Message
from environments.gateway.request_log import RequestLog
from environments.policies.relaying import RequestSettings
from environments.trajectory import Step, ToolCall

Body = dict[str, Any]
TextKind = Literal["content", "reasoning"]

_WEB_TOOLS = ("web_search", "web_fetch")


class UnsupportedRequest(Exception):
    """The request is sound, so it is no fault of the agent that the gateway cannot record it."""


class ReplyWriter(ABC):
    """Writes one reply that came in another protocol, whole or as a stream of events."""

    def __init__(self, request: Body, model: str) -> None:
        self.request, self.model, self.id = request, model, secrets.token_hex(12)
        self._written = {"reasoning": 0, "content": 0}

    @abstractmethod
    def whole(self, step: Step) -> Body: ...

    @abstractmethod
    def first_events(self) -> Iterator[Body]: ...

    @abstractmethod
    def text_events(self, kind: TextKind, text: str) -> Iterator[Body]: ...

    @abstractmethod
    def last_events(self, step: Step) -> Iterator[Body]:
        """Its tool calls, and the end."""

    def add_text(self, kind: TextKind, text: str) -> Iterator[Body]:
        if not any(self._written.values()):
            yield from self.first_events()
        self._written[kind] += len(text)
        yield from self.text_events(kind, text)

    def finish(self, step: Step) -> Iterator[Body]:
        """Any text that has not been streamed, and then the last events."""
        if step.reasoning and not any(self._written.values()):
            yield from self.add_text("reasoning", step.reasoning)
        if step.content and not self._written["content"]:
            yield from self.add_text("content", step.content)
        if not any(self._written.values()):
            yield from self.first_events()
        yield from self.last_events(step)


class ModelApi(ABC):
    protocol: ClassVar[str]
    path: ClassVar[str]  # after /v1
    writer: ClassVar[type[ReplyWriter]]
    end_of_stream: ClassVar[bytes] = b""

    def complete(self, body: Body, log: RequestLog) -> Body:
        """The request with all that it only refers to."""
        return body

    @abstractmethod
    def messages(self, body: Body) -> list[Message]: ...

    @abstractmethod
    def settings(self, body: Body) -> RequestSettings:
        """Raises `UnsupportedRequest`."""

    @abstractmethod
    def is_agents_tool(self, tool: Body) -> bool:
        """Whether the agent runs it, and not the provider."""

    # They would reach other models, the account's stored data, or the network.
    _withheld: ClassVar[tuple[str, ...]] = ()

    def to_pass_on(self, body: Body, has_network: bool) -> tuple[Body, list[str]]:
        """The request without what the provider would do for the agent, and the names of that."""
        kept = {key: value for key, value in body.items() if key not in self._withheld}
        left_out, tools = [key for key in self._withheld if body.get(key)], []
        for tool in kept.pop("tools", None) or ():
            kind = jsondata.as_text(tool.get("type"))
            if self.is_agents_tool(tool) or (has_network and kind.startswith(_WEB_TOOLS)):
                tools.append(tool)
            else:
                left_out.append(kind)
        if tools:
            kept["tools"] = tools
        elif body.get("tools"):
            kept.pop("tool_choice", None)
        return kept, left_out

    def kept_of(self, reply: Body) -> Body | None:
        """What a later request may refer to."""
        return None

    @abstractmethod
    def text_in(self, event: Body) -> Iterator[tuple[TextKind, str]]:
        """Of a server's event."""

    @abstractmethod
    def stage_of(self, event: Body) -> Literal["start", "middle", "end"]:
        """Of a server's event. One at the start holds nothing of the reply yet."""

    def is_wanted(self, event: Body, request: Body) -> bool:
        return True

    def encode(self, event: Body) -> bytes:
        name = "".join(jsondata.as_text(event.get("type")).split())
        return f"event: {name}\ndata: {jsondata.dump(event)}\n\n".encode()

    def error(self, status: int, message: str, code: str) -> Body:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code or None}}

    def error_event(self, status: int, message: str, code: str) -> Body:
        return self.error(status, message, code)


def common_settings(body: Body, stop: Any, max_tokens: Any) -> RequestSettings:
    stops = [stop] if isinstance(stop, str) else stop if isinstance(stop, list) else []
    return RequestSettings(
        _number(body.get("temperature")),
        _number(body.get("top_p")),
        max_tokens if type(max_tokens) is int and max_tokens > 0 else None,
        [each for each in stops if each and isinstance(each, str)],
    )


def add_openai_choices(settings: RequestSettings, body: Body, reply_format: Any) -> None:
    """Those that chat completions and the Responses API write almost alike."""
    choice = body.get("tool_choice")
    settings.tool_choice = choice if choice in ("required", "none") else ""
    named = field(choice, "function", "name") or field(choice, "name")
    settings.tool = jsondata.as_text(named)
    settings.one_call = body.get("parallel_tool_calls") is False
    if field(reply_format, "type") in ("json_object", "json_schema"):
        schema = field(reply_format, "json_schema", "schema") or field(reply_format, "schema")
        settings.schema = schema if isinstance(schema, dict) else {}


def with_sendable_arguments(call: Any) -> Any:
    """A server would refuse a model's own broken arguments, and so leave its mistake unscored."""
    if not isinstance(arguments := field(call, "arguments"), str):
        return call
    return {**call, "arguments": sendable_arguments(ToolCall("", "", arguments))}


def field(value: Any, *path: str) -> Any:
    """What lies at `path` in nested objects, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None
