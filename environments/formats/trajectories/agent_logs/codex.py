"""Codex CLI's session files.

A line has a `type` and a `payload`. Older files have bare items after a line about the session, and
the oldest are one object, with `session` and `items`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from environments.common import jsondata
from environments.common.errors import InputError, errors_at
from environments.common.jsondata import as_text
from environments.formats.messages.normalize import Message, plain_text
from environments.formats.messages.requests import from_responses
from environments.formats.trajectories.agent_logs.session import (
    SessionBuilder,
    extend_step,
    rewind_notice,
)
from environments.formats.trajectories.base import ImportedRollout, facts
from environments.formats.trajectories.conversation import (
    as_object,
    parse_objects,
    read_result,
    read_step,
    read_usage,
    text_of,
)
from environments.formats.trajectories.logs import LogFormat, LogReader
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import Step, Stop

_LINE_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_OLD_HEAD_KEYS = {"id", "timestamp", "instructions", "git", "cwd", "model"}
_ADDED_BY_CODEX = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|turn_aborted|skill"
    r"|subagent_notification|recommended_plugins|permissions instructions)>)"
)
"""Matches the start of a message that has the user's role, but that the user did not write."""
_EXIT_STATUS = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,9})$", re.MULTILINE)


class CodexFormat(LogFormat):
    name = "Codex CLI"

    def fits(self, entry: JsonEntry) -> bool:
        if entry.has("type", "payload"):
            return entry.value.get("type") in _LINE_TYPES
        is_old_head = entry.has("id", "timestamp") and entry.keys <= _OLD_HEAD_KEYS
        return entry.has("session", "items") or (is_old_head and entry.place == "line 1")

    def fits_in(self, entry: JsonEntry, source: SourceFile) -> bool:
        """Once a file is known for a session, its lines may be of any type."""
        is_session = source.bundle.notes.get(CodexFormat) is source
        is_line = bool(entry.keys & {"type", "record_type"}) or entry.keys <= _OLD_HEAD_KEYS
        return self.fits(entry) or (is_session and is_line and bool(entry.keys))

    def reader(self) -> LogReader:
        return _CodexReader()


class _CodexReader(LogReader):
    def __init__(self) -> None:
        self.session: _CodexSession | None = None

    def add(self, entry: JsonEntry, source: SourceFile) -> list[ImportedRollout]:
        source.bundle.notes[CodexFormat] = source
        kind, payload = _type_and_payload(entry)
        timestamp, ended = as_text(entry.value.get("timestamp")), []
        items = parse_objects(entry.value.get("items") or [], "“items”")
        if self.session and kind == "session_meta" and self.session.ends_at(payload, timestamp):
            ended = list(self.finish())
        self.session = self.session or _CodexSession(source.place_of(entry), timestamp)
        self.session.add(kind, payload, timestamp)
        for number, item in enumerate(items, 1):
            with errors_at(f"item {number}"):
                self.session.add("response_item", item, timestamp)
        return ended

    def finish(self) -> Iterator[ImportedRollout]:
        session, self.session = self.session, None
        if session and not session.builder.is_empty:
            yield session.rollout()


def _type_and_payload(entry: JsonEntry) -> tuple[str, Message]:
    line = entry.value
    if "payload" in line:
        if line.get("type") in _LINE_TYPES and not isinstance(line["payload"], dict):
            raise InputError("its “payload” should be an object")
        return as_text(line.get("type")), as_object(line["payload"])
    if "type" in line or "record_type" in line:
        return "response_item" if "type" in line else "", line
    return "session_meta", as_object(line.get("session")) or line


class _UserTurn(NamedTuple):
    text: str
    first_step: int  # the place of the step that followed it


