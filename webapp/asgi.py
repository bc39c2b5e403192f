"""The ASGI application."""

import asyncio
import os
import warnings
from typing import Any

from django.core.asgi import get_asgi_application

from environments.common import jsondata, limits

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

_django = get_asgi_application()

from webapp.api import traces  # noqa: E402 - models need Django to be set up
from webapp.api.training import gateway, openenv  # noqa: E402


async def application(scope: Any, receive: Any, send: Any) -> None:
    """Django stores a whole request body before it looks at it, so its size is checked here."""
    headers = dict(scope.get("headers", []))
    length = headers.get(b"content-length", b"")
    if scope["type"] == "websocket":
        await openenv.serve(scope, receive, send)
    elif scope["path"] == traces.PATH:  # JavaScript's exporter sends its body in chunks
        await _django(scope, _cut_off(receive, traces.MAX_BYTES), send)
    elif scope["path"].startswith("/gateway/"):
        await gateway.serve(scope, receive, send)
    elif length.isdigit() and int(length) > limits.FILE_BYTES + limits.MB:
        await _refuse(
            send,
            413,
            f"The file is larger than {limits.format_size(limits.FILE_BYTES)}, the limit.",
        )
    elif b"transfer-encoding" in headers:
        await _refuse(send, 411, "Send the body with a Content-Length, not in chunks.")
    elif scope["method"] == "POST" and not scope["path"].startswith("/api/"):
        await _django(scope, _without_disconnect(receive), send)
    else:
        await _django(scope, receive, send)


def _cut_off(receive: Any, limit: int) -> Any:
    """What comes once the body is past the limit is not kept. The view refuses such a body."""
    size = 0

    async def received() -> Any:
        nonlocal size
        message = await receive()
        if size > limit and message["type"] == "http.request":
            return {**message, "body": b""}
        size += len(message.get("body", b""))
        return message

    return received


def _without_disconnect(receive: Any) -> Any:
    """A double click drops its first request. Django would then cancel it between the view and
    the middleware that records what the view did."""
    has_body = False

    async def received() -> Any:
        nonlocal has_body
        if has_body:
            await asyncio.Future()  # Django cancels this wait once it has answered
        message = await receive()
        has_body = message["type"] == "http.request" and not message.get("more_body")
        return message

    return received


async def _refuse(send: Any, status: int, detail: str) -> None:
    headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": jsondata.dump({"detail": detail}).encode()})
