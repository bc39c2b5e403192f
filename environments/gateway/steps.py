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
from environments.gateway import threads
from environments.gateway.request_log import Record
from environments.gateway.threads import StepNode
from environments.reasoning import split_reasoning
from environments.trajectory import Step, ToolResult, ToolSpec

_ANSWER_TOOLS = ("final_answer", "submit")  # an agent's last call to one of these is its answer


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

    def __init__(self, snapshot: str | None = None) -> None:
        """`snapshot` is the workspace before the agent started."""
        self.nodes: list[StepNode] = []
        self.changed: set[int] = set()  # places of new or changed steps. The caller may clear it
        self.opening = ModelCall([])  # after `finish`, the main conversation's first call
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
        parent, start, is_rewritten = self._find_parent(history)
        answers = history.turns[start:] if parent else []
        if parent:
            self._give_answers(parent, answers, call)
        if call.snapshot and call.began > self._snapshot_time:
            self._snapshot_time = call.began
            self._note_snapshot(call.snapshot, parent)
        if call.record:
            self._unanswered.append(call.record)
        if call.reply is None:
            return
        step = replace(call.reply, results=list(call.reply.results))
        step.rewritten, step.requests = is_rewritten or None, self._unanswered or None
        step.before = self._snapshot if self.nodes else self._first_snapshot
        step.after, self._unanswered = self._snapshot, []
        request = history.prefixes[-1]
        node = StepNode(step, len(self.nodes), parent, request, history.setup, answers)
        node.began, node.ended = call.began, call.ended
        self.nodes.append(node)
        self._by_request[request].append(node)
        self.changed.add(node.place)
        if parent:
            parent.children.append(node)
        else:
            self._first_calls[node] = call

    def continues(self, call: ModelCall) -> bool:
        """Whether its request goes on from a step that has been added."""
        return self._find_parent(_History.of(call))[0] is not None

    def finish(self, snapshot: str | None = None, is_cut_off: bool = False) -> list[Step]:
        """`snapshot` is the workspace after the agent ended, or after a limit cut it off."""
        if snapshot:
            self._note_snapshot(snapshot, None)
        if self._unanswered and not self.nodes:
            self.nodes.append(StepNode(Step(no_reply=True), 0, None, 0, 0, []))
        if self._unanswered:
            last = self.nodes[-1].step
            last.requests, self._unanswered = [*(last.requests or ()), *self._unanswered], []
        main = threads.mark(self.nodes, is_cut_off)
        for node in self.nodes:
            if node.successor:
                _tell(node.step, node.successor.answers)
        if main:
            self.opening = self._first_calls.get(main[0], self.opening)
            _note_answer(main[-1].step)
        self.changed.update(range(len(self.nodes)))
        return self.steps

    def _find_parent(self, history: _History) -> tuple[StepNode | None, int, bool]:
        """The step that it goes on from, where its new turns start, and if it was rewritten."""
        last, prefixes = history.last_reply, history.prefixes
        # An agent may leave out a reply that it could not use, and only add its complaint.
        for count in range(len(history.turns) - 1, max(last, 0), -1):
            if found := self._by_request.get(prefixes[count]):
                return _likeliest(found, history.setup), count, False
        if last < 0:
            return None, 0, False
        reply, found = history.turns[last], self._by_request.get(prefixes[last], [])
        if found:
            alike = [node for node in found if _is_reply(node.step, reply)]
            return _likeliest(alike or found, history.setup), last + 1, False
        if alike := [node for node in self.nodes if _is_reply(node.step, reply)]:
            return _likeliest(alike, history.setup), last + 1, True
        return None, 0, False

    def _give_answers(self, node: StepNode, answers: list[Message], call: ModelCall) -> None:
        step = node.step
        is_at_work = step.tool_calls or call.snapshot  # in a log, it may be waiting for a person
        if not node.is_answered and is_at_work and node.ended:
            step.tool_seconds = round(max(0.0, call.began - node.ended), 4)
        if not (node.is_answered and (step.results or not step.tool_calls)):
            _tell(step, answers)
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


def _tell(step: Step, answers: list[Message]) -> None:
    """Put the turns that follow a reply on its step."""

    def said(role: str) -> str | None:
        texts = (shown_text(message) for message in answers if message["role"] == role)
        return "\n\n".join(filter(None, texts)) or None

    results = [
        ToolResult(message["tool_call_id"], shown_text(message), bool(message.get("is_error")))
        for message in answers
        if message["role"] == "tool"
    ]
    step.user, step.system = said("user"), said("system")
    ids = [call.id for call in step.tool_calls]
    if len(results) == len(ids) and not {result.call_id for result in results} & set(ids):
        results = [replace(result, call_id=id_) for result, id_ in zip(results, ids, strict=True)]
    if ids and step.user and not results:  # smolagents gives results as the user's words
        results, step.user = [ToolResult(ids[0] if len(ids) == 1 else "", step.user)], None
    step.results = results or step.results


def _note_answer(step: Step) -> None:
    for call in step.tool_calls:
        given = _parsed(call.arguments)
        if call.name in _ANSWER_TOOLS and isinstance(given, dict) and len(given) == 1:
            step.submitted = jsondata.as_text(*given.values())
