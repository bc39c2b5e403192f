"""tau-bench and tau2-bench, and AgentRx's failure labels for the former."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import AliasPath, Field

from environments.common import jsondata
from environments.common.text import excerpt, join_names, quoted
from environments.formats.trajectories.base import (
    Count,
    Id,
    ImportedAnnotation,
    ImportedRollout,
    LenientModel,
    Seconds,
    Text,
    TrajectoryFormat,
    facts,
    limit_named,
    parse_scores,
)
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    as_object,
    join_texts,
)
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import Stop

TAU_TURNS = 30


class _TauTask(LenientModel):
    instruction: Text = ""
    actions: Any = None
    outputs: Any = None


class _TauTrial(LenientModel):
    task_id: Id
    trial: Count = None
    reward: Any = None
    traj: Any = []
    task: _TauTask = Field(_TauTask(), validation_alias=AliasPath("info", "task"))
    error: Text = Field("", validation_alias=AliasPath("info", "error"))
    info: Any = None


class TauFormat(TrajectoryFormat):
    name = "tau-bench"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("traj")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        trial = _TauTrial.model_validate(entry.value)
        conversation, task = ConversationBuilder().extend(trial.traj), trial.task
        title = conversation.system.strip().partition("\n")[0]  # the file does not name its domain
        domain = title.lstrip("# ").partition(" ")[0].lower() if title.startswith("#") else ""
        record = ImportedRollout(
            conversation,
            trial.task_id,
            task_is_named=True,
            statement=task.instruction,
            brief=task.instruction,
            target=task.model_dump(include={"actions", "outputs"}, exclude_none=True) or None,
            collection=f"tau-bench {excerpt(domain, 40)}" if domain else "",
            attempt=trial.trial or 0,
            error=trial.error,
        )
        checks = as_object(as_object(trial.info).get("reward_info", {}))
        if trial.info and not checks and len(conversation.steps) >= TAU_TURNS:
            record.stop = Stop.TURN_LIMIT  # it grades only a conversation that has ended
        verdict = _verdict(as_object(checks.get("info")), trial.reward)
        is_cut_off = record.stop == Stop.TURN_LIMIT
        record.with_reward(
            trial.reward, "It ran out of turns, so it was not checked." if is_cut_off else verdict
        )
        _ = record.identity  # taken first, so that marking errors makes no known record a new one
        for step in conversation.steps:
            step.results = [replace(r, error=r.content.startswith("Error")) for r in step.results]
        yield record


def _verdict(checks: dict[str, Any], reward: Any) -> str:
    """tau-bench reports one check: of the outputs if the task has any, or else of the database."""
    if unsaid := [text for text, said in as_object(checks.get("outputs")).items() if not said]:
        return f"It never said {join_names(map(quoted, unsaid))}."
    if "r_outputs" in checks and reward != 0:  # early releases then left the database unchecked
        return "It said all that it had to."
    if checks.keys() & {"r_actions", "r_outputs"}:
        how = "is" if checks.get("r_actions") else "is not"
        return f"The database {how} as the expected calls leave it."
    return ""


class _Tau2Setting(LenientModel):
    policy: Text = Field("", validation_alias=AliasPath("environment_info", "policy"))
    domain: Text = Field("", validation_alias=AliasPath("environment_info", "domain_name"))
    tools: Any = Field(None, validation_alias=AliasPath("environment_info", "tool_defs"))
    agent: Text = Field("", validation_alias=AliasPath("agent_info", "llm"))
    user: Text = Field("", validation_alias=AliasPath("user_info", "llm"))


class _Tau2Grading(LenientModel):
    reward: Any = None
    reward_breakdown: dict[str, Any] = {}
    communicate_checks: Any = None

    @property
    def verdict(self) -> str:
        factors = parse_scores(self.reward_breakdown)
        said = " × ".join(
            f"{name} {each.value:g}" for name, each in factors.items() if each.value is not None
        )
        checks = self.communicate_checks if isinstance(self.communicate_checks, list) else []
        unsaid = [
            jsondata.as_text(c.get("info")) for c in map(as_object, checks) if c.get("met") is False
        ]
        lack = f" It never said {join_names(map(quoted, unsaid))}." if unsaid else ""
        return said and f"In the source: {said}.{lack}"


class _Tau2Simulation(LenientModel):
    id: Text = ""
    task_id: Id
    trial: Count = None
    duration: Seconds = None
    termination_reason: Text = ""
    reward_info: _Tau2Grading = _Tau2Grading()
    messages: list[dict[str, Any]] = []


class Tau2Format(TrajectoryFormat):
    name = "tau2-bench"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.listed_as == "simulations"

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        setting = _Tau2Setting.model_validate(as_object(entry.head.get("info")))
        played = _Tau2Simulation.model_validate(entry.value)
        conversation = ConversationBuilder(setting.policy).extend(
            [_from_user(m) for m in played.messages]
        )
        if source not in source.bundle.notes:
            tasks = entry.head["tasks"] if isinstance(entry.head.get("tasks"), list) else []
            source.bundle.notes[source] = {str(as_object(t).get("id")): t for t in tasks}
        task = as_object(source.bundle.notes[source].get(played.task_id))
        wishes = as_object(task.get("user_scenario")).get("instructions")
        told = [v for k, v in as_object(wishes).items() if k != "domain"] or [wishes]
        brief, ending = join_texts(*map(jsondata.as_text, told)), played.termination_reason
        record = ImportedRollout(
            conversation.offer(list(as_object(setting.tools).values())),
            played.task_id,
            task_is_named=True,
            statement=brief,
            brief=brief,
            target=task.get("evaluation_criteria"),
            collection=f"tau2-bench {setting.domain}".strip(),
            attempt=played.trial or 0,
            policy=setting.agent,
            scores=parse_scores(played.reward_info.reward_breakdown),
            stop=limit_named(ending) or Stop.FINISHED,
            error=ending if ending.endswith("_error") and ending != "agent_error" else "",
            seconds=played.duration,
            facts=facts(ended=ending, user_simulator=setting.user),
            source_id=played.id,
        )
        greeting = conversation.steps[:1] if not conversation.prompt else []
        for step in (step for step in greeting if step.output_tokens is None):
            step.input_tokens = step.output_tokens = 0  # no model wrote it
        yield record.with_reward(played.reward_info.reward, played.reward_info.verdict)


def _from_user(message: dict[str, Any]) -> dict[str, Any]:
    """A simulated user may have tools too. Its calls are not the agent's."""
    if message.get("role") == "user" and message.get("tool_calls"):
        calls = f"[The user calls {jsondata.as_text(message['tool_calls'])}]"
        return {
            "role": "user",
            "content": join_texts(jsondata.as_text(message.get("content")), calls),
        }
    if message.get("role") == "tool" and message.get("requestor") == "user":
        return {"role": "user", "content": f"[The user’s tool says: {message.get('content')}]"}
    return message


