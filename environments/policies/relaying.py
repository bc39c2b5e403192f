"""What a model policy needs in order to pass on the request of an agent with its own loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

EventListener = Callable[[Any], None]


@dataclass
class RequestSettings:
    """What a request asks for beside its messages and tools, in no API's own words."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    tool_choice: str = ""  # "required" or "none"
    tool: str = ""  # the one that must be called
    one_call: bool = False  # at most, in a reply
    schema: dict[str, Any] | None = None  # that the reply must fit. Empty: any JSON object
    effort: str = ""  # of reasoning


@dataclass
class RelayedRequest:
    protocol: str  # that the agent spoke
    body: dict[str, Any]  # which goes as it is to a server of that protocol
    settings: RequestSettings  # which go with the trajectory to any other
    headers: Mapping[str, str] = field(default_factory=dict)  # that go with `body`
    # For a streamed reply. It is called for each try, with the server's protocol.
    listen: Callable[[str], EventListener] | None = None
    has_begun: bool = False  # the agent has had a part of the reply, so it cannot be tried again
    reply: Any = None  # the server's own, once it has come
    reply_protocol: str = ""


class StreamBroken(Exception):
    """The reply failed after the agent had got its start. Only the agent can ask again."""


def given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}
