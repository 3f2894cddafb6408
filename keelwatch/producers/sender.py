"""Holds emitted events in memory, and sends them from a thread of its own."""

import atexit
import json
import logging
import os
import secrets
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from keelwatch import limits
from keelwatch.errors import KeelwatchError
from keelwatch.producers.transports import Encoded, Transport
from keelwatch.records.plain import plain

logger = logging.getLogger("keelwatch")

MAX_WAITING = 50_000
MAX_WAITING_CHARS = 64 * limits.MIB
BATCH_EVENTS, BATCH_BYTES = 1_000, 4 * limits.MIB
LINGER, LONGEST_RETRY = 0.05, 5.0
AT_EXIT = 5.0

_senders: "weakref.WeakSet[Sender]" = weakref.WeakSet()


class Sender:
    def __init__(self, connect: Callable[[], Transport]) -> None:
        self._connect = connect
        self._start_over()
        _senders.add(self)

    def _start_over(self) -> None:
        """Also in a forked child: what waits is the parent's to send, and its connections would hang."""
        self._waiting: deque[tuple[float, int, dict[str, Any]]] = deque()
        self._batch: list[Encoded] = []
        self._lock = threading.Lock()
        self._arrived, self._hurry = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._taken = self._finished = self._chars = 0
        self._said: set[str] = set()
        self._closed = False
        self.dropped = 0

    def put(self, event: dict[str, Any], chars: int) -> None:
        with self._lock:
            if self._closed or len(self._waiting) >= MAX_WAITING or self._chars > MAX_WAITING_CHARS:
                self.dropped += 1
                return
            self._waiting.append((time.time(), chars, event))
            self._taken += 1
            self._chars += chars
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="keelwatch-sender", daemon=True)
                self._thread.start()
        if not self._arrived.is_set():
            self._arrived.set()

    def flush(self, timeout: float) -> bool:
        deadline, goal = time.monotonic() + timeout, self._taken
        self._hurry.set()
        while self._finished < goal and time.monotonic() < deadline:
            time.sleep(0.002)
        return self._finished >= goal

    def close(self, timeout: float) -> None:
        if not self._closed and not self.flush(timeout):
            logger.warning("Keelwatch: %d events could not be sent before closing", self._taken - self._finished)
        self._closed = True
        self._arrived.set()
        self._hurry.set()
        if self._thread:
            self._thread.join(min(timeout, 1))

    def _run(self) -> None:
        transport: Transport | None = None
        retry = LINGER
        while not self._closed:
            self._arrived.wait()
            if len(self._waiting) < BATCH_EVENTS or self._batch:
                self._hurry.wait(retry)
            self._hurry.clear()
            self._arrived.clear()
            try:
                self._fill_batch()
                if self._batch:
                    transport = transport or self._connect()
                    for reason in transport.send(self._batch):
                        self._drop(reason)
                    self._finished += len(self._batch)
                    self._batch = []
                retry = LINGER
            except Exception as error:
                self._say(f"events wait, because: {error if isinstance(error, KeelwatchError) else type(error)}")
                retry = min(2 * retry, LONGEST_RETRY)
            if self._waiting or self._batch:
                self._arrived.set()
        if transport:
            transport.close()

    def _fill_batch(self) -> None:
        size = sum(len(event.json) for event in self._batch)
        while self._waiting and len(self._batch) < BATCH_EVENTS and size < BATCH_BYTES:
            with self._lock:
                at, chars, event = self._waiting.popleft()
                self._chars -= chars
            try:
                self._batch.append(_encoded(event, at))
                size += len(self._batch[-1].json)
            except Exception as error:
                self._drop(str(error) if isinstance(error, KeelwatchError) else type(error).__name__)
                self._finished += 1

    def _drop(self, reason: str) -> None:
        with self._lock:
            self.dropped += 1
        self._say(f"an event was refused: {reason}")

    def _say(self, message: str) -> None:
        """Each trouble once, so that the app's log is not flooded."""
        if message not in self._said and len(self._said) < 100:
            self._said.add(message)
            logger.warning("Keelwatch: %s", message)


def _encoded(event: dict[str, Any], at: float) -> Encoded:
    """The id is given here, so that an event which is sent twice counts once."""
    fields = {name: value for name, value in event.items() if value is not None or name in ("request", "response")}
    fields = plain({"v": 1, "id": secrets.token_hex(16), "time": datetime.fromtimestamp(at, UTC), **fields})
    return Encoded(str(fields.get("agent_id")), json.dumps(fields, ensure_ascii=False).encode())


@atexit.register
def _flush_at_exit() -> None:
    deadline = time.monotonic() + AT_EXIT
    for sender in list(_senders):
        sender.close(max(deadline - time.monotonic(), 0))


def _after_fork() -> None:
    for sender in _senders:
        sender._start_over()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
