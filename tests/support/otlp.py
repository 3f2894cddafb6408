"""Builds OTLP JSON."""

import json

TRACE = "ab" * 16
START = 1_767_607_200 * 10**9


def typed(value):
    match value:
        case dict():
            return {"kvlistValue": {"values": attributes(value)}}
        case list():
            return {"arrayValue": {"values": [typed(item) for item in value]}}
        case int():
            return {"intValue": str(value)}
    return {"stringValue": value}


def attributes(fields):
    return [{"key": name, "value": typed(value)} for name, value in fields.items()]


def span(number, fields, *, parent=None, trace=TRACE, start=0, end=1, **extra):
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(START + start),
        "endTimeUnixNano": str(START + end),
        "attributes": attributes(fields),
        **extra,
    }


def record(number, name, body=None, fields=None, *, trace=TRACE, at=0):
    ids = {"traceId": trace, "spanId": f"{number:016x}"} if number else {}
    said = {} if body is None else {"body": typed(body)}
    return {**ids, **said, "eventName": name, "timeUnixNano": str(START + at), "attributes": attributes(fields or {})}


def traces(*spans, service="shop", scope="library"):
    resource = {"attributes": attributes({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": list(spans)}]}]}


def logs(*records, service="shop"):
    resource = {"attributes": attributes({"service.name": service})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": list(records)}]}]}


def parts(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


def chat(request="Hello?", response="Hello."):
    """A call's attributes in the GenAI dialect."""
    fields = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
    for name, role, text in (("input", "user", request), ("output", "assistant", response)):
        if text is not None:
            fields[f"gen_ai.{name}.messages"] = json.dumps(parts(role, text))
    return fields
