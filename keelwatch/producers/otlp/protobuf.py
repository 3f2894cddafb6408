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


def decode_request(signal: OtlpSignal, body: bytes) -> Json:
    """The request as OTLP JSON."""
    request: Any = traces.ExportTraceServiceRequest() if signal == "traces" else logs.ExportLogsServiceRequest()
    try:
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


def encode_response(signal: OtlpSignal, response: Json) -> bytes:
    message = traces.ExportTraceServiceResponse() if signal == "traces" else logs.ExportLogsServiceResponse()
    return ParseDict(response, message).SerializeToString()


def encode_status(message: str) -> bytes:
    """A google.rpc.Status, whose message is field 2. A StringValue is the same but for its first byte, the tag."""
    return b"\x12" + StringValue(value=message).SerializeToString()[1:]
