"""Chat messages in the shapes of OpenAI, Anthropic and ShareGPT, alone or in a row."""

from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.common.text import quoted
from environments.formats.messages.finish_reasons import stop_for
from environments.formats.messages.normalize import first_of, is_message
from environments.formats.trajectories.base import (
    Id,
    ImportedRollout,
    LenientModel,
    Text,
    TrajectoryFormat,
    parse_scores,
)
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    as_object,
    parse_objects,
    text_of,
)
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import Stop

_UNREAD_REPLY_KEYS = ("completions", "responses", "outputs", "generation", "generations", "choices")


class _Evaluation(LenientModel):
    score: Any = None
    is_score_valid: bool = True
    reason: Text = ""


class _ChatRow(LenientModel):
    messages: Any = Field(None, validation_alias=AliasChoices("messages", "conversations"))
    prompt: Any = None
    completion: Any = None
    thinking: Any = Field("", validation_alias=AliasChoices("thinking", "reasoning_content"))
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
    response: Any = Field(None, validation_alias=AliasChoices("response", "output"))
    evaluation_result: _Evaluation = _Evaluation()
    target: Any = Field(None, validation_alias=AliasChoices("target", "ground_truth"))


class ChatFormat(TrajectoryFormat):
    name = "chat messages"
    rank = 2

    def fits(self, entry: JsonEntry) -> bool:
        first = entry.value[0] if isinstance(entry.value, list) else None
        return entry.has("messages") or entry.has("conversations") or is_message(first)

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        row = _ChatRow.model_validate(entry.value if entry.keys else {"messages": entry.value})
        conversation = (
            ConversationBuilder(text_of(row.system)).extend(row.messages).offer(row.tools)
        )
        if not conversation.prompt and row.prompt:
            context = ConversationBuilder().set_context(row.prompt)
            conversation.system, conversation.prompt = (
                conversation.system or context.system,
                context.prompt,
            )
        task = row.task or (str(row.label) if type(row.label) is int else None)
        last = _add_reply(conversation, row)
        unread = [key for key in _UNREAD_REPLY_KEYS if entry.keys and entry.value.get(key)]
        if unread and not conversation.steps:
            raise InputError(
                f"its reply under {quoted(unread[0])} cannot be read; give each reply a row of "
                "its own, under “completion”"
            )
        parts = parse_scores(as_object(row.rewards) | as_object(row.metrics))
        record = ImportedRollout(
            conversation, task, target=row.target, policy=row.model, scores=parts
        )
        finish = first_of(last, "finish_reason", "stop_reason")
        record.stop = stop_for(finish, if_unknown=None) or Stop.FINISHED
        if record.stop == Stop.ERROR:
            record.error = f"The provider ended the reply with {quoted(as_text(finish))}."
        judged = row.evaluation_result
        if row.reward is None and judged.is_score_valid:
            yield record.with_reward(judged.score, judged.reason)
        else:
            yield record.with_reward(row.reward)


def _add_reply(conversation: ConversationBuilder, row: _ChatRow) -> dict[str, Any]:
    """Add the reply that a row has beside its messages. Gives the last message there is."""
    response = as_object(row.response)
    choices = response["choices"] if isinstance(response.get("choices"), list) else []
    choice = as_object(choices[0]) if choices else {"message": response}
    messages = parse_objects(row.messages, "the messages")
    if is_message(choice.get("message")):
        marks = {"usage": response.get("usage"), "finish_reason": choice.get("finish_reason")}
        messages = [marks | choice["message"]]
        conversation.extend(messages)
    elif row.response and conversation.positions and conversation.positions[-1][1] != "assistant":
        if not isinstance(row.response, str | list):
            raise InputError("its “response” is not a chat message")
        conversation.complete(row.response)
    conversation.complete(row.completion)
    conversation.add_reasoning(row.thinking)
    return messages[-1] if messages else {}
