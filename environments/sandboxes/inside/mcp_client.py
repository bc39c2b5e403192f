"""Connects to one MCP server with the official SDK. It is loaded as if it were a user's class."""

import json
import os
import socket
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import mcp
from anyio.from_thread import start_blocking_portal
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

# JSON-RPC's codes for an unknown tool and for bad arguments. Any other error is the server's.
_CALLERS_MISTAKES = (-32601, -32602)


class McpClient:
    def connect(self, server: dict[str, Any]) -> None:
        if server["url"] and server.get("port_seconds"):
            _wait_for_port(server["url"], server["port_seconds"])
        self._stack = ExitStack()  # it is never closed: the process is killed with the episode
        self._log = self._stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self._portal = self._stack.enter_context(start_blocking_portal())
        session = self._portal.wrap_async_context_manager(self._connected(server))
        try:
            self._session: Any = self._stack.enter_context(session)
        except Exception as error:
            raise self._failure(error) from None

    @asynccontextmanager
    async def _connected(self, server: dict[str, Any]) -> AsyncIterator[Any]:
        async with (
            self._transport(server) as (reading, writing, *_),
            mcp.ClientSession(reading, writing) as session,
        ):
            await session.initialize()
            yield session

    def _transport(self, server: dict[str, Any]) -> Any:
        if server["command"]:
            variables = {**os.environ, **server["variables"]}
            arguments = ["-c", server["command"]]
            started = mcp.StdioServerParameters(command="sh", args=arguments, env=variables)
            return stdio_client(started, errlog=self._log)
        if server["transport"] == "sse":
            return sse_client(server["url"], headers=server["headers"])
        client = create_mcp_http_client(headers=server["headers"])
        client.follow_redirects = False  # only this address has been allowed
        return streamable_http_client(server["url"], http_client=client)

    def tools(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        options: dict[str, Any] = {}
        while True:
            page = _as_data(self._portal.call(lambda: self._session.list_tools(**options)))
            found += page["tools"]
            if not page.get("nextCursor"):
                return found
            options["params"] = mcp.types.PaginatedRequestParams(cursor=page["nextCursor"])

    def call(self, name: str, arguments: dict[str, Any]) -> str:
        try:
            result = _as_data(self._portal.call(self._session.call_tool, name, arguments))
        except Exception as error:
            if getattr(getattr(error, "error", None), "code", None) in _CALLERS_MISTAKES:
                raise ValueError(str(error)) from None
            raise self._failure(error) from None
        text = "\n".join(map(_text_of, result["content"]))
        if not text and "structuredContent" in result:
            text = json.dumps(result["structuredContent"], ensure_ascii=False)
        if result.get("isError"):
            raise ValueError(text)
        return text

    def _failure(self, error: BaseException) -> ConnectionError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        self._log.seek(0)
        printed = self._log.read()[-1500:].strip()
        cause = str(error) or type(error).__name__
        return ConnectionError(f"{cause}. The server printed:\n{printed}" if printed else cause)


def _wait_for_port(url: str, seconds: float) -> None:
    parts, deadline = urlsplit(url), time.monotonic() + seconds
    address = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(address, timeout=1):
            return
        time.sleep(0.1)


def _as_data(result: Any) -> dict[str, Any]:
    """Under the protocol's names, which stay the same from one version of the SDK to the next."""
    return dict(result.model_dump(mode="json", by_alias=True, exclude_none=True))


def _text_of(block: dict[str, Any]) -> str:
    inner = block.get("resource", block)
    return str(inner.get("text", inner.get("uri", f"[{block['type']}]")))
