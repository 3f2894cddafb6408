"""Makes an event of a row, whatever its columns are called."""

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.producers.files.release_columns import RELEASE_FIELDS, Cells, with_release
from keelwatch.producers.files.rows import ReadOptions, as_name, bare_name
from keelwatch.producers.files.times import time_of
from keelwatch.records.bodies import is_an_answer, messages_answered, messages_asked
from keelwatch.records.event import Event
from keelwatch.records.messages import are_messages, latest_first, role_of, without_answer
from keelwatch.records.parts import Json, given
from keelwatch.records.plain import parse_json, uncut

_OF_THE_EXCHANGE = tuple(field for field in Event.model_fields if field not in RELEASE_FIELDS)
FIELDS = (*_OF_THE_EXCHANGE, *RELEASE_FIELDS)

# For each field, the other names that it is known by. An earlier one wins.
_USUAL = {
    "id": ("event_id",),
    "time": ("timestamp", "created_at", "start_time", "datetime", "ts", "created", "date"),
    "agent_id": ("agent", "agent_name"),
    "request": ("prompt", "instruction", "input", "question", "query", "user_message", "user_input"),
    "response": ("completion", "output", "answer", "reply", "assistant_message"),
    "conversation_id": ("session_id", "thread_id"),
    "model": ("model_name",),
}
_NAMES = ("id", "agent_id", "conversation_id", "user_id", "parent_id", "model")
_REPLY_FIELDS = {"choices", "candidates", "object", "message", "toolCallId"}
_ABSENT: Any = object()


@functools.lru_cache(maxsize=256)
def names_an_exchange(names: tuple[str, ...]) -> bool:
    """Whether they name a request and a response. `input` with `output` does not tell, since any span has those."""
    bare = {*map(bare_name, names)}
    sides = ({*map(bare_name, (field, *_USUAL[field]))} for field in ("request", "response"))
    return all(bare & side for side in sides) and not bare >= {"input", "output"}


