"""Spans and log records out of OTLP JSON, and out of the files that Tempo and Jaeger export."""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from keelwatch import limits
from keelwatch.errors import BadInputError, fault_of
from keelwatch.records.parts import Json

_SPANS = ("resourceSpans", "resource_spans", "batches")
_LOGS = ("resourceLogs", "resource_logs")
_LATEST = 2**64
_REMOTE_PARENT = 0x200


@dataclass(frozen=True)
class LogRecord:
    """A log record, or an event on a span."""

    name: str
    time: int
    attributes: Json
    body: Any = None
    trace_id: str = ""
    span_id: str = ""
    resource: Json = field(default_factory=dict)
    scope: str = ""
    is_sampled: bool = False
    """Its span is exported too."""


@dataclass(frozen=True)
class Span:
    """An OpenTelemetry span, the same whichever encoding it came in."""

    trace_id: str
    span_id: str
    parent_id: str
    start: int
    end: int
    """In nanoseconds since 1970, or 0 if it is not known."""
    failed: bool
    attributes: Json
    logs: list[LogRecord]
    resource: Json
    scope: str
    dropped_attributes: int = 0
    dropped_events: int = 0
    status_message: str = ""
    succeeded: bool = False
    """Its status says so. That of most spans says nothing."""
    name: str = ""
    has_remote_parent: bool = False
    """Its parent is in another process, as far as the exporter says."""
    is_top: bool = False
    """Its tracer exports nothing above it, though it may have a parent."""


@dataclass
class Export:
    """The spans and log records of one request or file."""

    spans: list[Span] = field(default_factory=list)
    logs: list[LogRecord] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)
    """The place and the cause of each span or record that could not be read."""

    def __len__(self) -> int:
        return len(self.spans) + len(self.logs) + len(self.faults)

    def records(self) -> list[Span | LogRecord]:
        return [*self.spans, *self.logs]

    def trace_ids(self) -> set[str]:
        return {record.trace_id for record in self.records()}


class TooManySpansError(BadInputError):
    """An export is too large to take. Its sender should make smaller batches."""

    def __init__(self) -> None:
        super().__init__(f"an export may have {limits.BODY_SPANS:,} spans or log records at most")


def is_export(value: object) -> TypeGuard[Json]:
    if not isinstance(value, dict):
        return False
    return any(isinstance(value.get(name), list) for name in (*_SPANS, *_LOGS)) or bool(_jaeger_traces(value))


def read_export(document: object) -> Export:
    """Raises BadInputError if the whole is not an export. A bad span or record is listed among the faults."""
    if not isinstance(document, dict) or (document and not is_export(document)):
        raise BadInputError("not an OTLP export: expected an object with a list named resourceSpans or resourceLogs")
    export = Export()

    def add(kind: str, to: list[Any], read: Callable[..., object], *arguments: object) -> None:
        if len(export) == limits.BODY_SPANS:
            raise TooManySpansError
        try:
            to.append(read(*arguments))
        except Exception as error:
            export.faults.append((f"{kind} {len(export) + 1}", fault_of(error)))

    for found in _walk(document, _SPANS, ("scopeSpans", "scope_spans", "instrumentationLibrarySpans"), ("spans",)):
        add("span", export.spans, _span, *found)
    for found in _walk(document, _LOGS, ("scopeLogs", "scope_logs"), ("logRecords", "log_records")):
        add("log record", export.logs, _log, *found)
    for trace in _jaeger_traces(document):
        for span in _list(trace, "spans"):
            add("span", export.spans, _jaeger_span, span, trace["processes"])
    return export


def _walk(
    document: Json, resources: tuple[str, ...], scopes: tuple[str, ...], items: tuple[str, ...]
) -> Iterator[tuple[object, Json, str]]:
    for of_resource in _list(document, *resources):
        resource = _attributes(_get(of_resource, "resource") or {})
        for of_scope in _list(of_resource, *scopes):
            scope = _get(_get(of_scope, "scope", "instrumentationLibrary") or {}, "name")
            for item in _list(of_scope, *items):
                yield item, resource, str(scope or "")


def _span(span: object, resource: Json, scope: str) -> Span:
    status = _get(span, "status") or {}
    return Span(
        trace_id=_id(_get(span, "traceId", "trace_id")),
        span_id=_id(_get(span, "spanId", "span_id")),
        parent_id=_id(_get(span, "parentSpanId", "parent_span_id")),
        start=_time(_get(span, "startTimeUnixNano", "start_time_unix_nano")),
        end=_time(_get(span, "endTimeUnixNano", "end_time_unix_nano")),
        failed=_get(status, "code") in (2, "STATUS_CODE_ERROR"),
        attributes=_attributes(span),
        logs=[_log(event, resource, scope) for event in _list(span, "events")],
        resource=resource,
        scope=scope,
        dropped_attributes=_count(_get(span, "droppedAttributesCount", "dropped_attributes_count")),
        dropped_events=_count(_get(span, "droppedEventsCount", "dropped_events_count")),
        status_message=str(_get(status, "message") or ""),
        succeeded=_get(status, "code") in (1, "STATUS_CODE_OK"),
        name=str(_get(span, "name") or ""),
        has_remote_parent=bool(_count(_get(span, "flags")) & _REMOTE_PARENT),
    )


