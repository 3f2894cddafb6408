"""Lets tenants take turns in a stage, so that one's backlog does not stand before another's events.

A tenant's records keep their order, and the log is acknowledged only up to the first message that is not finished.
A crash therefore repeats work, as it does with any batch.
"""

import contextlib
import math
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.stream_agents.ports.log import SLOTS, Log, Message
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.stage import Stage, run_batch
from keelwatch.stream_agents.state.allowances import Allowances, allowances
from keelwatch.stream_agents.topology import PUBLIC

READ_AHEAD_BYTES = 96 * limits.MIB
"""More than the API lets wait, so that the stage sees a newcomer behind all of that."""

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


class Turns:
    """The records that one stage has read and not finished, by tenant. It is for that stage's thread alone."""

    def __init__(self, stage: Stage, log: Log, state: State, clock: Callable[[], float] = time.time) -> None:
        self._stage, self._log, self._clock = stage, log, clock
        self._allowances, self._name = allowances(state), f"{stage.name}-{secrets.token_hex(6)}"
        self._is_published = False
        self._backlogs: dict[str, _Backlog] = {}
        """In the order of their turns."""
        self._unfinished: deque[_Unfinished] = deque()
        self._size = 0
        self._served = self._latest = ""
        self._shared_until = self._excused_until = 0.0

    def __bool__(self) -> bool:
        return bool(self._backlogs)

    @property
    def is_full(self) -> bool:
        return self._size >= READ_AHEAD_BYTES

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
        for _, packed in groupby(records, key=lambda record: (record.chain, record.offset // SLOTS)):
            of_message = list(packed)
            if not self._backlogs:
                self._excuse(now - of_message[0].time.timestamp())
            self._unfinished.append(message := _Unfinished(of_message[-1]._replace(value=b""), len(of_message)))
            for record in of_message:
                if (tenant := _tenant_of(record)) not in self._backlogs:
                    self._backlogs[tenant] = _Backlog()
                self._backlogs[tenant].records.append((record, message))
                self._backlogs[tenant].size += len(record.value)
                self._size += len(record.value)
                if self._latest and tenant != self._latest:
                    self._shared_until = now + LONE_AFTER
                self._latest = tenant

    def run(self, interrupted: Callable[[float], bool]) -> tuple[list[Message], list[Message]] | None:
        """Has the stage do one turn. Returns its records, and the messages that may be acknowledged now.

        None if it was given up. After that or an error, `clear` and read again from what is acknowledged.
        """
        self._publish()
        turn, began, waited = self._next_turn(), self._clock(), 0.0

        def waiting(seconds: float) -> bool:
            nonlocal waited
            if (waited := waited + seconds) > OUTAGE_SECONDS:
                self._excuse(max(self._clock() - began, waited))
                self._publish()
            return interrupted(seconds)

        batch = [record for record, _ in turn]
        if not run_batch(self._stage, batch, self._log, waiting):
            return None
        if (backlog := self._backlogs.get(self._served)) and (seconds := self._clock() - began - waited) > 0:
            backlog.pace = max(sum(len(record.value) for record in batch), 1) / seconds
        for _, message in turn:
            message.left -= 1
        finished = []
        while self._unfinished and not self._unfinished[0].left:
            finished.append(self._unfinished.popleft().last)
        if not self._backlogs:
            self._publish()
        return batch, finished

    def clear(self) -> None:
        self._backlogs.clear()
        self._unfinished.clear()
        self._size = 0
        self._publish()

    def _next_turn(self) -> list[tuple[Message, _Unfinished]]:
        """The start of one tenant's backlog, or as many whole ones as fit."""
        # Only now does it go to the back, behind those that came during its turn.
        if self._served in self._backlogs:
            self._backlogs[self._served] = self._backlogs.pop(self._served)
        is_shared = len(self._backlogs) > 1 or self._clock() < self._shared_until
        room, turn = SHARED_TURN_BYTES if is_shared else LONE_TURN_BYTES, list[tuple[Message, _Unfinished]]()
        for tenant, backlog in list(self._backlogs.items()):
            if turn and (backlog.size > room or len(turn) + len(backlog.records) > self._stage.batch_size):
                break
            size = 0
            while backlog.records and len(turn) < self._stage.batch_size:
                following = len(backlog.records[0][0].value)
                if turn and size + following > room:
                    break
                turn.append(backlog.records.popleft())
                size += following
            room, self._size, self._served = room - size, self._size - size, tenant
            backlog.size, backlog.ceiling = backlog.size - size, backlog.ceiling - size / 2
            if backlog.records:
                break
            del self._backlogs[tenant]
        return turn

    def _excuse(self, held_up: float) -> None:
        """At half load, catching up takes as long as the outage did. It is given twice that."""
        if held_up > OUTAGE_SECONDS:
            self._excused_until = max(self._excused_until, self._clock() + min(2 * held_up, _LONGEST_EXCUSE))

    def _room(self) -> dict[str, int]:
        if (now := self._clock()) < self._excused_until:
            return {}
        large = {tenant: each for tenant, each in self._backlogs.items() if each.size > limits.SMALL_BACKLOG_BYTES}
        room = {}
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
        if (room := self._room()) or self._is_published:
            allowed = Allowances(room=room, until=self._clock() + LAPSES_AFTER) if room else None
            with contextlib.suppress(UnavailableError):
                self._allowances.update(self._name, lambda _: allowed)
                self._is_published = bool(room)


def _tenant_of(record: Message) -> str:
    if record.topic.startswith(f"{PUBLIC}."):
        return record.topic.partition(".")[2]
    found = _TENANT.search(record.value)
    return found[1].decode(errors="replace") if found else "?"
