"""Anthropic's Messages API."""

from typing import Any

import anthropic

from environments import jsondata
from environments.formats.chat import assistant_step, sendable
from environments.policies.base import Episode
from environments.policies.model import (
    Endpoint,
    ModelPolicy,
    Patience,
    RequestFailed,
    Sampling,
    token_count,
)
from environments.trajectory import Step, Stop, Trajectory

DEFAULT_MAX_TOKENS = 4096  # the API demands a figure

_STOPS = {
    "max_tokens": Stop.TOKEN_LIMIT,
    "model_context_window_exceeded": Stop.TOKEN_LIMIT,
    "refusal": Stop.REFUSED,
}
_CACHED_TOKENS = ("cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicPolicy(ModelPolicy):
    def __init__(self, endpoint: Endpoint, sampling: Sampling, patience: Patience) -> None:
        super().__init__(endpoint, sampling, patience)
        self.client = anthropic.AsyncAnthropic(
            api_key=endpoint.key or "none",  # or the SDK would send the process's own key
            base_url=endpoint.url.rstrip("/").removesuffix("/v1"),
            max_retries=0,
            http_client=anthropic.DefaultAioHttpClient(),
        )

    async def request(self, episode: Episode, trajectory: Trajectory) -> bytes:
        body: dict[str, Any] = {
            "model": self.endpoint.model,
            "max_tokens": DEFAULT_MAX_TOKENS,
            "messages": _messages(trajectory),
            **({"system": trajectory.system} if trajectory.system else {}),
            **self.sampling.plain(),
        }
        if trajectory.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                for t in trajectory.tools
            ]
        try:
            return await self.client.post(
                "/v1/messages", content=jsondata.dump(body).encode(), cast_to=bytes
            )
        except anthropic.APIStatusError as error:
            wait = error.response.headers.get("retry-after", "")
            raise RequestFailed(error.status_code, error.response.text, wait) from error
        except anthropic.APIConnectionError as error:
            raise RequestFailed(None, str(error.__cause__ or "") or str(error)) from error

    def read(self, response: Any) -> Step:
        step = assistant_step({"content": response["content"]})
        usage, finish = response.get("usage") or {}, response.get("stop_reason")
        step.stop = _STOPS.get(finish)
        if (fresh := token_count(usage.get("input_tokens"))) is not None:
            step.input_tokens = fresh + sum(token_count(usage.get(k)) or 0 for k in _CACHED_TOKENS)
        step.output_tokens = token_count(usage.get("output_tokens"))
        step.provider = {"model": response.get("model"), "finish_reason": finish}
        if step.tool_calls:  # signed thinking blocks must go back exactly as they came
            step.provider["blocks"] = response["content"]
        return step

    async def close(self) -> None:
        await self.client.close()


def _messages(trajectory: Trajectory) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": "user", "content": trajectory.prompt or "…"}]
    for step in trajectory.steps:
        back = [
            {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                "content": result.content,
                "is_error": result.error,
            }
            for result in step.results
        ]
        if step.user:
            back.append({"type": "text", "text": step.user})
        messages.append({"role": "assistant", "content": _blocks(step)})
        messages.append({"role": "user", "content": back})
    return messages


def _blocks(step: Step) -> Any:
    if "blocks" in step.provider or not step.tool_calls:
        return step.provider.get("blocks", step.content)
    return [  # another policy took this step, before a fork
        *([{"type": "text", "text": step.content}] if step.content.strip() else []),
        *(
            {"type": "tool_use", "id": c.id, "name": c.name, "input": jsondata.parse(sendable(c))}
            for c in step.tool_calls
        ),
    ]


POLICY = AnthropicPolicy
