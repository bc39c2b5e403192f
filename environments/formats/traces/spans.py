"""A span, and which of its attributes say what it is."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from environments.common import jsondata

PREFIX = "rewardlab."  # of the attributes that name a rollout's environment, run, task and reward
SERVICE = "service.name"
CONVERSATION_IDS = ("gen_ai.conversation.id", "session.id")


class SpanKind(StrEnum):
    MODEL = "model"
    TOOL = "tool"
    AGENT = "agent"
    OTHER = "other"


_KINDS = {
    **dict.fromkeys(
        ("llm", "chat", "generate_content", "text_completion", "completion"), SpanKind.MODEL
    ),
    **dict.fromkeys(("chain", "embedding", "embeddings", "invoke_workflow"), SpanKind.OTHER),
    **dict.fromkeys(("tool", "execute_tool"), SpanKind.TOOL),
    **dict.fromkeys(("agent", "invoke_agent"), SpanKind.AGENT),
}
_KIND_KEYS = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
_MESSAGE_KEYS = (
    "gen_ai.input.messages",
    "gen_ai.prompt.0.role",
    "llm.input_messages.0.message.role",
)


@dataclass
class Span:
    trace_id: str  # in hex
    id: str
    parent_id: str = ""
    name: str = ""
    began: int = 0  # in nanoseconds since 1970
    ended: int = 0
    error: str = ""  # why it failed, if it did
    attributes: dict[str, Any] = field(default_factory=dict)
    resource: dict[str, Any] = field(default_factory=dict)  # attributes of the process that sent it
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # name and attributes
    has_dropped: bool = False  # attributes, as it had more than its SDK keeps

    @property
    def kind(self) -> SpanKind:
        """Some instrumentations have their own name for a call, which then shows by its content."""
        named = self.text(*_KIND_KEYS).lower()
        if named in _KINDS:
            return _KINDS[named]
        has_messages = any(key in self.attributes for key in _MESSAGE_KEYS)
        has_model = not named or self.get("gen_ai.request.model", "llm.model_name")
        return SpanKind.MODEL if has_messages and has_model else SpanKind.OTHER

    @property
    def order(self) -> tuple[int, int, str, str]:
        """Sorts spans as they ended, however they arrived."""
        return self.ended, self.began, self.trace_id, self.id

    def get(self, *keys: str) -> Any:
        """The first of these attributes that it has."""
        values = (self.attributes.get(key) for key in keys)
        return next((value for value in values if value not in (None, "")), None)

    def text(self, *keys: str) -> str:
        return jsondata.as_text(self.get(*keys))

    def trimmed(self) -> "Span":
        """Without what no rollout is made from, such as the text of a database query."""
        span = Span(**vars(self))
        span.resource = _labels_in(self.resource)
        if self.kind in (SpanKind.AGENT, SpanKind.OTHER):
            kinds = {key: self.attributes[key] for key in _KIND_KEYS if key in self.attributes}
            span.attributes, span.events = kinds | _labels_in(self.attributes), []
        return span

    def dump(self) -> str:
        return jsondata.dump(vars(self))


def _labels_in(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in attributes.items()
        if key.startswith(PREFIX) or key in (SERVICE, *CONVERSATION_IDS)
    }


def label(spans: list[Span], key: str) -> Any:
    """From the last span that has this attribute, or else from the last resource that has it."""
    latest_first = sorted(spans, key=lambda span: span.order, reverse=True)
    values = [span.attributes.get(key) for span in latest_first]
    values += [span.resource.get(key) for span in latest_first]
    return next((value for value in values if value not in (None, "")), None)


def text_label(spans: list[Span], key: str) -> str:
    return jsondata.as_text(label(spans, key)).strip()


def fuller(one: str, two: str) -> str:
    """Of two dumps of the same span, the one to keep, whichever came first."""
    return max(one, two, key=lambda dump: (len(dump), dump))
