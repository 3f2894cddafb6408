"""Lets a little urgent work go ahead of the bulk work on this process's other threads.

They share one interpreter lock. A request gives that up at each read and write, some hundred times in all, and each
time a busy thread keeps it for 5 ms. So bulk work pauses, and where it cannot, it is asked for the lock sooner.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

SHARE, LONGEST_PAUSE = 0.25, 0.1
"""Bulk work pauses for at most this share of the time, and for so many seconds on end."""

_SWITCH_INTERVAL, _SWITCH_FOR = 0.0002, 5.0


class Precedence:
    """The urgent work that is under way in a process, and how long bulk work may still pause for it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._changed = clock, threading.Condition()
        self._is_ahead = ContextVar("is_ahead", default=False)
        self._urgent, self._credit, self._counted_at = 0, LONGEST_PAUSE, clock()
        self._usual_interval: float | None = None

    @contextlib.contextmanager
    def ahead(self) -> Iterator[None]:
        """For urgent work. It must be short, and is never paused itself."""
        with self._changed:
            self._count()
            if self._usual_interval is None:
                self._usual_interval = sys.getswitchinterval()
                sys.setswitchinterval(min(_SWITCH_INTERVAL, self._usual_interval))
            self._urgent += 1
        token = self._is_ahead.set(True)
        try:
            yield
        finally:
            self._is_ahead.reset(token)
            with self._changed:
                self._count()
                self._urgent -= 1
                if not self._urgent:
                    self._changed.notify_all()

    def is_ahead(self) -> bool:
        return self._is_ahead.get()

    def give_way(self) -> None:
        """For bulk work to call between its steps, where it holds no lock."""
        if self._usual_interval is None or self.is_ahead():
            return
        with self._changed:
            while self._urgent and (left := self._counted_at + self._credit - self._clock()) > 0:
                self._changed.wait(left)
            if self._usual_interval and not self._urgent and self._clock() > self._counted_at + _SWITCH_FOR:
                sys.setswitchinterval(self._usual_interval)
                self._usual_interval = None

    def _count(self) -> None:
        """Credit grows with time, and is spent while anything is urgent."""
        before, self._counted_at = self._counted_at, self._clock()
        passed = self._counted_at - before
        left = max(self._credit - passed, 0) if self._urgent else self._credit
        self._credit = min(left + SHARE * passed, LONGEST_PAUSE)


_OF_THIS_PROCESS = Precedence()
ahead, is_ahead, give_way = _OF_THIS_PROCESS.ahead, _OF_THIS_PROCESS.is_ahead, _OF_THIS_PROCESS.give_way
