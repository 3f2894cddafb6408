"""Puts a reply's tool calls together from the pieces of a stream, and keeps each apart from the others.

OpenAI gives each call its own index, and its id and name once. Compatible servers give every call the index 0 or
none, no id or one for all, or the id and name with every piece. So the arguments are followed too: once they are a
whole JSON object, the start of another is another call.
"""

import contextlib
import json
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from keelwatch.records.parts import Json

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


@dataclass(eq=False)
class StreamedCall:
    """One tool call, whose arguments may still be arriving in pieces."""

    id: Any = None
    name: Any = None
    whole: Any = None
    """Arguments that came as an object."""
    pieces: list[str] = field(default_factory=list)
    named_again: bool = False
    """Its name came once more after its arguments had ended, which may have been the start of the next call."""
    is_done: bool = False
    """The stream has said that it is complete."""
    _depth: int = 0
    _opened: bool = False
    _in_string: bool = False
    _escaped: bool = False

    @property
    def has_arguments(self) -> bool:
        return bool(self.pieces) or self.whole is not None

    @property
    def has_ended(self) -> bool:
        return self._opened and self._depth <= 0 if self.pieces else self.whole is not None

    def add(self, arguments: object) -> None:
        if not isinstance(arguments, str):
            self.whole = self.whole if arguments is None else arguments
        elif arguments:
            self.pieces.append(arguments)
            self._follow(arguments)

    def restart(self) -> None:
        self.whole, self.pieces = None, []
        self._depth, self._opened, self._in_string, self._escaped = 0, False, False, False

    def arguments(self) -> Any:
        """Parsed if they are JSON, and else as the model wrote them."""
        if not self.pieces:
            return self.whole or {}
        readings = [text := "".join(self.pieces)]
        # Some servers send all that they have so far each time, or the whole once more at the end.
        if all(after.startswith(before) for before, after in pairwise(self.pieces)) or text == self.pieces[-1] * 2:
            readings.append(self.pieces[-1])
        for reading in readings:
            with contextlib.suppress(ValueError, RecursionError):
                return json.loads(reading)
        return text

    def as_json(self) -> Json:
        fields = {"id": self.id, "name": self.name, "arguments": self.arguments()}
        return {name: value for name, value in fields.items() if value is not None}

    def _follow(self, piece: str) -> None:
        start, self._escaped = int(self._escaped), False
        for token in _STRUCTURE.findall(piece, start):
            if token == '"':
                self._in_string = not self._in_string
            elif token == "\\":
                self._escaped = True
            elif not self._in_string and token in "{}":
                self._opened = True
                self._depth += 1 if token == "{" else -1


class StreamedCalls:
    """The tool calls of one reply, in order, with the call that each new piece belongs to."""

    def __init__(self) -> None:
        self._calls: list[StreamedCall] = []
        self._latest: dict[tuple[str, ...], StreamedCall] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def as_json(self) -> list[Json]:
        return [call.as_json() for call in self._calls]

    def start(
        self, call_id: object = None, name: object = None, arguments: object = None, place: object = None
    ) -> StreamedCall:
        """A call that is known to be a new one, whatever its id and place."""
        call = StreamedCall(call_id or None, name or None)
        call.add(arguments)
        self._calls.append(call)
        self._file(call, place)
        return call

    def at(self, place: object, item: object = None) -> StreamedCall | None:
        """The call of that item, or else the last at that place or, with no place, of all. None if it is done."""
        call = self._latest.get(_key(place, "item", item)) or self._latest.get(_key(place))
        return None if call is None or call.is_done else call

    def of_item(self, call: StreamedCall, place: object, item: object) -> None:
        """The Responses API gives a call's item an id of its own, and its pieces carry that one."""
        if item:
            self._latest[_key(place, "item", item)] = self._latest[_key(None, "item", item)] = call

    def add(self, place: object, call_id: object, name: object, arguments: object) -> None:
        """A piece that may begin a call or go on with one."""
        call = self._continued(place, call_id, name, arguments)
        if call is None:
            if call_id or name or arguments:
                self.start(call_id, name, arguments, place)
            return
        if call.has_ended and _opens(arguments):
            same_id = bool(call_id) and call_id == call.id
            if (same_id or not (name or call.named_again)) and call.pieces in ([], ["{}"]) and not call.whole:
                # The empty object only held the place.
                call.restart()
            elif same_id and arguments in (call.whole, "".join(call.pieces)):
                return
            elif name or call.named_again:
                self.start(call_id, call.name, arguments, place)
                return
        call.named_again |= bool(name) and call.has_ended
        call.id = call.id or call_id or None
        if name and name != call.name:
            whole_name = not call.name or str(name).startswith(str(call.name))
            call.name = name if whole_name else f"{call.name}{name}"
        call.add(arguments)
        self._file(call, place)

    def _continued(self, place: object, call_id: object, name: object, arguments: object) -> StreamedCall | None:
        call = None
        if call_id:
            call = self._latest.get(_key(place, "id", call_id))
            if call is None and not name:
                call = self._latest.get(_key(None, "id", call_id))
        is_known = call is not None
        if call_id and not is_known and name and not _goes_on(arguments):
            call = self.at(place)
            return call if call and not (call.id or call.name) else None
        if name and not is_known and _goes_on(arguments):
            call = self._latest.get(_key(place, "name", name))
        call = call or self.at(place)
        if call is None or (call_id and call.id and not is_known and (call.has_ended or not (call.name and arguments))):
            return None
        if name and call.name and name != call.name:
            # A name may come in pieces too, before any arguments and under the id that its first piece had.
            return call if call.id and not call.has_arguments and (is_known or not call_id) else None
        return call

    def _file(self, call: StreamedCall, place: object) -> None:
        for where in (place, None):
            for key in (_key(where), _key(where, "id", call.id), _key(where, "name", call.name)):
                self._latest[key] = call


def _key(*parts: object) -> tuple[str, ...]:
    return tuple(str(part)[:256] for part in parts)


def _opens(arguments: object) -> bool:
    return isinstance(arguments, dict) or (isinstance(arguments, str) and arguments.lstrip().startswith("{"))


def _goes_on(arguments: object) -> bool:
    return isinstance(arguments, str) and bool(arguments) and not _opens(arguments)
