"""A model call under way: its bytes are gathered as the app reads them, and reported once."""

import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from keelwatch import limits
from keelwatch.producers.sdk.emitted import Emitted

_MOST_BYTES = 4 * limits.EVENT_BYTES

ReadReply = Callable[[bytearray], dict[str, Any]]
"""Makes an event's fields of a reply's bytes."""


class ModelCall:
    """A model call under way. Its bytes are parsed on the sender's thread, where a surprise cannot reach the app."""

    def __init__(self, put: Callable[[Emitted], None], who: dict[str, Any], read: ReadReply, size: int) -> None:
        self._put, self._who, self._size = put, who, size
        self._time, self._reply = time.time(), bytearray()
        self._due = [read]
        self.answered = True
        """False while the model may yet refuse the request, or never get it. Then there is nothing to report."""
        self.reading = False
        self.left_at: float | None = None
        """When the app broke out of its loop over the stream. While it holds the stream, it may yet go on."""

    def add(self, piece: bytes) -> None:
        self.answered = True
        if self._due and len(self._reply) < _MOST_BYTES:
            self._reply += piece

    def report(self) -> None:
        if (read := self.cancel()) and self.answered:
            reply, self._reply = self._reply, bytearray()
            self._put(Emitted(self._time, self._size + len(reply), self._who, partial(read, reply)))

    def cancel(self) -> ReadReply | None:
        """None for all callers but one, whichever threads and finalizers race for it."""
        try:
            return self._due.pop()
        except IndexError:
            return None


class OpenCalls:
    """The model calls whose replies the app still holds, so that one which it abandons is reported too."""

    def __init__(self) -> None:
        self._calls: weakref.WeakValueDictionary[int, ModelCall] = weakref.WeakValueDictionary()

    def add(self, call: ModelCall) -> None:
        self._calls[id(call)] = call

    def report_all(self) -> None:
        for call in self._all():
            call.report()

    def report_left(self, for_seconds: float = 0.0) -> None:
        for call in self._all():
            if (left_at := call.left_at) is not None and time.monotonic() - left_at >= for_seconds:
                call.report()

    def cancel(self) -> None:
        for call in self._all():
            call.cancel()

    def _all(self) -> list[ModelCall]:
        return [call for reference in self._calls.valuerefs() if (call := reference())]
