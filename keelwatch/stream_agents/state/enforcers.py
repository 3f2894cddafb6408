"""Whether an agent's app asks for its status. Only an app that does can be stopped by a quarantine."""

import contextlib
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from pydantic import AwareDatetime

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Agent
from keelwatch.stream_agents.ports.state import Collection, State, Stored
from keelwatch.stream_agents.state.last_seen import LastSeenStore

COLLECTION = "enforcers"
_WRITTEN_EVERY, _REMEMBERED = timedelta(minutes=1), 50_000
_ALONGSIDE = timedelta(minutes=10)


class Enforcer(Stored):
    """When an SDK or a hook last asked about an agent in production, and what it was told."""

    asked: AwareDatetime
    quarantine: str | None = None
    told: AwareDatetime
    """When it first got that answer."""


class Enforcers:
    """Every agent's Enforcer. They are not rebuilt, since an app that runs asks again."""

    def __init__(self, state: State) -> None:
        self.all, self._last_seen = Collection(state, COLLECTION, Enforcer), LastSeenStore(state)
        self._written: dict[Agent, tuple[datetime, str | None]] = {}

    def note(self, told: Mapping[Agent, str | None], now: datetime) -> None:
        """`told` has the id of each agent's quarantine. A write that fails is left to the next question."""
        told = {**told, **{Agent(agent.tenant, ""): None for agent in told}}
        due = {agent.key: (agent, order) for agent, order in told.items() if self._is_news(agent, order, now)}
        with contextlib.suppress(UnavailableError):
            documents = {}
            for key, (revision, before) in self.all.checkout(due).items():
                since = before.told if before and before.quarantine == due[key][1] else now
                documents[key] = revision, Enforcer(asked=now, quarantine=due[key][1], told=since)
            if len(self._written) > _REMEMBERED:
                self._written.clear()
            if self.all.commit(documents):
                self._written |= {agent: (now, order) for agent, order in due.values()}

    def has_any(self, tenant: str, now: datetime) -> bool:
        """Whether an SDK or a hook is at work in this tenant. That is filed under no agent."""
        latest = self.all.get(Agent(tenant, "").key)
        return latest is not None and now - latest.asked < 2 * _WRITTEN_EVERY

    def unenforced(self, agent: Agent, descendants: Iterable[str] = ()) -> list[str]:
        """Those of these agents that nothing is known to stop: nobody asked about them while they last worked.

        One that has never worked, such as a parent that is only a name, counts only if none of them has.
        """
        keys = {Agent(agent.tenant, name).key: name for name in (agent.id, *descendants)}
        asking, seen = self.all.get_many(keys), self._last_seen.all.get_many(keys)
        stopped = {key for key, each in asking.items() if key not in seen or seen[key].last - each.asked < _ALONGSIDE}
        return [name for key, name in keys.items() if key not in stopped and (key in seen or not (seen or asking))]

    def _is_news(self, agent: Agent, order: str | None, now: datetime) -> bool:
        written = self._written.get(agent)
        return written is None or written[1] != order or now - written[0] >= _WRITTEN_EVERY
