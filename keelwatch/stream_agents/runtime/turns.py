"""Lets tenants take turns in a stage, so that one's backlog does not stand before another's events.

A tenant with little waiting does not wait for a long turn: it is served beside it, on a second thread. A tenant's
records keep their order, and the log is acknowledged only up to the first message that is not finished. A crash
therefore repeats work, as it does with any batch.
"""

import contextlib
import math
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.precedence import ahead
from keelwatch.stream_agents.ports.log import SLOTS, Log, Message
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.stage import Stage, run_batch
from keelwatch.stream_agents.state.allowances import Allowances, allowances
from keelwatch.stream_agents.topology import PUBLIC
from keelwatch.threads import in_background

READ_AHEAD_BYTES = 96 * limits.MIB
"""More than the API lets wait, so that the stage sees a newcomer behind all of that."""
_RECORD_BYTES = 500
"""What it takes to hold a record, even an empty one, or the place of a message that cannot be acknowledged yet."""

LIGHT_BYTES = limits.MIB // 16
"""A tenant with no more than this waiting is light, and a turn that holds no more is short."""

LONE_TURN_BYTES, SHARED_TURN_BYTES = 4 * limits.MIB, limits.MIB // 4
LONE_AFTER = 300.0
"""Long turns are cheaper. A tenant gets them once no other has sent anything for so many seconds."""

OUTAGE_SECONDS = 5.0
"""A stage that was held up for longer has a backlog that is no tenant's doing."""

LAPSES_AFTER, _LONGEST_EXCUSE = 30.0, 3_600.0
_TENANT = re.compile(rb'"tenant":"([^"]*)"')


@dataclass(slots=True)
class _Unfinished:
    """A message of the log: its last record's place, and how many of its records are left."""

    last: Message
    left: int


@dataclass
class _Backlog:
    """One tenant's records."""

    records: deque[tuple[Message, _Unfinished]] = field(default_factory=deque)
    size: int = 0
    pace: float = math.inf
    """Bytes a second, in its last turn."""
    ceiling: float = math.inf
    """Set while it is late. It falls by half of what is done, so senders are slowed and never shut out."""


class Feed(NamedTuple):
    """How the runtime brings new records during a long turn."""

    arrival: threading.Event
    """Set when there may be some."""
    read: Callable[[], None]
    """Gives them to `Turns.add`, and does not wait for more."""


_Turn = dict[str, list[tuple[Message, _Unfinished]]]
"""Its records, by tenant."""


