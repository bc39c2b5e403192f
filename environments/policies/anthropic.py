"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from environments.common import images, jsondata
from environments.formats.messages.chat import (
    Message,
    assistant_step,
    opening_messages,
    sendable_arguments,
    with_valid_ids,
)
from environments.policies.addresses import ANTHROPIC, with_path
from environments.policies.base import EpisodeSpec, RequestFailed
from environments.policies.model import (
    ABOUT_MAX_TOKENS,
    ModelPolicy,
    checked_stop,
    is_context_full,
    parsing_reply,
    token_count,
)
from environments.policies.relaying import RequestSettings, given
from environments.trajectory import Step, Trajectory

# The API demands a limit for each reply. Where nobody set one, it is the first of these it takes.
DEFAULT_MAX_TOKENS = (64_000, 32_000, 16_384, 8_192, 4_096)

_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # the last to take temperature and top_p
_CACHED_TOKENS = ("cache_creation_input_tokens", "cache_read_input_tokens")
_THINKING = ("thinking", "redacted_thinking")
_NOTHING = "…"  # the API refuses a message without text
# An error inside a stream has a type in place of a status. Any other type is retried.
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}


class AnthropicPolicy(ModelPolicy):
    protocol = "anthropic"
    vendor = ANTHROPIC
    optional_fields = ("cache_control",)
    _most_tokens = DEFAULT_MAX_TOKENS[0]  # lowered for a model that has refused more

    def protocol_headers(self) -> dict[str, str]:
        samples = self.sampling.temperature is not None or self.sampling.top_p is not None
        return {"anthropic-version": _VERSION_WITH_SAMPLING if samples else _VERSION}

    async def request(
        self, episode: EpisodeSpec, trajectory: Trajectory, without: set[str]
    ) -> Step:
        settings, own = self.settings_for(episode), self.own_body(episode)
        body = {
            **(own or _translated(trajectory, settings, without)),
            **self.sampling.plain(),
            "model": self.endpoint.model,
            "max_tokens": settings.max_tokens or self._most_tokens,
            "stream": True,  # a long reply would outlast any timeout
        }
        reply = await self._post(episode, body)
        with parsing_reply(reply):
            return _step(reply)

    def headers_for(self, episode: EpisodeSpec) -> Mapping[str, str]:
        asked = self.settings_for(episode)
        samples = asked.temperature is not None or asked.top_p is not None
        version = {"Anthropic-Version": _VERSION_WITH_SAMPLING} if samples else {}
        return {**super().headers_for(episode), **version}

    async def _post(self, episode: EpisodeSpec, body: dict[str, Any]) -> Any:
        """Any limit on the reply but the run's gives way, to the model's or to the room left."""
        url = with_path(self.endpoint.url, "/v1/messages", without="/v1")
        try:
            return await self.post(episode, url, body, MessageAssembler)
        except RequestFailed as failure:
            lower = [tokens for tokens in DEFAULT_MAX_TOKENS if tokens < body["max_tokens"]]
            is_too_high = failure.status in (400, 422) and ABOUT_MAX_TOKENS.search(failure.detail)
            if self.sampling.max_tokens or not (lower and is_too_high):
                raise
            if not (is_context_full(failure) or self.settings_for(episode).max_tokens):
                self._most_tokens = min(self._most_tokens, lower[0])
        return await self._post(episode, {**body, "max_tokens": lower[0]})

    def without_thinking(self, step: Step) -> Step:
        blocks = step.provider.get("blocks")
        if not _thinks(blocks):
            return step
        kept = [block for block in blocks or () if not _is_thinking(block)]
        return replace(step, provider={"blocks": kept})


class MessageAssembler:
    """Puts the events together as the message that would have come whole."""

    def __init__(self) -> None:
        self.size = 0
        self._message: Message = {}
        self._blocks: dict[int, Message] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, event: Any) -> Message | None:
        with parsing_reply(event):
            match event["type"]:
                case "error":
                    status = _STATUS_OF_ERROR.get(event["error"].get("type"))
                    raise RequestFailed(status, jsondata.dump(event))
                case "message_start":
                    self._message = dict(event["message"])
                case "content_block_start":
                    self._blocks[event["index"]] = dict(event["content_block"])
                    self.size += len(jsondata.dump(event))
                case "content_block_delta":
                    for key in ("text", "thinking", "signature", "partial_json"):
                        if piece := event["delta"].get(key):
                            self._pieces[event["index"], key].append(piece)
                            self.size += len(piece.encode())
                case "message_delta":
                    counts = {k: n for k, n in (event.get("usage") or {}).items() if n is not None}
                    self._message["usage"] = {**self._message.get("usage", {}), **counts}
                    self._message |= {"stop_reason": None, **event["delta"]}
                case "message_stop":
                    return self._whole()
        return None

    def end(self) -> None:
        return None

    def _whole(self) -> Message:
        for (index, key), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if key == "partial_json":
                block["input"] = jsondata.parse_or(text, text)  # it may be cut off
            else:
                block[key] = (block.get(key) or "") + text
        return {**self._message, "content": list(self._blocks.values())}


