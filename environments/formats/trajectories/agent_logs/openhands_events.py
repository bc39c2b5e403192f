"""From OpenHands' events to steps.

An event of version 0 is an `action` or an `observation`. One of the SDK has a `kind`.
"""

import re
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.formats.messages.normalize import Message, first_of, standard_call
from environments.formats.trajectories.agent_logs.session import MAIN, SessionBuilder, extend_step
from environments.formats.trajectories.base import ImportedRollout, facts
from environments.formats.trajectories.conversation import (
    ConversationBuilder,
    as_object,
    join_texts,
    parse_objects,
    read_step,
    text_of,
)
from environments.trajectory import Step, Stop, ToolCall, ToolResult, ToolSpec

_BOOKKEEPING = ("null", "recall", "change_agent_state", "condensation_request")
_OWN_ENDINGS = {
    r"max(imum)? ?(number of )?iteration": Stop.TURN_LIMIT,
    r"max(imum)? ?budget|context ?window": Stop.TOKEN_LIMIT,
    r"^timeout after|evaltimeout": Stop.TIME_LIMIT,
    r"stuck": Stop.CRASHED,
}
"""What the agent can bring about. Any other error leaves the rollout unscored."""


def is_event(value: Any) -> bool:
    keys = as_object(value).keys()
    if keys >= {"action", "args"} or keys >= {"observation", "content", "extras"}:
        return isinstance(first_of(value, "action", "observation"), str)
    return keys >= {"kind", "source", "timestamp"}


