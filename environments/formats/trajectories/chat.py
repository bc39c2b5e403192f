"""OpenAI's chat messages and Anthropic's, alone or in a row."""

from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from environments.formats.trajectories.base import Format, Id, Loose, Record, Text, numbers
from environments.formats.trajectories.conversation import Conversation, as_object, text_of
from environments.formats.trajectories.sources import Entry, Source


class _Evaluation(Loose):
    score: Any = None
    is_score_valid: bool = True
    reason: Text = ""


class _Row(Loose):
    messages: Any = None
    system: Any = None
    tools: Any = Field(None, validation_alias=AliasChoices("tools", "functions"))
    model: Text = ""
    task: Id = Field(
        "",
        validation_alias=AliasChoices(
            "task_id", "instance_id", AliasPath("input_metadata", "row_id")
        ),
    )
    label: Any = Field(None, validation_alias="task")
    reward: Any = Field(None, validation_alias=AliasChoices("reward", "score", "resolved"))
    rewards: Any = None
    metrics: Any = None
    response: Any = None  # in a log of requests
    evaluation_result: _Evaluation = _Evaluation()
    target: Any = Field(None, validation_alias=AliasChoices("target", "ground_truth"))


class Chat(Format):
    name = "chat messages"
    rank = 2

    def fits(self, entry: Entry) -> bool:
        first = entry.value[0] if isinstance(entry.value, list) else None
        return entry.has("messages") or "role" in map(str.lower, as_object(first))

    def read(self, entry: Entry, source: Source) -> Iterator[Record]:
        row = _Row.model_validate(entry.value if entry.keys else {"messages": entry.value})
        talk = Conversation(text_of(row.system)).extend(row.messages).offer(row.tools)
        task = row.task or (str(row.label) if type(row.label) is int else None)
        response = as_object(row.response)
        choices = response["choices"] if isinstance(response.get("choices"), list) else []
        answer = as_object(choices[0]).get("message") if choices else response
        if "role" in as_object(answer):
            talk.extend([{"usage": response.get("usage"), **as_object(answer)}])
        parts = numbers(as_object(row.rewards) | as_object(row.metrics))
        record = Record(talk, task, target=row.target, policy=row.model, scores=parts)
        judged = row.evaluation_result
        if row.reward is None and judged.is_score_valid:
            yield record.paid(judged.score, judged.reason)
        else:
            yield record.paid(row.reward)