def _translated(trajectory: Trajectory, settings: RequestSettings, without: set[str]) -> Message:
    stops = [stop for stop in settings.stop if stop.strip()]
    body = given(system=trajectory.system, messages=_messages(trajectory), stop_sequences=stops)
    if settings.temperature is not None:  # many models refuse to have both
        body["temperature"] = min(settings.temperature, 1)
    elif settings.top_p is not None:
        body["top_p"] = settings.top_p
    if trajectory.tools:
        body["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": t.parameters}
            for t in trajectory.tools
        ]
        body |= given(tool_choice=_tool_choice(settings))
    if settings.schema:
        body["output_config"] = {"format": {"type": "json_schema", "schema": settings.schema}}
    # Writing to the cache costs extra, which only a later turn earns back.
    if (trajectory.tools or trajectory.steps) and "cache_control" not in without:
        body["cache_control"] = {"type": "ephemeral"}
    return body


def _tool_choice(settings: RequestSettings) -> Message:
    if settings.tool_choice == "none":
        return {"type": "none"}
    kind = "tool" if settings.tool else "any" if settings.tool_choice else "auto"
    choice = given(name=settings.tool, disable_parallel_tool_use=settings.one_call or None)
    return {"type": kind, **choice} if choice or kind != "auto" else {}


def _step(reply: Any) -> Step:
    usage, finish = reply.get("usage") or {}, reply.get("stop_reason")
    step = assistant_step({"content": reply["content"]})
    step.stop = checked_stop(finish)
    fresh = token_count(usage.get("input_tokens"))
    if fresh is not None:
        step.input_tokens = fresh + sum(token_count(usage.get(k)) or 0 for k in _CACHED_TOKENS)
    step.output_tokens = token_count(usage.get("output_tokens"))
    step.provider = {"model": reply.get("model"), "finish_reason": finish}
    # Signed thinking must go back exactly as it came, and with none missing in between.
    if step.tool_calls or _thinks(reply["content"]):
        step.provider["blocks"] = [
            block if isinstance(block.get("input", {}), dict) else {**block, "input": {}}
            for block in reply["content"]
        ]
    return step


def _thinks(blocks: Any) -> bool:
    return isinstance(blocks, list) and any(map(_is_thinking, blocks))


def _is_thinking(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _THINKING


def _messages(trajectory: Trajectory) -> list[dict[str, Any]]:
    opening = opening_messages(trajectory) or [{"role": "user", "content": ""}]
    messages = [_prompt_message(message) for message in opening]
    taken: set[str] = set()
    for number, step in enumerate(trajectory.steps, 1):
        if "blocks" not in step.provider:
            step = with_valid_ids(step, number, taken)
        taken.update(call.id for call in step.tool_calls)
        back = [
            {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                "content": result.content,
                "is_error": result.error,
            }
            for result in step.results
        ]
        if step.user and step.user.strip():
            back.append({"type": "text", "text": step.user})
        messages.append({"role": "assistant", "content": _blocks(step)})
        messages.append({"role": "user", "content": back or _NOTHING})
    return messages


def _prompt_message(message: Message) -> Message:
    """The API has no system role among the messages, so a later system message is the user's."""
    content = message["content"]
    if message["role"] == "assistant":
        return {"role": "assistant", "content": _blocks(assistant_step(message))}
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    if isinstance(content, str):
        return {"role": "user", "content": _text(content)}
    parts = (part for part in content if part.get("text", "an image").strip())
    return {"role": "user", "content": [_prompt_block(part) for part in parts]}


def _prompt_block(part: Message) -> Message:
    if part["type"] == "text":
        return part
    url = part["image_url"]["url"]
    if images.is_remote(url):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, data = images.split_data_url(url)
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _text(text: str) -> str:
    return text if text.strip() else _NOTHING


def _blocks(step: Step) -> Any:
    if "blocks" in step.provider or not step.tool_calls:
        return step.provider.get("blocks") or _text(step.content)
    return [  # another policy took this step, before a fork
        *([{"type": "text", "text": step.content}] if step.content.strip() else []),
        *(
            {
                "type": "tool_use",
                "id": c.id,
                "name": c.name,
                "input": jsondata.parse(sendable_arguments(c)),
            }
            for c in step.tool_calls
        ),
    ]