class _AgentRxFailure(LenientModel):
    failure_id: Text = ""
    step_number: int
    failure_category: str
    step_reason: Text = ""
    category_reason: Text = ""


class _AgentRxRow(LenientModel):
    trajectory_id: Id
    failures: list[_AgentRxFailure]
    root: Text = Field("", validation_alias=AliasPath("root_cause", "failure_id"))
    why: Text = Field("", validation_alias=AliasPath("root_cause", "reason_for_root_cause"))


class AgentRxFormat(TrajectoryFormat):
    name = "AgentRx labels"

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("trajectory_id", "failures")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedAnnotation]:
        return (ImportedAnnotation(entry.place, values) for values in failure_labels(entry.value))


def failure_labels(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Its steps are messages, counted from 1 with the system's."""
    labelled = _AgentRxRow.model_validate(row)
    for failure in labelled.failures:
        is_root = bool(labelled.root) and failure.failure_id == labelled.root
        why = f"Root cause: {labelled.why}" if is_root and labelled.why else ""
        yield {
            "task": labelled.trajectory_id,
            "message": failure.step_number,
            "labels": [failure.failure_category],
            "root_cause": is_root,
            "text": join_texts(failure.step_reason, failure.category_reason, why),
            "author": "AgentRx annotators",
        }
