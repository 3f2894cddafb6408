"""The calls to the judge that have waited long. One that hangs takes minutes to fail, and must show before then."""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic import AwareDatetime

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Model
from keelwatch.stream_agents.ports.state import Collection, State, Stored

SLOW = timedelta(seconds=10)
"""A service that has not answered for this long no longer shows as well."""

_NAME = "judge"


class SlowCall(Model):
    """A call that waits for its answer."""

    since: AwareDatetime
    until: AwareDatetime
    """Its worker keeps putting this off, so the call of one that died is forgotten."""


class SlowCallList(Stored):
    """Every worker's slow calls."""

    calls: dict[str, SlowCall]


class SlowCalls:
    """Notes slow calls in the live state, where the server sees those of every worker. A quick one writes nothing."""

    def __init__(self, state: State) -> None:
        self._lists = Collection(state, "slow_calls", SlowCallList)

    def oldest(self) -> datetime | None:
        return min((call.since for call in _alive(self._lists.get(_NAME)).values()), default=None)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        over = threading.Event()
        threading.Thread(target=self._watch, args=(datetime.now(UTC), over), daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _watch(self, since: datetime, over: threading.Event) -> None:
        name, is_noted = secrets.token_hex(8), False
        while not over.wait(SLOW.total_seconds()):
            is_noted = True
            self._note(name, SlowCall(since=since, until=datetime.now(UTC) + 2 * SLOW))
        if is_noted:
            self._note(name, None)

    def _note(self, name: str, call: SlowCall | None) -> None:
        with contextlib.suppress(UnavailableError):
            self._lists.update(_NAME, partial(_with, name, call))


def _alive(found: SlowCallList | None) -> dict[str, SlowCall]:
    return {name: call for name, call in found.calls.items() if datetime.now(UTC) < call.until} if found else {}


def _with(name: str, call: SlowCall | None, found: SlowCallList | None) -> SlowCallList | None:
    calls = {key: each for key, each in {**_alive(found), name: call}.items() if each}
    return SlowCallList(calls=calls) if calls else None
