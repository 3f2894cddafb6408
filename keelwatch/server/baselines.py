"""Accepting new baselines."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from keelwatch.divergence.drift.detector import BASELINE_MAX
from keelwatch.records.base import Agent
from keelwatch.records.decisions import MOST_LISTED
from keelwatch.records.findings import Alert, BaselineAccepted
from keelwatch.records.state_marks import stale
from keelwatch.releases.tracker import FIRST_BASELINE
from keelwatch.server.context import APPLIED_WITHIN, Services
from keelwatch.server.incident_actions import take
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.detectors import ScoringProgress, progress_of, releases_of, standing_of
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.scheduled_canaries import ScheduledCanaries
from keelwatch.stream_agents.store import Store

_CHANGES = ("drift", "traffic_shift")


def accept_baselines(
    services: Services,
    caller: Caller,
    chosen: Mapping[str, Sequence[str] | None],
    *,
    incident: Incident | None = None,
    check: Callable[[], None] | None = None,
) -> list[BaselineAccepted]:
    """For each agent, of the events chosen, or else of its releases' latest. It waits for the effect.

    Those are the incident's release, or else the ones in production that have changed, or else all that run there.
    `check` raises if the operator saw another state. With it, an agent that changes after the check keeps its baseline.
    """
    store, agents = services.store, [*map(caller.agent, chosen)]
    if None in chosen.values():
        services.wait_for_ledger()
    # Read first: what the check then finds is no older, and the score stage refuses anything newer.
    standings = {agent: standing_of(store.state, agent) for agent in agents} if check else {}
    if check:
        services.wait_for_incidents()
        check()
    shared = [each for each in store.incidents.all(caller.tenant) if each.kind == "model_drift" and not each.resolved]
    decisions = []
    for agent, resolved in store.registry.resolve_all(agents).items():
        named, seen = chosen[agent.id], standings.get(agent)
        cause = incident or _shared_change(store, agent, shared)
        for about in _latest_events(store, agent, cause) if named is None else [{"event_ids": named}]:
            decision = BaselineAccepted.now(agent, kernel=resolved.label, operator=caller.name, seen=seen, **about)
            decisions.append(decision)
            seen = seen and seen.model_copy(update={"accepted": decision.id})
    store.log.append(decisions)
    refused = set[str]()
    for last in {decision.agent: decision for decision in decisions}.values():
        refused |= _await_answer(services, last)
    taken = [each for each in decisions if each.id not in refused]
    if refused and not taken:
        services.wait_for_incidents()
        if check:
            check()
        raise stale("the agent has changed again")
    in_production = {decision.agent for decision in taken if not decision.environment}
    for agent in in_production:
        _start_canaries_afresh(store, agent, caller.name)
    for whole in shared:
        _leave(services, whole, {agent.id for agent in in_production}, caller.name)
    return taken


def _shared_change(store: Store, agent: Agent, shared: Sequence[Incident]) -> Incident | None:
    """The model's incident that dates an agent's change, if it has no incident of its own to do that."""
    has_own = any(each.kind in _CHANGES and not each.resolved for each in store.incidents.of(agent))
    return None if has_own else next((each for each in shared if agent.id in each.agents), None)


def _leave(services: Services, whole: Incident, accepted: set[str], operator: str) -> None:
    """Takes agents out of a model's incident, and resolves it once none of its agents waits for a decision."""
    store = services.store
    if not (leaving := sorted(accepted.intersection(whole.agents))):
        return
    fields = {"alert": whole.kind, "incident": whole.id, "summary": whole.summary, "model": whole.model}
    for start in range(0, len(leaving), MOST_LISTED):
        take(store, Alert.now(whole.agent, state="updated", accepted=leaving[start : start + MOST_LISTED], **fields))
    # Their own drifts end when the triage stage reads of it.
    services.pipeline.wait_for("triage", time.monotonic() + APPLIED_WITHIN)
    incidents = store.incidents.all(whole.tenant)
    now = next(each for each in incidents if each.id == whole.id)
    parts = [each for each in incidents if each.part_of == whole.id and each.kind == "drift"]
    ended = {each.agent_id for each in parts if each.resolved} - {each.agent_id for each in parts if not each.resolved}
    if not now.resolved and ended.issuperset(now.agents):
        take(store, now.resolving(f"{operator} accepted new baselines", operator))


def _start_canaries_afresh(store: Store, agent: Agent, operator: str) -> None:
    """Ends the drift that the scheduled canaries raised, and has them recorded again."""
    raised = _raised_by_canaries(store, agent)
    for incident in store.incidents.of(agent):
        if incident.id == raised and not incident.resolved:
            take(store, incident.resolving(f"{operator} accepted a new baseline", operator))
    store.probes.scheduled.update(agent.key, lambda _: ScheduledCanaries(accepted=True))


def _raised_by_canaries(store: Store, agent: Agent) -> str | None:
    known = store.probes.scheduled.get(agent.key)
    return known.incident if known else None


def _latest_events(store: Store, agent: Agent, incident: Incident | None) -> Iterator[dict[str, Any]]:
    """For each release, its events since its latest drift or traffic shift began, or else since its model's.

    With older ones the baseline would be a mix, against which the same change would soon be raised again.
    """
    tracker = releases_of(store.state, agent)
    known = {each.id: each for each in tracker.all()} if tracker else {}
    first = next((each.id for each in known.values() if each.baseline == FIRST_BASELINE), None)
    is_own, model = incident and incident.agent_id, incident.model if incident and not incident.agent_id else None
    drifts = [each for each in store.incidents.of(agent) if each.kind in _CHANGES and not each.resolved]
    # The canaries' drift is of no one release, and only events since they found it are surely the changed agent's.
    raised = _raised_by_canaries(store, agent)
    found = next((each.time for each in drifts if each.id == raised), None)
    drifts = [each for each in drifts if each.id != raised]
    began = {each.release or first: each.began_id for each in sorted(drifts, key=lambda each: each.began or each.time)}
    drifting = {each.release or first for each in drifts if each.kind == "drift"}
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
            since=incident.began if incident and not is_own and release not in drifting else found,
            last=BASELINE_MAX,
            environment=environment,
        )
        yield {"release": release, "environment": environment, "event_ids": event_ids}


def _await_answer(services: Services, decision: BaselineAccepted) -> set[str]:
    """Returns the ids of the agent's decisions that were stale."""
    answered: list[ScoringProgress] = []

    def is_answered() -> bool:
        progress = progress_of(services.store.state, decision.agent)
        if progress and decision.id in (progress.baseline_id, *progress.stale):
            answered.append(progress)
        return bool(answered)

    services.wait_for(is_answered, "score")
    return set(answered[0].stale)
