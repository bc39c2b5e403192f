"""Finds which calls of a log are one conversation. Those of many may lie among each other."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from environments.common import jsondata
from environments.formats.messages.normalize import Message
from environments.formats.messages.prompts import shown_text
from environments.formats.messages.requests import assistant_message
from environments.formats.trajectories.agent_logs.logged_calls import LoggedCall
from environments.reasoning import split_reasoning

_UNIQUE_ID_CHARS = 16


def turn_digest(message: Message) -> int:
    """Of what stays the same when an agent sends a turn back."""
    if calls := message.get("tool_calls"):
        return hash(tuple(map(_call_mark, calls)))
    text = shown_text(message)
    said = split_reasoning(text)[0] if message["role"] == "assistant" else text
    return hash((message["role"], said.strip()))


def _call_mark(call: Message) -> object:
    """A short id, such as “call_0”, may come in every reply."""
    if len(call["id"]) >= _UNIQUE_ID_CHARS:
        return call["id"]
    arguments = call["function"]["arguments"]
    return call["function"]["name"], jsondata.digest(
        jsondata.parse_or(arguments or "{}", arguments)
    )


def prefix_digests(messages: list[Message]) -> list[int]:
    """Of the first 0, 1, 2 and so on. Agents change their system prompts, so those are left out."""
    digests = [0]
    for message in messages:
        is_system = message["role"] == "system"
        digests.append(digests[-1] if is_system else hash((digests[-1], turn_digest(message))))
    return digests


@dataclass(slots=True)
class _IndexedCall:
    conversation: int
    is_continued: bool = False


class CallGrouper:
    """Keeps the calls on disk, and in memory only the keys by which a later call finds them."""

    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (`conversations` closes it)
        self._offsets: list[list[int]] = []  # of each conversation's calls
        self._by_key: dict[int, list[_IndexedCall]] = defaultdict(list)
        self._by_name: dict[str, int] = {}

    def add(self, call: LoggedCall) -> None:
        prefixes = prefix_digests(call.messages)
        if call.conversation:
            number = self._by_name.setdefault(call.conversation, len(self._offsets))
        else:
            earlier = next(filter(None, map(self._claim, _earlier_keys(call, prefixes))), None)
            number = earlier.conversation if earlier else len(self._offsets)
        if number == len(self._offsets):
            self._offsets.append([])
        self._offsets[number].append(self._spool.tell())
        pickle.dump(call, self._spool)
        indexed = _IndexedCall(number)
        for key in _own_keys(call, prefixes):
            self._by_key[hash(key)].append(indexed)

    def _claim(self, key: tuple[object, ...]) -> _IndexedCall | None:
        """Where several fit, one that nothing has gone on from yet."""
        found = self._by_key.get(hash(key))
        if not found:
            return None
        while len(found) > 1 and found[-1].is_continued:
            found.pop()
        if found[-1].is_continued and key[0] in ("failed", "unanswered"):
            return None
        found[-1].is_continued = True
        return found[-1]

    def conversations(self) -> Iterator[Iterator[LoggedCall]]:
        self._by_key.clear()
        with self._spool:
            for offsets in self._offsets:
                yield map(self._load, offsets)

    def _load(self, offset: int) -> LoggedCall:
        self._spool.seek(offset)
        call: LoggedCall = pickle.load(self._spool)
        return call


def _own_keys(call: LoggedCall, prefixes: list[int]) -> Iterator[tuple[object, ...]]:
    if call.reply is None:
        yield "unanswered", prefixes[-1]
        if call.error:
            yield "failed", prefixes[-1], call.previous_id
        return
    reply = turn_digest(assistant_message(call.reply))
    yield "answered", prefixes[-1], reply
    yield "rewritten", _anchor(assistant_message(call.reply), prefixes), reply
    if call.output is not None and call.reply_id:
        yield "id", call.reply_id


def _earlier_keys(call: LoggedCall, prefixes: list[int]) -> Iterator[tuple[object, ...]]:
    """Of the call that it goes on from, the surest first.

    The same request again is another attempt at the task, unless it had failed.
    """
    yield "failed", prefixes[-1], call.previous_id
    if call.previous_id:
        yield "id", call.previous_id
    replies = [n for n, message in enumerate(call.messages) if message["role"] == "assistant"]
    for place in reversed(replies[-2:]):  # a log may lack a line
        reply = turn_digest(call.messages[place])
        yield "answered", prefixes[place], reply
        yield "unanswered", prefixes[place]
        yield "rewritten", _anchor(call.messages[place], prefixes), reply


def _anchor(reply: Message, prefixes: list[int]) -> int:
    """What must still be the same where the history has changed: a call's id, or the first turn."""
    has_own_id = any(len(call["id"]) >= _UNIQUE_ID_CHARS for call in reply.get("tool_calls", ()))
    return 0 if has_own_id else next(filter(None, prefixes), 0)
