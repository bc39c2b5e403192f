"""Requests to a model's server, with limits on how long a reply may take and how large it may be.

It uses aiohttp alone, since a call through an SDK costs as much as all the rest of a rollout.
"""

import asyncio
import os
import ssl
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import urlsplit

import aiohttp
import truststore
from yarl import URL

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.common.text import excerpt
from environments.policies.addresses import is_same_server
from environments.policies.base import PolicyError, PolicyUnusable, RequestFailed
from environments.policies.relaying import EventListener

REPLY_BYTES = 16 * limits.MB  # after unpacking
STREAM_BYTES = 8 * REPLY_BYTES  # with the wrapping of each token, which is not kept
ERROR_BYTES = 64 * 1024  # of a refusal, the rest of which is not read
STREAM_TIMEOUTS = 12  # a stream that never falls silent may last so many times the timeout

_HAS_KEYCHAIN = sys.platform == "darwin" and "SSL_CERT_FILE" not in os.environ


class StreamAssembler(Protocol):
    """Puts a streamed reply together."""

    size: int  # of what the events so far have added to the reply

    def add(self, event: Any) -> Any:
        """The whole reply if this event completes it, or else None."""

    def end(self) -> Any:
        """The whole reply if the stream may end here, or else None."""


class ModelClient:
    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self.url, self.headers, self.timeout = url, headers, timeout

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Its own `trust_env` would read .netrc for every request, and send what is in it."""
        address = urlsplit(self.url)
        proxies = {} if urllib.request.proxy_bypass(address.netloc) else urllib.request.getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all")
        trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if _HAS_KEYCHAIN else True
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=5, ssl=trust),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json", **self.headers},
            middlewares=[self._stay_on_server],
            proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        )

    async def _stay_on_server(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """A redirect would take the prompt and the headers along."""
        target = str(request.url.origin())
        if target != self._own_origin and not is_same_server(target, self._own_origin):
            raise PolicyUnusable(
                f"The server redirects to {excerpt(target, 200)}, and nothing is sent to another "
                "server. If that is the right one, give its address."
            )
        return await send(request)

    @cached_property
    def _own_origin(self) -> str:
        return str(URL(self.url).origin())

    async def fetch(
        self,
        url: str,
        body: Any = None,
        assembler: Callable[[], StreamAssembler] | None = None,
        on_event: EventListener | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """The decoded reply to a POST of `body`, or to a GET without one.

        Raises `RequestFailed`. A stream of events is put together by a new `assembler`.
        """
        method, data = ("GET", None) if body is None else ("POST", jsondata.dump(body).encode())
        try:
            async with (
                asyncio.timeout(self.timeout) as deadline,
                self._session.request(method, url, data=data, headers=headers) as response,
            ):
                if response.status >= 300:
                    detail = (await _read(response, ERROR_BYTES)).decode(errors="replace")
                    raise RequestFailed(response.status, detail, retry_after(response.headers))
                if assembler and response.content_type == "text/event-stream":
                    return await self._assemble(response, assembler(), deadline, on_event)
                content = await _read(response, REPLY_BYTES)
        except TimeoutError as error:
            raise RequestFailed(None, f"no reply in {self.timeout:g} s") from error
        except aiohttp.ClientError as error:
            raise RequestFailed(None, _cause(error)) from error
        _check_size(len(content))
        return _decode(content)

    async def _assemble(
        self,
        response: aiohttp.ClientResponse,
        assembler: StreamAssembler,
        deadline: asyncio.Timeout,
        on_event: EventListener | None,
    ) -> Any:
        """The timeout is for silence here: a long reply may take longer than that."""
        clock = asyncio.get_running_loop().time
        latest = clock() + self.timeout * STREAM_TIMEOUTS
        events, received = _EventSplitter(), 0
        async for chunk in response.content.iter_any():
            deadline.reschedule(min(clock() + self.timeout, latest))
            received += len(chunk)
            for data in events.feed(chunk):
                if data.strip() == b"[DONE]":
                    return _ended(assembler)
                event = _decode(data)
                reply = assembler.add(event)
                if on_event:
                    on_event(event)
                if reply is not None:
                    return reply
            _check_size(max(assembler.size, events.size), received)
        return _ended(assembler)

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()


class _EventSplitter:
    """Splits a stream of server-sent events. Each says its type in its data, so that is enough."""

    def __init__(self) -> None:
        self._line, self._data = bytearray(), bytearray()

    @property
    def size(self) -> int:
        return len(self._line) + len(self._data)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that ends in `chunk`."""
        *line_ends, rest = chunk.split(b"\n")
        for end in line_ends:
            line = (self._line + end).removesuffix(b"\r")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data += line.removeprefix(b"data:") + b"\n"
            elif not line:
                if self._data.strip():
                    yield bytes(self._data)
                self._data.clear()
        self._line += rest


def _ended(assembler: StreamAssembler) -> Any:
    reply = assembler.end()
    if reply is None:
        raise RequestFailed(None, "the stream ended before the reply did")
    return reply


async def _read(response: aiohttp.ClientResponse, most: int) -> bytearray:
    """The body, or its start once that is longer than `most`."""
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > most:
            break
    return content


def _check_size(reply: int, stream: int = 0) -> None:
    if reply > REPLY_BYTES or stream > STREAM_BYTES:
        what, most = ("reply", REPLY_BYTES) if reply > REPLY_BYTES else ("stream", STREAM_BYTES)
        raise PolicyError(
            f"The server’s {what} is larger than {limits.format_size(most)}, the limit."
        )


def _decode(content: bytes | bytearray) -> Any:
    text = content.decode(errors="replace")
    try:
        return jsondata.parse(text, allow_nan=True)
    except InputError as error:
        raise RequestFailed(None, f"the reply is not a chat message: {text[:500]}") from error


def _cause(error: aiohttp.ClientError) -> str:
    if isinstance(error, aiohttp.TooManyRedirects):
        return "too many redirects"
    return str(error) or type(error).__name__


def retry_after(headers: Mapping[str, str]) -> str:
    """The seconds that a server asks us to wait. It may name milliseconds, seconds or a date."""
    with suppress(ValueError):
        return f"{float(headers.get('retry-after-ms', '')) / 1000:f}"
    given = headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        return f"{parsedate_to_datetime(given).timestamp() - time.time():f}"
    return given
