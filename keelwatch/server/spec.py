"""Adds to the OpenAPI spec what happens around the routes: the check of the key, and errors."""

from collections.abc import Collection
from typing import Any

_ERRORS = {
    "400": "The input cannot be taken.",
    "401": "There is no key, or it is not known.",
    "403": "The key's role does not allow this.",
    "404": "There is no such thing in the key's tenant.",
    "409": "A rule conflicts with an anchor, or the ledger does not verify.",
    "413": "The request is past a limit.",
    "415": "The body's type or encoding is not one that is read.",
    "429": "The stages are behind. Send it again after Retry-After seconds.",
    "503": "A service cannot be reached. Try again after Retry-After seconds.",
}
_ERROR = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
_OF_A_BODY = {"413", "415", "429"}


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
    return spec
