"""Spans from OTLP's JSON, as exporters, the Collector and Grafana Tempo write it."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from environments.common.errors import InputError
from environments.common.jsondata import as_text
from environments.common.text import excerpt, quoted
from environments.formats.traces.spans import Span

RESOURCE_LISTS = ("resourceSpans", "resource_spans", "batches")
SCOPE_LISTS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_FAILED = ("2", "STATUS_CODE_ERROR", "ERROR")


def read_export(export: Any) -> Iterator[Span | InputError]:
    """A span that cannot be read costs only itself. Faults around the spans are raised."""
    if not isinstance(export, dict):
        raise InputError("it should be an object with “resourceSpans”")
    for resource in _objects(export, *RESOURCE_LISTS):
        yield from read_resource(resource)


def read_resource(resource: dict[str, Any]) -> Iterator[Span | InputError]:
    shared = _attributes(_object(resource.get("resource")))
    for scope in _objects(resource, *SCOPE_LISTS):
        for given in _objects(scope, "spans"):
            try:
                yield _span(given, shared)
            except InputError as error:
                yield InputError(f"the span {quoted(as_text(given.get('name')))}: {error}")


def _span(given: dict[str, Any], resource: dict[str, Any]) -> Span:
    span = Span(_id(given, "traceId", 16), _id(given, "spanId", 8), resource=resource)
    if not (span.trace_id and span.id):
        raise InputError("it needs a “traceId” and a “spanId”")
    span.parent_id, span.name = _id(given, "parentSpanId", 8), as_text(given.get("name"))
    span.began, span.ended = _time(given, "startTimeUnixNano"), _time(given, "endTimeUnixNano")
    span.ended = max(span.began, span.ended)
    span.attributes = _attributes(given)
    span.has_dropped = _field(given, "droppedAttributesCount") not in (None, 0, "0")
    span.events = [(as_text(e.get("name")), _attributes(e)) for e in _objects(given, "events")]
    status = _object(given.get("status"))
    if as_text(status.get("code")).upper() in _FAILED:
        raised = [each.get("exception.message") for _, each in span.events]
        causes = [status.get("message"), *raised, span.get("error.type"), "it gives no cause"]
        span.error = excerpt(as_text(next(filter(None, causes))), 2000)
    return span.trimmed()


def _field(holder: dict[str, Any], name: str) -> Any:
    """Protobuf's JSON also allows the name in snake case."""
    if name in holder:
        return holder[name]
    return holder.get(re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name))


def _id(given: dict[str, Any], name: str, size: int) -> str:
    """OTLP asks for hex. Protobuf's own JSON, which many files are, has base64."""
    text = as_text(_field(given, name))
    if text.endswith("="):
        try:
            data = base64.b64decode(text, altchars=b"-_")
        except ValueError:
            data = b""
        text = data.hex() if len(data) == size else text
    if not re.fullmatch(f"[0-9a-fA-F]{{0,{2 * size}}}", text):
        raise InputError(f"its “{name}” is not {size} bytes in hex: {quoted(text)}")
    return text.lower().zfill(2 * size) if text.strip("0") else ""  # Tempo drops leading zeros


def _time(given: dict[str, Any], name: str) -> int:
    value = _field(given, name)
    try:
        time = int(value or 0)
    except (TypeError, ValueError):
        time = -1
    if not 0 <= time < 2**64:
        raise InputError(f"its “{name}” is not a time in nanoseconds: {quoted(as_text(value))}")
    return time


def _attributes(holder: dict[str, Any], key: str = "attributes") -> dict[str, Any]:
    return {as_text(pair.get("key")): _value(pair.get("value")) for pair in _objects(holder, key)}


def _value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    kind, value = next(((k, v) for k, v in typed.items() if v is not None), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in _objects(_object(value), "values")]
    if kind.startswith("kvlist"):
        return _attributes(_object(value), "values")
    if kind.startswith("int") and re.fullmatch(r"-?[0-9]{1,19}", as_text(value)):
        return int(as_text(value))
    return value


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(holder: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    key = next((key for key in keys if holder.get(key) is not None), keys[0])
    value = holder.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"“{key}” should be a list of objects")
    return value
