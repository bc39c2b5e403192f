"""The worker's end of a relay, which brings connections out of a container with no network."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from environments.common import limits
from environments.sandboxes.base import OUT, Channel, SandboxDied
from environments.sandboxes.inside.relay import HEAD, PIECE_BYTES

MAX_WAITING_BYTES = 4 * limits.REQUEST_BYTES  # in each direction


class RelayClient:
    """It belongs to one event loop. Each connection goes to `accept`, as one end of a pair."""

    def __init__(
        self, channel: Channel, accept: Callable[[socket.socket], Awaitable[None]]
    ) -> None:
        self.channel, self.accept = channel, accept
        self.is_broken = False
        self._loop, self._descriptor = asyncio.get_running_loop(), channel.fileno()
        self._received, self._unsent = bytearray(), bytearray()
        self._frames: asyncio.Queue[tuple[int, bytes]] = asyncio.Queue()
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._tasks = {asyncio.create_task(self._deliver())}
        self._loop.add_reader(self._descriptor, self._pump)

    async def close(self) -> None:
        self._stop_pumping()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for writer in self._writers.values():
            writer.transport.abort()

    def _stop_pumping(self) -> None:
        if not self.is_broken:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
        self.is_broken = True

    def _pump(self) -> None:
        if self.is_broken:
            return
        try:
            sent, chunks = self.channel.pump(memoryview(bytes(self._unsent[: 1 << 18])), 0)
        except SandboxDied:
            self._stop_pumping()
            return
        del self._unsent[:sent]
        if self._unsent:
            self._loop.add_writer(self._descriptor, self._pump)
        else:
            self._loop.remove_writer(self._descriptor)
        self._received += b"".join(chunk for stream, chunk in chunks if stream == OUT)
        while len(self._received) >= HEAD.size:
            number, size = HEAD.unpack_from(self._received)
            if len(self._received) < HEAD.size + size:
                break
            self._frames.put_nowait((number, bytes(self._received[HEAD.size : HEAD.size + size])))
            del self._received[: HEAD.size + size]
        if max(len(self._received), len(self._unsent)) > MAX_WAITING_BYTES:
            self._stop_pumping()

    async def _deliver(self) -> None:
        while True:
            number, data = await self._frames.get()
            if number not in self._writers:
                await self._open(number)
            elif not data:
                self._writers.pop(number).close()
            elif not (writer := self._writers[number]).is_closing():
                writer.write(data)
                waiting = (w.transport.get_write_buffer_size() for w in self._writers.values())
                if sum(waiting) > MAX_WAITING_BYTES:
                    writer.transport.abort()

    async def _open(self, number: int) -> None:
        ours, theirs = socket.socketpair()
        reader, self._writers[number] = await asyncio.open_connection(sock=ours)
        await self.accept(theirs)
        task = asyncio.create_task(self._carry_back(number, reader))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _carry_back(self, number: int, reader: asyncio.StreamReader) -> None:
        data = b"."
        while data:
            try:
                data = await reader.read(PIECE_BYTES)
            except OSError:
                data = b""
            self._unsent += HEAD.pack(number, len(data)) + data
            self._pump()
