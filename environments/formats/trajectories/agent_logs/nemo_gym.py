"""NeMo Gym's rollouts: a Responses request, all that followed as its `output`, and a reward."""

from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from environments.common.errors import InputError, errors_at
from environments.common.jsondata import as_text
from environments.formats.messages.finish_reasons import stop_for
from environments.formats.messages.normalize import first_of
from environments.formats.messages.requests import from_responses, tools_in
from environments.formats.trajectories.base import (
    Count,
    ImportedRollout,
    LenientModel,
    Text,
    TrajectoryFormat,
    facts,
    parse_scores,
)
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    as_object,
    read_usage,
)
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import Stop

_TARGET_KEYS = ("expected_answer", "ground_truth", "reference_answer", "expected_action")


class _GymRow(LenientModel):
    request: dict[str, Any] = Field({}, validation_alias="responses_create_params")
    response: dict[str, Any] = {}
    reward: Any = None
    reward_components: dict[str, Any] = {}
    task: Count = Field(None, validation_alias=AliasChoices("_ng_task_index", "_task_index"))
    attempt: Count = Field(
        None, validation_alias=AliasChoices("_ng_rollout_index", "_rollout_index")
    )
    agent: Text = Field("", validation_alias=AliasPath("agent_ref", "name"))
    terminated: Any = None
    truncated: Any = None
    failure: Text = Field("", validation_alias="_ng_failure_class")
    cause: Text = Field("", validation_alias=AliasChoices("_ng_failure_judge_error", "error"))
    is_masked: Any = Field(
        None,
        validation_alias=AliasChoices("mask_sample", AliasPath("instance_config", "mask_sample")),
    )
    extracted_answer: Text = ""
    info: Any = None


class NemoGymFormat(TrajectoryFormat):
    name = "NeMo Gym"
    rank = -1  # an environment may add any key to its rows

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("responses_create_params") or entry.has("_ng_failure_class")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        row = _GymRow.model_validate(entry.value)
        if not (row.response or row.failure):
            raise InputError("it is a task of NeMo Gym and no rollout, as it has no “response”")
        request, response = row.request, row.response
        with errors_at("responses_create_params"):
            given = from_responses(request.get("input") or [], request.get("instructions"))
            conversation = ConversationBuilder().set_context(given)
            conversation.tools = tools_in(request.get("tools"))
        with errors_at("response"):
            conversation.extend(from_responses(response.get("output") or []))
        record = ImportedRollout(conversation, collection=row.agent, attempt=row.attempt or 0)
        if row.task is not None:
            record.task = record.group = str(row.task)
        if row.terminated is not None and [each["role"] for each in given[-2:]] == ["user"] * 2:
            # A game adds its first observation, which differs between the rollouts of a task.
            record.statement = ConversationBuilder().set_context(given[:-1]).prompt
        record.policy = as_text(response.get("model") or request.get("model"))
        record.source_id = as_text(response.get("id"))
        record.target = first_of(response | entry.value, *_TARGET_KEYS)
        record.input_tokens, record.output_tokens = read_usage(response.get("usage"))
        record.scores = parse_scores(row.reward_components | _metrics(entry.value))
        record.scores |= parse_scores(row.reward_components)
        record.facts = facts(
            extracted_answer=row.extracted_answer.strip()[:300],
            info=as_text(row.info or None)[:300],
            masked_for_training=row.is_masked or None,
        )
        _add_ending(record, row)
        yield record.with_reward(row.reward)


def _metrics(row: dict[str, Any]) -> dict[str, float]:
    """NeMo Gym reports each number at the top of a row, and each flag as 0 or 1."""
    others = ("reward", "id", "terminated", "truncated", "mask_sample", *_TARGET_KEYS)
    return {
        name: int(value) if isinstance(value, bool) else value
        for name, value in row.items()
        if isinstance(value, int | float) and name.lower() not in others and name[:1] != "_"
    }


def _add_ending(record: ImportedRollout, row: _GymRow) -> None:
    reason = as_object(row.response.get("incomplete_details")).get("reason")
    error = row.response.get("error")
    if row.failure:
        record.error = f"It ended with {row.failure}. {row.cause}"
    elif error:
        record.error = as_text(as_object(error).get("message") or error)
    elif stop := stop_for(reason, if_unknown=None):
        record.stop = stop
    elif row.truncated is True:
        record.stop = Stop.TURN_LIMIT
