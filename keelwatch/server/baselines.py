"""Accepting new baselines."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial

from keelwatch.divergence.drift.detector import BASELINE_MAX
from keelwatch.records.findings import BaselineAccepted
from keelwatch.server.context import Services
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.detectors import progress_of


def accept_baselines(
    services: Services, caller: Caller, chosen: Mapping[str, Sequence[str] | None], *, since: datetime | None = None
) -> list[BaselineAccepted]:
    """For each agent, of the events chosen, or else of its latest since its drift began. It waits for the effect."""
    if None in chosen.values():
        services.wait_for_ledger()
    decisions = []
    for agent, resolved in services.store.registry.resolve_all(map(caller.agent, chosen)).items():
        if (event_ids := chosen[agent.id]) is None:
            drift = next((i for i in services.store.incidents.of(agent) if i.kind == "drift" and not i.resolved), None)
            event_ids = services.store.history.latest_event_ids(
                agent, since_id=drift.began_id if drift else None, since=None if drift else since, last=BASELINE_MAX
            )
        decisions.append(BaselineAccepted.now(agent, kernel=resolved.label, operator=caller.name, event_ids=event_ids))
    services.store.log.append(decisions)
    for decision in decisions:
        services.wait_for(partial(_is_applied, services, decision), "score")
    return decisions


def _is_applied(services: Services, decision: BaselineAccepted) -> bool:
    progress = progress_of(services.store.state, decision.agent)
    return progress is not None and progress.baseline_id == decision.id