class Turns:
    """The records that one stage has read and not finished, by tenant. The stage's thread and its feed call it."""

    def __init__(
        self,
        stage: Stage,
        log: Log,
        state: State,
        feed: Feed,
        note: Callable[[list[Message], float], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`note` is given each turn's records, and the seconds that they took."""
        self._stage, self._log, self._feed, self._note, self._clock = stage, log, feed, note, clock
        self._lock = threading.RLock()
        self._allowances, self._name = allowances(state), f"{stage.name}-{secrets.token_hex(6)}"
        self._published: set[str] = set()
        self._backlogs: dict[str, _Backlog] = {}
        """In the order of their turns."""
        self._unfinished: deque[_Unfinished] = deque()
        self._size = 0
        self._read: dict[str, int] = {}
        """For each chain, the log's offset after the last message that was added."""
        self._progress: tuple[dict[str, int], list[str]] = {}, []
        """`Allowances.served` and `behind`, as they were before this turn."""
        self._last_served = self._latest = ""
        self._shared_until = self._excused_until = 0.0

    def __bool__(self) -> bool:
        return bool(self._unfinished)

    @property
    def is_full(self) -> bool:
        return self._size + _RECORD_BYTES * len(self._unfinished) >= READ_AHEAD_BYTES

    @property
    def newest(self) -> Message:
        """The place of the last record that was added. There is one for as long as any waits."""
        return self._unfinished[-1].last

    def chains(self) -> set[str]:
        """Those of which something was read, and may not be acknowledged yet."""
        return {each.last.chain for each in self._unfinished}

    def add(self, records: Iterable[Message]) -> None:
        """Whole messages, unpacked, in the log's order."""
        now = self._clock()
        with self._lock:
            for _, packed in groupby(records, key=lambda record: (record.chain, record.offset // SLOTS)):
                of_message = list(packed)
                if not self._unfinished:
                    self._excuse(now - of_message[0].time.timestamp())
                self._unfinished.append(message := _Unfinished(of_message[-1]._replace(value=b""), len(of_message)))
                self._read[message.last.chain] = message.last.offset // SLOTS + 1
                for record in of_message:
                    if (tenant := _tenant_of(record)) not in self._backlogs:
                        self._backlogs[tenant] = _Backlog()
                    self._backlogs[tenant].records.append((record, message))
                    self._backlogs[tenant].size += len(record.value)
                    self._size += _RECORD_BYTES + len(record.value)
                    if self._latest and tenant != self._latest:
                        self._shared_until = now + LONE_AFTER
                    self._latest = tenant

    def run(self, interrupted: Callable[[float], bool]) -> list[Message] | None:
        """Has the stage do one turn, and short ones beside it. Returns the messages that may be acknowledged now.

        None if it was given up. After that or an error, `clear` and read again from what is acknowledged.
        """
        self._note_progress()
        self._publish()
        if turn := self._long_turn():
            is_done = self._do_with_others_beside(turn, interrupted)
        else:
            is_done = self._do(self._short_turn(), interrupted)
        if not is_done:
            return None
        finished = []
        while self._unfinished and not self._unfinished[0].left:
            finished.append(self._unfinished.popleft().last)
        if not self._backlogs:
            self._publish()
        return finished

    def clear(self) -> None:
        with self._lock:
            self._backlogs.clear()
            self._unfinished.clear()
            self._size, self._read, self._progress = 0, {}, ({}, [])
            self._publish()

    def _do_with_others_beside(self, turn: _Turn, interrupted: Callable[[float], bool]) -> bool:
        over = threading.Event()

        def serve_the_others() -> bool:
            while True:
                self._feed.arrival.clear()
                self._feed.read()
                if self._large().keys() - self._published:
                    self._publish()
                if short := self._short_turn(but=turn):
                    with ahead():
                        if not self._do(short, interrupted):
                            return False
                elif not over.is_set():
                    self._feed.arrival.wait()
                    continue
                if over.is_set():
                    return True

        beside: Future[bool] | None = None
        # No thread starts once the process is ending, when an app's last events may still have to be scored.
        with contextlib.suppress(RuntimeError):
            beside = in_background(serve_the_others)
        try:
            is_done = self._do(turn, interrupted)
        finally:
            over.set()
            self._feed.arrival.set()
            others_are_done = not beside or beside.result()
        return is_done and others_are_done

    def _do(self, turn: _Turn, interrupted: Callable[[float], bool]) -> bool:
        began, waited = self._clock(), 0.0

        def waiting(seconds: float) -> bool:
            nonlocal waited
            if (waited := waited + seconds) > OUTAGE_SECONDS:
                self._excuse(max(self._clock() - began, waited))
                self._publish()
            return interrupted(seconds)

        placed = [each for records in turn.values() for each in records]
        batch = [record for record, _ in placed]
        if not run_batch(self._stage, batch, self._log, waiting):
            return False
        self._note(batch, seconds := max(self._clock() - began, 0))
        size = sum(len(record.value) for record in batch)
        with self._lock:
            for tenant in turn.keys() & self._backlogs.keys() if seconds > waited and size > LIGHT_BYTES else ():
                self._backlogs[tenant].pace = size / (seconds - waited)
            for _, message in placed:
                message.left -= 1
        return True

    def _long_turn(self) -> _Turn:
        # Only now does it go to the back, behind those that came during its turn.
        if self._last_served in self._backlogs:
            self._backlogs[self._last_served] = self._backlogs.pop(self._last_served)
        is_shared = len(self._backlogs) > 1 or self._clock() < self._shared_until
        heavy = [tenant for tenant, backlog in self._backlogs.items() if backlog.size > LIGHT_BYTES]
        turn = self._take(heavy, SHARED_TURN_BYTES if is_shared else LONE_TURN_BYTES)
        self._last_served = next(reversed(turn), "")
        return turn

    def _short_turn(self, but: Container[str] = ()) -> _Turn:
        with self._lock:
            light = [name for name, each in self._backlogs.items() if each.size <= LIGHT_BYTES and name not in but]
            return self._take(light, SHARED_TURN_BYTES)

    def _take(self, tenants: Iterable[str], room: int) -> _Turn:
        """The start of the first one's backlog, or as many whole ones as fit."""
        turn, count = _Turn(), 0
        for tenant in tenants:
            backlog, size = self._backlogs[tenant], 0
            if count and (backlog.size > room or count + len(backlog.records) > self._stage.batch_size):
                break
            taken = turn[tenant] = []
            while backlog.records and count < self._stage.batch_size:
                following = len(backlog.records[0][0].value)
                if count and size + following > room:
                    break
                taken.append(backlog.records.popleft())
                size, count = size + following, count + 1
            room, self._size = room - size, self._size - size - _RECORD_BYTES * len(taken)
            backlog.size, backlog.ceiling = backlog.size - size, backlog.ceiling - size / 2
            if backlog.records:
                break
            del self._backlogs[tenant]
        return turn

    def _note_progress(self) -> None:
        served, behind = self._read.copy(), []
        for tenant, backlog in self._backlogs.items():
            if backlog.size > LIGHT_BYTES:
                behind.append(tenant)
                continue
            for record, _ in backlog.records:
                served[record.chain] = min(served[record.chain], record.offset // SLOTS)
        self._progress = served, behind

    def _excuse(self, held_up: float) -> None:
        """At half load, catching up takes as long as the outage did. It is given twice that."""
        if held_up > OUTAGE_SECONDS:
            self._excused_until = max(self._excused_until, self._clock() + min(2 * held_up, _LONGEST_EXCUSE))

    def _large(self) -> dict[str, _Backlog]:
        """The backlogs that have a limit."""
        if self._clock() < self._excused_until:
            return {}
        return {tenant: each for tenant, each in self._backlogs.items() if each.size > limits.SMALL_BACKLOG_BYTES}

    def _room(self) -> dict[str, int]:
        now, large, room = self._clock(), self._large(), {}
        for tenant, backlog in large.items():
            age = now - backlog.records[0][0].time.timestamp()
            limit = backlog.pace * limits.BACKLOG_SECONDS / len(large)
            if age <= limits.BACKLOG_SECONDS and backlog.size <= limit:
                backlog.ceiling = math.inf
            else:
                limit = backlog.ceiling = backlog.size if backlog.ceiling == math.inf else backlog.ceiling
            # Two turns may always wait, so that the stage does not run dry while a sender pauses.
            limit = min(max(limit, 2 * LONE_TURN_BYTES), limits.BACKLOG_BYTES / len(large))
            room[tenant] = int(limit) - backlog.size
        return room

    def _publish(self) -> None:
        with self._lock, contextlib.suppress(UnavailableError):
            if (room := self._room()) or self._published:
                (served, behind), until = self._progress, self._clock() + LAPSES_AFTER
                allowed = Allowances(room=room, until=until, served=served, behind=behind) if room else None
                self._allowances.update(self._name, lambda _: allowed)
                self._published = set(room)


def _tenant_of(record: Message) -> str:
    if record.topic.startswith(f"{PUBLIC}."):
        return record.topic.partition(".")[2]
    found = _TENANT.search(record.value)
    return found[1].decode(errors="replace") if found else "?"
