"""Collects an agent's steps from its log, where sub-agents' lines lie among its own."""

from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime

from environments.formats.trajectories.base import ImportedRollout
from environments.formats.trajectories.conversation import ConversationBuilder, join_texts
from environments.trajectory import Step

MAIN = ""  # the key of the main conversation


class SessionBuilder:
    """Each conversation has a key. Any but `MAIN` becomes a numbered thread."""

    def __init__(self) -> None:
        self.steps: list[Step] = []  # of all conversations, in order
        self._conversations: dict[Hashable, ConversationBuilder] = {MAIN: ConversationBuilder()}
        self._threads: dict[Hashable, int] = {}
        self._notices: dict[Hashable, str] = {}
        self._compacted: set[Hashable] = set()
        self._times: list[float] = []  # the first and the last

    @property
    def is_empty(self) -> bool:
        return not (self.steps or self.conversation().prompt)

    def conversation(self, key: Hashable = MAIN) -> ConversationBuilder:
        if key not in self._conversations:
            self._conversations[key] = ConversationBuilder()
        return self._conversations[key]

    def act(self, step: Step, key: Hashable = MAIN) -> Step:
        step.thread = None if key == MAIN else self.thread_number(key)
        step.rewritten = key in self._compacted or None
        step.notice = self._notices.pop(key, None)
        self._compacted.discard(key)
        self.conversation(key).act(step)
        self.steps.append(step)
        return step

    def thread_number(self, key: Hashable) -> int:
        return self._threads.setdefault(key, len(self._threads) + 1)

    def add_notice(self, text: str, key: Hashable = MAIN) -> None:
        """To show with the conversation's next step."""
        self._notices[key] = join_texts(self._notices.get(key), text)

    def compact(self, summary: str, key: Hashable = MAIN) -> None:
        """From here on, the model saw a summary in place of its history."""
        conversation = self.conversation(key)
        conversation.hear("system" if conversation.steps else "user", summary)
        self._compacted.add(key)

    def note_time(self, timestamp: str) -> None:
        with suppress(ValueError, OverflowError):
            times = [*self._times, datetime.fromisoformat(timestamp).timestamp()]
            self._times = [min(times), max(times)]

    def rollout(self) -> ImportedRollout:
        main = self.conversation()
        if self.steps and self._notices:
            last = self.steps[-1]
            last.notice = join_texts(last.notice, *self._notices.values())
        whole = ConversationBuilder(main.system, main.prompt, self.steps, main.tools)
        seconds = round(self._times[1] - self._times[0], 3) if self._times else None
        return ImportedRollout(whole, seconds=seconds or None)


def extend_step(step: Step, more: Step) -> None:
    """Add another part of the same reply."""
    step.content = join_texts(step.content, more.content)
    step.reasoning = join_texts(step.reasoning, more.reasoning)
    step.tool_calls += more.tool_calls


def rewind_notice(prompt: str) -> str:
    return f"The user later went back to before this message:\n\n{prompt}"