class _CodexSession:
    """The response items are the conversation. Most events repeat them for the screen."""

    def __init__(self, place: str, began: str) -> None:
        self.builder, self.place, self.began = SessionBuilder(), place, began
        self.conversation = self.builder.conversation()
        self.about: Message = {}
        self.model = self.failure = self.interruption = ""
        self.open_step: Step | None = None  # more items of its reply may follow
        self.turns: list[_UserTurn] = []
        self.total_usage: Any = None
        self.usages: list[tuple[int, int]] = []  # of each request
        self.early_usage: tuple[int, int] | None = None  # some versions log it before the reply

    def ends_at(self, about: Message, timestamp: str) -> bool:
        """A fork starts with its parent's first line too, and a session may repeat its own."""
        is_same = about.get("id") == self.about.get("id") and timestamp != self.began
        return not (self.builder.is_empty or is_same)

    def add(self, kind: str, payload: Message, timestamp: str) -> None:
        self.builder.note_time(timestamp)
        if kind == "session_meta" and not self.about:
            self.about, self.model = payload, as_text(payload.get("model"))
            for key in ("base_instructions", "instructions"):
                self.conversation.hear("system", plain_text(payload.get(key)))
        elif kind == "turn_context":
            self.model = as_text(payload.get("model")) or self.model
        elif kind == "compacted":
            self.builder.compact(as_text(payload.get("message")))
            self.open_step = self.early_usage = None
        elif kind == "event_msg":
            self._add_event(payload)
        elif kind == "response_item":
            for message in from_responses([payload]):
                self._add_message(message)

    def _add_message(self, message: Message) -> None:
        if message["role"] == "assistant":
            self._add_reply(read_step(message))
            return
        self.open_step, text = None, text_of(message["content"])
        if message["role"] == "tool":
            if not self.conversation.steps:
                raise InputError("it is the result of a call, and no call came before it")
            self.conversation.answer(replace(read_result(message), status=_exit_status(text)))
        elif message["role"] == "system" or _ADDED_BY_CODEX.match(text):
            self.conversation.hear("system", text)
        else:
            self.turns.append(_UserTurn(text, len(self.conversation.steps)))
            self.conversation.hear("user", text)

    def _add_reply(self, part: Step) -> None:
        self.failure = self.interruption = ""
        if self.open_step:
            extend_step(self.open_step, part)
            return
        part.input_tokens, part.output_tokens = self.early_usage or (None, None)
        part.provider = {"model": self.model} if self.model else {}
        self.open_step, self.early_usage = self.builder.act(part), None

    def _add_event(self, event: Message) -> None:
        kind = event.get("type")
        if kind == "token_count":
            self._add_usage(as_object(event.get("info")) or {"last_token_usage": event})
        elif kind == "thread_rolled_back" and type(event.get("num_turns")) is int:
            for _ in range(min(event["num_turns"], len(self.turns))):
                self._take_back(self.turns.pop())
        elif kind == "turn_aborted":
            self.interruption = as_text(event.get("reason"))
        elif kind == "error" or (kind == "task_complete" and event.get("error")):
            error = event.get("error") or event
            self.failure = as_text(as_object(error).get("message") or error)
            self.builder.add_notice(self.failure)

    def _add_usage(self, info: Message) -> None:
        """Each count is logged again until the next reply, with the same total."""
        total = info.get("total_token_usage")
        sent, received = read_usage(info.get("last_token_usage"))
        if not (sent or received) or (total and total == self.total_usage):
            return
        self.total_usage, usage = total, (sent or 0, received or 0)
        self.usages.append(usage)
        steps = self.conversation.steps
        if steps and steps[-1].input_tokens is None:
            steps[-1].input_tokens, steps[-1].output_tokens = usage
        else:
            self.early_usage = usage
        self.open_step = None

    def _take_back(self, turn: _UserTurn) -> None:
        steps = self.conversation.steps
        taken, self.open_step = steps[turn.first_step :], None
        del steps[turn.first_step :]
        holder, name = (steps[-1], "user") if steps else (self.conversation, "prompt")
        said = (getattr(holder, name) or "").removesuffix(turn.text).removesuffix("\n\n")
        setattr(holder, name, said or (None if steps else ""))
        if not taken:
            self.builder.add_notice(rewind_notice(turn.text))
            return
        taken[0].notice = rewind_notice(turn.text)
        number = self.builder.thread_number(id(taken[0]))
        for step in taken:
            step.thread = number

    def rollout(self) -> ImportedRollout:
        record, about = self.builder.rollout(), self.about
        record.policy, record.source_id = self.model, as_text(about.get("id"))
        record.collection, record.place = "Codex CLI sessions", self.place
        if self.usages:  # with those of summaries, which are no steps
            record.input_tokens, record.output_tokens = map(sum, zip(*self.usages, strict=True))
        if "context window" in self.failure.lower():
            record.stop = Stop.TOKEN_LIMIT
        else:
            record.error = self.failure
        record.facts = facts(
            session=record.source_id,
            codex=about.get("cli_version"),
            folder=about.get("cwd"),
            forked_from=about.get("forked_from_id"),
            subagent=as_object(about.get("source")).get("subagent"),
            ended=self.interruption,
        )
        return record


def _exit_status(output: str) -> int | None:
    if output.startswith("{"):
        metadata = as_object(jsondata.parse_or(output, None)).get("metadata")
        status = as_object(metadata).get("exit_code")
        return status if type(status) is int else None
    found = _EXIT_STATUS.search(output[:300].partition("Output:")[0])
    return int(found[1]) if found else None
