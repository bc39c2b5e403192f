"""The gateway for agents on users' machines. It is a plain ASGI function, since it streams.

The database is the truth. A process keeps what it has read of an episode for a while, and reads
on where another process has added calls.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from django.db import DatabaseError, InterfaceError, connection

from environments.common import jsondata, limits
from environments.gateway.gateway import Gateway
from environments.gateway.http import TOO_LARGE, WRONG_KEY, GatewayReply, Refusal, api_for, keys_in
from environments.gateway.outcome import Ending
from environments.gateway.request_log import Record
from environments.gateway.steps import ModelCall
from environments.policies import model
from environments.policies.base import EpisodeSpec, PolicyUnusable
from environments.trajectory import Stop
from webapp.accounts import connections
from webapp.database import DatabaseThread
from webapp.runs.models import Run
from webapp.training import episodes, gateway_episodes
from webapp.training.gateway_episodes import StoredCall
from webapp.training.models import LiveEpisode, TrainingSession

Result = TypeVar("Result")
_PolicyKey = tuple[model.Endpoint, model.Sampling]

KEPT_SECONDS = 60  # after its last request, an episode is read anew
_OUTAGE = "The gateway cannot reach its database. Try again."

_database = DatabaseThread()
_gateways: dict[str, "_EpisodeGateway"] = {}  # by key
_policies: dict[_PolicyKey, model.ModelPolicy] = {}  # episodes share connections and limits
_policy_users = Counter[_PolicyKey]()


class _EpisodeGateway(Gateway):
    def __init__(self, row: LiveEpisode, endpoint: model.Endpoint, key: str) -> None:
        terms = gateway_episodes.terms_of(row)
        assert terms is not None
        self.row, self._key, self._policy_key = row, key, (endpoint, terms.sampling)
        if self._policy_key not in _policies:
            policy = model.connect(endpoint, terms.sampling, connections.retry_config())
            _policies[self._policy_key] = policy
        _policy_users[self._policy_key] += 1
        seed = int(jsondata.digest([row.seed, row.pk])[:8], 16) >> 1
        episode = EpisodeSpec(row.stored.task, seed, wants_token_ids=terms.token_ids)
        harness = row.training.version.harness
        has_network = harness.sandbox_for(episode.task).network
        super().__init__(_policies[self._policy_key], episode, harness, has_network=has_network)
        self._storing = asyncio.Lock()
        self._last_reply: float | None = None
        self._with_turns: set[int] = set()  # the `id` of each call that has taken one
        self.used = asyncio.get_running_loop().time()
        self._forgetting = asyncio.create_task(self._forget_when_idle())

    async def catch_up(self, call_count: int) -> None:
        if call_count > len(self.log.records):
            async with self._storing:
                await self._read_on()

    async def _read_on(self) -> None:
        for stored in await _query(
            gateway_episodes.stored_calls, self.row.pk, len(self.log.records)
        ):
            self.log.load(stored.record)
            call = stored.as_call()
            self._add_own_time(call.began)
            self.count(call)
            self._last_reply = call.ended
            if stored.ending and not self.ending:
                self.ending = Ending(Stop(stored.ending[0]), stored.ending[1])

    def note_arrival(self, now: float) -> None:
        if not self.in_flight:
            self._add_own_time(now)

    def _add_own_time(self, now: float) -> None:
        """We cannot see how busy its machine is, so this is by the wall clock."""
        self.usage.seconds += max(0.0, now - (self._last_reply or now))
        self._last_reply = None

    async def take_turn(self, call: ModelCall) -> bool:
        limit, expires = self.harness.max_turns, episodes.expiry(self.row.training)
        try:
            is_taken = await _query(gateway_episodes.take_turn, self.row.pk, limit, expires)
        except (DatabaseError, InterfaceError) as error:
            raise Refusal(503, _OUTAGE) from error
        if is_taken:
            self._with_turns.add(id(call))
        return is_taken

    async def keep(self, call: ModelCall, record: Record) -> None:
        if id(call) in self._with_turns:
            self._with_turns.remove(id(call))
            if call.reply is None:
                await _query(gateway_episodes.give_turn_back, self.row.pk)
        ending = [self.ending.stop.value, self.ending.cause] if self.ending else None
        reply = call.reply.plain() if call.reply else None
        async with self._storing:
            while True:
                known = len(self.log.records)
                stored = StoredCall(self.log.compacted(record), reply, ending)
                expires = episodes.expiry(self.row.training)
                if await _query(gateway_episodes.store_call, self.row, stored, expires):
                    self.log.load(stored.record)
                    break
                await self._read_on()
                if len(self.log.records) == known:  # the episode is over, or deleted
                    break
        self._last_reply = call.ended

    async def note_hang_up(self, receive: Any) -> None:
        """An agent that stops waiting for the server, and then fails, must not get a zero."""
        await receive()
        if self.in_flight:
            with suppress(DatabaseError, InterfaceError):
                await asyncio.shield(
                    _query(gateway_episodes.note_hang_up, self.row.pk, time.time())
                )

    async def _forget_when_idle(self) -> None:
        clock = asyncio.get_running_loop().time
        while self.in_flight or clock() < self.used + KEPT_SECONDS:
            await asyncio.sleep(min(KEPT_SECONDS, self.row.training.idle_seconds) / 4)
            if self.in_flight:  # an agent that waits for the model is not idle
                expires = episodes.expiry(self.row.training)
                with suppress(DatabaseError, InterfaceError):
                    await _query(gateway_episodes.put_off_expiry, self.row.pk, expires)
        del _gateways[self._key]
        _policy_users[self._policy_key] -= 1
        if not _policy_users[self._policy_key]:
            del _policy_users[self._policy_key]
            await _policies.pop(self._policy_key).close()


async def serve(scope: Any, receive: Any, send: Any) -> None:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    with ExitStack() as stack:
        try:
            gateway = await _gateway_for(keys_in(headers))
            content = await _read_body(receive)
            stack.callback(asyncio.create_task(gateway.note_hang_up(receive)).cancel)
            reply = await gateway.handle(scope["method"], scope["path"], headers, content)
        except Refusal as refusal:
            reply = refusal.reply(api_for(scope["path"]))
        except (DatabaseError, InterfaceError):
            reply = Refusal(503, _OUTAGE).reply(api_for(scope["path"]))
        await _send_reply(reply, send)


async def _send_reply(reply: GatewayReply, send: Any) -> None:
    headers = [(name.lower().encode(), value.encode()) for name, value in reply.headers.items()]
    if isinstance(reply.content, bytes):
        headers.append((b"content-length", b"%d" % len(reply.content)))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    if isinstance(reply.content, bytes):
        await send({"type": "http.response.body", "body": reply.content})
        return
    async for chunk in reply.content:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


async def _read_body(receive: Any) -> bytes:
    content, has_more = bytearray(), True
    while has_more:
        message = await receive()
        if message["type"] != "http.request":
            raise Refusal(400, "The request was broken off.")
        content += message.get("body", b"")
        has_more = message.get("more_body", False)
        if len(content) > limits.REQUEST_BYTES:
            raise Refusal(TOO_LARGE.status, TOO_LARGE.message)
    return bytes(content)


async def _gateway_for(keys: list[str]) -> _EpisodeGateway:
    for key in keys:
        if key not in _gateways and (found := await _query(_load, key)):
            _gateways[key] = _gateways.get(key) or _EpisodeGateway(*found, key)
        if gateway := _gateways.get(key):
            gateway.used = asyncio.get_running_loop().time()
            if (call_count := await _query(_count_calls_if_open, gateway.row.pk)) is not None:
                await gateway.catch_up(call_count)
                return gateway
    raise Refusal(WRONG_KEY.status, WRONG_KEY.message, WRONG_KEY.code)


def _load(key: str) -> tuple[LiveEpisode, model.Endpoint] | None:
    episode = gateway_episodes.find_by_key(key)
    terms = gateway_episodes.terms_of(episode) if episode else None
    if not (episode and terms):
        return None
    if not episode.connection:
        raise Refusal(400, "The episode’s model connection has been deleted.")
    try:
        return episode, connections.make_endpoint(episode.connection, terms.model)
    except PolicyUnusable as error:
        raise Refusal(400, str(error)) from error


def _count_calls_if_open(episode_id: int) -> int | None:
    """It runs for each request, and the ORM would take ten times as long to write it."""
    with connection.cursor() as cursor:
        cursor.execute(_IF_OPEN, [episode_id, LiveEpisode.State.NEW.value, *TrainingSession.CLOSED])
        row = cursor.fetchone()
    return row[0] if row else None


_IF_OPEN = f"""
SELECT episode.call_count FROM {LiveEpisode._meta.db_table} episode
JOIN {Run._meta.db_table} run ON run.id = episode.training_id
WHERE episode.id = %s AND episode.state = %s AND episode.connection_id IS NOT NULL
AND NOT run.deleted AND run.state NOT IN (%s, %s)
"""


async def _query(function: Callable[..., Result], *arguments: Any) -> Result:
    def call() -> Result:
        try:
            return function(*arguments)
        except (DatabaseError, InterfaceError):
            connection.close()  # so that the next query connects anew
            raise

    return await _database.call(call)
