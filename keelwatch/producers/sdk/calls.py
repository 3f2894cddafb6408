"""A model call under way: its bytes are gathered as the app reads them, and reported once."""

import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.records.call_failure import CallFailure

_MOST_BYTES = 4 * limits.EVENT_BYTES


class CallEnd(NamedTuple):
    """What a model call's bytes do not say of how it ended."""

    seconds: float | None = None
    failure: CallFailure | None = None
    is_drained: bool = False
    """The app read all that the provider sent."""


ReadReply = Callable[[bytearray, CallEnd], dict[str, Any]]
"""Makes an event's fields of a reply's bytes."""


class ModelCall:
    """A model call under way. Its bytes are parsed on the sender's thread, where a surprise cannot reach the app."""

    def __init__(
        self, put: Callable[[Emitted], None], who: dict[str, Any], read: ReadReply, size: int, started: float
    ) -> None:
        """`started` is by the monotonic clock."""
        self._put, self._who, self._size = put, who, size
        self._time, self._reply = time.time(), bytearray()
        self._due = [read]
        self._started, self._last_heard = started, time.monotonic()
        self._failure: CallFailure | None = None
        self._is_held = self._has_ended = self._is_drained = False
        self.answered = True
        """False while the request may not have been sent. If the app stops there, there is nothing to report."""
        self.reader: object = None
        """The thread or task that is waiting for more of the reply."""
        self.left_at: float | None = None
        """When the app broke out of its loop over the stream. While it holds the stream, it may yet go on."""

    @property
    def reply(self) -> bytearray:
        """The bytes so far. It is the one object until the call is reported."""
        return self._reply

    def add(self, piece: bytes) -> None:
        self.answered, self._last_heard = True, time.monotonic()
        if self._due and len(self._reply) < _MOST_BYTES:
            self._reply += piece

    def end(self, error: BaseException | None = None) -> None:
        """The reply is over, or what read it has raised. That may be the end of its iteration, or a cancellation."""
        if isinstance(error, StopIteration | StopAsyncIteration):
            self._is_drained = len(self._reply) < _MOST_BYTES
        elif error is not None and (failure := CallFailure.of(error)):
            self.answered, self._last_heard, self._failure = True, time.monotonic(), failure
        self._has_ended = True
        if not self._is_held:
            self.report()

    def hold(self) -> None:
        """An end is not reported until `release`: a client closes its response first, and then raises why."""
        self._is_held, self.left_at = True, None

    def release(self, error: BaseException | None = None) -> None:
        self._is_held = False
        if error is not None or self._has_ended:
            self.end(error)

    def report(self) -> None:
        if (read := self.cancel()) and self.answered:
            reply, self._reply = self._reply, bytearray()
            end = CallEnd(self._last_heard - self._started, self._failure, self._is_drained)
            size = self._size + len(reply) + (len(end.failure.message) if end.failure else 0)
            self._put(Emitted(self._time, size, self._who, partial(read, reply, end)))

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
