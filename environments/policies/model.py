"""What all model policies share: settings, retries, and telling kinds of failure apart."""

import asyncio
import random
import re
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import Field

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import excerpt, make_storable, quoted
from environments.formats.messages.chat import as_sent
from environments.formats.messages.finish_reasons import stop_for
from environments.policies import protocols, vendor_of
from environments.policies.addresses import Vendor, key_header
from environments.policies.base import (
    ContextFull,
    EpisodeSpec,
    Policy,
    PolicyError,
    PolicyUnusable,
    RequestFailed,
    RequestRefused,
)
from environments.policies.relaying import RequestSettings, StreamBroken
from environments.trajectory import Step, Stop, Trajectory

if TYPE_CHECKING:
    from environments.policies.http import StreamAssembler

Reply = TypeVar("Reply")

_AT_LIMIT = "Requests wait their turn, at the connection’s limit."
CONTEXT_FULL = re.compile(
    r"context.{0,12}(length|window|size|limit)|prompt is too long|than the maximum model length"
    r"|exceeds the maximum number of tokens allowed"  # Gemini
    r"|input (is )?too long|too many input tokens"  # Bedrock
    r"|maximum (prompt|input) length is"  # xAI
    r"|exceeded model token limit"  # Kimi
    r"|reduce the length of the messages"  # Groq, Cerebras
    r"|prompt exceeds max length"  # GLM
    r"|request_too_large"  # Anthropic, for more bytes than any context holds
    r"|input tokens exceed|range of input length should be"  # OpenAI, Alibaba
    r"|`inputs` must have less than"  # TEI
    r"|`inputs` tokens \+ `max_new_tokens` must be",  # TGI, Together
    re.IGNORECASE,
)
ABOUT_MAX_TOKENS = re.compile(
    r"max_?(\w+_)?tokens|(output|completion|maximum) tokens|in the completion", re.IGNORECASE
)
_MODERATED = re.compile(r"moderation|flagged", re.IGNORECASE)  # of one prompt, not the key
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit.balance|spend_limit_(reached|exceeded)"
    r"|your specified.{0,20} usage limit",
    re.IGNORECASE,
)
_BAD_SAMPLING = re.compile(
    r"\b(temperature|top_p)\b\W+"
    r"(is deprecated|(is|does) not support|extra inputs|range:|and \Wtop_p\W cannot both)",
    re.IGNORECASE,
)
_STALE_THINKING = re.compile(
    r"invalid \W?signature\W? in \W?thinking|invalid_encrypted_content", re.IGNORECASE
)
_NO_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|not a valid) model|model.{0,200}(not found|not exist)",
    re.IGNORECASE,
)


class Sampling(Config):
    temperature: float | None = Field(None, ge=0, le=2, description="Empty: the server's own.")
    top_p: float | None = Field(
        None, gt=0, le=1, title="Top p", description="Empty: the server's own."
    )
    max_tokens: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        title="Tokens per reply",
        description="A reply that is cut off counts as no answer.",
    )


