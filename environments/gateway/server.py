"""Serves one gateway over HTTP, on sockets that come from a sandbox."""

import asyncio
import secrets
import socket
from contextlib import suppress

from aiohttp import web

from environments.common import limits
from environments.gateway.gateway import Gateway
from environments.gateway.http import TOO_LARGE, WRONG_KEY, GatewayReply, api_for, keys_in

MAX_CONNECTIONS = 300


class GatewayServer:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway, self.key = gateway, f"sk-rollout-{secrets.token_hex(16)}"
        self.fault: Exception | None = None  # of ours, which leaves the rollout unscored
        self._server = web.Server(self._handle, access_log=None)
        self._listening: asyncio.Server | None = None

    async def listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listening = await loop.create_server(self._protocol, sock=listener, backlog=1024)

    async def accept(self, connection: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(self._protocol, connection)

    def _protocol(self) -> asyncio.Protocol:
        """The agent must not use up the worker's open files."""
        return self._server() if len(self._server.connections) < MAX_CONNECTIONS else _HangUp()

    async def close(self) -> None:
        if self._listening:
            self._listening.close()
        await self.gateway.close()
        for connection in self._server.connections:
            connection.force_close()
        await self._server.shutdown(0.1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await _send(await self._reply(request), request)
        except ConnectionError:  # the agent has hung up
            return web.Response(status=400)
        except Exception as error:
            self.fault = error
            return web.Response(status=500)

    async def _reply(self, request: web.BaseRequest) -> GatewayReply:
        headers = {name.lower(): value for name, value in request.headers.items()}
        if self.key not in keys_in(headers):
            return WRONG_KEY.reply(api_for(request.path))
        if headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        content = bytearray()
        with suppress(web.RequestPayloadError):  # what has come is then no JSON
            async for chunk in request.content.iter_any():
                content += chunk
                if len(content) > limits.REQUEST_BYTES:
                    return TOO_LARGE.reply(api_for(request.path))
        return await self.gateway.handle(request.method, request.path, headers, bytes(content))


async def _send(reply: GatewayReply, request: web.BaseRequest) -> web.StreamResponse:
    if isinstance(reply.content, bytes):
        return web.Response(status=reply.status, headers=reply.headers, body=reply.content)
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    await response.prepare(request)
    async for chunk in reply.content:
        await response.write(chunk)
    return response


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
