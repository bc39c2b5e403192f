"""OpenAI's Responses API, which its reasoning models need in order to call tools."""

import math
from typing import Any

from environments.common import jsondata
from environments.formats.messages.chat import (
    Message,
    assistant_step,
    opening_messages,
    sendable_arguments,
    with_valid_ids,
)
from environments.formats.messages.requests import from_responses
from environments.policies.addresses import OPENAI, with_path
from environments.policies.base import EpisodeSpec, RequestFailed
from environments.policies.model import ModelPolicy, checked_stop, parsing_reply, token_count
from environments.policies.relaying import RequestSettings, given
from environments.trajectory import Step, Stop, ToolCall, Trajectory

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_AGENTS_CALLS = ("custom_tool", "local_shell", "shell", "apply_patch", "computer", "tool_search")
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# A failure inside a 200 has a code in place of a status. Any other code is retried.
_STATUS_OF_ERROR = {
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "invalid_encrypted_content": 400,
    "insufficient_quota": 429,
    "rate_limit_exceeded": 429,
}
_REFUSALS = ("bio_policy", "misalignment_policy_violation")


class ResponsesPolicy(ModelPolicy):
    protocol = "responses"
    vendor = OPENAI
    optional_fields = ("include", "stream", "parallel_tool_calls")

    async def request(
        self, episode: EpisodeSpec, trajectory: Trajectory, without: set[str]
    ) -> Step:
        settings = self.settings_for(episode)
        body = {
            **(self.own_body(episode) or self._translated(trajectory, settings)),
            **given(temperature=settings.temperature, top_p=settings.top_p),
            **given(max_output_tokens=settings.max_tokens),
            "model": self.endpoint.model,
            "store": False,  # so the reasoning comes to us, encrypted, and goes back from here
            "stream": True,
        }
        body["include"] = list(dict.fromkeys([*body.get("include", ()), _ENCRYPTED_REASONING]))
        body = {key: value for key, value in body.items() if key not in without}
        reply = await self.post(episode, self._url, body, ResponseAssembler)
        with parsing_reply(reply):
            return self._step(reply, settings.max_tokens)

    def _translated(self, trajectory: Trajectory, settings: RequestSettings) -> Message:
        body = {"input": self._input(trajectory), **given(instructions=trajectory.system)}
        if settings.effort:
            body["reasoning"] = {"effort": settings.effort}
        if trajectory.tools:
            # A strict tool, which is the default here, makes every argument a required one.
            body["tools"] = [
                {"type": "function", **vars(tool), "strict": False} for tool in trajectory.tools
            ]
            named = settings.tool and {"type": "function", "name": settings.tool}
            body |= given(tool_choice=named or settings.tool_choice)
            body |= given(parallel_tool_calls=False if settings.one_call else None)
        if settings.schema:
            shape = {"name": "reply", "schema": settings.schema, "strict": False}
            body["text"] = {"format": {"type": "json_schema", **shape}}
        elif settings.schema is not None:
            body["text"] = {"format": {"type": "json_object"}}
        return body

    @property
    def _url(self) -> str:
        """Azure serves this API beside its deployments, not under one."""
        base, deployments, _ = self.endpoint.url.partition("/openai/deployments/")
        if deployments:
            return f"{base}/openai/v1/responses"
        return with_path(self.endpoint.url, "/responses")

    def _step(self, reply: Any, max_tokens: int | None) -> Step:
        error = reply.get("error") or {}
        is_refused = error.get("code") in _REFUSALS
        if error and not is_refused:
            raise _failure(error)
        finish = (reply.get("incomplete_details") or {}).get("reason") or reply.get("status")
        stop = Stop.REFUSED if is_refused else checked_stop(finish)
        step, usage = _step_of(reply["output"]), reply.get("usage") or {}
        step.stop = stop or step.stop
        step.input_tokens = token_count(usage.get("input_tokens"))
        step.output_tokens = token_count(usage.get("output_tokens"))
        if not step.stop and (step.output_tokens or 0) >= (max_tokens or math.inf):
            step.stop = Stop.TOKEN_LIMIT  # Ollama calls such a reply completed
        step.provider = {"model": reply.get("model"), "finish_reason": error.get("code", finish)}
        if any(item["type"] == "reasoning" or item.get("phase") for item in reply["output"]):
            step.provider["output"] = {"source": self.source, "items": reply["output"]}
        return step

    def _input(self, trajectory: Trajectory) -> list[Message]:
        items = [
            item for message in opening_messages(trajectory) for item in _prompt_items(message)
        ]
        taken: set[str] = set()
        for number, step in enumerate(trajectory.steps, 1):
            output = step.provider.get("output")
            if isinstance(output, dict) and output.get("source") == self.source:
                items += _returnable(output["items"])
            else:
                step = with_valid_ids(step, number, taken)
                items += _items_of(step)
            taken.update(call.id for call in step.tool_calls)
            items += [
                {"type": "function_call_output", "call_id": each.call_id, "output": each.content}
                for each in step.results
            ]
            for role, text in (("system", step.system), ("user", step.user)):
                if text:
                    items.append({"role": role, "content": text})
        return items


