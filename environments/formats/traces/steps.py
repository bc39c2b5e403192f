"""The steps of a rollout's spans, by way of the gateway's `StepBuilder`."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from environments.formats.messages.chat import assistant_step
from environments.formats.messages.normalize import Message
from environments.formats.messages.prompts import shown_text
from environments.formats.traces import tool_spans
from environments.formats.traces.calls import SpanKey, SpanTree, TracedCall
from environments.formats.traces.tool_spans import TimedStep
from environments.gateway.request_log import RequestLog
from environments.gateway.steps import ModelCall, StepBuilder
from environments.gateway.threads import StepNode
from environments.trajectory import Step, ToolResult

FROM_HISTORY = "No span has this reply. It is taken from the history in a later request."


def build_steps(tree: SpanTree) -> tuple[list[Step], ModelCall]:
    """Also the main conversation's first call. Each sub-agent's calls are built apart."""
    builders: dict[SpanKey | None, StepBuilder] = defaultdict(StepBuilder)
    made: list[tuple[StepNode, TracedCall]] = []
    log, start = RequestLog(), min(span.began for span in tree.spans)
    for call in tree.calls:
        if call.messages:
            builder = builders[call.subagent]
            count = len(builder.nodes)
            _add(builder, call, log, start)
            made += [(node, call) for node in builder.nodes[count:]]
    for subagent, builder in builders.items():
        count = len(builder.nodes)
        builder.finish()
        if len(builder.nodes) > count:  # none of its calls got a reply
            made.append((builder.nodes[0], next(c for c in tree.calls if c.subagent == subagent)))
    made.sort(key=lambda pair: pair[1].span.order)
    _number_threads(made)
    _add_turns_without_history(made)
    tool_spans.add_results(tree, [TimedStep(n.step, c.span.began, c.subagent) for n, c in made])
    opening = builders[None].opening
    if not opening.messages:
        opening = ModelCall(next(call.messages for call in tree.calls if call.messages))
    return [node.step for node, _ in made], opening


def _add(builder: StepBuilder, call: TracedCall, log: RequestLog, start: int) -> None:
    messages, tools = call.messages, call.tools
    began, ended = (call.span.began - start) / 1e9, (call.span.ended - start) / 1e9
    for place in _uncaptured_replies(builder, messages):
        step = assistant_step(messages[place])
        step.notice = FROM_HISTORY
        builder.add(ModelCall(messages[:place], tools, step, began, began))
    body: dict[str, Any] = {"model": call.model, "messages": messages}
    if tools:
        body["tools"] = [{"type": "function", "function": vars(tool)} for tool in tools]
    record = log.add("openai", body, error=call.span.error or None)
    steps = call.steps()
    for other_choice in steps[1:]:  # first, so that they count as unused unless it goes on from one
        builder.add(ModelCall(messages, tools, other_choice, began, ended))
    builder.add(
        ModelCall(messages, tools, steps[0] if steps else None, began, ended, record=record)
    )


def _uncaptured_replies(builder: StepBuilder, messages: list[Message]) -> list[int]:
    """The places of the assistant's turns since the last one that is a step already."""
    places: list[int] = []
    end = len(messages)
    for place in reversed(range(len(messages) - 1)):
        if messages[place]["role"] == "assistant":
            if builder.continues(ModelCall(messages[:end])):
                break
            places.insert(0, place)
            end = place
    return places


def _number_threads(made: list[tuple[StepNode, TracedCall]]) -> None:
    numbers: dict[tuple[SpanKey | None, int | None], int | None] = {(None, None): None}
    for node, call in made:
        node.step.thread = numbers.setdefault((call.subagent, node.step.thread), len(numbers))


def _add_turns_without_history(made: list[tuple[StepNode, TracedCall]]) -> None:
    """Where the provider keeps the history, a request holds only what is new."""
    main = [(node, call) for node, call in made if node.step.is_main]
    for (before, _), (node, call) in pairwise(main):
        step = before.step
        if node.parent or step.user or step.results:
            continue
        new = call.messages[
            : next((n for n, m in enumerate(call.messages) if m["role"] == "assistant"), None)
        ]
        said = (shown_text(message) for message in new if message["role"] == "user")
        step.user = "\n\n".join(said) or None
        step.results = [
            ToolResult(message["tool_call_id"], shown_text(message), bool(message.get("is_error")))
            for message in new
            if message["role"] == "tool"
        ]
