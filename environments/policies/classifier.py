"""A served classifier or reward model, on vLLM's routes or on Text Embeddings Inference's (TEI)."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

from environments.formats.messages.normalize import Message
from environments.policies import vendor_of
from environments.policies.addresses import is_same_server, with_path
from environments.policies.base import ContextFull, PolicyError, PolicyUnusable, RequestFailed
from environments.policies.model import Endpoint, RetryConfig, RetryingClient, token_count

Route = Literal["classify", "pooling", "predict"]
"""The first two are vLLM's, and the last is TEI's."""

ClassifierInput = str | tuple[str, str] | list[Message]
"""Only TEI takes a pair of texts, and only vLLM takes chat messages."""


@dataclass(frozen=True)
class Classification:
    scores: dict[str, float]  # by label: TEI gives their names, and vLLM only their numbers
    tokens: int | None = None


def request_body(route: Route, model: str, given: ClassifierInput, logits: bool) -> dict[str, Any]:
    """TEI cuts a long input unless it is told not to. vLLM cuts none unless it is told to."""
    if route == "predict":
        return {"inputs": given, "raw_scores": logits, "truncate": False}
    content = "messages" if isinstance(given, list) else "input"
    task = {"task": "token_classify"} if route == "pooling" else {}
    return {"model": model, content: given, "use_activation": not logits, **task}


class Classifier(RetryingClient):
    not_found_hint = "The model name “{model}”, the address or the route is wrong."

    async def classify(self, route: Route, body: dict[str, Any]) -> Classification:
        """Raises `ContextFull`, `PolicyError` or `PolicyUnusable`, as a policy does."""
        url = self.endpoint.url
        if is_same_server(url, vendor_of(self.endpoint.provider).url):
            raise PolicyUnusable(f"{url} serves no reward models. Give the address of your server.")

        async def send() -> Classification:
            try:
                reply = await self.client.fetch(with_path(url, f"/{route}", without="/v1"), body)
            except RequestFailed as failure:
                if failure.status == 413:  # TEI also limits a request's bytes
                    raise ContextFull(self._said(failure)) from failure
                raise
            return _read(route, reply)

        return await self.with_retries(send)


async def find_route(endpoint: Endpoint) -> Route | None:
    """The first route on which the server scores a short text."""
    classifier = Classifier(endpoint, RetryConfig(tries=1, timeout=20))
    try:
        for route in get_args(Route):
            with suppress(ContextFull, PolicyError, PolicyUnusable):
                await classifier.classify(route, request_body(route, endpoint.model, "OK.", False))
                return route  # type: ignore[no-any-return]
        return None
    finally:
        await classifier.close()


def _read(route: Route, reply: Any) -> Classification:
    try:
        if route == "predict":
            return Classification(_checked({str(each["label"]): each["score"] for each in reply}))
        [item] = reply["data"]
        scores = item["probs" if route == "classify" else "data"]
        if isinstance(scores[-1], list):  # a row for each token, and the last has seen them all
            scores = scores[-1]
        tokens = token_count((reply.get("usage") or {}).get("prompt_tokens"))
        return Classification(_checked({str(n): each for n, each in enumerate(scores)}), tokens)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise RequestFailed(None, f"the reply holds no scores: {reply!s:.300}") from error


def _checked(scores: dict[str, Any]) -> dict[str, float]:
    are_numbers = (type(each) in (int, float) and math.isfinite(each) for each in scores.values())
    if not (scores and all(are_numbers)):
        raise ValueError
    return {label: float(score) for label, score in scores.items()}
