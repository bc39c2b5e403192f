"""What tools' spans add to steps: results that no later request holds, and which calls failed."""

from collections import defaultdict
from dataclasses import dataclass, replace

from environments import subagents
from environments.common import jsondata
from environments.formats.traces.calls import SpanKey, SpanTree, key_of
from environments.formats.traces.spans import Span, SpanKind
from environments.trajectory import Step, ToolCall, ToolResult

_NAME = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_CALL_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "input.value", "traceloop.entity.input")
_RESULT = (
    "gen_ai.tool.call.result",
    "output.value",
    "gcp.vertex.agent.tool_response",
    "traceloop.entity.output",
)


@dataclass
class TimedStep:
    step: Step
    began: int  # as its span did
    subagent: SpanKey | None


def add_results(tree: SpanTree, steps: list[TimedStep]) -> None:
    used = [each for each in steps if not each.step.discarded]
    open_calls: dict[str, list[tuple[TimedStep, ToolCall]]] = defaultdict(list)  # by name
    for each in used:
        for call in each.step.tool_calls:
            open_calls[call.name].append((each, call))
    tools = [span for span in tree.spans if span.kind == SpanKind.TOOL]
    for span in sorted(tools, key=lambda span: (span.began, span.id)):
        around = tree.actors(span)
        if around and around[0].kind == SpanKind.TOOL and _name(around[0]) == _name(span):
            continue  # two instrumentations recorded it
        owners = {None, *map(key_of, around)}
        candidates = [
            (each, call)
            for each, call in open_calls[_name(span)]
            if each.began <= span.began and each.subagent in owners
        ]
        if found := _likeliest(span, candidates):
            open_calls[_name(span)].remove(found)
            _answer(found[0].step, found[1], span)
        elif (
            earlier := [e for e in used if e.began <= span.began and e.subagent in owners]
            or used[:1]
        ):
            # The program called it, or code that the model wrote.
            arguments, output = span.text(*_ARGUMENTS), span.text(*_RESULT) or span.error
            subagents.add_call(earlier[-1].step, _name(span), arguments, output, bool(span.error))


def _name(span: Span) -> str:
    return span.text(*_NAME) or span.name.removeprefix("execute_tool ")


def _likeliest(
    span: Span, candidates: list[tuple[TimedStep, ToolCall]]
) -> tuple[TimedStep, ToolCall] | None:
    """The call with its id. Without one, the latest step's first call with its arguments."""
    id_, arguments = span.text(*_CALL_ID), _parsed(span.text(*_ARGUMENTS))

    def rank(candidate: tuple[TimedStep, ToolCall]) -> tuple[bool, int, bool]:
        each, call = candidate
        return bool(id_) and call.id == id_, each.began, _parsed(call.arguments) == arguments

    return max(candidates, key=rank, default=None)


def _parsed(arguments: str) -> object:
    return jsondata.parse_or(arguments, arguments)


def _answer(step: Step, call: ToolCall, span: Span) -> None:
    """What the model was shown comes before what the span says."""
    known = next(result for each, result in step.calls() if each is call)
    if known and span.error:
        step.results[step.results.index(known)] = replace(known, error=True)
    elif not known and (span.error or span.get(*_RESULT) is not None):
        step.results.append(
            ToolResult(call.id, span.text(*_RESULT) or span.error, bool(span.error))
        )
    if step.tool_seconds is None:
        step.tool_seconds = round((span.ended - span.began) / 1e9, 4)
