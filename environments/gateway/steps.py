"""Rebuilds an agent's steps from its calls to a model.

Each reply is a step. A request repeats the conversation so far, which shows which step it goes on
from, and what that step's tool calls returned. So the steps form trees, and `threads` then tells
the main conversation from the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from environments.common import jsondata
from environments.formats.messages.normalize import Message
from environments.formats.messages.prompts import shown_text
from environments.gateway import answers, threads
from environments.gateway.purposes import Purpose, purpose_of, quotes, squeezed
from environments.gateway.request_log import Record
from environments.gateway.threads import StepNode
from environments.reasoning import split_reasoning
from environments.trajectory import Step, ToolResult, ToolSpec

_RECENT_STEPS = 8  # in which a new conversation is searched for what it quotes


@dataclass
class ModelCall:
    """One request to a model, and its reply."""

    messages: list[Message]  # as `environments.formats.messages.requests` gives them
    tools: Sequence[ToolSpec] = ()
    reply: Step | None = None  # None if it got none
    began: float = 0  # in seconds, on one clock for all the calls of a rollout
    ended: float = 0
    snapshot: str | None = None  # of the workspace when it began
    record: Record | None = None  # from a `RequestLog`


@dataclass(frozen=True)
class FailedCall:
    parent: StepNode | None  # the step that its request went on from
    purpose: Purpose
    resumes: bool  # it starts again from the summary that was the last reply


@dataclass
class _History:
    """A request's messages, and digests to find earlier requests by."""

    turns: list[Message]  # without the system prompt, which some agents change in each request
    setup: int  # of the system prompt and the tools' names
    prefixes: list[int] = field(default_factory=list)  # of the first 0, 1, 2 and so on of `turns`
    last_reply: int = -1  # the place of the assistant's last turn

    @classmethod
    def of(cls, call: ModelCall) -> "_History":
        messages = call.messages
        first = next((n for n, m in enumerate(messages) if m["role"] != "system"), len(messages))
        system = tuple(map(shown_text, messages[:first]))
        history = cls(messages[first:], hash((system, *(tool.name for tool in call.tools))), [0])
        for place, message in enumerate(history.turns):
            told = message["role"], shown_text(message).strip(), _calls_in(message)
            history.prefixes.append(hash((history.prefixes[-1], told)))
            if message["role"] == "assistant":
                history.last_reply = place
        return history


