"""A circuit breaker for a service that we call. It lives in the live state, so all workers share it."""

from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic import AwareDatetime

from keelwatch.backoff import Backoff
from keelwatch.records.base import FLEET, Agent, derive_id
from keelwatch.records.findings import Alert
from keelwatch.settings import BreakerSettings
from keelwatch.stream_agents.ports.log import Log
from keelwatch.stream_agents.ports.state import Collection, State, Stored
from keelwatch.stream_agents.state.slow_calls import SlowCalls

COLLECTION = "breakers"
_MOST_PAUSES = 16
_UNTRIED = timedelta(seconds=3)
"""Work that waits for a service tries it within this long of a pause's end."""


class BreakerState(Stored):
    """A service's run of failures. It is absent while the service is well."""

    since: AwareDatetime
    failures: int = 0
    open_until: AwareDatetime | None = None
    announced: bool = False
    cause: str | None = None
    """Of the latest failure."""
    announced_cause: str | None = None
    try_after: AwareDatetime | None = None
    """The end of the pause after the latest failure, also while the breaker is closed."""

    @property
    def needs_check(self) -> bool:
        """Whether no work has come to try the service, so that only a check can show that it is back."""
        return datetime.now(UTC) > (self.open_until or self.try_after or self.since) + _UNTRIED


class Breaker:
    """One service's circuit breaker. While it is open, calls wait and an outage is an incident."""

    def __init__(self, log: Log, state: State, settings: BreakerSettings, agent: Agent, service: str) -> None:
        self._log, self._settings = log, settings
        self._states = Collection(state, COLLECTION, BreakerState)
        self._agent, self._service = agent, service

    @property
    def state(self) -> BreakerState | None:
        return self._states.get(self._agent.key)

    @property
    def is_open(self) -> bool:
        current = self.state
        return bool(current and current.open_until)

    def admit(self) -> float:
        """0 if a call may go, or else the seconds to wait. After a pause one caller alone may try."""
        revision, current = self._states.checkout([self._agent.key])[self._agent.key]
        if current is None or current.open_until is None:
            return 0
        now = datetime.now(UTC)
        if now < current.open_until:
            return (current.open_until - now).total_seconds()
        current.open_until = now + self._pause(current)
        return 0 if self._states.commit({self._agent.key: (revision, current)}) else self._settings.pause

    def failed(self, cause: str, *, at_once: bool = False) -> None:
        """Counts a failure. `at_once` opens the breaker without waiting for more."""
        now = datetime.now(UTC)

        def count(found: BreakerState | None) -> BreakerState:
            current = found or BreakerState(since=now)
            current.failures = max(current.failures + 1, self._settings.failures if at_once else 0)
            current.cause, current.try_after = cause, now + self._pause(current)
            if current.failures >= self._settings.failures or current.open_until:
                current.open_until = current.try_after
            return current

        current = self._states.update(self._agent.key, count)
        if current and current.open_until and current.announced_cause != cause:
            state = "updated" if current.announced else "opened"
            self._announce(current, state, f"{self._service} is down, and its tasks wait: {cause}")
            said = {"announced": True, "announced_cause": cause}
            self._states.update(self._agent.key, lambda found: found and found.model_copy(update=said))

    def close(self, why: str = "answers again") -> None:
        if current := self.state:
            if current.open_until:
                self._announce(current, "resolved", f"{self._service} {why}")
            self._states.update(self._agent.key, lambda _: None)

    def _pause(self, current: BreakerState) -> timedelta:
        backoff = Backoff(self._settings.pause, _MOST_PAUSES * self._settings.pause)
        return timedelta(seconds=backoff.after(current.failures - self._settings.failures + 1))

    def _announce(self, current: BreakerState, state: str, summary: str) -> None:
        incident = derive_id("outage", self._agent.key, current.since.isoformat())
        fields = {"alert": "outage", "state": state, "incident": incident, "began": current.since}
        alert_id = derive_id(incident, state, *([str(current.try_after)] if state == "updated" else []))
        self._log.append([Alert.now(self._agent, id=alert_id, summary=summary, **fields)])


class Breakers:
    """A deployment's circuit breakers: the judge's, and one for each agent's probe target."""

    def __init__(self, log: Log, state: State, settings: BreakerSettings) -> None:
        self._breaker = partial(Breaker, log, state, settings)
        self._states = Collection(state, COLLECTION, BreakerState)
        self.judge, self.slow_calls = self._breaker(FLEET, "the judge"), SlowCalls(state)

    def failing(self) -> dict[Agent, BreakerState]:
        """Each service whose last call failed. The judge is under FLEET."""
        return {Agent.from_key(key): each for key, each in self._states.all().items()}

    def target(self, agent: Agent) -> Breaker:
        return self._breaker(agent, "the agent's probe target")
