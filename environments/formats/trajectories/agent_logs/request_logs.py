"""Logs of requests to a model: chat completions, the Responses API and Anthropic's messages."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from environments.formats.messages.normalize import Message, first_of
from environments.formats.messages.requests import assistant_message
from environments.formats.trajectories.agent_logs.call_grouping import (
    CallGrouper,
    prefix_digests,
    turn_digest,
)
from environments.formats.trajectories.agent_logs.logged_calls import (
    CONVERSATION_KEYS,
    REQUEST_KEYS,
    RESPONSE_KEYS,
    LoggedCall,
    body_of,
    is_request,
    is_response,
    read_call,
)
from environments.formats.trajectories.base import ImportedRollout, facts
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    as_object,
    read_step,
)
from environments.formats.trajectories.logs import LogFormat, LogReader
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.gateway.request_log import RequestLog
from environments.gateway.steps import ModelCall, StepBuilder
from environments.policies.model import CONTEXT_FULL
from environments.trajectory import Stop

_REQUEST_FILE = re.compile(r"(.*[._-]|)request(\.json(?:\.gz)?)")
_SETTINGS = {"stream", "max_tokens", "max_output_tokens", "max_completion_tokens", "tool_choice"}
_OF_A_DATASET = {
    *("task_id", "instance_id", "task", "input_metadata", "target", "ground_truth", "completion"),
    *("reward", "rewards", "score", "resolved", "metrics", "evaluation_result", "chosen", "output"),
}
"""A row with one of these beside its `messages` is a whole rollout."""


class RequestLogFormat(LogFormat):
    name = "request log"

    def fits(self, entry: JsonEntry) -> bool:
        line = as_object(entry.value)
        if is_request(body_of(first_of(line, *REQUEST_KEYS))):
            return True
        if not is_request(line):
            return is_response(line) and "model" in line
        if entry.keys & _OF_A_DATASET:
            return False
        if "response" in line:
            return is_response(line["response"]) and "id" in line["response"]
        messages = line.get("messages")
        last = as_object(messages[-1]) if isinstance(messages, list) and messages else {}
        is_open = last.get("role") != "assistant"
        return "model" in line and is_open and bool(entry.keys & {*_SETTINGS, "instructions"})

    def fits_in(self, entry: JsonEntry, source: SourceFile) -> bool:
        if not entry.place and _REQUEST_FILE.fullmatch(source.name.rpartition("/")[2]):
            return is_request(body_of(entry.value)) or self.fits(entry)
        return self.fits(entry) or (not entry.place and is_response(_single(entry.value)))

    def reader(self) -> LogReader:
        return _RequestReader()


def _single(value: Any) -> Any:
    """Anthropic's response is a message, so a file with one is read as a list of messages."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


class _RequestReader(LogReader):
    def __init__(self) -> None:
        self.grouper = CallGrouper()

    def add(self, entry: JsonEntry, source: SourceFile) -> Iterable[ImportedRollout]:
        line = _single(entry.value)
        request, response = first_of(line, *REQUEST_KEYS), first_of(line, *RESPONSE_KEYS)
        if request is None and is_request(body_of(line)):
            left_out = (*RESPONSE_KEYS, *CONVERSATION_KEYS)
            request = {key: value for key, value in line.items() if key not in left_out}
        elif request is None:
            response = line
        if response is None and (name := _REQUEST_FILE.fullmatch(source.path.name)):
            file = source.take(f"{name[1]}response{name[2]}")
            response = _single(file.document()) if file else None
        call = read_call(source.place_of(entry), request, response, line)
        if call.reward is not None:  # a fault in it is this line's
            ImportedRollout(ConversationBuilder()).with_reward(call.reward)
        self.grouper.add(call)
        return ()

    def take_files(self, source: SourceFile) -> Iterable[SourceFile]:
        is_pair = _REQUEST_FILE.fullmatch(source.path.name)
        return source.take_siblings(_REQUEST_FILE) if is_pair else ()

    def finish(self) -> Iterator[ImportedRollout]:
        for calls in self.grouper.conversations():
            conversation = _LoggedConversation(next(calls))
            for call in calls:
                conversation.add(call)
            yield conversation.rollout()


