"""Requests with events that were refused whole. Most never reach the ledger, and their senders seldom say so."""

import contextlib
import re
import threading
from collections.abc import Iterable

from pydantic import AwareDatetime

from keelwatch.errors import UnavailableError
from keelwatch.queries.rejected import NUMBER
from keelwatch.records.base import Model
from keelwatch.stream_agents.ports.state import Collection, State, Stored

KEPT, KEPT_OF_A_KEY = 200, 20
"""How many groups a tenant has at most, and how many of those one key has."""


class RefusedGroup(Model):
    """The requests of one key to one route that were refused for one cause. It holds nothing of their bodies."""

    key: str
    """The key's name."""
    route: str
    status: int
    reason: str
    count: int
    first: AwareDatetime
    last: AwareDatetime


class _Groups(Stored):
    groups: list[RefusedGroup]


class RefusedRequests:
    """Each tenant's latest RefusedGroups. They are counted in memory, so a flood costs one write at a time."""

    def __init__(self, state: State) -> None:
        self._stored = Collection(state, "refused_requests", _Groups)
        self._unsaved: dict[str, list[RefusedGroup]] = {}
        self._counting, self._saving = threading.Lock(), threading.Lock()

    def note(self, tenant: str, *groups: RefusedGroup) -> None:
        """It waits for no service. `save` stores it."""
        with self._counting:
            self._unsaved[tenant] = _merged([*self._unsaved.get(tenant, ()), *groups])

    def save(self) -> None:
        """Leaves it to a thread that is saving already, and after an outage to the next save or read."""
        with contextlib.suppress(UnavailableError):
            while self._unsaved and self._saving.acquire(blocking=False):
                try:
                    self._write(next(iter(self._unsaved.copy()), ""))
                finally:
                    self._saving.release()

    def of(self, tenant: str) -> list[RefusedGroup]:
        """The latest first."""
        with self._saving:
            self._write(tenant)
        self.save()
        return stored.groups if (stored := self._stored.get(tenant)) else []

    def _write(self, tenant: str) -> None:
        with self._counting:
            new = self._unsaved.pop(tenant, [])
        try:
            if new:
                self._stored.update(tenant, lambda old: _Groups(groups=_merged([*(old.groups if old else ()), *new])))
        except UnavailableError:
            self.note(tenant, *new)
            raise


def _merged(groups: Iterable[RefusedGroup]) -> list[RefusedGroup]:
    """The latest first, within the limits."""
    by_key: dict[str, dict[tuple[str, int, str], RefusedGroup]] = {}
    for group in sorted(groups, key=lambda group: group.last, reverse=True):
        own, cause = by_key.setdefault(group.key, {}), (group.route, group.status, re.sub(NUMBER, "", group.reason))
        if later := own.get(cause):
            both = {"count": later.count + group.count, "first": min(later.first, group.first)}
            own[cause] = later.model_copy(update=both)
        elif len(own) < KEPT_OF_A_KEY:
            own[cause] = group
    kept = (group for own in by_key.values() for group in own.values())
    return sorted(kept, key=lambda group: group.last, reverse=True)[:KEPT]