class Columns:
    """The mapping from a file's column names to an event's fields."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._warned: set[str] = set()
        cached = functools.lru_cache(maxsize=256)
        self._chosen = cached(functools.partial(self._choose, _OF_THE_EXCHANGE))
        self._chosen_for_release = cached(functools.partial(self._choose, tuple(RELEASE_FIELDS)))
        self.never_seen = set(options.columns.values())
        """The columns that the user named, and that no row has had."""

    def has_an_exchange(self, names: Sequence[str]) -> bool:
        chosen = self._chosen(tuple(names))
        found = {field for field, (column, *_) in chosen.items() if column in names or column.split(".")[0] in names}
        return bool(found & {"messages", "tool_calls"}) or found >= {"request", "response"}

    def of_table(self, names: Sequence[str]) -> dict[str, str]:
        """Each field's column. Raises BadInputError if no row of such a table could be read as asked."""
        chosen = {field: column for field, (column, *_) in self._chosen(tuple(names)).items()}
        listed = ", ".join(names[:20])
        for column in [*chosen.values(), *(column for column, *_ in self._chosen_for_release(tuple(names)).values())]:
            if column not in names and column.split(".")[0] not in names:
                raise BadInputError(f"--map names the column {column!r}, and the columns are {listed}")
        if not self.has_an_exchange(names):
            raise BadInputError(f"no request and response among the columns {listed}; name them with --map")
        return chosen

    def event(self, row: Json, shared: Cells) -> tuple[Json, Json]:
        """The row's exchange, and the same with what its call ran on.

        Columns that stand for no field stay as they are, and intake keeps them among the metadata.
        """
        chosen = self._chosen(tuple(row))
        used = {column for column, *_ in chosen.values()}
        event = {name: value for name, value in row.items() if name not in used and name not in _OF_THE_EXCHANGE}
        for field, (column, *rivals) in chosen.items():
            value = row[column] if column in row else _at_path(row, column)
            if value is not _ABSENT:
                self.never_seen.discard(column)
                event[field] = value
            if rivals and field in ("request", "response") and column != field and field not in self._warned:
                self._warned.add(field)
                self._options.tell(f"{field} is read from {column!r} and not from {rivals[0]!r}; --map changes that")
        if displaced := {name: row[name] for name in _OF_THE_EXCHANGE if name in row and name not in used}:
            event["displaced"] = displaced
        # Under the event's own names a text is a text, as it is over HTTP.
        for field, parse in (("request", _asked), ("response", _answered)):
            if field in event and chosen[field][0] != field:
                event[field] = parse(event[field])
        request, response = event.get("request"), event.get("response")
        _unwrap(event)
        for field in _NAMES:
            if field in event:
                event[field] = as_name(event[field])
        if not self._options.with_times:
            event.pop("time", None)
        elif event.get("time") is not None:
            day = next((row[name] for name in chosen.get("time", ())[1:] if bare_name(name) == "date"), None)
            event["time"] = time_of(event["time"], self._options.time_format, day)
        # A table has every column in every row. Dropping the empty ones gives a row the same id in any format.
        event = {name: value for name, value in event.items() if value is not None or name in ("request", "response")}
        return event, with_release(event, shared | self.release_cells(row), request, response)

    def release_cells(self, row: Any) -> Cells:
        cells: Cells = {}
        for field, (column, *_) in self._chosen_for_release(tuple(row)).items():
            if (value := row[column] if column in row else _at_path(row, column)) is not _ABSENT:
                self.never_seen.discard(column)
                cells[field] = column, value
        column, value = cells.get("environment", ("", None))
        if value and bare_name(column) == "env" and "environment" not in {*self._warned, *self._options.columns}:
            self._warned.add("environment")
            self._options.tell(f"environment is read from {column!r}. Outside production, an event pages nobody")
        return cells

    def shared(self, outer: Any) -> Json:
        """The names that an object gives to all the rows in it, as a conversation does to its turns."""
        names = {}
        for field, (column, *_) in self._chosen(tuple(outer)).items():
            value = as_name(outer[column] if column in outer else _at_path(outer, column))
            if field in _NAMES and field != "id" and isinstance(value, str):
                self.never_seen.discard(column)
                names[field] = value
        return names

    def _choose(self, fields: tuple[str, ...], names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        """For each field its column, and then the others that could have been."""
        by_bare = {bare_name(name): name for name in reversed(names)}
        chosen: dict[str, tuple[str, ...]] = {
            field: (column if column in names else by_bare.get(bare_name(column), column),)
            for field, column in self._options.columns.items()
        }
        mapped = {column for (column,) in chosen.values()}
        chosen = {field: columns for field, columns in chosen.items() if field in fields}
        for field in fields:
            others = _USUAL.get(field) or RELEASE_FIELDS.get(field, ())
            usual = [field, *(by_bare.get(bare_name(name)) for name in (field, *others))]
            found = tuple(dict.fromkeys(name for name in usual if name and name in names and name not in mapped))
            if found:
                chosen.setdefault(field, found)
        return chosen


def _at_path(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return _ABSENT
    return value


def _unwrap(event: Json) -> None:
    """Logs often hold the bodies of a request and its response, or lists of messages, in place of texts."""
    if not event.keys() & {"request", "messages"} and are_messages(event.get("contents")):
        event["messages"] = event.pop("contents")
        if "candidates" in event and "response" not in event:
            event["response"] = {"candidates": event.pop("candidates")}
    request, response = event.get("request"), event.get("response")
    if not event.get("messages") and (asked := messages_asked(request)):
        if isinstance(request, dict):
            event["model"] = event.get("model") or request.get("model")
        is_unanswered = "response" in event and response is None
        event["messages"] = without_answer(asked) or asked if is_unanswered else asked
        del event["request"]
    if isinstance(response, dict) and response.keys() & {"choices", "output"}:
        event["model"] = response.get("model") or event.get("model")
        if isinstance(text := _at_path(response, "choices.0.text"), str):
            event["response"] = text
    if (answers := messages_answered(response)) and isinstance(before := event.get("messages") or [], list):
        event["messages"] = [*before, *answers]
        del event["response"]


def _asked(value: object) -> object:
    """A table's cell, and many an export, holds messages as JSON in a text. Other JSON is what somebody said."""
    parsed = _parsed(value)
    is_body = isinstance(parsed, dict) and ("model" in parsed or are_messages(given(parsed, "messages", "contents")))
    messages = messages_asked(parsed) if is_body or are_messages(parsed) else None
    return parsed if messages and any(m.asks and m.text() is not None for m in latest_first(messages)) else value


def _answered(value: object) -> object:
    parsed = _parsed(value)
    first = parsed[0] if isinstance(parsed, list) and parsed else parsed
    is_reply = isinstance(first, dict) and (role_of(first) == "assistant" or not _REPLY_FIELDS.isdisjoint(first))
    return parsed if is_reply and (messages := messages_answered(parsed)) and is_an_answer(messages) else value


def _parsed(value: object) -> Any:
    if isinstance(value, str) and value.startswith(("[", "{")):
        with contextlib.suppress(BadInputError):
            return uncut(parse_json(value))
    return value
