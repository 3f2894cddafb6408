"""Holds emitted events in memory and sends them from a thread of its own, by way of the spool in an outage."""

import contextlib
import queue
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from keelwatch import limits
from keelwatch.backoff import Backoff
from keelwatch.errors import UnavailableError
from keelwatch.producers.sdk import exits
from keelwatch.producers.sdk.calls import ModelCall, OpenCalls
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.encoded import Encoded
from keelwatch.producers.sdk.notices import SENDER_THREAD, Notices, safe_message
from keelwatch.producers.sdk.spool import Spool
from keelwatch.producers.sdk.transports import Transport

MAX_WAITING = 50_000
MAX_WAITING_BYTES = 64 * limits.MIB
BATCH_EVENTS, BATCH_BYTES = 1_000, 4 * limits.MIB
LINGER = 0.05
RETRY = Backoff(LINGER, 5.0)
STALLED = 1.0
"""A request that takes longer no longer keeps the events behind it from the spool."""
IDLE = 5.0
"""How often an idle sender looks for what other processes left in the spool, and for abandoned streams."""

_inherited: list[Transport] = []
"""A parent's connections. If a child collected them, it could write to sockets that the parent still uses."""


class Sender(exits.ThreadOwner):
    """A Monitor's queue of events, and the thread that sends them.

    An event goes from `_waiting` to `_batch`, and from there to the destination or to the spool's end.
    """

    def __init__(
        self, connect: Callable[[], Transport], encode: Callable[[Emitted], Encoded], spool: Spool, notices: Notices
    ) -> None:
        self._connect, self.encode, self._spool, self._notices = connect, encode, spool, notices
        self._transport: Transport | None = None
        self._closed = False
        self._calls = OpenCalls()
        self.after_fork()
        exits.owners.add(self)

    def resume(self) -> None:
        """Starts on what earlier processes left. That counts as one event, so that a flush waits for it."""
        if left := self._segments():
            self._taken = self._batched = self._handled = self._spooled[left[-1]] = 1
            self._rouse()

    def after_fork(self) -> None:
        """What waits is the parent's to send."""
        if self._transport:
            _inherited.append(self._transport)
        self._transport = None
        self._calls.cancel()
        self._waiting: deque[Emitted] = deque()
        self._batch: list[Encoded] = []
        # A finalizer or a signal handler may emit in the middle of anything, so what `put` uses is reentrant.
        self._lock, self._batch_lock = threading.RLock(), threading.RLock()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._bytes = self._unreported = self._failures = self._requests = self.dropped = 0
        # Running totals of events: put, moved to the batch, gone from memory, and gone from the spool too.
        self._taken = self._batched = self._handled = self._finished = 0
        self._spooled: dict[int, int] = {}
        """For each segment that holds our events, what `_finished` is once it has been sent."""
        self._retry_at = 0.0
        self._stalled_at: float | None = None
        """Set during a request."""
        self._asleep = True
        self._hurry = self._overflowed = self._closing = self._gave_up = self._stopped = False

    def put(self, event: Emitted) -> None:
        with self._lock:
            if full := len(self._waiting) >= MAX_WAITING or self._bytes > MAX_WAITING_BYTES:
                self._overflowed = True
            if full or self._closed:
                self.dropped += 1
                self._unreported += 1
            else:
                self._waiting.append(event)
                self._taken += 1
                self._bytes += event.size
        if self._closed:
            self._notices.say("events are dropped, because their Monitor was closed")
        elif self._asleep or self._stopped:
            self._rouse()
        elif (stalled_at := self._stalled_at) and time.monotonic() > stalled_at:
            self._stalled_at = None
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._spill, args=(self._requests,), name=SENDER_THREAD, daemon=True).start()

    def follow(self, call: ModelCall) -> None:
        """Sees to it that the call is reported, even if the app neither finishes nor closes its stream."""
        self._calls.add(call)
        if self._thread is None and not self._stopped:
            self._rouse()

    def lose(self, count: int, reason: str, carried: int = 0) -> None:
        """`carried` is how many earlier losses those events were to report."""
        with self._lock:
            self.dropped += count
            self._unreported += count + carried
        self._notices.say(f"an event was dropped: {reason}")

    def flush(self, timeout: float) -> bool:
        self._calls.report_left()
        deadline, goal = time.monotonic() + timeout, self._taken
        if self._finished < goal:
            self._urge()
        while self._finished < goal and not self._stopped and time.monotonic() < deadline:
            time.sleep(0.002)
        return self._finished >= goal

    def close(self, timeout: float) -> None:
        exits.close([self], timeout)
        self._closed = True

    def release(self) -> None:
        """Lets the thread finish its work and end. It waits for nothing, so a finalizer may call it."""
        self._closing = self._hurry = True
        self._wake.put(None)

    def begin_closing(self) -> None:
        self._calls.report_all()
        self.release()
        if self._waiting and not self._stopped:
            self._rouse()

    def wait_to_close(self, deadline: float) -> None:
        if (thread := self._thread) and not self._stopped and thread is not threading.current_thread():
            thread.join(max(deadline - time.monotonic(), 0))

    def stop(self, deadline: float) -> None:
        """Writes what is still in memory to the spool, without the thread, which may hang in a request."""
        self._stopped = True
        self._wake.put(None)
        if not self._batch_lock.acquire(timeout=max(deadline - time.monotonic(), 0.25)):
            self._notices.say("closing ran out of time, and the events still in memory may be lost")
            return
        try:
            self._fill_batch()
            while self._batch and self._spool_batch() and time.monotonic() < deadline:
                self._fill_batch()
            with self._lock:
                lost, carried = len(self._batch) + len(self._waiting), sum(event.dropped for event in self._batch)
                self._waiting.clear()
                self._batch, self._bytes = [], 0
            if lost:
                self.lose(lost, f"{lost} in all could be neither sent nor spooled before closing", carried)
            elif self._spooled:
                self._notices.say(f"unsent events wait in {self._spool.folder.path} for the next process")
            with self._using_spool():
                self._spool.add_dropped(self._take_unreported())
        finally:
            self._batch_lock.release()

    def _rouse(self) -> None:
        if exits.begun or self._stopped:
            self.stop(time.monotonic() + 1)
            return
        self._asleep = False
        self._wake.put(None)
        with self._lock:
            if self._thread and (self._thread.ident is None or self._thread.is_alive()):
                return
            thread = self._thread = threading.Thread(target=self._run, name=SENDER_THREAD, daemon=True)
        try:
            thread.start()
        except RuntimeError:
            # The process is out of threads, or ending. The next event tries again, and `stop` needs none.
            self._thread, self._asleep = None, True

    def _urge(self) -> None:
        if not self._hurry:
            self._hurry = True
            self._wake.put(None)

    def _run(self) -> None:
        busy = False
        try:
            while not self._stopped:
                if not busy:
                    self._pause()
                if self._hurry or self._closing:
                    self._hurry, self._retry_at = False, 0.0
                self._calls.report_left(IDLE)
                busy = self._step()
                if self._closing and (self._gave_up or self._finished >= self._taken):
                    self.stop(time.monotonic() + exits.AT_EXIT)
        except Exception as error:
            self._notices.say(f"the sender failed, and starts again with the next event: {safe_message(error)}")
        finally:
            transport, self._transport = self._transport, None
            self._thread, self._asleep = None, True
            if transport:
                transport.close()

    def _pause(self) -> None:
        """Until there is work, and then a moment longer, in which a batch gathers."""
        while not self._wake.empty():
            self._wake.get()
        self._asleep = True
        with contextlib.suppress(queue.Empty):
            if not (self._waiting or self._hurry or self._closing or self._stopped):
                idle = self._finished >= self._taken
                self._wake.get(timeout=IDLE if idle else max(self._retry_at - time.monotonic(), 0))
            self._asleep = False
            if not self._hurry:
                self._wake.get(timeout=LINGER)
        self._asleep = False

    def _step(self) -> bool:
        """Moves one batch and one segment on, and says whether more can be done at once."""
        with self._batch_lock:
            behind = bool(self._segments())
            if self._waiting and not behind:
                with self._using_spool():
                    left_over = self._spool.take_dropped()
                    with self._lock:
                        self._unreported += left_over
            self._fill_batch()
        moved = behind and self._spool_batch()
        if time.monotonic() >= self._retry_at and not self._stopped:
            try:
                moved = self._send_oldest() if behind else self._send_batch()
            except Exception as error:
                self._failed(error)
        if self._failures:
            moved = self._spool_batch() and len(self._waiting) >= BATCH_EVENTS
        left = self._segments()
        self._note_progress(left)
        return moved and (bool(left) or len(self._waiting) >= BATCH_EVENTS or self._bytes >= BATCH_BYTES)

    def _fill_batch(self) -> None:
        size = sum(len(event.json) for event in self._batch)
        while self._waiting and len(self._batch) < BATCH_EVENTS and size < BATCH_BYTES:
            with self._lock:
                emitted = self._waiting.popleft()
                self._bytes -= emitted.size
            self._batched += 1
            try:
                event = self.encode(emitted)
            except Exception as error:
                self.lose(1, safe_message(error))
            else:
                self._batch.append(event.reporting(self._take_unreported()) if self._unreported else event)
                size += len(event.json)
        if not self._batch:
            self._handled = self._batched
        if self._overflowed:
            self._overflowed = False
            self._notices.say("events are dropped, because they come faster than they can be sent or spooled")

    def _send_batch(self) -> bool:
        if not (batch := self._batch):
            return False
        self._send(batch)
        with self._batch_lock:
            if self._batch is batch:
                self._batch, self._handled = [], self._batched
        return True

    def _send_oldest(self) -> bool:
        try:
            return self._spool.send_oldest(self._send)
        except OSError as error:
            # Newer events go first, rather than wait for ever behind a spool that cannot be read.
            self._say_spool_failed(error)
            self._send_batch()
            return False

    def _send(self, events: Sequence[Encoded], damaged: int = 0) -> None:
        if events:
            if self._transport is None:
                with exits.no_fork:
                    self._transport = self._connect()
            self._stalled_at = time.monotonic() + STALLED
            try:
                refusals = self._transport.send(events)
            finally:
                with self._batch_lock:
                    self._stalled_at, self._requests = None, self._requests + 1
            for event, reason in refusals:
                self.lose(1, reason, event.dropped)
            self._failures = 0
        if damaged:
            self.lose(damaged, "it was damaged in the spool")

    def _spill(self, request: int) -> None:
        """Spools while that request hangs. Its own batch goes first; if that arrives after all, it counts once."""
        while True:
            with self._batch_lock:
                if request != self._requests or self._stopped or (self._batch and not self._spool_batch()):
                    return
                self._fill_batch()
                self._spool_batch()
            time.sleep(LINGER if len(self._waiting) < BATCH_EVENTS and self._bytes < BATCH_BYTES else 0.001)

    def _failed(self, error: Exception) -> None:
        self._failures += 1
        self._retry_at = time.monotonic() + RETRY.after(self._failures) * random.uniform(0.5, 1)
        self._notices.cannot_reach(error, self._failures)
        self._gave_up = self._closing and (self._failures > 1 or not isinstance(error, UnavailableError))

    def _spool_batch(self) -> bool:
        """If the disk fails, the batch stays in memory."""
        with self._batch_lock, self._using_spool():
            if self._batch:
                number, left_out = self._spool.append(self._batch)
                self._batch, self._handled = [], self._batched
                self._spooled[number] = self._handled
                if left_out:
                    with self._lock:
                        self.dropped += left_out
                    self._notices.say(f"events are dropped, because the spool in {self._spool.folder.path} is full")
                return True
        return False

    def _note_progress(self, left: list[int]) -> None:
        with self._batch_lock:
            if self._stopped:
                return
            for number in [number for number in self._spooled if not left or number < left[0]]:
                self._finished = max(self._finished, self._spooled.pop(number))
            if not self._spooled:
                self._finished = self._handled

    def _take_unreported(self) -> int:
        with self._lock:
            count, self._unreported = self._unreported, 0
        return count

    def _segments(self) -> list[int]:
        """A spool that cannot be listed matters only once there is something to write to it."""
        try:
            return self._spool.numbers()
        except OSError:
            return []

    @contextlib.contextmanager
    def _using_spool(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._say_spool_failed(error)

    def _say_spool_failed(self, error: OSError) -> None:
        self._notices.say(
            f"the spool in {self._spool.folder.path} cannot be used ({safe_message(error)}), so in an outage events "
            "wait only in memory. Set KEELWATCH_SPOOL_DIR to a folder that this user can write"
        )
