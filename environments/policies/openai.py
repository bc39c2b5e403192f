"""Any server that speaks OpenAI's chat completions: vLLM, Ollama, llama.cpp, OpenRouter."""

import re
from dataclasses import replace
from typing import Any

from environments.common import jsondata
from environments.formats.messages.chat import Message, assistant_step, to_messages, to_tools
from environments.policies import ollama
from environments.policies.addresses import OPENAI, with_path
from environments.policies.base import EpisodeSpec, RequestFailed
from environments.policies.chat_stream import ChunkAssembler
from environments.policies.model import (
    ABOUT_MAX_TOKENS,
    Endpoint,
    ModelPolicy,
    RequestLimiter,
    RetryConfig,
    Sampling,
    checked_stop,
    parsing_reply,
    token_count,
)
from environments.policies.relaying import RequestSettings, given
from environments.policies.responses import ResponsesPolicy
from environments.trajectory import Step, Trajectory

# vLLM, Ollama, DeepSeek, Kimi, OpenRouter and Gemini want these back with their calls.
_THINKING = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")
# OpenAI's reasoning models take tools only through the Responses API, and a few take nothing else.
_WANTS_RESPONSES = re.compile(r'v1/responses|"param":\s*"reasoning_effort"')


class OpenAIPolicy(ModelPolicy):
    protocol = "openai"
    vendor = OPENAI
    optional_fields = (
        *("seed", "reasoning", "reasoning_effort", "parallel_tool_calls", "stream_options"),
        *("return_token_ids", "logprobs"),
    )

    def __init__(self, endpoint: Endpoint, sampling: Sampling, retry_config: RetryConfig) -> None:
        super().__init__(endpoint, sampling, retry_config)
        self._limit_key = "max_tokens"
        self._responses: ResponsesPolicy | None = None

    async def request(
        self, episode: EpisodeSpec, trajectory: Trajectory, without: set[str]
    ) -> Step:
        if self._responses:
            return await self._responses.request_what_is_taken(episode, trajectory)
        body = self._body(episode, trajectory, without)
        url = with_path(self.endpoint.url, "/chat/completions")
        try:
            reply = await self.post(episode, url, body, ChunkAssembler)
        except RequestFailed as failure:
            if not (self._adapt(body, failure) or self._drop_agents_limit(episode, failure)):
                raise
            return await self.request(episode, trajectory, without)
        with parsing_reply(reply):
            step = self._step(reply)
        if reply.get("system_fingerprint") == ollama.FINGERPRINT:
            if self.own_body(episode):  # its messages may have any shape
                body["messages"] = self._messages(trajectory, without)
            await ollama.check_nothing_was_dropped(self.client, body, step)
        return step

    def _body(self, episode: EpisodeSpec, trajectory: Trajectory, without: set[str]) -> Message:
        settings, relayed = self.settings_for(episode), episode.relayed
        own = self.own_body(episode)
        body = {
            **given(seed=episode.seed),
            **(own or self._translated(trajectory, settings, without)),
            **given(temperature=settings.temperature, top_p=settings.top_p),
            "model": self.endpoint.model,
        }
        has_new_key = body.pop("max_completion_tokens", None) is not None
        body.pop("max_tokens", None)
        if settings.max_tokens:
            body["max_completion_tokens" if has_new_key else self._limit_key] = settings.max_tokens
        if relayed and relayed.listen:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if relayed and episode.wants_token_ids:
            body |= {"return_token_ids": True, "logprobs": True}
        return {key: value for key, value in body.items() if key not in without}

    def _translated(
        self, trajectory: Trajectory, settings: RequestSettings, without: set[str]
    ) -> Message:
        body = {"messages": self._messages(trajectory, without)}
        body |= given(stop=settings.stop, reasoning_effort=settings.effort)
        if trajectory.tools:
            named = settings.tool and {"type": "function", "function": {"name": settings.tool}}
            body |= given(tools=to_tools(trajectory), tool_choice=named or settings.tool_choice)
            body |= given(parallel_tool_calls=False if settings.one_call else None)
        if settings.schema:
            schema = {"name": "reply", "schema": settings.schema}
            return {**body, "response_format": {"type": "json_schema", "json_schema": schema}}
        if settings.schema is not None:
            return {**body, "response_format": {"type": "json_object"}}
        return body

    def _drop_agents_limit(self, episode: EpisodeSpec, failure: RequestFailed) -> bool:
        """Anthropic's API demands a limit, so its agents ask for more than many a model has."""
        relayed = episode.relayed
        if not (relayed and relayed.protocol == "anthropic" and relayed.settings.max_tokens):
            return False
        if failure.status not in (400, 422) or not ABOUT_MAX_TOKENS.search(failure.detail):
            return False
        relayed.settings.max_tokens = None
        return True

    def _adapt(self, body: dict[str, Any], failure: RequestFailed) -> bool:
        """Change the way of asking, if the server has said how."""
        if failure.status and "max_tokens" in body and "max_completion_tokens" in failure.detail:
            # OpenAI's reasoning models take only the new name, and Ollama only the old one.
            self._limit_key = "max_completion_tokens"
            return True
        if failure.status in (400, 404) and _WANTS_RESPONSES.search(failure.detail):
            self._responses = self._responses or ResponsesPolicy(
                replace(self.endpoint, make_limiter=RequestLimiter),
                self.sampling,
                self.retry_config,
            )
            return True
        return False

    def _step(self, reply: Any) -> Step:
        if error := reply.get("error") or reply["choices"][0].get("error"):
            # OpenRouter reports the failure of the provider behind it inside a 200.
            code = error.get("code") if isinstance(error, dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else None
            raise RequestFailed(status, jsondata.dump({"error": error}))
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        finish = choice.get("finish_reason")
        stop = checked_stop(finish)
        step = assistant_step(choice["message"])
        step.stop = stop or step.stop
        step.input_tokens = token_count(usage.get("prompt_tokens"))
        step.output_tokens = token_count(usage.get("completion_tokens"))
        step.provider = {"model": reply.get("model"), "finish_reason": finish}
        if calls := choice["message"].get("tool_calls"):
            parts = [
                {key: part[key] for key in _THINKING if part.get(key) is not None}
                for part in (choice["message"], *calls)
            ]
            if any(parts):
                step.provider["thinking"] = {"source": self.source, "parts": parts}
        return step

    def _messages(self, trajectory: Trajectory, without: set[str]) -> list[Message]:
        messages = to_messages(trajectory)
        turns = [message for message in messages if message["role"] == "assistant"]
        turns = turns[len(turns) - len(trajectory.steps) :]  # the others are in the prompt
        for step, turn in zip(trajectory.steps, turns, strict=True):
            thinking = step.provider.get("thinking")
            if isinstance(thinking, dict) and thinking.get("source") == self.source:
                places = (turn, *turn.get("tool_calls", ()))
                for place, part in zip(places, thinking["parts"], strict=False):
                    place.update({key: part[key] for key in part if key not in without})
        return messages

    async def close(self) -> None:
        await super().close()
        if self._responses:
            await self._responses.close()
