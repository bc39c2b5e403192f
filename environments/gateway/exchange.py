"""One request on its way through the gateway, and the reply on its way back."""

import asyncio
from collections.abc import AsyncIterator

from environments.common import jsondata
from environments.gateway.apis.base import Body, ModelApi, ReplyWriter
from environments.gateway.http import Refusal
from environments.gateway.streaming import ReplyStream
from environments.policies.relaying import RelayedRequest
from environments.trajectory import Step


class Exchange:
    def __init__(self, api: ModelApi, path: str, body: Body, writer: ReplyWriter) -> None:
        self.api, self.path, self.body, self.writer = api, path, body, writer
        self.headers: dict[str, str] = {}
        self.withheld: list[str] = []
        self.chunks: asyncio.Queue[bytes | None] = asyncio.Queue()  # for the agent. None is last
        self.done: asyncio.Future[None] = asyncio.Future()
        self.snapshot: asyncio.Future[str | None] | None = None
        self.relayed: RelayedRequest | None = None
        self.reply: Body | None = None  # as the agent gets it
        self._stream: ReplyStream | None = None

    def begin(self, relayed: RelayedRequest) -> None:
        self.relayed = relayed
        if self.body.get("stream"):
            self._stream = ReplyStream(self.api, self.writer, relayed, self.chunks.put_nowait)
            relayed.listen = self._stream.listen

    @property
    def is_passed_through(self) -> bool:
        """Whether the agent gets the server's own reply."""
        assert self.relayed is not None
        if self._stream:
            return not self._stream.is_translated
        return bool(self.relayed.reply) and self.relayed.reply_protocol == self.relayed.protocol

    def last_chunk(self, step: Step) -> bytes:
        assert self.relayed is not None
        chunk = self._stream.last_chunk(step) if self._stream else b""
        self.reply = self.relayed.reply if self.is_passed_through else self.writer.whole(step)
        return chunk or jsondata.dump(self.reply).encode()

    async def snapshot_taken(self) -> str | None:
        return await asyncio.shield(self.snapshot) if self.snapshot else None

    async def stream_from(
        self, first: bytes, task: asyncio.Task[Refusal | None]
    ) -> AsyncIterator[bytes]:
        yield first
        while (chunk := await self.chunks.get()) is not None:
            yield chunk
        if task.cancelled() or task.result():
            refusal = refusal_of(task)
            event = self.api.error_event(refusal.status, refusal.message, refusal.code)
            yield self.api.encode(event)


def refusal_of(task: asyncio.Task[Refusal | None]) -> Refusal:
    refusal = None if task.cancelled() else task.result()
    return refusal or Refusal(400, "The rollout is over.")
