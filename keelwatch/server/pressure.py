"""Tells senders to wait: all of them if the log is down or the stages have stopped, and a tenant that is far ahead."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fastapi import HTTPException

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.records.base import Record
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.state.allowances import allowances

LOOK_EVERY = 1.0
RETRY_AFTER = 2
_LOOK_AT_TENANTS_EVERY = 0.2
_HEADER_BYTES = 600


def slow_down(reason: str) -> HTTPException:
    detail = f"{reason}; nothing was stored, so send it again later"
    return HTTPException(429, detail, {"Retry-After": str(RETRY_AFTER)})


class Pressure:
    """Whether the log is up and the stages keep pace. One request a second finds out, and the others take its word."""

    def __init__(self, backlog: Callable[[], int], clock: Callable[[], float] = time.monotonic) -> None:
        self._backlog, self._clock = backlog, clock
        self._looking = threading.Lock()
        self._due = 0.0
        self._waiting = 0
        self._outage: str | None = None

    def check(self, *, exempt: bool = False) -> None:
        """A sender that is `exempt` is not held back for the backlog."""
        if self._clock() >= self._due and self._looking.acquire(blocking=False):
            try:
                self._waiting, self._outage = self._backlog(), None
            except UnavailableError as error:
                self._outage = str(error)
            finally:
                self._due = self._clock() + LOOK_EVERY
                self._looking.release()
        if self._outage:
            raise UnavailableError(self._outage)
        if self._waiting > limits.BEHIND_MESSAGES and not exempt:
            raise slow_down(f"the stages are {self._waiting:,} messages behind")

    def failed(self, error: UnavailableError) -> None:
        self._outage, self._due = str(error), self._clock() + LOOK_EVERY


class _Allowed(NamedTuple):
    revision: str
    until: float
    room: Counter[str]
    """Less what this server has taken since."""


class TenantLimits:
    """Holds each tenant to the room that the stages say it has. Without word from them, no tenant has a limit."""

    def __init__(self, state: State, clock: Callable[[], float] = time.time) -> None:
        self._stored, self._clock = allowances(state), clock
        self._looking, self._spending = threading.Lock(), threading.Lock()
        self._looked_at = 0.0
        self._allowed: dict[str, _Allowed] = {}

    def check(self, tenant: str, grace: int = 0) -> None:
        if any(room[tenant] + grace <= 0 for room in self._rooms() if tenant in room):
            raise slow_down("this tenant has too many events waiting for the stages")

    def is_behind_others(self, tenant: str) -> bool:
        """Whether the stages are at work on a backlog in which it has no part to speak of."""
        return bool(rooms := self._rooms()) and not any(tenant in room for room in rooms)

    def spend(self, tenant: str, records: Iterable[Record]) -> None:
        if rooms := [each.room for each in self._allowed.values() if tenant in each.room]:
            texts = (record.text for record in records if record.text)
            size = sum(_HEADER_BYTES + len(text.request) + len(text.response) + len(text.details) for text in texts)
            with self._spending:
                for room in rooms:
                    room[tenant] -= size

    def _rooms(self) -> list[Counter[str]]:
        now = self._clock()
        if abs(now - self._looked_at) >= _LOOK_AT_TENANTS_EVERY and self._looking.acquire(blocking=False):
            try:
                # Events are taken while the live state is away.
                with contextlib.suppress(UnavailableError):
                    self._look(now)
            finally:
                self._looked_at = self._clock()
                self._looking.release()
        return [each.room for each in self._allowed.values() if each.until > now]

    def _look(self, now: float) -> None:
        allowed, lapsed = {}, {}
        for name, (revision, found) in self._stored.checkout(self._stored.names()).items():
            if found and found.until <= now:
                lapsed[name] = (revision, None)
            elif found:
                known = self._allowed.get(name)
                is_known = known and known.revision == revision
                allowed[name] = known if known and is_known else _Allowed(revision, found.until, Counter(found.room))
        self._allowed = allowed
        if lapsed:
            self._stored.commit(lapsed)
