"""Accepting new baselines."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from keelwatch.divergence.drift.detector import BASELINE_MAX
from keelwatch.records.base import Agent
from keelwatch.records.findings import BaselineAccepted
from keelwatch.releases.tracker import FIRST_BASELINE
from keelwatch.server.context import Services
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.detectors import progress_of, releases_of
from keelwatch.stream_agents.state.incidents import Incident
from keelwatch.stream_agents.state.scheduled_canaries import ScheduledCanaries
from keelwatch.stream_agents.store import Store


def accept_baselines(
    services: Services, caller: Caller, chosen: Mapping[str, Sequence[str] | None], *, incident: Incident | None = None
) -> list[BaselineAccepted]:
    """For each agent, of the events chosen, or else of its releases' latest. It waits for the effect.

    Those are the incident's release, or else the ones in production that drift, or else all that run there.
    """
    if None in chosen.values():
        services.wait_for_ledger()
    decisions = []
    for agent, resolved in services.store.registry.resolve_all(map(caller.agent, chosen)).items():
        named = chosen[agent.id]
        for about in _latest_events(services.store, agent, incident) if named is None else [{"event_ids": named}]:
            decisions.append(BaselineAccepted.now(agent, kernel=resolved.label, operator=caller.name, **about))
    services.store.log.append(decisions)
    for last in {decision.agent: decision for decision in decisions}.values():
        services.wait_for(partial(_is_applied, services, last), "score")
    for agent in {decision.agent for decision in decisions if not decision.environment}:
        _start_canaries_afresh(services.store, agent, caller.name)
    return decisions


def _start_canaries_afresh(store: Store, agent: Agent, operator: str) -> None:
    """Ends the drift that the scheduled canaries raised, and has them recorded again."""
    raised = _raised_by_canaries(store, agent)
    for incident in store.incidents.of(agent):
        if incident.id == raised and not incident.resolved:
            store.log.append([alert := incident.resolving(f"{operator} accepted a new baseline", operator)])
            store.incidents.take(alert)
    store.probes.scheduled.update(agent.key, lambda _: ScheduledCanaries(accepted=True))


def _raised_by_canaries(store: Store, agent: Agent) -> str | None:
    known = store.probes.scheduled.get(agent.key)
    return known.incident if known else None


def _latest_events(store: Store, agent: Agent, incident: Incident | None) -> Iterator[dict[str, Any]]:
    """For each release, its events since its drift began, or else since its model's."""
    tracker = releases_of(store.state, agent)
    known = {each.id: each for each in tracker.all()} if tracker else {}
    first = next((each.id for each in known.values() if each.baseline == FIRST_BASELINE), None)
    is_own, model = incident and incident.agent_id, incident.model if incident and not incident.agent_id else None
    drifts = [each for each in store.incidents.of(agent) if each.kind == "drift" and not each.resolved]
    # The canaries' drift is of no one release, and only events since they found it are surely the changed agent's.
    raised = _raised_by_canaries(store, agent)
    found = next((each.time for each in drifts if each.id == raised), None)
    drifts = [each for each in drifts if each.id != raised]
    began = {each.release or first: each.began_id for each in reversed(drifts)}
    if incident and is_own and incident.id != raised:
        releases = [incident.release or first]
    else:
        here = [each for each in drifts if not each.environment and model in (None, each.model)]
        running = [r.id for r in known.values() if r.runs and not r.environment and model in (None, r.model)]
        releases = [*dict.fromkeys(each.release or first for each in here)] or [*running] or [first]
    for release in releases:
        environment = known[release].environment if release in known else None
        event_ids = store.history.latest_event_ids(
            agent,
            # Scores from before releases were tracked name none.
            releases=[release or "", *[""] * (release == first)],
            since_id=began.get(release),
            since=incident.began if incident and not is_own and release not in began else found,
            last=BASELINE_MAX,
            environment=environment,
        )
        yield {"release": release, "environment": environment, "event_ids": event_ids}


def _is_applied(services: Services, decision: BaselineAccepted) -> bool:
    progress = progress_of(services.store.state, decision.agent)
    return progress is not None and progress.baseline_id == decision.id
