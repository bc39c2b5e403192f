"""Any server that speaks OpenAI's chat completions: vLLM, Ollama, llama.cpp, OpenRouter."""

from typing import Any

import openai

from environments import jsondata
from environments.formats.chat import assistant_step, to_messages, to_tools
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

_STOPS = {"length": Stop.TOKEN_LIMIT, "content_filter": Stop.REFUSED}


class OpenAIPolicy(ModelPolicy):
    def __init__(self, endpoint: Endpoint, sampling: Sampling, patience: Patience) -> None:
        super().__init__(endpoint, sampling, patience)
        self.settings = {"model": endpoint.model, **sampling.plain()}
        self.client = openai.AsyncOpenAI(
            api_key=endpoint.key or "none",  # or the SDK would send the process's own key
            base_url=endpoint.url,
            max_retries=0,
            http_client=openai.DefaultAioHttpClient(),
        )

    async def request(self, episode: Episode, trajectory: Trajectory) -> bytes:
        body = {**self.settings, "messages": to_messages(trajectory)}
        if trajectory.tools:
            body["tools"] = to_tools(trajectory)
        if episode.seed is not None:
            body["seed"] = episode.seed
        try:
            # The typed `create` walks its type hints on every call, which costs more than the call.
            return await self.client.post(
                "/chat/completions", content=jsondata.dump(body).encode(), cast_to=bytes
            )
        except openai.APIStatusError as error:
            if "max_tokens" in body and "max_completion_tokens" in error.response.text:
                # OpenAI's reasoning models take only the new name, and Ollama only the old one.
                self.settings.pop("max_tokens", None)
                self.settings["max_completion_tokens"] = body["max_tokens"]
                return await self.request(episode, trajectory)
            wait = error.response.headers.get("retry-after", "")
            raise RequestFailed(error.status_code, error.response.text, wait) from error
        except openai.APIConnectionError as error:
            raise RequestFailed(None, str(error.__cause__ or "") or str(error)) from error

    def read(self, response: Any) -> Step:
        choice, usage = response["choices"][0], response.get("usage") or {}
        finish = choice.get("finish_reason")
        if finish in ("error", "abort"):  # OpenRouter and vLLM report a broken reply with a 200
            raise RequestFailed(None, f"the reply ended with “{finish}”")
        step = assistant_step(choice["message"])
        step.stop = _STOPS.get(finish, step.stop)
        step.input_tokens = token_count(usage.get("prompt_tokens"))
        step.output_tokens = token_count(usage.get("completion_tokens"))
        step.provider = {"model": response.get("model"), "finish_reason": finish}
        return step

    async def close(self) -> None:
        await self.client.close()


POLICY = OpenAIPolicy
