"""Which traces make one rollout. It depends on the traces alone, and not on their order."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats.messages.normalize import Message
from environments.formats.messages.prompts import shown_text
from environments.formats.traces.calls import SpanTree
from environments.formats.traces.spans import CONVERSATION_IDS, PREFIX, Span, text_label

_LABELS = ("environment", "run", "task")


@dataclass(slots=True)
class TraceSummary:
    trace_id: str
    began: int
    ended: int
    labels: list[str]  # its environment, run and task, each empty if it names none
    conversation: str = ""  # a digest of its conversation's or its session's id
    continues: str = ""  # a digest of the history that its first request goes on from
    ends_with: str = ""  # the same for its last request with the reply


def summarize(spans: list[Span]) -> TraceSummary:
    """Of the spans of one trace."""
    times = min(span.began for span in spans), max(span.ended for span in spans)
    labels = [text_label(spans, PREFIX + name) for name in _LABELS]
    summary = TraceSummary(spans[0].trace_id, *times, labels)
    if named := next(filter(None, (text_label(spans, key) for key in CONVERSATION_IDS)), ""):
        summary.conversation = jsondata.digest(named)
        return summary
    with suppress(InputError):  # it is reported when the rollout is made
        calls = [call for call in SpanTree(spans).main_calls if call.messages]
        if calls:
            first = min(calls, key=lambda call: call.span.began)
            summary.continues = _digest(first.messages)
            summary.ends_with = _digest([*calls[-1].messages, *calls[-1].replies[:1]])
    return summary


def group_traces(summaries: Iterable[TraceSummary]) -> list[list[str]]:
    """The ids of each rollout's traces.

    Traces with the same conversation id are joined. So is a trace without one that goes on from
    another's last reply, since a client that no span surrounds starts a trace for each call.
    """
    groups: list[_TraceGroup] = []
    open_groups: dict[str, list[_TraceGroup]] = defaultdict(list)  # by what would carry them on
    for trace in sorted(summaries, key=lambda trace: (trace.began, trace.trace_id)):
        candidates = open_groups.get(trace.conversation or trace.continues, [])
        fitting = [group for group in candidates if group.admits(trace)]
        if fitting:
            group = max(fitting, key=lambda group: (group.ended <= trace.began, group.ended))
            candidates.remove(group)
        else:
            group = _TraceGroup([], trace.labels)
            groups.append(group)
        group.add(trace)
        if key := trace.conversation or trace.ends_with:
            open_groups[key].append(group)
    return [group.trace_ids for group in groups]


@dataclass(eq=False, slots=True)
class _TraceGroup:
    trace_ids: list[str]
    labels: list[str]
    ended: int = 0

    def admits(self, trace: TraceSummary) -> bool:
        pairs = zip(self.labels, trace.labels, strict=True)
        return not any(ours and theirs and ours != theirs for ours, theirs in pairs)

    def add(self, trace: TraceSummary) -> None:
        self.trace_ids.append(trace.trace_id)
        self.labels = [a or b for a, b in zip(self.labels, trace.labels, strict=True)]
        self.ended = max(self.ended, trace.ended)


def _digest(messages: list[Message]) -> str:
    """Of the turns up to the assistant's last. Empty if it has none."""
    turns = [
        (
            message["role"],
            shown_text(message).strip(),
            [(call["id"], call["function"]["name"]) for call in message.get("tool_calls", ())],
        )
        for message in messages
        if message["role"] != "system"
    ]
    while turns and turns[-1][0] != "assistant":
        turns.pop()
    return jsondata.digest(turns) if turns else ""
