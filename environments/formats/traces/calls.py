"""The calls to a model in some spans: each once, and each with the agent that made it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from environments.common.errors import errors_at
from environments.common.text import quoted
from environments.formats.messages.chat import assistant_step
from environments.formats.messages.finish_reasons import stop_for
from environments.formats.messages.normalize import Message
from environments.formats.traces import bodies, messages
from environments.formats.traces.spans import Span, SpanKind
from environments.trajectory import Step, ToolSpec

MAX_DEPTH = 200  # of spans inside spans
SpanKey = tuple[str, str]

_INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "llm.token_count.prompt",
    "gen_ai.usage.prompt_tokens",
)
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "llm.token_count.completion",
    "gen_ai.usage.completion_tokens",
)


@dataclass(eq=False)
class TracedCall:
    span: Span
    messages: list[Message]
    replies: list[Message]  # one for each choice
    tools: list[ToolSpec]
    repeats: list[Span] = field(default_factory=list)  # other spans of the same call
    subagent: SpanKey | None = None  # the span of the sub-agent or the tool that made it

    @classmethod
    def of(cls, span: Span) -> "TracedCall":
        with errors_at(f"span {span.id} ({quoted(span.name)})"):
            if bodies.has_lost_messages(span):
                span = replace(span, attributes=bodies.lost_attributes(span) | span.attributes)
                sent = bodies.request_messages(span)
                replies = bodies.response_messages(span) if sent and not span.error else []
                return cls(span, sent, replies, messages.offered_tools(span))
            replies = [] if span.error else messages.output_messages(span)
            return cls(span, messages.input_messages(span), replies, messages.offered_tools(span))

    @property
    def model(self) -> str:
        keys = ("gen_ai.request.model", "llm.model_name", "gen_ai.response.model")
        return next(filter(None, (span.text(*keys) for span in (self.span, *self.repeats))), "")

    @property
    def is_cut_short(self) -> bool:
        return bodies.has_lost_messages(self.span) and self.completeness < 2

    @property
    def completeness(self) -> int:
        return bool(self.messages) + bool(self.replies or self.span.error)

    @property
    def tokens(self) -> tuple[int | None, int | None]:
        return self._count(_INPUT_TOKENS), self._count(_OUTPUT_TOKENS)

    def steps(self) -> list[Step]:
        """One for each choice. The first has the tokens of them all."""
        steps = []
        given = self.span.get("gen_ai.response.finish_reasons", "llm.finish_reason")
        for number, reply in enumerate(self.replies):
            step = assistant_step(reply)
            reason = reply["finish_reason"] or (
                given[0] if isinstance(given, list) and given else given
            )
            step.stop = step.stop or stop_for(reason, None)
            step.input_tokens, step.output_tokens = (0, 0) if number else self.tokens
            step.seconds = 0 if number else (self.span.ended - self.span.began) / 1e9
            facts = {"model": self.model, "finish_reason": reason, "span_id": self.span.id}
            step.provider |= {name: fact for name, fact in facts.items() if fact}
            steps.append(step)
        return steps

    def _count(self, keys: tuple[str, ...]) -> int | None:
        texts = (span.text(*keys).removesuffix(".0") for span in (self.span, *self.repeats))
        return next((int(text) for text in texts if text.isdecimal() and len(text) < 13), None)


class SpanTree:
    """The spans of one or more traces. Any of them may be missing."""

    def __init__(self, spans: list[Span]) -> None:
        self.spans = sorted(spans, key=lambda span: span.order)
        self._by_key = {key_of(span): span for span in self.spans}

    def ancestors(self, span: Span) -> Iterator[Span]:
        """The nearest first."""
        seen = {span.id}
        while len(seen) < MAX_DEPTH:
            parent = self._by_key.get((span.trace_id, span.parent_id))
            if parent is None or parent.id in seen:
                return
            seen.add(parent.id)
            yield parent
            span = parent

    def actors(self, span: Span) -> list[Span]:
        """The agents' and tools' spans around it, the nearest first."""
        return [s for s in self.ancestors(span) if s.kind in (SpanKind.AGENT, SpanKind.TOOL)]

    @cached_property
    def calls(self) -> list[TracedCall]:
        """In the order in which they ended."""
        every = [TracedCall.of(span) for span in self.spans if span.kind == SpanKind.MODEL]
        calls = self._without_repeats(every)
        self._mark_subagents(calls)
        return calls

    @property
    def main_calls(self) -> list[TracedCall]:
        return [call for call in self.calls if not call.subagent]

    def _without_repeats(self, calls: list[TracedCall]) -> list[TracedCall]:
        """A framework's span wraps that of the client. The inner counts, unless it tells less."""
        inside: dict[SpanKey, list[TracedCall]] = defaultdict(list)
        for call in calls:
            for around in self.ancestors(call.span):
                if around.kind in (SpanKind.AGENT, SpanKind.TOOL):
                    break
                inside[key_of(around)].append(call)
        dropped: set[TracedCall] = set()
        for call in sorted(calls, key=lambda call: len(inside[key_of(call.span)])):
            inner = [each for each in inside[key_of(call.span)] if each not in dropped]
            if not inner:
                continue
            if call.completeness > inner[-1].completeness:
                dropped.update(inner)
                call.repeats.append(inner[-1].span)
            else:
                dropped.add(call)
                inner[-1].repeats += [] if inner[1:] else [call.span]
        return [call for call in calls if call not in dropped]

    def _mark_subagents(self, calls: list[TracedCall]) -> None:
        """A call is a sub-agent's if a tool made it, or an agent inside one that also calls."""
        actors = {call: self.actors(call.span) for call in calls}
        callers = {key_of(around[0]) for around in actors.values() if around}
        for call, around in actors.items():
            is_in_tool = any(span.kind == SpanKind.TOOL for span in around)
            if is_in_tool or any(key_of(span) in callers for span in around[1:]):
                call.subagent = key_of(around[0])
        if all(call.subagent for call in calls):  # the program itself called the tools
            for call in calls:
                call.subagent = None


def key_of(span: Span) -> SpanKey:
    return span.trace_id, span.id
