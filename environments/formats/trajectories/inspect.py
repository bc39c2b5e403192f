"""Inspect AI's logs. `sources` reads a `.eval` into the same entries as a `.json` gives."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import AliasPath, Field

from environments import subagents
from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.formats.trajectories.base import (
    Count,
    Id,
    ImportedRollout,
    LenientModel,
    Seconds,
    Text,
    TrajectoryFormat,
    facts,
    parse_number,
)
from environments.formats.trajectories.conversation import ConversationBuilder, join_texts, text_of
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import ImportedScore, Stop

_GRADES = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_STOPS = {
    **dict.fromkeys(("message", "turn"), Stop.TURN_LIMIT),
    **dict.fromkeys(("time", "working"), Stop.TIME_LIMIT),
    **dict.fromkeys(("token", "context", "cost", "max_tokens", "model_length"), Stop.TOKEN_LIMIT),
    "content_filter": Stop.REFUSED,
}


class _InspectEval(LenientModel):
    task: Text = ""
    model: Text = ""
    run_id: Text = ""


class _InspectHeadline(LenientModel):
    scorer: Text = ""
    score: Text = ""


class _InspectHeader(LenientModel):
    scorer: Text = Field("", validation_alias=AliasPath("eval", "scorers", 0, "name"))
    reported: Text = Field("", validation_alias=AliasPath("results", "scores", 0, "name"))
    resolved: _InspectHeadline | None = Field(
        None, validation_alias=AliasPath("results", "headline")
    )
    declared: _InspectHeadline | None = Field(
        None, validation_alias=AliasPath("eval", "headline_metric")
    )

    def counted(self, names: Iterable[str]) -> str:
        """The score that is the reward: the log's headline, or else its first scorer's."""
        headline = self.resolved or self.declared or _InspectHeadline()
        scorer, key = headline.scorer.split("/")[-1], headline.score
        if not (scorer or key):
            scorer = (self.scorer or self.reported).split("/")[-1]
        if scorer:
            names = [name for name in names if name == scorer or name.startswith(f"{scorer}.")]
        if key and key.split("/")[-1] != scorer:
            names = [name for name in names if name == key or name.endswith(f".{key}")]
        return next(iter(names), "")


class _InspectScore(LenientModel):
    value: Any = None
    answer: Text = ""
    explanation: Text = ""


class _InspectUsage(LenientModel):
    input_tokens: Count = None
    input_tokens_cache_read: Count = None
    input_tokens_cache_write: Count = None
    output_tokens: Count = None

    @property
    def all_input_tokens(self) -> int | None:
        cached = (self.input_tokens_cache_read or 0) + (self.input_tokens_cache_write or 0)
        return None if self.input_tokens is None else self.input_tokens + cached


class _InspectEvent(LenientModel):
    event: Text = ""
    id: Text = ""
    span_id: Text = ""
    parent_id: Text = ""
    agent_span_id: Text = ""
    function: Text = ""
    arguments: Any = None
    result: Any = None
    error: Any = None
    said: Any = Field(
        None, validation_alias=AliasPath("output", "choices", 0, "message", "content")
    )


class _InspectSample(LenientModel):
    id: Id
    epoch: Count = None
    input: Any = ""
    target: Any = None
    messages: Any = []
    scores: dict[str, _InspectScore] = {}
    attachments: dict[str, Text] = {}
    model_usage: dict[str, _InspectUsage] = {}
    total_time: Seconds = None
    error: Text = Field("", validation_alias=AliasPath("error", "message"))
    limit: Text = Field("", validation_alias=AliasPath("limit", "type"))
    finish: Text = Field("", validation_alias=AliasPath("output", "choices", 0, "stop_reason"))
    invalidation: dict[str, Any] | None = None
    events: list[dict[str, Any]] = []

    @property
    def fault(self) -> str:
        if self.invalidation is None:
            return self.error
        return f"It was marked as invalid. {as_text(self.invalidation.get('reason'))}".strip()


class InspectFormat(TrajectoryFormat):
    name = "Inspect AI"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("version", "eval") or (
            entry.listed_as == "samples" and "eval" in entry.head
        )

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        if not entry.listed_as:
            status = as_text(entry.value.get("status")) or "unfinished"
            raise InputError(f"this Inspect log holds no samples (its status: {status[:40]})")
        about, sample = (
            _InspectEval.model_validate(entry.head["eval"]),
            _InspectSample.model_validate(entry.value),
        )
        given = ConversationBuilder().set_context(_resolved(sample.input, sample.attachments))
        messages = _resolved(sample.messages, sample.attachments)
        examples = _examples(messages)
        conversation = ConversationBuilder().set_context(messages[:examples] if examples else [])
        conversation.extend(messages[examples:] if examples else messages)
        conversation.prompt = conversation.prompt or given.prompt
        scores = dict(score for name, s in sample.scores.items() for score in _scores(name, s))
        notes, logged = source.bundle.notes, _InspectHeader.model_validate(entry.head)
        notes[source] = notes.get(source) or logged.counted(scores)  # the same for all of a log
        _add_subagents(conversation, sample)
        usage = sample.model_usage.get(about.model, _InspectUsage())
        yield ImportedRollout(
            conversation,
            sample.id,
            statement=given.prompt,
            target=sample.target,
            collection=about.task,
            attempt=sample.epoch or 0,
            policy=about.model,
            scores=scores,
            weights={notes[source]: 1} if notes[source] else {},
            stop=_STOPS.get(sample.limit or sample.finish, Stop.FINISHED),
            error=sample.fault,
            input_tokens=usage.all_input_tokens,
            output_tokens=usage.output_tokens,
            seconds=sample.total_time,
            facts=facts(epoch=sample.epoch),
            source_id=about.run_id,
        )


def _add_subagents(conversation: ConversationBuilder, sample: _InspectSample) -> None:
    """Their work, as text in the step that called them: their steps are not the agent's."""
    if not any(event.get("agent_span_id") for event in sample.events):
        return
    events = [_InspectEvent.model_validate(event) for event in sample.events]
    steps = {call.id: step for step in conversation.steps for call in step.tool_calls}
    step_of_span = {
        e.agent_span_id: steps[e.id] for e in events if e.agent_span_id and e.id in steps
    }
    texts: dict[int, list[str]] = defaultdict(list)
    for event in events:
        if event.event == "span_begin" and event.parent_id in step_of_span:
            step_of_span.setdefault(event.id, step_of_span[event.parent_id])
        step = step_of_span.get(event.id if event.event == "span_begin" else event.span_id)
        if step is None:
            continue
        arguments, result, said = (
            _resolved(each, sample.attachments)
            for each in (event.arguments, event.result, event.said)
        )
        if event.event == "tool":
            written, output = as_text(arguments), text_of(result)
            texts[id(step)].append(f"[call] {event.function} {written}\n{output}")
            subagents.add_call(step, event.function, written, output, bool(event.error))
        elif event.event == "model" and text_of(said):
            texts[id(step)].append(f"[agent] {text_of(said)}")
    for step in conversation.steps:
        if texts[id(step)]:
            step.provider["subagents"] = join_texts("Sub-agent", *texts[id(step)])