class OpenHandsRun:
    def __init__(self) -> None:
        self.builder = SessionBuilder()
        self.failure = ""
        self._model = self._began = ""
        self._threads: list[object] = [MAIN]  # the last is that of the agent at work
        self._reply_id = ""  # of the last step. Several actions may come of one reply
        self._callers: dict[str, tuple[Step, str]] = {}  # each action's step and call, by its id

    @property
    def _conversation(self) -> ConversationBuilder:
        return self.builder.conversation(self._threads[-1])

    def add(self, event: Message) -> None:
        if "kind" in event:
            self._add_sdk_event(as_text(event["kind"]), event)
        elif "action" in event:
            self._add_action(as_text(event["action"]), event)
        elif "observation" in event:
            self._add_observation(as_text(event["observation"]), event)
        else:
            raise InputError("it has no “action”, “observation” or “kind”")
        self._began = self._began or as_text(event.get("timestamp"))
        self.builder.note_time(as_text(event.get("timestamp")))

    def rollout(self) -> ImportedRollout:
        record = self.builder.rollout()
        record.policy, record.source_id = self._model, self._began
        endings = (s for words, s in _OWN_ENDINGS.items() if re.search(words, self.failure.lower()))
        if stop := next(endings, None):
            record.stop, record.facts = stop, facts(ended=self.failure[:300])
        else:
            record.error = self.failure
        return record

    def _add_action(self, name: str, event: Message) -> None:
        args, metadata = as_object(event.get("args")), as_object(event.get("tool_call_metadata"))
        if metadata:
            step = self._add_call(event, *self._read_call(metadata, args))
        elif name == "system":
            self._conversation.hear("system", as_text(args.get("content")))
            self._conversation.offer(args.get("tools"))
            return
        elif name == "condensation":
            self.builder.compact(as_text(args.get("summary")), self._threads[-1])
            return
        elif name in _BOOKKEEPING:
            return
        elif event.get("source") == "user":
            self._conversation.hear("user", _as_written(name, args))
            return
        else:
            step = self._act(Step(_as_written(name, args)))
        if name == "finish":
            answer = args.get("final_thought") or as_object(args.get("outputs")).get("content")
            step.submitted = as_text(answer) or None
        elif name == "delegate":
            self._threads.append(len(self.builder.steps))

    def _read_call(self, metadata: Message, args: Message) -> tuple[Step, ToolCall, str]:
        """The model's whole reply, this action's call in it, and the reply's id."""
        response = as_object(metadata.get("model_response"))
        choices = parse_objects(response.get("choices") or [{}], "its “choices”")
        message = {"content": args.get("thought"), **as_object(choices[0].get("message"))}
        reply = read_step({**message, "usage": response.get("usage")})
        reply.content = reply.content or as_text(args.get("thought"))
        if len(self._threads) == 1:
            self._model = as_text(response.get("model")) or self._model
        id_, name = (as_text(metadata.get(key)) for key in ("tool_call_id", "function_name"))
        logged = (call for call in reply.tool_calls if call.id == id_)
        call = next(logged, None) or ToolCall(id_, name, jsondata.dump(args))
        return reply, call, as_text(response.get("id"))

    def _add_call(self, event: Message, reply: Step, call: ToolCall, reply_id: str) -> Step:
        steps, reply.tool_calls = self._conversation.steps, [call]
        is_same_reply = steps and reply_id and reply_id == self._reply_id
        if is_same_reply and all(call.id != each.id for each in steps[-1].tool_calls):
            extend_step(steps[-1], Step(tool_calls=[call]))
        else:
            self._act(reply)
        self._reply_id = reply_id
        self._callers[as_text(event.get("id"))] = steps[-1], steps[-1].tool_calls[-1].id
        return steps[-1]

    def _act(self, step: Step) -> Step:
        self.failure = self._reply_id = ""
        return self.builder.act(step, self._threads[-1])

    def _add_observation(self, name: str, event: Message) -> None:
        extras, text = as_object(event.get("extras")), as_text(event.get("content"))
        if name == "delegate" and len(self._threads) > 1:
            self._threads.pop()
        if name == "agent_state_changed":
            if extras.get("agent_state") == "error":
                self.failure = as_text(extras.get("reason")) or "It ended in an error."
        elif name == "recall":
            self._conversation.hear("system", _recalled(extras))
        elif name != "null":
            call_id = as_text(as_object(event.get("tool_call_metadata")).get("tool_call_id"))
            status = first_of(as_object(extras.get("metadata")) | extras, "exit_code")
            text = as_text(extras.get("formatted_output_and_error")) or text
            is_error = name in ("error", "user_rejected") or text.startswith("ERROR:")
            self._answer(event.get("cause"), call_id, text, is_error, status)

    def _answer(self, action: Any, call_id: str, text: str, is_error: bool, status: Any) -> None:
        """What answers no call reaches the model as a message of the user."""
        step, own_id = self._callers.get(as_text(action), (None, "")) if action else (None, "")
        status = status if type(status) is int else None
        if step:
            step.results.append(ToolResult(own_id, text, is_error, status))
        elif call_id and self._conversation.steps:
            self._conversation.answer(ToolResult(call_id, text, is_error, status))
        else:
            self._conversation.hear("user" if self._conversation.steps else "system", text)

    def _add_sdk_event(self, kind: str, event: Message) -> None:
        if kind == "SystemPromptEvent":
            for key in ("system_prompt", "dynamic_context"):
                self._conversation.hear("system", text_of(event.get(key)))
            self._conversation.tools += map(
                _sdk_tool, parse_objects(event.get("tools") or [], "“tools”")
            )
        elif kind == "MessageEvent":
            message = {"content": None, **as_object(event.get("llm_message"))}
            if message.get("role") == "assistant":
                self._act(read_step(message))
            else:
                self._conversation.hear("user", text_of(message["content"]))
                self._conversation.hear("system", text_of(event.get("extended_content")))
        elif kind == "ActionEvent":
            self._add_sdk_action(event)
        elif kind in ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation"):
            seen = as_object(event.get("observation"))
            said = first_of(event | seen, "content", "output", "error", "rejection_reason")
            is_error = kind != "ObservationEvent" or bool(seen.get("is_error"))
            action, call_id = event.get("action_id"), as_text(event.get("tool_call_id"))
            self._answer(action, call_id, text_of(said), is_error, seen.get("exit_code"))
        elif kind == "ACPToolCallEvent":
            self._add_acp_call(event)
        elif kind == "Condensation":
            self.builder.compact(as_text(event.get("summary")))
        elif kind == "ConversationErrorEvent":
            self.failure = f"{as_text(event.get('code'))}: {as_text(event.get('detail'))}"

    def _add_sdk_action(self, event: Message) -> None:
        thinking = {key: event.get(key) for key in ("reasoning_content", "thinking_blocks")}
        reply = read_step({"content": event.get("thought"), **thinking})
        given = standard_call(as_object(event.get("tool_call")))
        id_, name = (as_text(event.get(key)) for key in ("tool_call_id", "tool_name"))
        call = ToolCall(id_, name, as_text(given["input"] or event.get("action")))
        step = self._add_call(event, reply, call, as_text(event.get("llm_response_id")))
        if name == "finish":
            step.submitted = as_text(as_object(event.get("action")).get("message")) or None

    def _add_acp_call(self, event: Message) -> None:
        """Of another agent that OpenHands drives. A call is logged again as it goes on."""
        if event.get("status") in ("pending", "in_progress"):
            return
        id_, name = as_text(event.get("tool_call_id")), first_of(event, "tool_kind", "title")
        call = ToolCall(id_, as_text(name), as_text(event.get("raw_input")))
        step = self._act(Step(tool_calls=[call]))
        output = as_text(first_of(event, "raw_output", "content"))
        step.results.append(ToolResult(step.tool_calls[0].id, output, bool(event.get("is_error"))))


def _as_written(name: str, args: Message) -> str:
    """A message, or an action that the model wrote in its text and not as a call."""
    if name == "message":
        return as_text(args.get("content"))
    given = {key: value for key, value in args.items() if value and key != "thought"}
    return join_texts(as_text(args.get("thought")), f"{name}({jsondata.dump(given)})")


def _recalled(extras: Message) -> str:
    known = parse_objects(extras.get("microagent_knowledge") or [], "“microagent_knowledge”")
    keys = ("repo_instructions", "additional_agent_instructions", "conversation_instructions")
    texts = [*(extras.get(key) for key in keys), *(each.get("content") for each in known)]
    return join_texts(*map(as_text, texts))


def _sdk_tool(tool: Message) -> ToolSpec:
    tool = as_object(tool.get("function")) or tool
    name, description = as_text(first_of(tool, "name", "title", "kind")), tool.get("description")
    return ToolSpec(name, as_text(description), as_object(tool.get("parameters")))
