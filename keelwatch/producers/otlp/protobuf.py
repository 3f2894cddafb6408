"""OTLP's binary encoding. It needs the server extra."""

from typing import Any, Literal

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.otlp.wire import TooManySpansError
from keelwatch.records.parts import Json

OtlpSignal = Literal["traces", "logs"]

_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_DEEPEST = 101
"""As for the parser."""


class TooManyFieldsError(BadInputError):
    """An export would take too much memory to read. Its sender should make smaller batches."""


def decode_request(signal: OtlpSignal, body: bytes, most_fields: int = limits.JSON_VALUES) -> Json:
    """The request as OTLP JSON."""
    request: Any = traces.ExportTraceServiceRequest() if signal == "traces" else logs.ExportLogsServiceRequest()
    try:
        # A field takes two bytes at least.
        if len(body) > 2 * most_fields and _has_more_fields(body, request.DESCRIPTOR, most_fields):
            raise TooManyFieldsError(f"an export of this size may have {most_fields:,} fields at most")
        request.ParseFromString(body)
    except DecodeError:
        raise BadInputError(f"not a protobuf export of {signal}; is the Content-Type right?") from None
    if signal == "traces":
        count = sum(len(scope.spans) for resource in request.resource_spans for scope in resource.scope_spans)
    else:
        count = sum(len(scope.log_records) for resource in request.resource_logs for scope in resource.scope_logs)
    if count > limits.BODY_SPANS:
        raise TooManySpansError
    return MessageToDict(request)


def _has_more_fields(body: bytes, descriptor: Any, most: int) -> bool:
    """Counted without parsing, which takes a hundred times the bytes of an empty message."""
    inside, at = [(descriptor, len(body))], 0
    for _ in range(most + 1):
        while at >= inside[-1][1]:
            inside.pop()
            if not inside:
                return False
        tag, at = _varint(body, at)
        if (wire_type := tag & 7) == _VARINT:
            _, at = _varint(body, at)
        elif wire_type == _DELIMITED:
            size, at = _varint(body, at)
            field = inside[-1][0].fields_by_number.get(tag >> 3 & 0x1FFFFFFF)
            if field and field.message_type:
                inside.append((field.message_type, at + size))
            else:
                at += size
        elif wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        else:
            raise DecodeError
        if len(inside) > _DEEPEST:
            raise DecodeError
    return True


def _varint(body: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for n, byte in enumerate(body[at : at + 10]):
        value |= (byte & 0x7F) << 7 * n
        if byte < 0x80:
            return value, at + n + 1
    raise DecodeError


def encode_response(signal: OtlpSignal, response: Json) -> bytes:
    message = traces.ExportTraceServiceResponse() if signal == "traces" else logs.ExportLogsServiceResponse()
    return ParseDict(response, message).SerializeToString()


def encode_status(message: str) -> bytes:
    """A google.rpc.Status, whose message is field 2. A StringValue is the same but for its first byte, the tag."""
    return b"\x12" + StringValue(value=message).SerializeToString()[1:]
