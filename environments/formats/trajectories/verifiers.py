"""verifiers: `results.jsonl` beside `metadata.json`, and the later `traces.jsonl`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.common.text import excerpt
from environments.formats.messages.normalize import is_message
from environments.formats.trajectories.base import (
    TOTAL,
    Id,
    ImportedRollout,
    LenientModel,
    NoTrajectory,
    Text,
    TrajectoryFormat,
    facts,
    limit_named,
    parse_scores,
)
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    as_object,
    parse_objects,
)
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import ImportedScore, Step, Stop

_NO_SCORES = (TOTAL, "id", "example_id", "answer", "task", "advantage", "prompt", "completion")
_POLICY_ERROR = re.compile(r"ToolParseError|ToolCallError|OverlongPromptError")
_VERDICTS = ("valid", "is_valid", "correct", "is_correct", "passed")
_OUTSIDE_TIMEOUTS = ("setup_timeout", "finalize_timeout", "scoring_timeout")


class _VerifiersRow(LenientModel):
    id: Id = Field("", validation_alias=AliasChoices("example_id", "id"))
    prompt: Any = ""
    completion: Any = ""
    answer: Any = None
    reward: Any = None
    metrics: dict[str, Any] = {}
    tools: Any = Field(
        None,
        validation_alias=AliasChoices("tool_defs", "oai_tools", AliasPath("info", "oai_tools")),
    )
    error: Text = ""
    is_truncated: bool = False  # in any turn
    last_is_truncated: bool | None = Field(
        None, validation_alias=AliasPath("trajectory", -1, "is_truncated")
    )
    messages: Any = None
    thinking: Any = Field("", validation_alias=AliasChoices("thinking", "reasoning_content"))
    stop_condition: Text = ""

    def conversation(self) -> ConversationBuilder:
        conversation = ConversationBuilder().set_context(self.prompt)
        if self.messages:
            whole = ConversationBuilder().extend(self.messages).complete(self.completion)
            whole.system, whole.prompt = (
                whole.system or conversation.system,
                whole.prompt or conversation.prompt,
            )
            conversation = whole
        elif isinstance(self.completion, list):
            conversation.extend(self.completion)
        elif is_message(self.completion):
            conversation.extend([self.completion])
        else:
            conversation.act(Step(as_text(self.completion)))
        conversation.add_reasoning(self.thinking)
        return conversation.offer(self.tools)

    def stop(self, turns: int) -> Stop:
        """A turn that was cut off ended the rollout only if it was the last."""
        is_cut_off = self.last_is_truncated
        if is_cut_off is None:
            is_cut_off = self.is_truncated and turns <= 1
        return Stop.TOKEN_LIMIT if is_cut_off else limit_named(self.stop_condition) or Stop.FINISHED


class VerifiersResultsFormat(TrajectoryFormat):
    name = "verifiers"
    rank = 1

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("prompt", "completion")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        row, about = _VerifiersRow.model_validate(entry.value), _metadata(source)
        conversation = row.conversation()
        given = parse_scores(entry.value | row.metrics)
        record = ImportedRollout(
            conversation,
            row.id or None,
            target=row.answer,
            collection=as_text(about.get("env") or about.get("env_id")),
            policy=as_text(about.get("model")),
            scores={
                name: score
                for name, score in given.items()
                if name.strip().lower() not in _NO_SCORES and not name.lower().endswith("_ms")
            },
            stop=row.stop(len(conversation.steps)),
            error=row.error,
            facts=facts(a_turn_was_cut_off="yes" if row.is_truncated else ""),
        )
        is_scored = record.with_reward(row.reward).reward is not None
        # Beside a reply and a verdict against it, the error is the checker's, and no breakdown.
        is_verdict = row.completion and any(entry.value.get(name) is False for name in _VERDICTS)
        if row.error and (is_verdict or (is_scored and _POLICY_ERROR.search(row.error))):
            record.error, record.facts["error"] = "", excerpt(row.error, 300)
        yield record


def _metadata(source: SourceFile) -> dict[str, Any]:
    """Its mean reward is wrong in some runs, so only the names are taken from it."""
    notes, path = source.bundle.notes, source.path.with_name("metadata.json")
    if source not in notes:
        beside = source.bundle.by_path.get(path) or SourceFile(
            path, path.name, source.bundle, False
        )
        notes[source] = notes[beside] = {}
        with suppress(InputError):
            notes[source] = as_object(beside.document())
    return dict(notes[source])


class VerifiersMetadataFormat(TrajectoryFormat):
    name = "verifiers metadata"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("rollouts_per_example", "model")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        raise NoTrajectory("verifiers’ metadata holds no trajectory; import the results.jsonl")


class _TraceNode(LenientModel):
    parent: int | None = None
    message: dict[str, Any]


class _TraceReward(LenientModel):
    score: float | None = None
    weight: float = Field(1, ge=-1e6, le=1e6)


class _TraceFailure(LenientModel):
    message: Text = ""


class _TraceCall(LenientModel):
    finish_reason: Text = ""
    error: Any = None


class _Trace(LenientModel):
    id: Text = ""
    nodes: list[_TraceNode] = []
    tools: Any = None
    rewards: dict[str, _TraceReward | None] = {}
    metrics: dict[str, Any] = {}
    errors: list[_TraceFailure] = []
    stop_condition: Text = ""
    model: Text = Field("", validation_alias=AliasPath("agent", "config", "model"))
    is_policy: bool = Field(True, validation_alias=AliasPath("agent", "trainable"))
    ok: bool | None = None
    calls: list[_TraceCall] = []

    @property
    def stop(self) -> Stop:
        answered = [call for call in self.calls if call.error is None]
        is_cut_off = bool(answered) and answered[-1].finish_reason == "length"
        return limit_named(self.stop_condition) or (
            Stop.TOKEN_LIMIT if is_cut_off else Stop.FINISHED
        )


class _TraceEpisode(LenientModel):
    id: Text = ""
    traces: list[_Trace] = []
    errors: list[_TraceFailure] = []
    group: Text = Field("", validation_alias=AliasPath("group", "id"))
    environment: Text = Field("", validation_alias=AliasPath("env", "id"))
    task: Any = Field(None, validation_alias=AliasPath("task", "data"))
    ok: bool | None = None
    is_timeout: bool = False

    def error_of(self, trace: _Trace) -> str:
        """`errors` keeps those of attempts that were retried, so `ok` decides where it is given."""
        if trace.stop_condition in _OUTSIDE_TIMEOUTS:
            return f"It ended with {trace.stop_condition}."
        if self.is_timeout:
            return "The environment ran out of time."
        errors = [*([] if trace.ok else trace.errors), *([] if self.ok else self.errors)]
        if errors:
            return errors[-1].message or "It ended with an error."
        is_at_limit = limit_named(trace.stop_condition) is not None
        return "It did not complete." if trace.ok is False and not is_at_limit else ""


class VerifiersTracesFormat(TrajectoryFormat):
    name = "verifiers traces"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("traces", "task")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        episode = _TraceEpisode.model_validate(entry.value)
        task = as_object(episode.task)
        id_ = next((task[key] for key in ("id", "name", "idx") if task.get(key) is not None), None)
        # The others are a judge's or a simulated user's. An evaluation may mark none as trained.
        traces = [trace for trace in episode.traces if trace.is_policy]
        traces = traces or [trace for trace in episode.traces if trace.rewards]
        for trace in traces or [_Trace()]:
            branch = _last_branch(trace.nodes)
            paid = {name: each or _TraceReward() for name, each in trace.rewards.items()}
            yield ImportedRollout(
                ConversationBuilder().extend(parse_objects(branch, "the nodes")).offer(trace.tools),
                None if id_ is None else as_text(id_),
                statement=task["prompt"] if isinstance(task.get("prompt"), str) else "",
                target=task.get("answer"),
                collection=episode.environment,
                group=episode.group,
                policy=trace.model,
                scores={name: ImportedScore(each.score) for name, each in paid.items()}
                | {k: v for k, v in parse_scores(trace.metrics).items() if k not in paid},
                weights={name: each.weight for name, each in paid.items()},
                stop=trace.stop,
                error=episode.error_of(trace),
                facts=facts(
                    ended=trace.stop_condition,
                    traces_of_other_agents=max(0, len(episode.traces) - len(traces)) or None,
                    messages_in_other_branches=len(trace.nodes) - len(branch) or None,
                ),
                source_id=trace.id or episode.id,
            )


def _last_branch(nodes: list[_TraceNode]) -> list[dict[str, Any]]:
    branch, place = [], len(nodes) - 1
    while place >= 0:
        branch.append(nodes[place].message)
        parent = nodes[place].parent
        if parent is not None and not 0 <= parent < place:
            raise InputError(f"node {place} has the parent {parent}, which does not come before it")
        place = -1 if parent is None else parent
    return branch[::-1]