def _log(log: object, resource: Json, scope: str) -> LogRecord:
    attributes = _attributes(log)
    return LogRecord(
        name=str(_get(log, "eventName", "event_name", "name") or attributes.get("event.name") or ""),
        time=_time(_get(log, "timeUnixNano", "time_unix_nano"))
        or _time(_get(log, "observedTimeUnixNano", "observed_time_unix_nano")),
        attributes=attributes,
        body=_value(_get(log, "body"), 0),
        trace_id=_id(_get(log, "traceId", "trace_id")),
        span_id=_id(_get(log, "spanId", "span_id")),
        resource=resource,
        scope=scope,
        is_sampled=bool(_count(_get(log, "flags")) & 1),
    )


def _jaeger_traces(document: Json) -> list[Json]:
    traces = document["data"] if isinstance(document.get("data"), list) else [document]
    return [t for t in traces if isinstance(t, dict) and "spans" in t and isinstance(t.get("processes"), dict)]


def _jaeger_span(span: object, processes: Json) -> Span:
    def tags(owner: object, name: str = "tags") -> Json:
        return {str(_get(tag, "key")): _get(tag, "value") for tag in _list(owner, name)}

    process = processes.get(str(_get(span, "processID")), {})
    parents = [_get(link, "spanID") for link in _list(span, "references") if _get(link, "refType") == "CHILD_OF"]
    attributes, start = tags(span), _time(_get(span, "startTime"), 1000)
    logs = [(_time(_get(log, "timestamp"), 1000), tags(log, "fields")) for log in _list(span, "logs")]
    return Span(
        trace_id=_id(_get(span, "traceID")),
        span_id=_id(_get(span, "spanID")),
        parent_id=_id(parents[0] if parents else None),
        start=start,
        end=start + _time(_get(span, "duration"), 1000),
        failed=attributes.get("error") is True,
        attributes=attributes,
        logs=[LogRecord(str(fields.get("event", "")), time, fields) for time, fields in logs],
        resource={**tags(process), "service.name": _get(process, "serviceName")},
        scope=str(attributes.get("otel.scope.name", "")),
        dropped_attributes=_count(attributes.get("otel.dropped_attributes_count")),
        dropped_events=_count(attributes.get("otel.dropped_events_count")),
        status_message=str(attributes.get("otel.status_description") or ""),
        succeeded=attributes.get("otel.status_code") == "OK",
        name=str(_get(span, "operationName") or ""),
    )


def _get(owner: object, *names: str) -> Any:
    if not isinstance(owner, dict):
        raise BadInputError(f"expected an object that holds {names[0]}")
    for name in names:
        if owner.get(name) is not None:
            return owner[name]
    return None


def _list(owner: object, *names: str) -> list[object]:
    items = _get(owner, *names) or []
    if not isinstance(items, list):
        raise BadInputError(f"{names[0]} must be a list")
    return items


def _attributes(owner: object, name: str = "attributes", depth: int = 0) -> Json:
    return {str(_get(pair, "key")): _value(_get(pair, "value"), depth) for pair in _list(owner, name)}


def _value(typed: object, depth: int) -> Any:
    if not isinstance(typed, dict):
        return typed
    if depth >= limits.NESTING:
        raise BadInputError(f"nested more than {limits.NESTING} levels deep")
    kind, value = next(iter(typed.items()), ("", None))
    if kind in ("arrayValue", "array_value"):
        return [_value(item, depth + 1) for item in _list(value, "values")]
    if kind in ("kvlistValue", "kvlist_value"):
        return _attributes(value, "values", depth + 1)
    if kind in ("intValue", "int_value") and isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,19}", value):
        return int(value)
    return value


def _id(value: object) -> str:
    """In hex, as the specification has it. Protobuf's own JSON, which many exports are, has base64."""
    text = str(value or "")
    if re.fullmatch(r"[A-Za-z0-9+/_-]{11}=|[A-Za-z0-9+/_-]{22}==", text):
        text = base64.urlsafe_b64decode(text).hex()
    if not re.fullmatch(r"[0-9a-fA-F]{0,32}", text):
        raise BadInputError("a trace or span id is neither hex nor the base64 of 8 or 16 bytes")
    return text.lower() if text.strip("0") else ""


def _count(value: object) -> int:
    return int(value) if isinstance(value, int | str) and re.fullmatch(r"[0-9]{1,10}", str(value)) else 0


def _time(value: Any, unit: int = 1) -> int:
    try:
        if 0 <= (nanoseconds := int(value or 0) * unit) < _LATEST:
            return nanoseconds
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadInputError("a time is not a count of nanoseconds since 1970")
