"""An event between `emit` and the wire: copied at once on the app's thread, masked and encoded later on ours."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.sdk.encoded import Encoded, compact
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.records.event import EVENT_VERSION
from keelwatch.records.marks import is_mark
from keelwatch.records.masking import Masker
from keelwatch.records.plain import new_event_id, plain

_TEXTS = ("request", "response")
# The server escapes an event's details a second time before it measures them.
_ROOM = limits.STORED_BYTES // 2


class Emitted(NamedTuple):
    """An event that the app has reported, not yet masked or encoded."""

    time: float
    size: int
    """About how many bytes of memory it holds."""
    fields: dict[str, Any]
    """Nothing that the app can still change."""
    rest: Callable[[], dict[str, Any]] | None = None
    """Works out the other fields, on our thread."""


def encode_event(emitted: Emitted, masker: Masker) -> Encoded:
    """The id is given here, so that an event which is sent twice counts once."""
    given = emitted.fields | snapshot(emitted.rest())[0] if emitted.rest else emitted.fields
    if not given["agent_id"]:
        raise BadInputError("it has no agent. Give the Monitor an agent_id, or use keelwatch.context")
    fields = {"v": EVENT_VERSION, "id": new_event_id(), "time": datetime.fromtimestamp(emitted.time, UTC)}
    fields |= {name: value for name, value in given.items() if value is not None or name in _TEXTS}
    event = plain(fields, masker.mask)
    for name in _TEXTS:
        if not isinstance(event.setdefault(name, None), str | None):
            event[name] = compact(event[name]).decode()
    _box_marks(event)
    content = compact(event)
    if len(content) > _ROOM and isinstance(event.get("messages"), list):
        content = compact(event | {"messages": _latest(event["messages"])})
    if len(content) > limits.STORED_BYTES:
        raise BadInputError(f"it is larger than {limits.STORED_BYTES // limits.MIB} MiB, even with long texts cut")
    return Encoded(str(event["agent_id"]), content)


def _box_marks(event: dict[str, Any]) -> None:
    """A mark is a text, which the server would refuse in the place of an object or a list."""
    if is_mark(event.get("metadata")):
        event["metadata"] = {"metadata": event["metadata"]}
    for name, key, rest in (("messages", "content", {"role": "unknown"}), ("tool_calls", "arguments", {})):
        items = [event[name]] if is_mark(event.get(name)) else event.get(name)
        if isinstance(items, list):
            event[name] = [rest | {key: item} if is_mark(item) else item for item in items]


def _latest(messages: list[Any]) -> list[Any]:
    """A very long history costs the event its oldest messages, and not its life."""
    start, size = len(messages), 0
    while start and (size := size + len(compact(messages[start - 1]))) < _ROOM:
        start -= 1
    note = {"role": "system", "content": f"[{start} earlier messages cut]"}
    return [note, *messages[start:]] if start else messages
