"""Incidents that no event announces: a stalled pipeline, a dead receiver, an agent gone silent, an unused model.

It runs in the server and changes incidents directly, since the stages may be the very thing that has stopped.
"""

import contextlib
import functools
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from keelwatch.errors import UnavailableError
from keelwatch.operations.outages import outage_alerts
from keelwatch.records.base import FLEET, Agent, derive_id
from keelwatch.records.findings import Alert, AlertKind
from keelwatch.stream_agents.state.hijacks import LAPSES_AFTER
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import RECOVERED
from keelwatch.stream_agents.state.last_seen import HEARTBEAT, LastSeen
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.topology import STAGES, stages_of

EVERY = 10.0


class Watchdog:
    """The periodic check for stalled stages, outages, silent agents and unused models. Each call is one round."""

    def __init__(self, store: Store, clock: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self._store, self._clock = store, clock
        self._incidents, self._last_seen, self._registry = store.incidents, store.last_seen, store.registry
        # The judge waits by design while its circuit breaker is open, and that is an incident of its own.
        self._stages = [stage for stage in stages_of(cluster=bool(store.settings.kafka)) if stage != "judge"]
        self._listening_since = self._reachable_at = clock()
        self._waiting: dict[tuple[str, str], tuple[int, datetime]] = {}
        self._expected = store.last_seen.all.shortlist(self._allowed_pause)
        self._unsealed: list[Alert] = []

    def __call__(self) -> None:
        now = self._clock()
        current = [incident for incident in self._incidents.all() if not incident.resolved]
        stalls = [incident for incident in current if incident.kind == "stalled"]
        if stall := self._stall(now):
            # While nothing gets through, no agent can be heard.
            self._listening_since = now
            if not stalls:
                self._open(FLEET, "stalled", *stall)
        else:
            for incident in stalls:
                self._raise(incident.resolving("the pipeline moves again"))
            self._listen(now, current)
        self._end_waits_for_the_retired(current)
        for incident in current:
            if incident.kind == "model_drift" and not self._last_seen.any_on(incident.tenant, incident.model or ""):
                self._raise(incident.resolving(f"no agent runs on {incident.model} any more"))
            elif incident.has_outlived_its_parts(current):
                # Two workers that end its last parts at once each see the other's as open.
                self._raise(incident.resolving(RECOVERED))
            elif _has_lapsed(incident, now):
                # Its parts go with it, or each would notify in its turn.
                for each in (*self._incidents.open_parts(incident), incident):
                    if not each.acknowledged_by:
                        self._raise(each.resolving(f"nothing confirmed it within {LAPSES_AFTER.days} days"))
        for alert in outage_alerts(self._store, current, now):
            self._raise(alert)
        self._incidents.prune(now)
        with contextlib.suppress(UnavailableError):
            self._store.log.append(self._unsealed)
            self._unsealed = []

    def _stall(self, now: datetime) -> tuple[datetime, str] | None:
        log, timeout = self._store.log, timedelta(seconds=self._store.settings.stalled_after)
        waiting = {}
        try:
            ends = functools.cache(log.ends)
            for stage in self._stages:
                for topic in STAGES[stage].reads:
                    for chain, unread in log.acknowledged(stage, topic).items():
                        if unread < ends(topic).get(chain, 0):
                            before = self._waiting.get((stage, chain))
                            waiting[stage, chain] = before if before and before[0] == unread else (unread, now)
        except UnavailableError:
            since = self._reachable_at
            return (since, "the log cannot be reached") if now - since > timeout else None
        self._waiting, self._reachable_at = waiting, now
        stuck = {stage: since for (stage, _), (_, since) in waiting.items() if now - since > timeout}
        return (min(stuck.values()), f"work waits and nothing moves in: {', '.join(stuck)}") if stuck else None

    def _listen(self, now: datetime, current: list[Incident]) -> None:
        silent = {incident.agent.key: incident for incident in current if incident.kind == "silent"}
        heard = self._last_seen.all.current() if silent else {}
        for key, incident in silent.items():
            if key in heard and heard[key].last > (incident.began or incident.opened):
                self._raise(incident.resolving("the agent reports again"))
        overdue = {
            Agent.from_key(key): seen
            for key, seen in self._expected.current().items()
            if key not in silent and (allowed := self._allowed_pause(key, seen))
            if now - max(seen.last, self._listening_since) > allowed
        }
        for agent, resolved in self._registry.resolve_all(overdue).items():
            if not (resolved.quarantine or resolved.status.retired):
                last = overdue[agent].last
                self._open(agent, "silent", last, f"no event since {last:%Y-%m-%d %H:%M} UTC")
                # An operator may resolve it, and it must not open again.
                self._last_seen.all.update(agent.key, lambda found: found and found.model_copy(update={"missed": True}))

    def _allowed_pause(self, key: str, seen: LastSeen) -> timedelta | None:
        """None for an agent that cannot be missed, or has been."""
        if seen.missed:
            return None
        chosen = self._registry.profile(Agent.from_key(key)).settings.silent_after
        return seen.allowed_pause() if chosen is None else timedelta(seconds=chosen) + HEARTBEAT * bool(chosen)

    def _end_waits_for_the_retired(self, current: list[Incident]) -> None:
        """Only the incidents that a later event would end. What an agent did wrong stays open for a person."""
        waiting = [incident for incident in current if incident.kind in ("silent", "provider_outage")]
        statuses = self._registry.short_statuses.current() if waiting else {}
        for incident in waiting:
            if (status := statuses.get(incident.agent.key)) and (retired := status.retired):
                self._raise(incident.resolving(f"{retired.operator} retired the agent", retired.operator))

    def _open(self, agent: Agent, kind: AlertKind, since: datetime, summary: str) -> None:
        incident = derive_id("incident", kind, agent.key, since.isoformat())
        fields = {"alert": kind, "state": "opened", "incident": incident, "began": since, "summary": summary}
        self._raise(Alert.now(agent, id=derive_id(incident, "opened"), **fields))

    def _raise(self, alert: Alert) -> None:
        if self._incidents.take(alert):
            self._unsealed.append(alert)


def _has_lapsed(incident: Incident, now: datetime) -> bool:
    is_a_warning = (incident.kind, incident.severity) == ("hijacked", "warning")
    return is_a_warning and now - incident.opened > LAPSES_AFTER
