"""OpenTelemetry's OTLP/HTTP endpoint for traces, and what has arrived through it."""

import gzip
import io
import zlib
from typing import Any
from urllib.parse import unquote

from django.core.exceptions import PermissionDenied
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.common.text import make_storable, quoted
from environments.formats.traces import messages, otlp_json
from environments.formats.traces.rollouts import NO_CONTENT
from environments.formats.traces.spans import PREFIX, Span, SpanKind
from webapp import database
from webapp.accounts import tokens
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.api.routing import ApiRequest, endpoint
from webapp.traces import receiving, status
from webapp.traces.status import TraceStatus
from webapp.work.workers import RETRY_AFTER

PATH = "/v1/traces"
MAX_BYTES = 20 * limits.MB  # after unpacking, too
PROTOBUF, JSON = "application/x-protobuf", "application/json"
TOO_LARGE = f"The request is larger than {limits.format_size(MAX_BYTES)}. Send smaller batches."
_HEADER_LABELS = ("environment", "run", "task", "reward")


@endpoint(Role.VIEWER)
def get_traces(call: ApiRequest) -> TraceStatus:
    """What has arrived at `/v1/traces`, and why some traces have no rollout."""
    return status.status_of(call.access.project)


@endpoint(Role.EDITOR)
def retry_traces(call: ApiRequest) -> TraceStatus:
    """Read the traces that have a problem again."""
    status.retry(call.access.project)
    return status.status_of(call.access.project)


@endpoint(Role.EDITOR)
def discard_traces(call: ApiRequest) -> None:
    """Delete the traces that have no rollout. The others go with their run."""
    status.without_rollout(call.access.project).delete()


class _OtlpRefusal(Exception):
    def __init__(self, status: int, message: str, **headers: str) -> None:
        self.status, self.message, self.headers = status, message, headers


@csrf_exempt
def receive(request: HttpRequest) -> HttpResponse:
    """Exporters send again after 503, and after no other status that this gives."""
    try:
        if request.method != "POST":
            raise _OtlpRefusal(405, "Send spans with POST.", Allow="POST")
        access = _authenticate(request)
        found = list(otlp_json.read_export(_decode(request)))
        spans = [each for each in found if isinstance(each, Span)]
        _add_header_labels(request, spans)
        receiving.store_spans(access.project, spans)
    except _OtlpRefusal as refusal:
        return _refused(request, refusal)
    except InputError as error:
        return _refused(request, _OtlpRefusal(400, f"The request body: {error}"))
    except DatabaseError as error:
        if not database.is_outage(error):
            raise
        return _refused(request, _OtlpRefusal(503, "The database is busy or down.", **RETRY_AFTER))
    return _accepted(request, spans, [each for each in found if isinstance(each, InputError)])


def _authenticate(request: HttpRequest) -> Access:
    """Some exporters leave the `%20` of OTEL_EXPORTER_OTLP_HEADERS as it is."""
    scheme, _, secret = unquote(request.headers.get("Authorization", "")).partition(" ")
    access = tokens.authenticate(secret.strip()) if scheme.lower() == "bearer" else None
    if access is None:
        message = "Send a project’s token: OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20TOKEN"
        raise _OtlpRefusal(401, message, **{"WWW-Authenticate": "Bearer"})
    try:
        access.require(Role.EDITOR)
    except PermissionDenied as error:
        raise _OtlpRefusal(403, str(error)) from error
    return access


def _decode(request: HttpRequest) -> Any:
    if request.content_type not in (PROTOBUF, JSON):
        raise _OtlpRefusal(415, f"The Content-Type must be {PROTOBUF} or {JSON}.")
    body = _unpacked(request)
    if request.content_type == PROTOBUF:
        from environments.formats.traces import otlp_protobuf

        return otlp_protobuf.decode_request(body)
    try:
        return jsondata.parse(body.decode("utf-8-sig"), allow_nan=True)
    except UnicodeDecodeError as error:
        raise InputError("not UTF-8 text") from error


def _unpacked(request: HttpRequest) -> bytes:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    body = request.read(MAX_BYTES + 1)
    try:
        if len(body) > MAX_BYTES or encoding in ("", "identity"):
            pass
        elif encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
        elif encoding == "deflate":
            body = zlib.decompressobj().decompress(body, MAX_BYTES + 1)
        else:
            raise _OtlpRefusal(
                415, f"The Content-Encoding {quoted(encoding)} is not read. Use gzip."
            )
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"not valid {encoding} data") from error
    if len(body) > MAX_BYTES:
        raise _OtlpRefusal(413, TOO_LARGE)
    return body


def _add_header_labels(request: HttpRequest, spans: list[Span]) -> None:
    """`Rewardlab-Task` stands for the resource's `rewardlab.task`, where that is not set."""
    given = {name: request.headers.get(f"Rewardlab-{name}", "") for name in _HEADER_LABELS}
    labels = {PREFIX + name: make_storable(unquote(text)) for name, text in given.items() if text}
    for span in spans:
        span.resource = labels | span.resource


def _accepted(request: HttpRequest, spans: list[Span], faults: list[InputError]) -> HttpResponse:
    """With nothing rejected, OTLP takes the message as a warning."""
    response = {}
    calls = [span for span in spans if span.kind == SpanKind.MODEL]
    if faults:
        response["partialSuccess"] = {
            "rejectedSpans": str(len(faults)),
            "errorMessage": str(faults[0]),
        }
    elif calls and not any(map(messages.has_content, calls)):
        response["partialSuccess"] = {"errorMessage": NO_CONTENT}
    if request.content_type != PROTOBUF:
        return JsonResponse(response)
    from environments.formats.traces import otlp_protobuf

    return HttpResponse(otlp_protobuf.encode_response(response), PROTOBUF)


def _refused(request: HttpRequest, refusal: _OtlpRefusal) -> HttpResponse:
    code, headers = refusal.status, refusal.headers
    if request.content_type != PROTOBUF:
        return JsonResponse({"message": refusal.message}, status=code, headers=headers)
    from environments.formats.traces import otlp_protobuf

    return HttpResponse(
        otlp_protobuf.encode_status(refusal.message), PROTOBUF, code, headers=headers
    )