class StepBuilder:
    """Give it the calls in the order in which they ended, and then call `finish`."""

    def __init__(self, snapshot: str | None = None, task: str = "") -> None:
        """`snapshot` is the workspace before the agent started, and `task` its prompt, if known."""
        self.nodes: list[StepNode] = []
        self.changed: set[int] = set()  # places of new or changed steps. The caller may clear it
        self.opening = ModelCall([])  # after `finish`, the main conversation's first call
        self.main = threads.MainThread([])  # after `finish`
        self.failed: dict[int, FailedCall] = {}  # by the number of its record
        self._task = squeezed(task)
        self._first_calls: dict[StepNode, ModelCall] = {}
        self._by_request: dict[int, list[StepNode]] = defaultdict(list)
        self._unanswered: list[Record] = []
        self._snapshot, self._snapshot_time, self._snapshot_place = snapshot, float("-inf"), 0
        self._first_snapshot = snapshot

    @property
    def steps(self) -> list[Step]:
        return [node.step for node in self.nodes]

    def add(self, call: ModelCall) -> None:
        history = _History.of(call)
        parent, new_turns, is_rewritten = self._read_request(call, history)
        purpose = self._purpose(call, parent, new_turns)
        if call.record:
            self._unanswered.append(call.record)
        if call.reply is None:
            if call.record:
                quoted = self._quoted_in(squeezed(" ".join(map(shown_text, call.messages))))
                resumes = any(each.purpose == Purpose.SUMMARY for each in quoted)
                self.failed[call.record.get("number", 0)] = FailedCall(parent, purpose, resumes)
            return
        step = replace(call.reply, results=list(call.reply.results))
        step.rewritten, step.requests = is_rewritten or None, self._unanswered or None
        step.before = self._snapshot if self.nodes else self._first_snapshot
        step.after, self._unanswered = self._snapshot, []
        request = history.prefixes[-1]
        node = StepNode(step, len(self.nodes), parent, request, history.setup, new_turns)
        node.began, node.ended = call.began, call.ended
        node.purpose, node.tools = purpose, tuple(tool.name for tool in call.tools)
        if not parent:
            self._note_quotes(node, call)
        self.nodes.append(node)
        self._by_request[request].append(node)
        self.changed.add(node.place)
        if parent:
            parent.children.append(node)
        else:
            self._first_calls[node] = call

    def note_request(self, call: ModelCall) -> None:
        """While it waits for its reply, for the results and changes in it. `add` it later."""
        self._read_request(call, _History.of(call))

    def _read_request(
        self, call: ModelCall, history: _History
    ) -> tuple[StepNode | None, list[Message], bool]:
        """Gives the step that it goes on from, its new turns, and whether it was rewritten."""
        parent, start, is_rewritten = self._find_parent(history)
        new_turns = history.turns[start:] if parent else []
        if parent:
            self._give_answers(parent, new_turns, call)
        if call.snapshot and call.began > self._snapshot_time:
            self._snapshot_time = call.began
            self._note_snapshot(call.snapshot, parent)
        return parent, new_turns, is_rewritten

    def continues(self, call: ModelCall) -> bool:
        """Whether its request goes on from a step that has been added."""
        return self._find_parent(_History.of(call))[0] is not None

    def finish(
        self, snapshot: str | None = None, is_cut_off: bool = False, output: str = ""
    ) -> list[Step]:
        """`snapshot` is the workspace after the agent ended, or after a limit cut it off.

        `output` is the end of what it printed.
        """
        if snapshot:
            self._note_snapshot(snapshot, None)
        if self._unanswered and not self.nodes:
            self.nodes.append(StepNode(Step(no_reply=True), 0, None, 0, 0, []))
        if self._unanswered:
            last = self.nodes[-1].step
            last.requests, self._unanswered = [*(last.requests or ()), *self._unanswered], []
        self.main = threads.mark(self.nodes, is_cut_off, output)
        for node in self.nodes:
            if node.successor:
                _tell(node.step, node.successor.answers)
        if main := self.main.nodes:
            self.opening = self._first_calls.get(main[0], self.opening)
            last = main[-1].step
            given = answers.given_in_code if self.ends_in_code else answers.given_to_tool
            last.submitted = given(last) or last.submitted
        self.changed.update(range(len(self.nodes)))
        return self.steps

    @property
    def ends_in_code(self) -> bool:
        """After `finish`: whether the model was told to answer by a call in its code, and did."""
        if not (self.main.nodes and answers.answers_in_code(self.main.nodes[-1].step)):
            return False
        return answers.ANSWER_FUNCTION in self._own_words(self.opening.messages)

    def _own_words(self, messages: list[Message]) -> str:
        """What the agent says in them, without the task."""
        own = (shown_text(each) for each in messages if each["role"] in ("system", "user"))
        return squeezed(" ".join(own)).replace(self._task, "")

    def _purpose(self, call: ModelCall, parent: StepNode | None, turns: list[Message]) -> Purpose:
        if call.reply and call.reply.tool_calls:
            return Purpose.WORK
        said = squeezed(call.reply.said_and_thought()[0]) if call.reply else ""
        purpose = purpose_of(self._own_words(turns if parent else call.messages), said)
        if not parent:
            return Purpose.WORK if call.tools else purpose
        # Without a task this is a log, in which a person may have asked. Otherwise the new turns
        # may be what a command printed, unless the conversation has no commands in its text.
        follows_answer = not parent.step.tool_calls and (parent.tools or not parent.parent)
        is_unsure = purpose == Purpose.REMARK and not (self._task and follows_answer)
        return Purpose.WORK if is_unsure else purpose

    def _note_quotes(self, node: StepNode, call: ModelCall) -> None:
        """What the first request of a conversation repeats: the task, or recent replies."""
        request = squeezed(" ".join(map(shown_text, call.messages)))
        node.holds_task = bool(self._task) and self._task in request
        for earlier in self._quoted_in(request):
            earlier.is_quoted = True
            node.resumes = node.resumes or earlier.purpose == Purpose.SUMMARY

    def _quoted_in(self, request: str) -> list[StepNode]:
        ends = (node for node in self.nodes[-_RECENT_STEPS:] if not node.children)
        return [node for node in ends if quotes(request, node.step.said_and_thought()[0])]

    def _find_parent(self, history: _History) -> tuple[StepNode | None, int, bool]:
        """The step that it goes on from, where its new turns start, and if it was rewritten."""
        last, prefixes = history.last_reply, history.prefixes
        # An agent may leave out a reply that it could not use, and only add its complaint.
        for count in range(len(history.turns) - 1, max(last, 0), -1):
            if found := self._by_request.get(prefixes[count]):
                parent = _likeliest(found, history.setup)
                if all(child.request == prefixes[-1] for child in parent.children):
                    return parent, count, False
        if last < 0:
            return None, 0, False
        reply, found = history.turns[last], self._by_request.get(prefixes[last], [])
        if not found:
            alike = [node for node in self.nodes if _is_reply(node.step, reply)]
            return (_likeliest(alike, history.setup), last + 1, True) if alike else (None, 0, False)
        alike = [node for node in found if _is_reply(node.step, reply)]
        parent = _likeliest(alike or found, history.setup)
        # A sliding window keeps the start of the history, and drops the turns that came next.
        is_repeat = alike and prefixes[-1] in self._by_request
        if parent.children and not is_repeat and (later := _last_with(reply, parent)):
            return later, last + 1, True
        return parent, last + 1, False

    def _give_answers(self, node: StepNode, turns: list[Message], call: ModelCall) -> None:
        step = node.step
        is_at_work = step.tool_calls or call.snapshot  # in a log, it may be waiting for a person
        if not node.is_answered and is_at_work and node.ended:
            step.tool_seconds = round(max(0.0, call.began - node.ended), 4)
        if not (node.is_answered and (step.results or not step.tool_calls)):
            _tell(step, turns)
            self.changed.add(node.place)
        node.is_answered = True

    def _note_snapshot(self, snapshot: str, parent: StepNode | None) -> None:
        """Its changes count for the step whose calls have just run, as far as that is known."""
        if snapshot == self._snapshot:
            return
        self._snapshot = snapshot
        if not self.nodes:
            return
        recent = self.nodes[self._snapshot_place :]
        waiting = [node for node in recent if node.step.tool_calls and not node.is_answered]
        owner = parent or (waiting or recent)[-1]
        self._snapshot_place = max(self._snapshot_place, owner.place)
        for node in self.nodes[self._snapshot_place :]:
            node.step.after = snapshot
            if node.place > self._snapshot_place:
                node.step.before = snapshot
            self.changed.add(node.place)


