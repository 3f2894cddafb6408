"""An event between `emit` and the wire: copied at once on the app's thread, masked and encoded later on ours."""

import io
import json
import pickle
import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.transports import Encoded, compact
from keelwatch.records.event import EVENT_VERSION
from keelwatch.records.masking import Masker
from keelwatch.records.plain import plain

_TEXTS = ("request", "response")
# The server escapes an event's details a second time before it measures them.
_ROOM = limits.STORED_BYTES // 2


class Emitted(NamedTuple):
    time: float
    size: int
    """About how many bytes of memory it holds."""
    fields: dict[str, Any]
    """Only values that cannot change."""
    rest: Callable[[], dict[str, Any]] | None = None
    """Gives the other fields."""


class _Copier(pickle.Pickler):
    """Pickle is the quickest deep copy, and tells the size. These bytes never leave the process's memory."""

    def reducer_override(self, value: Any) -> Any:
        """Called for all but the built-in types. No class of the app's is pickled, so loading runs none of its code."""
        if value is _same:
            return NotImplemented
        return _same, (_built_in(value),)


def _same(value: object) -> object:
    return value


def _built_in(value: object) -> object:
    try:
        if isinstance(value, BaseModel):
            return value.model_dump(exclude_none=True, warnings=False)
        return dict(value) if isinstance(value, Mapping) else json.loads(json.dumps(plain(value)))
    except Exception:
        return f"[an unreadable {type(value).__name__}]"


def snapshot(fields: dict[str, Any]) -> tuple[int, Callable[[], dict[str, Any]]]:
    """The size of the fields, and a function that gives them as they are now."""
    file = io.BytesIO()
    _Copier(file, pickle.HIGHEST_PROTOCOL).dump(fields)
    copy = file.getvalue()
    return len(copy), partial(pickle.loads, copy)


def encode(emitted: Emitted, masker: Masker) -> Encoded:
    """The id is given here, so that an event which is sent twice counts once."""
    given = emitted.fields | emitted.rest() if emitted.rest else emitted.fields
    if not given["agent_id"]:
        raise BadInputError("it has no agent. Give the Monitor an agent_id, or use keelwatch.context")
    fields = {"v": EVENT_VERSION, "id": secrets.token_hex(16), "time": datetime.fromtimestamp(emitted.time, UTC)}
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