def _examples(messages: Any) -> int:
    """How many messages there are up to the last assistant turn that the task itself gave."""
    given = (
        place
        for place, message in enumerate(messages if isinstance(messages, list) else [], 1)
        if isinstance(message, dict)
        and (message.get("role"), message.get("source")) == ("assistant", "input")
    )
    last = max(given, default=0)
    while last and last < len(messages) and _is_given(messages[last]):
        last += 1
    return last


def _is_given(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in ("user", "system")


def _resolved(value: Any, attachments: dict[str, str]) -> Any:
    if isinstance(value, str):
        found = re.fullmatch(r"attachment://(\w+)", value)
        return attachments.get(found[1], value) if found else value
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return [_resolved(item, attachments) for item in value] if isinstance(value, list) else value


def _scores(name: str, score: _InspectScore) -> Iterator[tuple[str, ImportedScore]]:
    given = score.value
    several = dict(enumerate(given, 1)) if isinstance(given, list) else given
    values = {f"{name}.{k}": v for k, v in several.items()} if isinstance(several, dict) else None
    for key, value in (values or {name: given}).items():
        text = as_text(value).strip()
        found = _GRADES.get(text, _WORDS.get(text.lower(), parse_number(value)))
        cause = f"Its value {text[:60] or 'NaN'} is no number." if found is None else ""
        yield key, ImportedScore(found, cause or score.explanation, score.answer)