class _LoggedConversation:
    def __init__(self, first: LoggedCall) -> None:
        self.builder, self.log = StepBuilder(), RequestLog()
        self.first = self.last = first
        self.task, self.reward, self.count = "", None, 0
        self.stops: dict[int, Stop] = {}  # by the place of a step
        self.histories: dict[str, list[Message]] = {}  # by the id of the reply that ends each
        self.is_answered: dict[int, bool] = {}  # by the digest of a request
        self.replies: set[int] = set()  # their digests
        self.add(first)

    def add(self, call: LoggedCall) -> None:
        self.last, self.count = call, self.count + 1
        self.task = call.task or self.task
        self.reward = self.reward if call.reward is None else call.reward
        messages = call.messages
        if earlier := self.histories.get(call.previous_id):
            own = 1 if call.body.get("instructions") else 0
            messages = [*messages[:own], *earlier, *messages[own:]]
        prefixes = prefix_digests(messages)
        for place in self._unlogged_replies(messages, prefixes):
            reply = read_step(messages[place])
            self._add_call(ModelCall(messages[:place], call.tools, reply), prefixes[place])
        kept = None if call.output is None else {"id": call.reply_id, "output": call.output}
        more = {"error": call.error or None, "reply": kept}
        record = self.log.add(call.protocol, call.body, **more) if call.body else None
        self._add_call(ModelCall(messages, call.tools, call.reply, record=record), prefixes[-1])
        if call.reply and call.stop:
            self.stops[len(self.builder.nodes) - 1] = call.stop
        if call.reply and kept:
            turns = messages[1:] if call.body.get("instructions") else messages
            self.histories[call.reply_id] = [*turns, assistant_message(call.reply)]

    def _unlogged_replies(self, messages: list[Message], prefixes: list[int]) -> list[int]:
        """The places of the assistant's turns that only this request tells of."""
        found: list[int] = []
        for place in reversed(range(len(messages))):
            if messages[place]["role"] == "assistant":
                is_known = turn_digest(messages[place]) in self.replies  # if history has changed
                if self.is_answered.get(prefixes[place], is_known):
                    break
                found.append(place)
        if found and found[0] == len(messages) - 1 and self.last.reply:
            found.pop(0)  # the start of the reply, which the request gave the model
        return found[::-1]

    def _add_call(self, call: ModelCall, request: int) -> None:
        self.builder.add(call)
        self.is_answered[request] = self.is_answered.get(request) or call.reply is not None
        if call.reply:
            self.replies.add(turn_digest(assistant_message(call.reply)))

    def rollout(self) -> ImportedRollout:
        steps, first, last = self.builder.finish(), self.first, self.last
        opening = self.builder.opening
        conversation = ConversationBuilder().set_context(opening.messages or first.messages)
        conversation.steps = [step for step in steps if not step.no_reply]
        conversation.tools = list(opening.tools or first.tools)
        record = ImportedRollout(conversation, self.task or None, not self.task.isdigit())
        record.place, record.source_id = first.place, first.conversation or first.reply_id
        main = [place for place, step in enumerate(steps) if step.is_main]
        models = [steps[place].provider.get("model") for place in reversed(main)]
        record.policy = str(next(filter(None, [*models, last.body.get("model")]), ""))
        record.stop = self.stops.get(main[-1], Stop.FINISHED) if main else Stop.FINISHED
        if CONTEXT_FULL.search(last.error):
            record.stop = Stop.TOKEN_LIMIT
        elif last.reply is None:
            record.error = last.error or "The log has no response to its last request."
        elif record.stop == Stop.ERROR:
            record.error = "The provider broke off its last reply."
        record.facts = facts(requests=self.count, conversation=first.conversation)
        return record.with_reward(self.reward)
