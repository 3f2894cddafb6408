"""Finds the calls that an agent began although it was quarantined."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from keelwatch.records.ages import EARLIEST, happened
from keelwatch.records.backfill import is_replayed
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.decisions import QuarantineBreach
from keelwatch.stream_agents.state.agents import AgentRegistry, ResolvedAgent
from keelwatch.stream_agents.state.incidents import Incidents
from keelwatch.stream_agents.state.last_seen import LastSeenStore, lead_of
from keelwatch.stream_agents.state.orders import ActiveQuarantine
from keelwatch.stream_agents.state.probe_queue import ProbeQueue

_TO_HEAR = timedelta(seconds=5)
"""Each process of an app asks for itself, so some hear of a quarantine later than the first."""
_USUAL, _USUAL_LONGEST = timedelta(seconds=5), timedelta(seconds=60)
"""For a call whose duration is not reported."""
_UNSEEN_SKEW = timedelta(seconds=10)
"""A clock may be this far ahead, and its events still arrive after their own time."""
_ON_ITS_WAY, _AT_ONCE, _RIGHT_ENOUGH = timedelta(seconds=10), timedelta(seconds=2), timedelta(seconds=1)


class _Start(NamedTuple):
    """When a call began, by Keelwatch's clock."""

    earliest: datetime
    likely: datetime

    @classmethod
    def of(cls, event: Interaction, ahead: timedelta) -> Self:
        """Only a span's time is surely its start. Any other may be the call's end."""
        lasted = _duration(event)
        time = happened(event.time - ahead if event.time >= EARLIEST else event.time, event.received)
        if lasted is None:
            likely = time - _USUAL
        else:
            likely = min(time, event.received - lasted) if event.source == "otlp" else time - lasted
        # A wrong clock is put right by when events arrive, and they were some time on their way.
        if ahead or abs(event.time - time) > _RIGHT_ENOUGH:
            likely -= _ON_ITS_WAY
        return cls(likely - (_USUAL_LONGEST if lasted is None else _UNSEEN_SKEW), likely)


class BreachFinder:
    """Holds an agent's live calls in production against the quarantine that binds it, its own or an ancestor's."""

    def __init__(
        self, registry: AgentRegistry, incidents: Incidents, last_seen: LastSeenStore, probes: ProbeQueue
    ) -> None:
        self._registry, self._incidents, self._last_seen, self._probes = registry, incidents, last_seen, probes

    def find(self, records: Sequence[Record], agents: Mapping[Agent, ResolvedAgent]) -> Iterator[QuarantineBreach]:
        events = [each for each in records if isinstance(each, Interaction) and _is_work(each)]
        # A sub-agent's first events come before its status has its parent.
        named = {e.agent: e.parent_id for e in events if e.parent_id and e.parent_id not in agents[e.agent].parents}
        agents = {**agents, **(self._registry.resolve_all(named, named) if named else {})}
        by_agent = defaultdict(list)
        for event in events:
            if agents[event.agent].quarantine:
                by_agent[event.agent].append(event)
        for agent, own in by_agent.items():
            if (order := agents[agent].quarantine) and not self._is_reported(agent, order):
                line = {Agent(agent.tenant, name) for name in (agent.id, order.agent_id, *agents[agent].parents)}
                yield from self._breach(agent, order, own, self._probed_until(line), self._clock_ahead(line, own))

    def _clock_ahead(self, line: Iterable[Agent], events: Sequence[Interaction]) -> timedelta:
        """A new sub-agent has not yet shown its clock, which is most likely its parent's."""
        spans = (each for each in events if each.source == "otlp")
        # No span ends after its arrival. Its start alone would hide as much of a lead as it lasted.
        of_spans = lead_of(each.time - each.received + (_duration(each) or timedelta()) for each in spans)
        return max(of_spans, *(self._last_seen.clock_ahead(agent, events) for agent in line))

    def _probed_until(self, line: Iterable[Agent]) -> datetime:
        """A probe through an endpoint sets an agent and its sub-agents to work, in words that may not show it."""
        ends = [EARLIEST]
        for agent in line:
            if self._registry.profile(agent).settings.endpoint:
                work = self._probes.work.get(agent.key)
                ends.append(datetime.now(UTC) if work and work.run else self._probes.past(agent).last_asked or EARLIEST)
        return max(ends)

    def _is_reported(self, agent: Agent, order: ActiveQuarantine) -> bool:
        known = self._incidents.by_agent.get(Agent(agent.tenant, order.agent_id).key)
        incident = QuarantineBreach.incident_of(order.id)
        return known is not None and (incident in known.incidents or bool(known.open("quarantine_ignored")))

    def _breach(
        self, agent: Agent, order: ActiveQuarantine, events: list[Interaction], probed: datetime, ahead: timedelta
    ) -> Iterator[QuarantineBreach]:
        """One call of an app that asks for its status is not enough: a new process may go by what it knew before."""
        enforcer, since = self._registry.enforcers.all.get(agent.key), order.time
        if is_enforced := not self._registry.enforcers.unenforced(agent):
            if enforcer and enforcer.quarantine == order.id:
                since = enforcer.told
            else:
                # An app that was cut off may send its spool before it hears of the order, and stops.
                events = [e for e in events if e.source == "otlp" or e.received - e.time + ahead < _AT_ONCE]
            since += _TO_HEAR
        since = max(since, probed)
        starts = [(event, _Start.of(event, ahead)) for event in events]
        if likely := [event for event, start in starts if start.likely > since]:
            first = likely[0]
            yield QuarantineBreach.caused_by(
                first,
                id=derive_id("breach", agent.key, first.id),
                agent_id=order.agent_id,
                time=first.received,
                event_id=first.id if agent.id == order.agent_id else None,
                quarantine=order.id,
                ordered=order.time,
                worker=agent.id,
                event_ids=tuple(event.id for event in likely[: QuarantineBreach.ENOUGH]),
                is_sure=not is_enforced and any(start.earliest > since for _, start in starts),
                is_enforced=is_enforced,
            )


def _duration(event: Interaction) -> timedelta | None:
    assert event.text
    seconds = (event.text.detail("tool_use" if event.tool_status else "metadata") or {}).get("seconds")
    return timedelta(seconds=seconds) if isinstance(seconds, int | float) and 0 <= seconds < 10**7 else None


def _is_work(event: Interaction) -> bool:
    """A call that was refused or blocked shows that the stop works, and a tracer reports it as one that failed."""
    if event.purpose != "live" or event.environment or is_replayed(event):
        return False
    if event.tool_status:
        return event.tool_status == "validated"
    return event.has_response or bool(event.tools)
