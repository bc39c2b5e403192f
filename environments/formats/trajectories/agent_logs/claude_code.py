"""Claude Code's session files, and what it prints with `--output-format stream-json`."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from environments.common.errors import InputError
from environments.formats.trajectories.agent_logs.claude_code_lines import ClaudeLine, read_line
from environments.formats.trajectories.agent_logs.session import (
    MAIN,
    SessionBuilder,
    extend_step,
    rewind_notice,
)
from environments.formats.trajectories.base import ImportedRollout, facts
from environments.formats.trajectories.conversation import as_object
from environments.formats.trajectories.logs import LogFormat, LogReader
from environments.formats.trajectories.sources import JsonEntry, SourceFile, SourceFiles
from environments.trajectory import Step, Stop

_STREAMED_TYPES = ("system", "user", "assistant", "result", "stream_event", "rate_limit_event")
_LIMITS = {
    "error_max_turns": Stop.TURN_LIMIT,
    "error_max_budget": Stop.TOKEN_LIMIT,
    "prompt is too long": Stop.TOKEN_LIMIT,
    "output token maximum": Stop.TOKEN_LIMIT,
    "violate our usage policy": Stop.REFUSED,
}


class ClaudeCodeFormat(LogFormat):
    name = "Claude Code"

    def fits(self, entry: JsonEntry) -> bool:
        if not entry.has("type") or entry.keys & {"messages", "conversations"}:
            return False
        if entry.keys & {"sessionid", "leafuuid", "parentuuid", "messageid"}:
            return True
        kind = entry.value.get("type")
        if kind in ("user", "assistant") and isinstance(entry.value.get("message"), dict):
            return True
        return entry.has("session_id") and (entry.has("uuid") or kind in _STREAMED_TYPES)

    def reader(self) -> LogReader:
        return _ClaudeReader()


class _ClaudeReader(LogReader):
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self.files: dict[SourceFile, list[ClaudeLine]] = defaultdict(list)  # its own comes first
        self.by_id: dict[str, ClaudeLine] = {}
        self.sessions: set[str] = set()  # a resumed session holds lines of the earlier one
        self.place = ""

    def add(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        line = read_line(entry.value)
        if line.is_root and self.sessions and line.session not in self.sessions:
            yield from self.finish()
        if line.id in self.by_id or not (line.id or line.role):
            return
        lines, parent = self.files[source], self.by_id.get(line.parent)
        if line.is_sidechain and not line.thread:
            line.thread = (parent and parent.thread) or line.id or "sub-agent"
        if line.id:
            self.by_id[line.id] = line
        lines.append(line)
        self.sessions |= {line.session} - {""}
        self.place = self.place or source.place_of(entry)

    def take_files(self, source: SourceFile) -> Iterator[SourceFile]:
        if all(line.thread for line in self.files[source]):
            return  # it is a sub-agent's file, whose session is not in the import
        by_session = _subagent_files(source.bundle)
        for file in [file for session in sorted(self.sessions) for file in by_session[session]]:
            if not file.is_taken:
                file.is_taken = True
                yield file

    def finish(self) -> Iterator[ImportedRollout]:
        lines = list(heapq.merge(*self.files.values(), key=lambda line: line.timestamp))
        place = self.place
        self._start()
        if any(line.role for line in lines):
            record = _ClaudeSession(lines).rollout()
            record.place = place
            yield record


def _subagent_files(bundle: SourceFiles) -> dict[str, list[SourceFile]]:
    """By their session's id. They lie beside its file, or in a folder that is named after it."""
    if ClaudeCodeFormat not in bundle.notes:
        found = bundle.notes[ClaudeCodeFormat] = defaultdict(list)
        for path, source in sorted(bundle.by_path.items()):
            if path.name.startswith("agent-"):
                with suppress(InputError, StopIteration):
                    first = as_object(next(source.entries()).value)
                    found[str(first.get("sessionId"))].append(source)
    by_session: dict[str, list[SourceFile]] = bundle.notes[ClaudeCodeFormat]
    return by_session


def _mark_rewinds(lines: list[ClaudeLine]) -> None:
    """A prompt that the last line does not descend from was taken back, with all that came of it.

    Other lines branch too, such as the results of calls that ran side by side.
    """
    places: dict[str, int] = {}
    parents = []
    for place, line in enumerate(lines):
        parents.append(places.get(line.parent, place - 1))
        places[line.id or f"line {place}"] = place
    kept = set()
    place = max((n for n, line in enumerate(lines) if line.role), default=-1)
    while place >= 0:
        kept.add(place)
        place = parents[place]
    for place, line in enumerate(lines):
        if place not in kept:
            line.thread = lines[parents[place]].thread
            if line.role == "user" and line.text and not line.thread:
                line.thread, line.is_rewound = f"rewound {place}", True


class _ClaudeSession:
    def __init__(self, lines: list[ClaudeLine]) -> None:
        self.builder = SessionBuilder()
        self.replies: dict[tuple[str, str], Step] = {}  # by thread and message id
        self.callers: dict[str, Step] = {}  # by the id of a call
        self.model = self.command = self.failure = ""
        self.stop = Stop.FINISHED
        self.first = next(line for line in lines if line.role)
        self.session = next((line.session for line in reversed(lines) if line.session), "")
        if not any(line.role and not line.thread for line in lines):
            main = self.first.thread
            for line in lines:
                line.thread = MAIN if line.thread == main else line.thread
        _mark_rewinds([line for line in lines if not line.thread])
        for line in lines:
            self._add(line)

    def _add(self, line: ClaudeLine) -> None:
        builder, conversation = self.builder, self.builder.conversation(line.thread)
        if line.role:
            builder.note_time(line.timestamp)
        for result in line.results:
            if step := self.callers.get(result.call_id):
                step.results.append(result)
            else:
                builder.add_notice(f"A result without its call:\n\n{result.content}", line.thread)
        if line.reply:
            self._add_reply(line, line.reply)
        elif line.is_rewound:
            builder.add_notice(rewind_notice(line.text), line.thread)
        elif line.role == "summary":
            builder.compact(line.text, line.thread)
        elif line.role == "error":
            builder.add_notice(line.text, line.thread)
            self.failure = self.failure if line.thread else line.text
        elif line.role == "command":
            conversation.hear("system", line.text)
            self.command = line.text
        elif line.role:
            conversation.hear(line.role, line.text)

    def _add_reply(self, line: ClaudeLine, reply: Step) -> None:
        """Each block of a reply has a line, and each line has the usage so far."""
        step = self.replies.get((line.thread, line.message_id)) if line.message_id else None
        if step:
            extend_step(step, reply)
            step.input_tokens = reply.input_tokens or step.input_tokens
            step.output_tokens = max(step.output_tokens or 0, reply.output_tokens or 0) or None
        else:
            conversation = self.builder.conversation(line.thread)
            if not (conversation.steps or conversation.prompt):
                conversation.prompt = self.command
            step = self.builder.act(reply, line.thread)
            self.replies[line.thread, line.message_id] = step
        self.callers |= {call.id: step for call in reply.tool_calls}
        if not line.thread:
            self.model = step.provider.get("model") or self.model
            self.failure, self.stop = "", line.stop or Stop.FINISHED

    def rollout(self) -> ImportedRollout:
        record = self.builder.rollout()
        record.policy, record.source_id, record.stop = self.model, self.session, self.stop
        record.collection = "Claude Code sessions"
        record.facts = facts(session=self.session, **self.first.about)
        limit = next((s for words, s in _LIMITS.items() if words in self.failure.lower()), None)
        record.stop, record.error = limit or self.stop, "" if limit else self.failure
        return record
