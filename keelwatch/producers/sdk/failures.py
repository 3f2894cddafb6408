"""Adds to an event's fields the exception that its model call ended in."""

from keelwatch.records.call_failure import CallFailure, refusal_in
from keelwatch.records.parts import Json


def with_error(fields: Json, error: BaseException) -> Json:
    """Neither Keelwatch's own refusal nor a cancellation is a failed call, and the metadata says which it was."""
    text: str | None
    if failure := CallFailure.of(error):
        text, added = failure.text, failure.metadata
    elif refusal := refusal_in(error):
        text, added = f"refused: {refusal.reason}", {"not_sent": True}
    else:
        text, added = None, {"incomplete": True}
    own = fields.get("metadata") or {}
    return fields | {"error": text} | ({"metadata": added | own} if added and isinstance(own, dict) else {})
