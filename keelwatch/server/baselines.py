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
    return decisions


def _latest_events(store: Store, agent: Agent, incident: Incident | None) -> Iterator[dict[str, Any]]:
    """For each release, its events since its drift began, or else since its model's."""
    tracker = releases_of(store.state, agent)
    known = {each.id: each for each in tracker.all()} if tracker else {}
    first = next((each.id for each in known.values() if each.baseline == FIRST_BASELINE), None)
    is_own, model = incident and incident.agent_id, incident.model if incident and not incident.agent_id else None
    drifts = [each for each in store.incidents.of(agent) if each.kind == "drift" and not each.resolved]
    began = {each.release or first: each.began_id for each in reversed(drifts)}
    if incident and is_own:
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
            since=incident.began if incident and not is_own and release not in began else None,
            last=BASELINE_MAX,
            environment=environment,
        )
        yield {"release": release, "environment": environment, "event_ids": event_ids}


def _is_applied(services: Services, decision: BaselineAccepted) -> bool:
    progress = progress_of(services.store.state, decision.agent)
    return progress is not None and progress.baseline_id == decision.id
