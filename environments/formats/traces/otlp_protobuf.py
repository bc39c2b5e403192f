"""OTLP's protobuf messages. They are slow to import, so import this only when one arrives."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from environments.common import jsondata
from environments.common.errors import InputError

_SECOND_FIELD = b"\x12"  # the tag of field 2, where it holds text


def decode_request(body: bytes) -> Any:
    """As the same request in JSON."""
    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError as error:
        raise InputError("not an OTLP trace request in protobuf") from error
    return jsondata.clean(json_format.MessageToDict(request))


def encode_response(response: dict[str, Any]) -> bytes:
    return json_format.ParseDict(response, ExportTraceServiceResponse()).SerializeToString()


def encode_status(message: str) -> bytes:
    """A `google.rpc.Status`, whose second field is the message. Its class is in another package."""
    return _SECOND_FIELD + StringValue(value=message).SerializeToString()[1:]
