"""A model call under way: its bytes are gathered as the app reads them, and reported once."""

import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from keelwatch import limits
from keelwatch.producers.integrations.providers import Dialect, read_call
from keelwatch.producers.sdk.emitted import Emitted

_MOST_BYTES = 4 * limits.EVENT_BYTES
_MOST_PENDING = 4_096

Started = TypeVar("Started")


class ModelCall:
    """It only keeps bytes. Reading them is left to the sender's thread, where a surprise cannot reach the app."""

    def __init__(
        self, put: Callable[[Emitted], None], who: dict[str, Any], dialect: Dialect, request: bytes, *, streamed: bool
    ) -> None:
        self._put, self._who, self._dialect, self._request, self._streamed = put, who, dialect, request, streamed
        self._time, self._reply = time.time(), bytearray()
        self._due = [True]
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
        if self.cancel() and self.answered:
            request, reply, self._request, self._reply = self._request, self._reply, b"", bytearray()
            read = partial(read_call, self._dialect, request, reply, streamed=self._streamed)
            self._put(Emitted(self._time, len(request) + len(reply), self._who, read))

    def cancel(self) -> bool:
        """True for one caller only, whichever threads and finalizers race for it."""
        try:
            return self._due.pop()
        except IndexError:
            return False


class OpenCalls:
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


class Pending(Generic[Started]):
    """What a callback knew when a call started. Not every call is seen to end, so only the latest are kept."""

    def __init__(self) -> None:
        self._calls: OrderedDict[object, Started] = OrderedDict()

    def put(self, key: object, started: Started) -> None:
        self._calls[key] = started
        if len(self._calls) > _MOST_PENDING:
            self._calls.popitem(last=False)

    def get(self, key: object) -> Started | None:
        return self._calls.get(key)

    def take(self, key: object) -> Started | None:
        return self._calls.pop(key, None)
