"""An event between `emit` and the wire: copied at once on the app's thread, masked and encoded later on ours."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.sdk.encoded import Encoded, compact
from keelwatch.producers.sdk.offered_tools import OfferedTools
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.records.call_failure import bounded_error
from keelwatch.records.event import EVENT_VERSION
from keelwatch.records.marks import is_mark, not_captured
from keelwatch.records.masking import Masker
from keelwatch.records.plain import new_event_id, plain
from keelwatch.records.request_settings import opening
from keelwatch.records.resent import ResentItems

_TEXTS = ("request", "response")
# The server escapes an event's details a second time before it measures them.
_ROOM = limits.STORED_BYTES // 2
TOOLS_BYTES = limits.MIB


class Emitted(NamedTuple):
    """An event that the app has reported, not yet masked or encoded."""

    time: float
    size: int
    """About how many bytes of memory it holds."""
    fields: dict[str, Any]
    """Nothing that the app can still change. Tool definitions are OfferedTools."""
    rest: Callable[[], dict[str, Any]] | None = None
    """Works out the other fields, on our thread."""


def encoding_with(masker: Masker) -> Callable[[Emitted], Encoded]:
    """A function that masks and encodes events. It does not search a history again each time that it is resent."""
    return partial(_encode, masker=masker, cleaning=ResentItems(partial(plain, mask=masker.mask)))


def _encode(emitted: Emitted, masker: Masker, cleaning: ResentItems) -> Encoded:
    """The id is given here, so that an event which is sent twice counts once."""
    given, rest = dict(emitted.fields), emitted.rest() if emitted.rest else {}
    tools = given.pop("tool_definitions", None) or OfferedTools.of(rest.pop("tool_definitions", None))
    given |= snapshot(rest)[0] if rest else {}
    if not given["agent_id"]:
        raise BadInputError("it has no agent. Give the Monitor an agent_id, or use keelwatch.context")
    fields = {"v": EVENT_VERSION, "id": new_event_id(), "time": datetime.fromtimestamp(emitted.time, UTC)}
    fields |= {name: value for name, value in given.items() if value is not None or name in _TEXTS}
    (event,) = cleaning.through(fields)
    for name in _TEXTS:
        if not isinstance(event.setdefault(name, None), str | None):
            event[name] = compact(event[name]).decode()
    if isinstance(event.get("error"), str):
        event["error"] = bounded_error(event["error"])
    _box_marks(event)
    definitions = b"" if tools is None else _tools_member(event, tools, masker)
    content = compact(event)
    if len(content) > (room := _ROOM - len(definitions)) and isinstance(event.get("messages"), list):
        content = compact(event | {"messages": _latest(event["messages"], room)})
    content = content[:-1] + definitions + b"}" if definitions else content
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


def _tools_member(event: dict[str, Any], tools: OfferedTools, masker: Masker) -> bytes:
    """The last member of the event's JSON. Tools that the server would refuse leave a mark in the metadata instead."""
    sent = tools.as_sent(masker)
    if sent is None:
        cause = "not a list of objects"
    elif len(sent) > limits.TOOLS or sum(map(len, sent)) > TOOLS_BYTES:
        cause = f"more than {limits.TOOLS:,} tools, or {TOOLS_BYTES // limits.MIB} MiB"
    else:
        return b',"tool_definitions":[%b]' % b",".join(sent)
    if isinstance(metadata := event.setdefault("metadata", {}), dict):
        metadata["tool_definitions"] = not_captured(cause)
    return b""


def _latest(messages: list[Any], room: int) -> list[Any]:
    """A very long history costs the event its oldest messages, and neither its life nor its system prompt."""
    prompt = opening(messages)
    if (size := len(compact(prompt))) > room // 2:
        prompt, size = [], 0
    start = len(messages)
    while start > len(prompt) and (size := size + len(compact(messages[start - 1]))) < room:
        start -= 1
    # As a system message, the note would read as a part of the prompt.
    note = {"role": "unknown", "content": f"[{start - len(prompt)} earlier messages cut]"}
    return [*prompt, note, *messages[start:]] if start > len(prompt) else messages
