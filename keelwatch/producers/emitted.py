"""An event between `emit` and the wire: copied at once on the app's thread, masked and encoded later on ours."""

import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.encoded import Encoded, compact
from keelwatch.producers.notices import cause_of
from keelwatch.records.event import EVENT_VERSION
from keelwatch.records.masking import Masker
from keelwatch.records.plain import new_event_id, plain

_SMALL = frozenset({type(None), bool, int, float})
_FIXED = _SMALL | {str, bytes}
_BYTES_AN_ITEM = 80
_TEXTS = ("request", "response")
# The server escapes an event's details a second time before it measures them.
_ROOM = limits.STORED_BYTES // 2


class Emitted(NamedTuple):
    time: float
    size: int
    """About how many bytes of memory it holds."""
    fields: dict[str, Any]
    """Nothing that the app can still change."""
    rest: Callable[[], dict[str, Any]] | None = None
    """Works out the other fields, on our thread."""


def snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    """A copy that the app cannot change, and about how many bytes it holds. Texts are shared, not copied."""
    if depth > limits.NESTING:
        raise BadInputError(f"nested more than {limits.NESTING} levels deep")
    if type(value) is dict:
        fields = value.copy()
        size = _BYTES_AN_ITEM * (len(fields) + 1)
        for name, item in fields.items():
            if type(item) is str:
                size += len(item)
            elif type(item) not in _SMALL:
                fields[name], more = snapshot(item, depth + 1)
                size += more
        return fields, size
    if type(value) is list or type(value) is tuple:
        return _snapshot_of_list(value, depth)
    return (value, value.__sizeof__()) if type(value) in _FIXED else snapshot(_built_in(value), depth)


def tool_snapshot(value: object) -> tuple[Any, int]:
    """Of a tool's arguments or result. One that cannot be copied costs neither the call nor its event."""
    try:
        # It lies two levels down in its event.
        return snapshot(value, depth=3)
    except Exception as error:
        return f"[not captured: {cause_of(error)}]", 0


def _snapshot_of_list(items: Sequence[Any], depth: int) -> tuple[list[Any], int]:
    copy, size = [], _BYTES_AN_ITEM * (len(items) + 1)
    for item in items:
        if type(item) is str:
            more = len(item)
        elif type(item) is dict:
            # Most are messages that hold only texts, and a call for each would double the time.
            item, more = item.copy(), 3 * _BYTES_AN_ITEM
            for text in item.values():
                if type(text) is not str:
                    item, more = snapshot(item, depth + 1)
                    break
                more += len(text)
        else:
            item, more = snapshot(item, depth + 1)
        copy.append(item)
        size += more
    return copy, size


def _built_in(value: object) -> object:
    try:
        if isinstance(value, BaseModel):
            return value.model_dump(exclude_none=True, warnings=False)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, list | tuple | deque):
            return list(value)
        # `plain` lets subclasses of str and of the numbers through, and JSON strips them.
        return json.loads(json.dumps(plain(value)))
    except Exception:
        return f"[an unreadable {type(value).__name__}]"


def encode(emitted: Emitted, masker: Masker) -> Encoded:
    """The id is given here, so that an event which is sent twice counts once."""
    given = emitted.fields | emitted.rest() if emitted.rest else emitted.fields
    if not given["agent_id"]:
        raise BadInputError("it has no agent. Give the Monitor an agent_id, or use keelwatch.context")
    fields = {"v": EVENT_VERSION, "id": new_event_id(), "time": datetime.fromtimestamp(emitted.time, UTC)}
    fields |= {name: value for name, value in given.items() if value is not None or name in _TEXTS}
    event = plain(fields, masker.mask)
    for name in _TEXTS:
        if not isinstance(event.setdefault(name, None), str | None):
            event[name] = compact(event[name]).decode()
    content = compact(event)
    if len(content) > _ROOM and isinstance(event.get("messages"), list):
        content = compact(event | {"messages": _latest(event["messages"])})
    if len(content) > limits.STORED_BYTES:
        raise BadInputError(f"it is larger than {limits.STORED_BYTES // limits.MIB} MiB, even with long texts cut")
    return Encoded(str(event["agent_id"]), content)


def _latest(messages: list[Any]) -> list[Any]:
    """A very long history costs the event its oldest messages, and not its life."""
    start, size = len(messages), 0
    while start and (size := size + len(compact(messages[start - 1]))) < _ROOM:
        start -= 1
    note = {"role": "system", "content": f"[{start} earlier messages cut]"}
    return [note, *messages[start:]] if start else messages
