"""What the gateway reads from a request's head, and what it answers."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from environments.common import jsondata, limits
from environments.gateway.apis import APIS
from environments.gateway.apis.base import Body, ModelApi
from environments.trajectory import Stop


@dataclass
class GatewayReply:
    status: int
    content: bytes | AsyncIterator[bytes]

    @property
    def headers(self) -> dict[str, str]:
        if not isinstance(self.content, bytes):
            kind = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
            return {**kind, "X-Accel-Buffering": "no"}
        is_final = self.status >= 400 and self.status != 503  # the server has had its retries
        retry = {"X-Should-Retry": "false"} if is_final else {}
        return {"Content-Type": "application/json", **retry}


@dataclass
class Refusal(Exception):
    """What the agent gets in place of a reply."""

    status: int
    message: str
    code: str = ""
    stop: Stop = Stop.ERROR  # how the rollout ends, if the agent gives up here

    def reply(self, api: ModelApi) -> GatewayReply:
        return json_reply(api.error(self.status, self.message, self.code), self.status)


def api_for(path: str) -> ModelApi:
    """Whose errors the agent understands, also at a path that the gateway does not serve."""
    return next((api for api in APIS.values() if api.path in path), APIS["openai"])


def keys_in(headers: Mapping[str, str]) -> list[str]:
    """The keys that a request gives, in any API's header."""
    given = (headers.get(name, "") for name in ("authorization", "x-api-key", "api-key"))
    return [key.removeprefix("Bearer ").strip() for key in given if key]


WRONG_KEY = Refusal(
    401, "This key is not the rollout’s, or its rollout is over.", "invalid_api_key"
)
TOO_LARGE = Refusal(
    413, f"The request is larger than {limits.format_size(limits.REQUEST_BYTES)}, the limit."
)


def json_reply(body: Body, status: int = 200) -> GatewayReply:
    return GatewayReply(status, jsondata.dump(body).encode())