def _likeliest(nodes: list[StepNode], setup: int) -> StepNode:
    return max(nodes, key=lambda node: (node.setup == setup, not node.children, node.place))


def _last_with(reply: Message, node: StepNode) -> StepNode | None:
    """The step that ends the conversation of `node` so far, if `reply` is that step."""
    while node.children:
        node = node.children[-1]
    return node if _is_reply(node.step, reply) else None


def _calls_in(message: Message) -> tuple[tuple[str, str], ...]:
    return tuple((call["id"], call["function"]["name"]) for call in message.get("tool_calls", ()))


def _is_reply(step: Step, message: Message) -> bool:
    """Whether a turn in a request's history is this step. Agents write a turn in their own way."""
    if calls := message.get("tool_calls"):
        made = [(call.id, call.name) for call in step.tool_calls]
        if _calls_in(message)[0] not in made:
            return False
        own = step.tool_calls[made.index(_calls_in(message)[0])]
        return _parsed(own.arguments) == _parsed(calls[0]["function"]["arguments"]) or (
            len(own.id) > 8  # a short id, such as “call_0”, may come in every reply
        )
    text, said = shown_text(message), split_reasoning(step.content)[0].strip()
    if not said:
        return any(len(call.id) > 8 and call.id in text for call in step.tool_calls)
    return split_reasoning(text)[0].strip() == said or (len(said) > 40 and said in text)


def _parsed(arguments: str) -> object:
    return jsondata.parse_or(arguments or "{}", arguments)


def _tell(step: Step, turns: list[Message]) -> None:
    """Put the turns that follow a reply on its step."""

    def said(role: str) -> str | None:
        texts = (shown_text(message) for message in turns if message["role"] == role)
        return "\n\n".join(filter(None, texts)) or None

    results = [
        ToolResult(message["tool_call_id"], shown_text(message), bool(message.get("is_error")))
        for message in turns
        if message["role"] == "tool"
    ]
    step.user, step.system = said("user"), said("system")
    ids = [call.id for call in step.tool_calls]
    if len(results) == len(ids) and not {result.call_id for result in results} & set(ids):
        results = [replace(result, call_id=id_) for result, id_ in zip(results, ids, strict=True)]
    if ids and step.user and not results:  # smolagents gives results as the user's words
        results, step.user = [ToolResult(ids[0] if len(ids) == 1 else "", step.user)], None
    step.results = results or step.results
