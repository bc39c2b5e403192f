"""One request to a model and its response, in the shapes that logs have them."""

import re
from dataclasses import dataclass, field
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError, errors_at
from environments.common.jsondata import as_text
from environments.formats.messages.finish_reasons import stop_for
from environments.formats.messages.normalize import Message, first_of
from environments.formats.messages.requests import from_chat, from_responses, tools_in
from environments.formats.trajectories.agent_logs.logged_streams import is_stream, whole_response
from environments.formats.trajectories.agent_logs.session import extend_step
from environments.formats.trajectories.conversation import (
    as_object,
    parse_objects,
    read_step,
    read_usage,
)
from environments.trajectory import Step, Stop, ToolSpec

REQUEST_KEYS = ("request", "request_body", "requestBody")
RESPONSE_KEYS = ("response", "response_body", "responseBody")
CONVERSATION_KEYS = ("rollout_id", "conversation_id", "session_id")
_CREDENTIALS = ("api_key", "authorization", "authorization_token", "headers", "extra_headers")
_CLAUDE_CODE_SESSION = re.compile(r'session(?:_id":\s*"|_)([0-9a-f-]{36})')


@dataclass
class LoggedCall:
    place: str
    protocol: str = ""
    body: Message = field(default_factory=dict)  # empty where only the response was logged
    messages: list[Message] = field(default_factory=list)
    tools: list[ToolSpec] = field(default_factory=list)
    reply: Step | None = None
    reply_id: str = ""
    output: Any = None  # of the Responses API, which a later request may go on from by its id
    stop: Stop | None = None
    error: str = ""
    conversation: str = ""  # where the log says which it belongs to
    task: str = ""
    reward: Any = None

    @property
    def previous_id(self) -> str:
        return as_text(self.body.get("previous_response_id"))


def body_of(logged: Any) -> Any:
    """A log may keep the body beside the address and headers, and may keep it as text."""
    is_wrapped = isinstance(logged, dict) and not (is_request(logged) or is_response(logged))
    if is_wrapped and (body := first_of(logged, "body", "body_raw", "json")) is not None:
        logged = body
    return jsondata.parse_or(logged, logged) if isinstance(logged, str) else logged


def is_request(body: Any) -> bool:
    return isinstance(body, dict) and ("messages" in body or {"input", "model"} <= body.keys())


def is_response(body: Any) -> bool:
    body = as_object(body)
    is_anthropic = body.get("type") == "message" and "stop_reason" in body
    is_responses = body.get("object") == "response" and "output" in body
    return is_anthropic or is_responses or isinstance(body.get("choices"), list)


def read_call(place: str, request: Any, response: Any, line: Message) -> LoggedCall:
    """`line` has whatever else the log says of the call."""
    call, body, answer = LoggedCall(place), body_of(request), body_of(response)
    if is_stream(answer):
        with errors_at("the response"):
            answer = whole_response(answer)
    if request is not None:
        with errors_at("the request"):
            _read_request(call, body, as_object(answer))
    status = first_of(line | as_object(response), "status_code", "status")
    if error := as_object(answer).get("error") or line.get("error"):
        call.error = as_text(as_object(error).get("message") or error)
    elif type(status) is int and status >= 400:
        call.error = f"The provider answered with the status {status}."
    elif answer:
        with errors_at("the response"):
            _read_response(call, answer)
    metadata = as_object(call.body.get("metadata"))
    session = _CLAUDE_CODE_SESSION.search(as_text(metadata.get("user_id")))
    named = first_of(metadata | line, *CONVERSATION_KEYS) or call.body.get("conversation")
    call.conversation = as_text(named) or (session[1] if session else "")
    call.task, call.reward = as_text(line.get("task_id")), line.get("reward")
    return call


def _read_request(call: LoggedCall, body: Any, response: Message) -> None:
    if not isinstance(body, dict) or not body.keys() & {"messages", "input"}:
        raise InputError("it has neither “messages” nor “input”")
    call.body, call.tools = _without_credentials(body), tools_in(body.get("tools"))
    if "messages" not in body:
        call.protocol = "responses"
        call.messages = from_responses(body["input"], body.get("instructions"))
        return
    is_anthropic = response.get("type") == "message" or body.keys() & {"system", "thinking"}
    call.protocol = "anthropic" if is_anthropic and "choices" not in response else "openai"
    call.messages = from_chat(body["messages"], body.get("system"))


def _without_credentials(body: Message) -> Message:
    """Some clients log their key with the request, and a remote tool may have one of its own."""

    def cleaned(holder: Any) -> Any:
        if not isinstance(holder, dict):
            return holder
        return {key: value for key, value in holder.items() if key.lower() not in _CREDENTIALS}

    kept: Message = cleaned(body)
    for key in ("tools", "mcp_servers"):
        if isinstance(kept.get(key), list):
            kept[key] = list(map(cleaned, kept[key]))
    return kept


def _read_response(call: LoggedCall, response: Any) -> None:
    if not isinstance(response, dict):
        raise InputError("it should be an object, or a stream of events")
    if choices := parse_objects(response.get("choices") or [], "its “choices”"):
        if not isinstance(choices[0].get("message"), dict):
            raise InputError("its first choice has no “message”")
        reply = read_step({"content": None, **choices[0]["message"]})
        finish = choices[0].get("finish_reason")
    elif isinstance(response.get("output"), list):
        reply, call.output = Step(), response["output"]
        for message in from_responses(call.output):
            if message["role"] == "assistant":
                extend_step(reply, read_step(message))
        finish = as_object(response.get("incomplete_details")).get("reason")
    elif "content" in response:
        reply, finish = read_step(response), response.get("stop_reason")
    else:
        raise InputError("it has no “choices”, “output” or “content”")
    reply.input_tokens, reply.output_tokens = read_usage(response.get("usage"))
    if model := as_text(response.get("model")):
        reply.provider["model"] = model
    call.reply, call.reply_id = reply, as_text(response.get("id"))
    call.stop = stop_for(finish, if_unknown=None) or reply.stop
