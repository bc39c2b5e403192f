"""ATIF v1, read leniently, since real files stray from it, and Harbor's trials around it.

`atif_writer` keeps what the format has no place for under `extra.rewardlab`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

from environments import subagents
from environments.common import jsondata
from environments.common.errors import InputError, errors_at
from environments.formats.trajectories.base import (
    TOTAL,
    Count,
    ImportedRollout,
    LenientModel,
    Seconds,
    Text,
    TrajectoryFormat,
    facts,
    limit_named,
    parse_scores,
)
from environments.formats.trajectories.conversation import ConversationBuilder, join_texts, text_of
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import ImportedScore, Step, Stop, ToolCall, ToolResult

OURS = "rewardlab"
Content = Annotated[str, BeforeValidator(text_of)]


def _ours(name: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasPath("extra", OURS, name))


class _AtifCall(LenientModel):
    id: Text = Field("", validation_alias=AliasChoices("tool_call_id", "id"))
    name: Text = Field("", validation_alias=AliasChoices("function_name", "name"))
    arguments: Text = ""
    written: str | None = _ours("arguments")


class _AtifReference(LenientModel):
    trajectory_id: Text = ""
    trajectory_path: Text = ""


class _AtifResult(LenientModel):
    source_call_id: Text = ""
    content: Content = ""
    subagent_trajectory_ref: list[_AtifReference] | _AtifReference = []
    call_id: str | None = _ours("call_id")
    error: bool = _ours("error", False)
    status: int | None = _ours("status")
    trace: str = _ours("trace", "")


class _AtifObservation(LenientModel):
    results: list[_AtifResult] = []
    content: Content = ""


class _RewardlabStepData(LenientModel):
    """The fields of a step that ATIF lacks."""

    stop: Stop | None = None
    seconds: Seconds = None
    tool_seconds: Seconds = None
    user: str | None = None
    system: str | None = None
    submitted: str | None = None
    dropped: Count = None
    user_tokens: Count = None
    user_leaves: bool | None = None
    provider: dict[str, Any] = {}
    thread: Count = None
    discarded: bool | None = None
    rewritten: bool | None = None
    notice: str | None = None


KEPT_OF_STEP = tuple(_RewardlabStepData.model_fields)


class _AtifStep(LenientModel):
    step_id: int | None = None
    source: Annotated[Literal["system", "user", "agent"], BeforeValidator(lambda s: str(s).lower())]
    message: Content = ""
    reasoning_content: Text = ""
    tool_calls: list[_AtifCall] = []
    observation: _AtifObservation = _AtifObservation()
    is_copied_context: bool = False
    sent: Count = Field(None, validation_alias=AliasPath("metrics", "prompt_tokens"))
    received: Count = Field(None, validation_alias=AliasPath("metrics", "completion_tokens"))
    kept: _RewardlabStepData = Field(
        _RewardlabStepData(), validation_alias=AliasPath("extra", OURS)
    )


class _AtifAgent(LenientModel):
    name: Text = ""
    model: Text = Field("", validation_alias=AliasChoices("model_name", "model"))
    tool_definitions: Any = None


class AtifExtra(LenientModel):
    """What Rewardlab writes of a rollout beside its steps."""

    identity: str = Field(pattern=r"^[0-9a-f]{32}$")
    environment: str = ""
    task: str
    statement: str = ""
    target: str | None = None
    brief: str = ""
    group: str = ""
    attempt: int = 0
    stop: Stop = Stop.FINISHED
    error: str = ""
    seconds: Seconds = None
    reward: float | None = None
    success: bool | None = None
    parts: dict[str, ImportedScore] = {}
    facts: dict[str, str] = {}


class _AtifTotals(LenientModel):
    total_prompt_tokens: Count = None
    total_completion_tokens: Count = None


class _AtifDocument(LenientModel):
    schema_version: str
    session_id: Text = ""
    trajectory_id: Text = ""
    agent: _AtifAgent = _AtifAgent()
    steps: list[_AtifStep] = Field(min_length=1)
    final_metrics: _AtifTotals = _AtifTotals()
    continued_trajectory_ref: Text = ""
    subagent_trajectories: list["_AtifDocument"] = []
    ours: AtifExtra | None = Field(None, validation_alias=AliasPath("extra", OURS))


class AtifFormat(TrajectoryFormat):
    name = "ATIF"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("schema_version", "steps")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        yield _follow(ImportedRollout(ConversationBuilder()), entry.value, source)


def _checked(value: Any) -> _AtifDocument:
    document = _AtifDocument.model_validate(value)
    if not re.fullmatch(r"(?i)(ATIF-)?v?1(\.\d+)*", document.schema_version.strip()):
        raise InputError(f"only ATIF v1 is read, and this is {document.schema_version[:40]}")
    for number, step in enumerate(document.steps, 1):
        if step.step_id not in (None, number):
            raise InputError(
                f"step {number} has the step_id {step.step_id}, so a step is missing or misplaced"
            )
    return document


def _follow(record: ImportedRollout, value: Any, source: SourceFile) -> ImportedRollout:
    """Add a document to the record, and then the files that it continues in."""
    document = _checked(value)
    conversation, agent = record.conversation, document.agent
    is_first = not conversation.positions
    for step in document.steps:
        if not step.is_copied_context:
            _add(conversation, step, document, source)
        elif is_first:
            conversation.hear(
                "system" if step.source == "system" else "user", _context(step, conversation)
            )
        conversation.positions.append(
            (len(conversation.steps), step.source.replace("agent", "assistant"))
        )
    conversation.offer(None if conversation.tools else agent.tool_definitions)
    record.policy = record.policy or agent.model or ("" if document.ours else agent.name)
    record.source_id = record.source_id or document.trajectory_id or document.session_id
    record.facts |= facts(agent=agent.name)
    record.input_tokens = document.final_metrics.total_prompt_tokens
    record.output_tokens = document.final_metrics.total_completion_tokens
    if document.ours:
        _restore(record, document.ours)
    if name := document.continued_trajectory_ref:
        prefix = source.path.name.partition("trajectory")[0]  # both may be renamed
        if following := source.take(name) or source.take(prefix + name):
            value = following.document()
            with errors_at(following.name):
                return _follow(record, value, following)
        record.facts["continues in"] = f"{name[:200]}, which was not imported with it"
    return record


def _context(step: _AtifStep, conversation: ConversationBuilder) -> str:
    return f"[{step.source}, earlier]\n{step.message}" if conversation.prompt else step.message


def _add(
    conversation: ConversationBuilder, given: _AtifStep, document: _AtifDocument, source: SourceFile
) -> None:
    results = given.observation.results
    if given.source != "agent":
        seen = (given.observation.content, *(result.content for result in results))
        conversation.hear(given.source, join_texts(given.message, *seen))
    else:
        calls = [
            ToolCall(c.id, c.name, c.arguments if c.written is None else c.written)
            for c in given.tool_calls
        ]
        step = Step(given.message, given.reasoning_content, calls, **dict(given.kept))
        step.provider, step.input_tokens = dict(step.provider), given.sent
        step.output_tokens = given.received
        conversation.act(step)
        in_order = [call.id for call in step.tool_calls] if len(calls) == len(results) else []
        for place, result in enumerate(results):
            id_ = result.source_call_id or (in_order[place] if in_order else "")
            id_ = id_ if result.call_id is None else result.call_id
            marks = result.model_dump(include={"error", "status", "trace"})
            step.results.append(ToolResult(id_, result.content, **marks))
        if given.observation.content:
            step.results.append(ToolResult("", given.observation.content))
    for result in results:
        for name, helper in _helpers(result, document, source):
            if conversation.steps:
                _add_helper(conversation.steps[-1], name, helper)


def _helpers(
    result: _AtifResult, document: _AtifDocument, source: SourceFile
) -> Iterator[tuple[str, _AtifDocument | None]]:
    """The name of each sub-agent that it refers to, with its trajectory if that is at hand."""
    named = result.subagent_trajectory_ref
    embedded = {each.trajectory_id: each for each in document.subagent_trajectories}
    for reference in named if isinstance(named, list) else [named]:
        helper = embedded.get(reference.trajectory_id)
        if not helper and reference.trajectory_path:
            file = source.take(reference.trajectory_path)
            helper = _checked(file.document()) if file else None
        yield reference.trajectory_id or reference.trajectory_path, helper


def _add_helper(caller: Step, name: str, helper: _AtifDocument | None) -> None:
    """A sub-agent's work, as text: its steps and calls are not the agent's."""
    texts = [f"Sub-agent {name}" + ("" if helper else ", which was not imported with it")]
    for step in helper.steps if helper else []:
        if step.is_copied_context:
            continue
        results = step.observation.results
        calls = (f"{call.name} {call.arguments}" for call in step.tool_calls)
        seen = (result.content for result in results)
        texts.append(f"[{step.source}] {join_texts(step.message, *calls, *seen)}")
        for call in step.tool_calls:
            own = [result for result in results if result.source_call_id in (call.id, "")]
            output = join_texts(*(result.content for result in own))
            has_failed = any(result.error for result in own)
            subagents.add_call(caller, call.name, call.arguments, output, has_failed)
    earlier = jsondata.as_text(caller.provider.get("subagents"))
    caller.provider["subagents"] = join_texts(earlier, *texts)


def _restore(record: ImportedRollout, extra: AtifExtra) -> None:
    record.identity, record.task, record.task_is_named = extra.identity, extra.task, True
    record.collection, record.scores = extra.environment, dict(extra.parts)
    same = ("statement", "target", "brief", "group", "attempt", "stop", "error", "seconds", "facts")
    for name in (*same, "success"):
        setattr(record, name, getattr(extra, name))
    if extra.parts or extra.reward is not None:
        clash = extra.parts.get(TOTAL)
        if clash and clash.value != extra.reward:
            record.scores[f"{TOTAL} (part)"] = record.scores.pop(TOTAL)
        record.scores = {TOTAL: ImportedScore(extra.reward, extra.error)} | record.scores
        record.weights = {TOTAL: 1}
    record.error = extra.error if extra.stop == Stop.ERROR else ""


# What fails around the agent, for results from before Harbor wrote `reward_valid`.
_OUTSIDE_FAILURE = re.compile(
    r"Api|API|Network|RateLimit|InternalServer|ServiceUnavailable|^Timeout$|Authentication"
    r"|PermissionDenied|NotFound|BadRequest|Unprocessable|Unsupported|BudgetExceeded|Cancelled"
    r"|Environment|Sandbox|Setup|Healthcheck|MemoryLimit|Verifier|RewardFile"
    r"|SSHAccess|GKE|RuntimeRequest|AddTestsDir|VercelScope|DspyImport|MissingExtra|Regrade"
)


class _HarborFailure(LenientModel):
    exception_type: Text = ""
    exception_message: Text = ""


class _HarborStage(LenientModel):
    step_name: str
    exception_info: _HarborFailure = _HarborFailure()


class _HarborResult(LenientModel):
    id: Text = ""
    task_name: str
    trial_name: Text = ""
    source: Text = ""
    agent: Text = Field("", validation_alias=AliasPath("agent_info", "name"))
    model: Text = Field("", validation_alias=AliasPath("agent_info", "model_info", "name"))
    rewards: dict[str, Any] | None = Field(
        None, validation_alias=AliasPath("verifier_result", "rewards")
    )
    exception_info: _HarborFailure = _HarborFailure()
    reward_valid: bool | None = None
    step_results: list[_HarborStage] = []

    @property
    def failures(self) -> list[_HarborFailure]:
        found = (self.exception_info, *(stage.exception_info for stage in self.step_results))
        return [failure for failure in found if failure.exception_type]

    def error(self, has_scores: bool) -> str:
        """Why it has no reward that counts. Harbor grades even after an API has failed."""
        outside = [each for each in self.failures if _OUTSIDE_FAILURE.search(each.exception_type)]
        is_valid = not outside if self.reward_valid is None else self.reward_valid
        if has_scores and is_valid:
            return ""
        for failure in outside or self.failures:
            return f"{failure.exception_type}: {failure.exception_message}"
        return "Harbor marks its reward as not valid." if has_scores else ""


class HarborTrialFormat(TrajectoryFormat):
    name = "Harbor trial"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("task_name", "agent_info")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        trial, record = (
            _HarborResult.model_validate(entry.value),
            ImportedRollout(ConversationBuilder()),
        )
        folders = ["", *(f"steps/{stage.step_name}/" for stage in trial.step_results)]
        taken = [source.take(f"{folder}agent/trajectory.json") for folder in folders]
        files = [file for file in taken if file]
        if source.path.name == "result.json":
            source.take_folder()
        totals = []
        for file in files:
            try:
                value = file.document()
                with errors_at(file.name):
                    _follow(record, value, file)
            except InputError as error:  # its reward still counts
                record.facts["trajectory"] = str(error)
            totals.append((record.input_tokens, record.output_tokens))
        if totals[1:]:
            record.input_tokens = record.output_tokens = None  # so the steps' are summed
        scores = parse_scores(trial.rewards or {})
        counted = [name for name in scores if name == TOTAL or len(scores) == 1]
        ending = trial.failures[0].exception_type if trial.failures else ""
        yield replace(
            record,
            task=trial.task_name,
            task_is_named=True,
            collection=trial.source,
            policy=" ".join(filter(None, [trial.agent, trial.model])),
            scores=scores,
            weights=dict.fromkeys(counted, 1),
            stop=limit_named(trial.exception_info.exception_type) or Stop.FINISHED,
            error=trial.error(bool(scores)),
            facts=record.facts
            | facts(trial=trial.trial_name, ended=ending, trajectory="" if files else "none"),
            source_id=trial.id or trial.trial_name,
        )
