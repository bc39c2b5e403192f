"""A rollout from the spans of its traces."""

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import excerpt, quoted
from environments.formats.traces.calls import SpanTree
from environments.formats.traces.spans import (
    CONVERSATION_IDS,
    PREFIX,
    SERVICE,
    Span,
    SpanKind,
    label,
    text_label,
)
from environments.formats.traces.steps import build_steps
from environments.formats.trajectories.base import MAX_SCORE, ImportedRollout, facts, parse_number
from environments.formats.trajectories.conversation import ConversationBuilder
from environments.policies.model import CONTEXT_FULL
from environments.trajectory import Step, Stop

NO_CONTENT = (
    "The spans have no message content. Set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY where the agent runs, "
    "or for OpenInference unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the like."
)
CUT_SHORT = (
    "A span lost messages, as it had more attributes than its SDK keeps. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT where the agent runs."
)
_UNNAMED_SERVICE = "unknown_service"


def read_rollout(spans: list[Span]) -> ImportedRollout | None:
    """None if no span is a call to a model."""
    tree = SpanTree(spans)
    if not tree.calls:
        return None
    if not any(call.messages for call in tree.calls):
        raise InputError(CUT_SHORT if tree.calls[0].is_cut_short else NO_CONTENT)
    steps, opening = build_steps(tree)
    conversation = ConversationBuilder().set_context(opening.messages)
    conversation.steps, conversation.tools = steps, list(opening.tools)
    record = ImportedRollout(conversation, collection=environment_name(spans))
    record.task = text_label(spans, f"{PREFIX}task") or None
    record.task_is_named = record.task is not None
    main = [step for step in steps if step.is_main]
    models = (step.provider.get("model") for step in reversed(main))
    record.policy = next(filter(None, models), tree.main_calls[-1].model)
    inputs, outputs = zip(*(call.tokens for call in tree.calls), strict=True)
    record.input_tokens, record.output_tokens = _sum(inputs), _sum(outputs)
    record.seconds = _seconds(tree)
    _add_ending(record, tree, main[-1] if main else None)
    _add_reward(record, label(spans, f"{PREFIX}reward"))
    trace_ids = list(dict.fromkeys(call.span.trace_id for call in tree.calls))
    record.source_id = trace_ids[0]
    record.facts = facts(
        trace=excerpt(" ".join(trace_ids), 400),
        conversation=next(filter(None, (text_label(spans, k) for k in CONVERSATION_IDS)), None),
        calls_without_content=sum(not call.messages for call in tree.calls) or None,
    )
    return record


def environment_name(spans: list[Span]) -> str:
    """Empty if the spans name neither an environment nor their service."""
    calls = [span for span in spans if span.kind == SpanKind.MODEL]
    service = text_label(calls or spans, SERVICE)
    default = "" if service.startswith(_UNNAMED_SERVICE) else service
    return text_label(spans, f"{PREFIX}environment") or default


def _sum(counts: tuple[int | None, ...]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _seconds(tree: SpanTree) -> float | None:
    """From each trace's first call to its last, so without a user's pauses between traces."""
    began: dict[str, int] = {}
    ended: dict[str, int] = {}
    for span in tree.spans:
        if span.kind in (SpanKind.MODEL, SpanKind.TOOL):
            began[span.trace_id] = min(span.began, began.get(span.trace_id, span.began))
            ended[span.trace_id] = span.ended
    return (sum(ended.values()) - sum(began.values())) / 1e9 or None


def _add_ending(record: ImportedRollout, tree: SpanTree, final: Step | None) -> None:
    """A failure that the agent went on from is no ending."""
    last = tree.main_calls[-1]
    around = [span for span in tree.ancestors(last.span) if span.error]
    ended_it = [s for s in around if s.kind == SpanKind.AGENT or not any(tree.ancestors(s))]
    if CONTEXT_FULL.search(last.span.error) and any(call.replies for call in tree.calls):
        record.stop = Stop.TOKEN_LIMIT
    elif last.span.error:
        record.error = f"Its last call to the model failed: {last.span.error}"
    elif ended_it:
        record.error = f"The span {quoted(ended_it[0].name)} failed: {ended_it[0].error}"
    elif any(call.is_cut_short for call in tree.calls):
        record.error = CUT_SHORT
    elif not (last.messages and last.replies):
        record.error = f"Its last reply is missing. {NO_CONTENT}"
    elif final and final.stop == Stop.ERROR:
        record.error = "The provider broke off its last reply."
    elif final and final.stop:
        record.stop = final.stop


def _add_reward(record: ImportedRollout, given: object) -> None:
    if given is None:
        return
    reward = parse_number(given)
    if reward is not None and abs(reward) <= MAX_SCORE:
        record.with_reward(reward)
    elif not record.error:
        shown = quoted(jsondata.as_text(given))
        record.error = f"{PREFIX}reward is {shown}, and not a number within ±{MAX_SCORE:,.0f}."
