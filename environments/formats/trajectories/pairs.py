"""Two replies to one prompt, with which is better: as chosen and rejected, or as PandaLM has it."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from pydantic import AliasChoices, Field
from rapidfuzz.distance import Prefix

from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.common.text import quoted
from environments.formats.messages.normalize import is_message, standard_message
from environments.formats.trajectories.base import (
    ImportedAnnotation,
    ImportedRollout,
    LenientModel,
    Text,
    TrajectoryFormat,
)
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    join_texts,
    parse_objects,
    text_of,
)
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import Step

_VOTES = {"1": "a", "2": "b", "0": "tie", "tie": "tie"}
_NO_PROMPT = "it has two replies, and no “prompt”"


class _PairRow(LenientModel):
    prompt: Any = Field("", validation_alias=AliasChoices("prompt", "instruction", "question"))
    messages: Any = Field(None, validation_alias=AliasChoices("conversations", "messages"))
    system: Any = None
    history: list[tuple[Text, Text]] = []  # Alpaca's earlier turns
    input: Text = ""
    a: Any = Field("", validation_alias=AliasChoices("chosen", "response1"))
    b: Any = Field("", validation_alias=AliasChoices("rejected", "response2"))
    rival: Any = Field(  # ms-swift's, whose `messages` end with the chosen reply
        None, validation_alias=AliasChoices("rejected_response", "rejected_messages")
    )
    tools: Any = None
    cmp_key: Text = ""
    idx: Text = ""
    decided_by: Text = ""


class PairsFormat(TrajectoryFormat):
    name = "preference pairs"

    def fits(self, entry: JsonEntry) -> bool:
        if entry.has("chosen", "rejected") or entry.has("response1", "response2"):
            return True
        rivals = ("rejected_response", "rejected_messages")
        return entry.has("messages") and any(entry.value.get(key) for key in rivals)

    def read(
        self, entry: JsonEntry, source: SourceFile
    ) -> Iterator[ImportedRollout | ImportedAnnotation]:
        row = _PairRow.model_validate(entry.value)
        prompt, replies = _prompt(row), [row.a, row.b]
        if row.rival and not (row.a or row.b):
            prompt, replies = _of_swift(row)
        if not prompt and all(isinstance(reply, str) for reply in replies):
            prompt, replies = _split(row.a, row.b)
        names = row.cmp_key.split("_") if row.cmp_key.count("_") == 1 else ["", ""]
        sides = [
            ImportedRollout(_talk(prompt, reply).offer(row.tools), policy=name, source_id="reply")
            for reply, name in zip(replies, names, strict=True)
        ]
        for side in sides:
            side.conversation.system = side.conversation.system or text_of(row.system)
            if not side.conversation.prompt:
                raise InputError(_NO_PROMPT)
        if sides[0].conversation == sides[1].conversation and names[0] == names[1]:
            sides[1].source_id = "the same reply"
        yield from sides
        pair = {"identity": sides[0].identity, "rival_identity": sides[1].identity}
        if (entry.has("chosen") or row.rival) and row.decided_by != "reward":
            yield ImportedAnnotation(
                entry.place, {**pair, "verdict": "a", "author": "preference files"}
            )
        for name, vote in entry.value.items():
            if name.strip().lower().startswith("annotator") and vote not in (None, ""):
                if not (verdict := _VOTES.get(as_text(vote).strip())):
                    raise InputError(f"{quoted(name)} should be 1, 2, or 0 for a tie")
                marks = {"verdict": verdict, "author": name.strip().lower(), "occasion": row.idx}
                yield ImportedAnnotation(entry.place, pair | marks)


def _prompt(row: _PairRow) -> Any:
    """Text, or messages. Some sets repeat a whole conversation beside the pair, with one reply."""
    prompt = join_texts(row.prompt, row.input) if isinstance(row.prompt, str) else row.prompt
    messages = parse_objects(row.messages or [], "the messages")
    while messages and standard_message(messages[-1])["role"] == "assistant":
        messages.pop()
    if len(messages) > 1 or not prompt:
        return messages or prompt
    if row.history and isinstance(prompt, str):
        texts = [*(text for turn in row.history for text in turn), prompt]
        roles = cycle(["user", "assistant"])
        return [{"role": role, "content": text} for text, role in zip(texts, roles, strict=False)]
    return prompt


def _of_swift(row: _PairRow) -> tuple[Any, list[Any]]:
    messages = parse_objects(row.messages, "the messages")
    if not messages or standard_message(messages[-1])["role"] != "assistant":
        raise InputError("its “messages” should end with the chosen reply")
    return messages[:-1], [messages[-1], row.rival]


def _split(a: str, b: str) -> tuple[str, list[str]]:
    """Two whole transcripts, as HH-RLHF has them, share all up to the assistant's last turn."""
    shared = Prefix.similarity(a, b)
    prompt, mark, _ = a[:shared].rpartition("\n\nAssistant:")
    if not mark:
        raise InputError(_NO_PROMPT)
    return prompt.strip(), [text[len(prompt + mark) :].strip() for text in (a, b)]


def _talk(prompt: Any, reply: Any) -> ConversationBuilder:
    """A reply that is a conversation may start with the prompt again."""
    if isinstance(reply, dict) and set(reply) in ({"content"}, {"value"}, {"parts"}):
        reply = {"role": "assistant", **reply}
    reply = [reply] if is_message(reply) else reply
    if not isinstance(reply, list):
        conversation = ConversationBuilder().set_context(prompt or [])
        conversation.act(Step(as_text(reply)))
        return conversation
    alone, context = (
        ConversationBuilder().extend(reply),
        ConversationBuilder().set_context(prompt or []),
    )
    opening = (
        ConversationBuilder()
        if isinstance(prompt, str)
        else ConversationBuilder().extend(prompt or [])
    )
    if alone.prompt and (context.prompt in ("", alone.prompt) or opening.prompt == alone.prompt):
        return alone
    return context.extend(reply)


def judge_verdict(row: dict[str, Any]) -> dict[str, Any]:
    """A row of PandaLM's file of a model's verdicts, as a row of an annotation file."""
    verdict = _VOTES.get(as_text(row["gpt_result"]).strip().lower())
    said = {"occasion": row["idx"], "verdict": verdict, "text": row.get("gpt_reason")}
    return said if verdict else {}
