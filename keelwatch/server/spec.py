"""Adds to the OpenAPI spec what the routes' signatures do not say: the key, errors, and bodies that are not parsed."""

import json
from collections.abc import Collection
from typing import Any

from keelwatch import limits
from keelwatch.records.event import event_schema

_ERRORS = {
    "400": "The input cannot be taken.",
    "401": "There is no key, or it is not known.",
    "403": "The key's role does not allow this.",
    "404": "There is no such thing in the key's tenant.",
    "409": "A rule conflicts with an anchor, or the ledger does not verify.",
    "413": "The request is past a limit.",
    "415": "The body's type or encoding is not one that is read.",
    "429": "The tenant has too much waiting, or the stages are behind. Send it again after Retry-After seconds.",
    "503": "A service cannot be reached. Try again after Retry-After seconds.",
}
_ERROR = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
_OF_A_BODY = {"413", "415", "429"}
_JSON_LINES = {"/v1/verify": "post", "/v1/export": "get", "/v1/proof": "get", "/v1/audit": "get"}


def completed(spec: dict[str, Any], open_paths: Collection[str]) -> dict[str, Any]:
    components = spec["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    # FastAPI describes its own errors, which are not the ones that are sent.
    del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
    components["schemas"]["Error"] = _ERROR
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            statuses = {"503"} if path in open_paths else _ERRORS.keys() - (() if method == "post" else _OF_A_BODY)
            errors = {status: {"description": _ERRORS[status], "content": content} for status in sorted(statuses)}
            operation["responses"].pop("422", None)
            operation["responses"] = dict(sorted((errors | operation["responses"]).items()))
            operation["security"] = [] if path in open_paths else [{"key": []}]
    _describe_bodies(spec["paths"], components["schemas"])
    return spec


def _describe_bodies(paths: dict[str, Any], schemas: dict[str, Any]) -> None:
    event = json.loads(json.dumps(event_schema()).replace("#/$defs/", "#/components/schemas/"))
    schemas |= {**event.pop("$defs"), "Event": event}
    events = {"type": "array", "items": {"$ref": "#/components/schemas/Event"}, "maxItems": limits.BODY_EVENTS}
    paths["/v1/events"]["post"]["requestBody"] = {"required": True, "content": {"application/json": {"schema": events}}}
    for path, method in _JSON_LINES.items():
        paths[path][method]["responses"]["200"]["content"] = {"application/x-ndjson": {}}
    # Some tools misread `prefixItems` in an answer, so this one does not give the order of its three values.
    prompt = {
        "type": ["array", "null"],
        "items": {"type": ["string", "integer", "object"]},
        "minItems": 3,
        "maxItems": 3,
    }
    paths["/v1/probes/next"]["post"]["responses"]["200"]["content"]["application/json"]["schema"] = prompt
    # OTLP has its own form for answers and errors.
    otlp = {"application/json": {"schema": {"type": "object"}}, "application/x-protobuf": {}}
    for operation in (paths[path]["post"] for path in ("/v1/traces", "/v1/logs")):
        operation["requestBody"] = {"required": True, "content": otlp}
        for response in operation["responses"].values():
            response["content"] = otlp