class RequestLimiter:
    """What each request to a server passes first. This one holds none back."""

    is_full = False

    def slot(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def close(self) -> None:
        """Give up its share of the limit."""


@dataclass(frozen=True)
class Endpoint:
    provider: str  # the name of a protocol
    model: str
    base_url: str = ""
    key: str = field(default="", repr=False)
    make_limiter: Callable[[], RequestLimiter] = field(
        default=RequestLimiter, repr=False, compare=False
    )  # one for each policy
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    @property
    def url(self) -> str:
        return self.base_url or vendor_of(self.provider).url

    def all_headers(self, of_protocol: Mapping[str, str]) -> dict[str, str]:
        """Its own headers count most, then its key, then what the environment has for its host."""
        # Some servers demand a key and take any. Headers of its own may hold the real one.
        placeholder = {} if self.headers else key_header(self.url, "none")
        layers = (
            placeholder,
            vendor_of(self.provider).headers_for(self.url),
            of_protocol,
            key_header(self.url, self.key) if self.key else {},
            self.headers,
        )
        return {name.title(): value for layer in layers for name, value in layer.items()}


@dataclass(frozen=True)
class RetryConfig:
    tries: int = 6
    first_wait: float = 0.5  # doubles each time
    longest_wait: float = 60.0
    timeout: float = 600.0  # for one request, or for the silence in a streamed reply


class RetryingClient:
    """Sends requests to one endpoint, within its limit, and again after a passing failure."""

    not_found_hint = "The model name “{model}” or the address is wrong."

    def __init__(self, endpoint: Endpoint, retry_config: RetryConfig) -> None:
        from environments.policies.http import ModelClient  # aiohttp is slow to import

        self.endpoint, self.retry_config = endpoint, retry_config
        self._limiter, self._status_message = endpoint.make_limiter(), ""
        headers = endpoint.all_headers(self.protocol_headers())
        self.client = ModelClient(endpoint.url, headers, retry_config.timeout)

    def protocol_headers(self) -> dict[str, str]:
        return {}

    @property
    def status_message(self) -> str:
        if self._status_message:
            return self._status_message
        return _AT_LIMIT if self._limiter.is_full else ""

    @status_message.setter
    def status_message(self, status_message: str) -> None:
        self._status_message = status_message

    async def close(self) -> None:
        self._limiter.close()
        await self.client.close()

    async def with_retries(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """`send` makes one request, and may raise `RequestFailed`."""
        tries = 0
        while True:
            tries += 1
            try:
                async with self._limiter.slot():
                    reply = await send()
                self.status_message = ""
                return reply
            except RequestFailed as failure:
                if is_context_full(failure):
                    raise ContextFull(self._said(failure)) from failure
                self._raise_if_final(failure, tries)
                self.status_message = (
                    f"Retrying, up to {self.retry_config.tries} tries. {self._said(failure)}"
                )
                await asyncio.sleep(self._wait(failure, tries))

    def _raise_if_final(self, failure: RequestFailed, tries: int) -> None:
        status, model = failure.status, self.endpoint.model
        if status == 401 or (status == 403 and not _MODERATED.search(failure.detail)):
            raise PolicyUnusable(f"The key was refused. {self._said(failure)}")
        if status == 402 or (status and _NO_CREDIT.search(failure.detail)):
            raise PolicyUnusable(f"The account has no credit. {self._said(failure)}")
        if status in (404, 405) or (status in (400, 422) and _NO_MODEL.search(failure.detail)):
            hint = self.not_found_hint.format(model=model)
            raise PolicyUnusable(f"{hint} {self._said(failure)}")
        if status == 400 and _BAD_SAMPLING.search(failure.detail):
            hint = "Leave the temperature and top p empty for this model."
            raise PolicyUnusable(f"{hint} {self._said(failure)}")
        if status and status < 500 and status not in (408, 409, 429):
            raise RequestRefused(self._said(failure))
        if tries >= self.retry_config.tries:
            after = f"Gave up after {tries} tries. " if tries > 1 else ""
            raise PolicyError(after + self._said(failure))

    def _wait(self, failure: RequestFailed, tries: int) -> float:
        wait = self.retry_config.first_wait * 2.0 ** (tries - 1) * random.uniform(0.75, 1.25)
        if re.fullmatch(r"\d+(\.\d+)?", failure.retry_after):
            wait = max(wait, float(failure.retry_after))
        return min(wait, self.retry_config.longest_wait)

    def _said(self, failure: RequestFailed) -> str:
        """The failure in words. Some servers quote keys back, so those are blanked out."""
        detail = _message(failure.detail)
        values = (value.removeprefix("Bearer ") for value in self.endpoint.headers.values())
        for secret in (self.endpoint.key, *(value for value in values if len(value) >= 8)):
            detail = detail.replace(secret, "[key]") if secret else detail
        lead = f"The server answered {failure.status}" if failure.status else "The request failed"
        return f"{lead}: {make_storable(excerpt(detail, 300))}"


class ModelPolicy(RetryingClient, Policy):
    """Speaks one protocol. A subclass makes one request, and this class retries it."""

    protocol: ClassVar[str]
    vendor: ClassVar[Vendor]
    is_model = True
    optional_fields: tuple[str, ...] = ()  # of a request, left out for a server that refuses them

    def __init__(self, endpoint: Endpoint, sampling: Sampling, retry_config: RetryConfig) -> None:
        self.sampling = sampling
        self._refused_fields: set[str] = set()
        super().__init__(endpoint, retry_config)

    @cached_property
    def source(self) -> str:
        """After a fork another server may have the turn, and some refuse fields of others."""
        return jsondata.digest([self.endpoint.url, self.endpoint.model])[:12]

    @abstractmethod
    async def request(
        self, episode: EpisodeSpec, trajectory: Trajectory, without: set[str]
    ) -> Step:
        """One call to the provider, without some optional fields. Raises `RequestFailed`."""

    def own_body(self, episode: EpisodeSpec) -> dict[str, Any] | None:
        """An agent's request, if it is in this protocol and so needs no translation."""
        relayed = episode.relayed
        return relayed.body if relayed and relayed.protocol == self.protocol else None

    def headers_for(self, episode: EpisodeSpec) -> Mapping[str, str]:
        """For an agent's request, beside the connection's."""
        return episode.relayed.headers if episode.relayed and self.own_body(episode) else {}

    def settings_for(self, episode: EpisodeSpec) -> RequestSettings:
        """An agent's own, where the run sets none. Of two limits on a reply, the lower holds."""
        asked = episode.relayed.settings if episode.relayed else RequestSettings()
        limits = filter(None, (asked.max_tokens, self.sampling.max_tokens))
        return replace(asked, **{**self.sampling.plain(), "max_tokens": min(limits, default=None)})

    async def post(
        self,
        episode: EpisodeSpec,
        url: str,
        body: dict[str, Any],
        assembler: "Callable[[], StreamAssembler]",
    ) -> Any:
        """The server's reply. An agent whose request this is gets that too, as it comes."""
        if not (relayed := episode.relayed):
            return await self.client.fetch(url, body, assembler)
        listener = relayed.listen(self.protocol) if relayed.listen else None
        reply = await self.client.fetch(url, body, assembler, listener, self.headers_for(episode))
        relayed.reply, relayed.reply_protocol = reply, self.protocol
        return reply

    async def request_what_is_taken(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        """An optional field that the server refuses is left out, and for good if that helps."""
        without = set(self._refused_fields)
        while True:
            try:
                step = await self.request(episode, trajectory, without)
                break
            except RequestFailed as failure:
                if episode.relayed and episode.relayed.has_begun:
                    raise StreamBroken(self._said(failure)) from failure
                if episode.relayed and self._refuses_agents_sampling(failure):
                    raise RequestRefused(self._said(failure)) from failure
                left = (name for name in self.optional_fields if name not in without)
                named = {name for name in left if re.search(rf"\b{name}\b", failure.detail)}
                if failure.status not in (400, 422) or not named or is_context_full(failure):
                    raise
                without |= named
        self._refused_fields |= without - self._agents_fields(episode)
        if without:
            step.provider["not_sent"] = sorted(without)
        return step

    def _refuses_agents_sampling(self, failure: RequestFailed) -> bool:
        """That concerns one request. Only the run's own settings concern every rollout."""
        run_sets_none = self.sampling.temperature is None and self.sampling.top_p is None
        return (
            run_sets_none and failure.status == 400 and bool(_BAD_SAMPLING.search(failure.detail))
        )

    def _agents_fields(self, episode: EpisodeSpec) -> set[str]:
        """The server may refuse one for its value, and take it in another request."""
        if not episode.relayed:
            return set()
        return {"reasoning_effort", "parallel_tool_calls", *(self.own_body(episode) or ())}

    def without_thinking(self, step: Step) -> Step:
        """The step without the signed reasoning that would go back to the provider."""
        return replace(step, provider={})

    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        sent = as_sent(trajectory)
        return await self.with_retries(lambda: self._try_with_thinking(episode, sent))

    async def _try_with_thinking(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        """Claude refuses its thinking once anything before it has changed, as by dropped output.

        Later thinking is signed for the conversation without it, so from then on it stays out.
        """
        marks = (step.provider.get("thinking_dropped") for step in trajectory.steps)
        count = max((mark for mark in marks if isinstance(mark, int)), default=0)
        try:
            return await self._try(episode, self._forgetting(trajectory, count))
        except RequestFailed as failure:
            if failure.status != 400 or not _STALE_THINKING.search(failure.detail):
                raise
        count = len(trajectory.steps)
        step = await self._try(episode, self._forgetting(trajectory, count))
        step.provider["thinking_dropped"] = count
        return step

    def _forgetting(self, trajectory: Trajectory, count: int) -> Trajectory:
        if not count:
            return trajectory
        early = map(self.without_thinking, trajectory.steps[:count])
        return replace(trajectory, steps=[*early, *trajectory.steps[count:]])

    async def _try(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        started = time.monotonic()
        step = await self.request_what_is_taken(episode, trajectory)
        step.seconds = round(time.monotonic() - started, 4)
        return step


def _message(body: str) -> str:
    """The sentence in an error body, which servers nest in a few usual ways."""
    try:
        found = jsondata.parse(body)
    except InputError:
        return body
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and key in found:
            found = found[key]
    return jsondata.as_text(found)


def is_context_full(failure: RequestFailed) -> bool:
    return failure.status in (400, 413, 422) and bool(CONTEXT_FULL.search(failure.detail))


@contextmanager
def parsing_reply(reply: Any) -> Iterator[None]:
    """A reply of another shape than the block expects is a failed request."""
    try:
        yield
    except (InputError, LookupError, TypeError, AttributeError) as error:
        shown = jsondata.dump(reply)[:500]
        raise RequestFailed(None, f"the reply is not a chat message: {shown}") from error


def checked_stop(finish_reason: object) -> Stop | None:
    """A reply that the provider broke off is a failed request, though it comes with a 200."""
    stop = stop_for(finish_reason, if_unknown=Stop.ERROR)
    if stop == Stop.ERROR:
        raise RequestFailed(None, f"the reply ended with {quoted(str(finish_reason))}")
    return stop


def token_count(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**31 else None


def connect(
    endpoint: Endpoint, sampling: Sampling | None = None, retry_config: RetryConfig | None = None
) -> ModelPolicy:
    """The policy that speaks the protocol of `endpoint`."""
    kind: type[ModelPolicy] = protocols()[endpoint.provider]
    return kind(endpoint, sampling or Sampling(), retry_config or RetryConfig())
