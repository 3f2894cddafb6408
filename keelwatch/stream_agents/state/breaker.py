"""A circuit breaker for a service that we call. It lives in the live state, so all workers share it."""

from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic import AwareDatetime

from keelwatch.backoff import Backoff
from keelwatch.records.base import FLEET, Agent, derive_id
from keelwatch.records.findings import Alert
from keelwatch.settings import BreakerSettings
from keelwatch.stream_agents.runtime.log import Log
from keelwatch.stream_agents.runtime.state import Collection, State, Stored

_MOST_PAUSES = 16


class BreakerState(Stored):
    """Absent while the service is well."""

    since: AwareDatetime
    failures: int = 0
    open_until: AwareDatetime | None = None
    announced: bool = False


class Breaker:
    def __init__(self, log: Log, state: State, settings: BreakerSettings, agent: Agent, service: str) -> None:
        self._log, self._settings = log, settings
        self._troubles = Collection(state, "breakers", BreakerState)
        self._agent, self._service = agent, service

    @property
    def is_open(self) -> bool:
        trouble = self._troubles.get(self._agent.key)
        return bool(trouble and trouble.open_until)

    def admit(self) -> float:
        """0 if a call may go, or else the seconds to wait. After a pause one caller alone may try."""
        revision, trouble = self._troubles.checkout([self._agent.key])[self._agent.key]
        if trouble is None or trouble.open_until is None:
            return 0
        now = datetime.now(UTC)
        if now < trouble.open_until:
            return (trouble.open_until - now).total_seconds()
        trouble.open_until = now + self._pause(trouble)
        return 0 if self._troubles.commit({self._agent.key: (revision, trouble)}) else self._settings.pause

    def failed(self, cause: str, *, at_once: bool = False) -> None:
        """Counts a failure. `at_once` opens the breaker without waiting for more."""
        now = datetime.now(UTC)

        def count(found: BreakerState | None) -> BreakerState:
            trouble = found or BreakerState(since=now)
            trouble.failures = max(trouble.failures + 1, self._settings.failures if at_once else 0)
            if trouble.failures >= self._settings.failures:
                trouble.open_until = now + self._pause(trouble)
            return trouble

        trouble = self._troubles.update(self._agent.key, count)
        if trouble and trouble.open_until and not trouble.announced:
            self._announce(trouble, "opened", f"{self._service} is down, and its tasks wait: {cause}")
            self._troubles.update(self._agent.key, lambda t: t and t.model_copy(update={"announced": True}))

    def close(self, why: str = "answers again") -> None:
        if trouble := self._troubles.get(self._agent.key):
            if trouble.open_until:
                self._announce(trouble, "resolved", f"{self._service} {why}")
            self._troubles.update(self._agent.key, lambda _: None)

    def _pause(self, trouble: BreakerState) -> timedelta:
        backoff = Backoff(self._settings.pause, _MOST_PAUSES * self._settings.pause)
        return timedelta(seconds=backoff.after(trouble.failures - self._settings.failures + 1))

    def _announce(self, trouble: BreakerState, state: str, summary: str) -> None:
        incident = derive_id("outage", self._agent.key, trouble.since.isoformat())
        fields = {"alert": "outage", "state": state, "incident": incident, "began": trouble.since}
        self._log.append([Alert.now(self._agent, id=derive_id(incident, state), summary=summary, **fields)])


class Breakers:
    """A deployment's circuit breakers: the judge's, and one for each agent's probe target."""

    def __init__(self, log: Log, state: State, settings: BreakerSettings) -> None:
        self._breaker = partial(Breaker, log, state, settings)
        self.judge = self._breaker(FLEET, "the judge")

    def target(self, agent: Agent) -> Breaker:
        return self._breaker(agent, "the agent's probe target")
