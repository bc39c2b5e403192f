"""A response that a log holds as its stream: server-sent events as text, or a list of them."""

from typing import Any

from environments.common import jsondata
from environments.common.jsondata import as_text
from environments.formats.trajectories.conversation import as_object, parse_objects
from environments.policies.anthropic import MessageAssembler
from environments.policies.base import RequestFailed
from environments.policies.chat_stream import ChunkAssembler
from environments.policies.responses import ResponseAssembler


def is_stream(response: Any) -> bool:
    is_text = isinstance(response, str) and response.lstrip().startswith(("event:", "data:", ":"))
    return is_text or (isinstance(response, list) and bool(response))


def whole_response(stream: Any) -> Any:
    """As it would have come without streaming. It has an `error` if the stream did not end well."""
    if isinstance(stream, str):
        lines = (line.strip() for line in stream.split("\n"))
        data = (line.removeprefix("data:").strip() for line in lines if line.startswith("data:"))
        stream = [event for each in data if (event := as_object(jsondata.parse_or(each, None)))]
    events = parse_objects(stream, "a stream")
    first = as_text(events[0].get("type")) if events else ""
    kind = ResponseAssembler if first.startswith("response.") else MessageAssembler
    assembler = kind() if first else ChunkAssembler()
    try:
        whole = next(filter(None, map(assembler.add, events)), None)
    except RequestFailed as failure:
        return {"error": failure.detail}
    return whole or assembler.end() or {"error": "The stream broke off."}