class ResponseAssembler:
    """The last event holds the whole reply, so the others are only counted."""

    size = 0

    def add(self, event: Any) -> Any:
        with parsing_reply(event):
            if event["type"] == "error":
                raise _failure(event.get("error") or event)
            self.size += len(event.get("delta") or "")
            return event["response"] if event["type"] in LAST_EVENTS else None

    def end(self) -> None:
        return None


def _failure(error: Message) -> RequestFailed:
    return RequestFailed(_STATUS_OF_ERROR.get(error.get("code", "")), jsondata.dump(error))


def _step_of(output: list[Message]) -> Step:
    """Commentary that comes before a final answer is no part of that answer."""
    has_answer = any(item.get("phase") == "final_answer" for item in output)
    step = Step()
    said: list[str] = []
    thoughts: list[str] = []
    for item in output:
        if item["type"] == "message":
            message = assistant_step({"content": item["content"]})
            is_aside = has_answer and item.get("phase") == "commentary"
            (thoughts if is_aside else said).append(message.content)
            step.stop = step.stop or message.stop
        elif item["type"] == "reasoning":
            thoughts += [part["text"] for part in item.get("content") or item.get("summary") or ()]
        elif item["type"] == "function_call":
            texts = (jsondata.as_text(item[key]) for key in ("call_id", "name", "arguments"))
            step.tool_calls.append(ToolCall(*texts))
        elif item["type"].removesuffix("_call") in _AGENTS_CALLS:
            step.tool_calls += assistant_step(from_responses([item])[0]).tool_calls
    step.content, step.reasoning = "\n\n".join(said), "\n\n".join(thoughts)
    return step


def _returnable(output: list[Message]) -> list[Message]:
    """The server stores nothing, so an item cannot go back as its id alone."""
    items = []
    for item in output:
        item = {key: value for key, value in item.items() if value is not None}
        if item["type"] == "function_call":
            item["arguments"] = sendable_arguments(
                ToolCall("", "", jsondata.as_text(item["arguments"]))
            )
        if item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content"):
            items.append(item)
    return items


def _prompt_items(message: Message) -> list[Message]:
    content = message["content"]
    if message["role"] == "assistant":
        return _items_of(assistant_step(message))
    if message["role"] == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    if isinstance(content, list):
        content = [_prompt_part(part) for part in content]
    return [{"role": message["role"], "content": content}]


def _prompt_part(part: Message) -> Message:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}


def _items_of(step: Step) -> list[Message]:
    said = [{"role": "assistant", "content": step.content}]
    calls = [
        {
            "type": "function_call",
            "call_id": c.id,
            "name": c.name,
            "arguments": sendable_arguments(c),
        }
        for c in step.tool_calls
    ]
    return said + calls if step.content or not calls else calls
