"""The gateway of one rollout: it passes each request to the model's policy, and records it.

It knows no web server. `server.py` serves it to a sandbox, and the web app to agents elsewhere.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import excerpt, quoted
from environments.episodes.loop import CHARS_PER_TOKEN
from environments.formats.messages.requests import tools_in
from environments.gateway import translation
from environments.gateway.apis import APIS
from environments.gateway.apis.base import UnsupportedRequest
from environments.gateway.exchange import Exchange, refusal_of
from environments.gateway.http import GatewayReply, Refusal, api_for, json_reply
from environments.gateway.outcome import MAX_FAILED, Ending
from environments.gateway.records import tokens_in
from environments.gateway.request_log import Record, RequestLog
from environments.gateway.steps import ModelCall
from environments.gateway.usage import AgentUsage
from environments.harness import Harness
from environments.policies.base import (
    ContextFull,
    EpisodeSpec,
    PolicyError,
    PolicyUnusable,
    RequestRefused,
)
from environments.policies.model import ModelPolicy
from environments.policies.relaying import RelayedRequest, StreamBroken
from environments.trajectory import Step, Stop

logger = logging.getLogger(__name__)

_OTHER_MODEL_PATHS = ("/embeddings", "/completions", "/moderations", "/responses/compact")
_LIMITS = {Stop.TIME_LIMIT: "time", Stop.TOKEN_LIMIT: "token", Stop.TURN_LIMIT: "turn"}


class Gateway:
    """A subclass keeps the calls. It belongs to one event loop."""

    def __init__(
        self,
        policy: ModelPolicy,
        episode: EpisodeSpec,
        harness: Harness,
        *,
        has_network: bool,
    ) -> None:
        self.policy, self.episode, self.harness = policy, episode, harness
        self.model, self.has_network = policy.endpoint.model, has_network
        self.log, self.usage = RequestLog(), AgentUsage(harness, episode.task)
        self.ending: Ending | None = None  # once it is set, every request is refused
        self.unusable: PolicyUnusable | None = None
        self.in_flight: set[asyncio.Task[Any]] = set()
        self.unanswered: dict[Exchange, ModelCall] = {}  # those that are yet to be kept
        self._asking: set[asyncio.Future[None]] = set()  # one for each request at the server
        self._providers: dict[str, dict[str, Any]] = {}
        self._arrived = self._failed = 0

    def note_arrival(self, now: float) -> None:
        """Of a request, before the limits are checked."""

    async def take_snapshot(self) -> str | None:
        """Of the workspace. It runs while the model writes, and the reply waits for it."""
        return None

    async def take_turn(self, call: ModelCall) -> bool:
        """False if requests that this gateway does not see have taken all the turns."""
        return True

    async def keep(self, call: ModelCall, record: Record) -> None:
        """Put `record` in the log. The agent gets the end of its reply only after this."""
        raise NotImplementedError

    def count(self, call: ModelCall) -> None:
        if call.reply is None:
            self._failed += 1
            return
        self.usage.add_reply(call.reply, call.ended)
        if call.reply.tool_calls:
            self._providers[call.reply.tool_calls[0].id] = call.reply.provider

    async def close(self) -> None:
        """Give up the requests in flight. They are recorded as unanswered."""
        for task in self.in_flight:
            task.cancel()
        await asyncio.gather(*self.in_flight, return_exceptions=True)

    async def handle(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes
    ) -> GatewayReply:
        """The caller has checked the key. `headers` go by their names in lower case."""
        api = api_for(path)
        if method == "GET" and path.endswith("/models"):
            listed = {"id": self.model, "object": "model", "created": 0, "owned_by": "rewardlab"}
            return json_reply({"object": "list", "data": [listed]})
        if method == "POST" and path.endswith(("/count_tokens", "/input_tokens")):
            return json_reply({"input_tokens": len(content) // CHARS_PER_TOKEN})
        if method != "POST" or not path.endswith((api.path, *_OTHER_MODEL_PATHS)):
            return _not_served(path).reply(api)  # such as telemetry, which is not worth a record
        if self.ending:
            return _over(self.ending).reply(api)
        body = jsondata.parse_or(content.decode(errors="replace"), None)
        if not isinstance(body, dict):
            body = {"unreadable": excerpt(content[:2000].decode(errors="replace"), 2000)}
        exchange = Exchange(api, path, body, api.writer(body, self.model))
        exchange.headers = {name: headers[name] for name in ("anthropic-beta",) if name in headers}
        self.note_arrival(time.time())
        task = asyncio.create_task(self._answer(exchange))  # it goes on if the agent hangs up
        self.in_flight.add(task)
        task.add_done_callback(self.in_flight.discard)
        task.add_done_callback(lambda _: exchange.chunks.put_nowait(None))
        if (first := await exchange.chunks.get()) is None:
            return refusal_of(task).reply(api)
        await exchange.snapshot_taken()
        return GatewayReply(200, exchange.stream_from(first, task) if body.get("stream") else first)

    async def _answer(self, exchange: Exchange) -> Refusal | None:
        call = ModelCall([], began=time.time())
        exchange.snapshot = asyncio.ensure_future(self.take_snapshot())
        self.unanswered[exchange] = call
        refusal, last_chunk = None, b""
        try:
            call.reply = await self._ask(exchange, call)
            last_chunk = exchange.last_chunk(call.reply)
        except asyncio.CancelledError:
            refusal = Refusal(400, "The rollout ended before the reply came.", stop=Stop.FINISHED)
        except InputError as error:
            stop = Stop.CRASHED if self.usage.turns else Stop.ERROR
            refusal = Refusal(400, str(error), stop=stop)
        except (RequestRefused, UnsupportedRequest) as error:
            refusal = Refusal(400, str(error))
        except ContextFull as error:
            stop = Stop.TOKEN_LIMIT if self.usage.turns else Stop.ERROR
            refusal = Refusal(400, str(error), "context_length_exceeded", stop)
        except StreamBroken as error:
            refusal = Refusal(502, str(error))
        except (PolicyError, PolicyUnusable) as error:
            self.unusable = error if isinstance(error, PolicyUnusable) else self.unusable
            self.ending = self.ending or Ending(Stop.ERROR, str(error))
            refusal = Refusal(502, str(error))
        except Refusal as error:
            refusal = error
        except Exception as error:  # a fault in one request must not leave the agent waiting
            logger.exception("The gateway broke.")
            cause = f"The gateway broke, which is a fault in Rewardlab ({type(error).__name__})."
            self.ending = self.ending or Ending(Stop.ERROR, cause)
            call.reply, refusal = None, Refusal(500, cause)
        call.ended = time.time()
        self.count(call)
        exchange.done.set_result(None)
        if refusal and self._failed >= MAX_FAILED:
            cause = f"{MAX_FAILED} of the agent’s requests failed. The last: {refusal.message}"
            # `conclude` leaves it unscored if they were the agent's own, and not its model's.
            stop = Stop.CRASHED if refusal.stop == Stop.ERROR and self.usage.turns else refusal.stop
            self.ending = self.ending or Ending(stop, cause)
        await _uninterrupted(self._record(exchange, call, refusal))
        if not refusal:
            exchange.chunks.put_nowait(last_chunk)
        return refusal

    async def _record(self, exchange: Exchange, call: ModelCall, refusal: Refusal | None) -> None:
        call.snapshot = await exchange.snapshot_taken()
        del self.unanswered[exchange]
        record = {
            "protocol": exchange.api.protocol,
            "body": exchange.body,
            "began": call.began,
            "ended": call.ended,
            "reply": exchange.reply and exchange.api.kept_of(exchange.reply),
            "tokens": tokens_in(exchange.relayed and exchange.relayed.reply),
            "withheld": exchange.withheld or None,
            "error": refusal and refusal.message,
            "stop": refusal and refusal.stop.value,
        }
        await self.keep(call, record)

    async def _ask(self, exchange: Exchange, call: ModelCall) -> Step:
        api = exchange.api
        if not exchange.path.endswith(api.path):
            raise _not_served(exchange.path)
        if "unreadable" in exchange.body:
            raise InputError("The request’s body is not a JSON object.")
        body = api.complete(exchange.body, self.log)
        call.messages, call.tools = api.messages(body), tools_in(body.get("tools"))
        sent = translation.to_trajectory(call.messages, call.tools, self._providers)
        sent.calls_in_text = self.harness.tool_calls == "text" and bool(call.tools)
        passed_on, exchange.withheld = api.to_pass_on(body, self.has_network)
        protocol = "" if sent.calls_in_text else api.protocol
        relayed = RelayedRequest(protocol, passed_on, api.settings(body), exchange.headers)
        exchange.begin(relayed)
        await self._wait_for_turn(call, exchange.done)
        # With one seed for all, an agent that asks again would get the same reply.
        self._arrived += 1
        seed = self.episode.seed and (self.episode.seed + self._arrived - 1) % 2**31
        step = await self.policy.act(replace(self.episode, seed=seed, relayed=relayed), sent)
        if not exchange.is_passed_through:
            translation.adapt_reply(step, sent, relayed.settings.stop)
        return step

    async def _wait_for_turn(self, call: ModelCall, done: asyncio.Future[None]) -> None:
        """A request in flight may take the last turn, or fail and leave it."""
        while self._asking and self.usage.turns + len(self._asking) >= self.harness.max_turns:
            await asyncio.wait(self._asking, return_when=asyncio.FIRST_COMPLETED)
        if stop := self.usage.limit_reached:
            self.ending = self.ending or Ending(stop)
        if self.ending:
            raise _over(self.ending)
        self._asking.add(done)
        done.add_done_callback(self._asking.discard)
        if not await self.take_turn(call):
            self.ending = self.ending or Ending(Stop.TURN_LIMIT)
            raise _over(self.ending)


def _not_served(path: str) -> Refusal:
    known = ", ".join(f"/v1{each.path}" for each in APIS.values())
    return Refusal(404, f"The gateway serves {known}, and not {quoted(path)}.")


def _over(ending: Ending) -> Refusal:
    reached = ending.stop in _LIMITS and f"It reached its {_LIMITS[ending.stop]} limit."
    return Refusal(400, f"The rollout is over. {ending.cause or reached}", stop=ending.stop)


async def _uninterrupted(work: Awaitable[None]) -> None:
    """A reply that has been paid for is recorded, even if the rollout ends meanwhile."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
