"""Remembers what was read from a text. Each call of a model resends its history, and that is read only once."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

_Reading = TypeVar("_Reading")

_OVERHEAD = 500
"""What an entry costs beside its text, in characters."""


class TextCache(Generic[_Reading]):
    """A function of a text, with its latest results kept up to a total length of their texts."""

    def __init__(self, read: Callable[[str], _Reading], most_chars: int) -> None:
        self._read, self._most_chars = read, most_chars
        self._kept: OrderedDict[tuple[int, int], _Reading] = OrderedDict()
        self._chars, self._lock = 0, threading.Lock()

    def __call__(self, text: str) -> _Reading:
        # Python's hash of a text is keyed at random for each process, so nobody can write two that collide.
        key = hash(text), len(text) + _OVERHEAD
        if (reading := self._kept.get(key)) is None:
            reading = self._read(text)
        # Nobody waits: a process that was forked meanwhile would wait for ever.
        if self._lock.acquire(blocking=False):
            try:
                self._chars += 0 if key in self._kept else key[1]
                self._kept[key] = reading
                self._kept.move_to_end(key)
                while self._chars > self._most_chars:
                    self._chars -= self._kept.popitem(last=False)[0][1]
            finally:
                self._lock.release()
        return reading

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self._chars = 0
