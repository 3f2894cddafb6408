"""What the Probes tab says of runs that have no sealed report yet, and of the agent's probe target."""

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from keelwatch.records.base import Agent
from keelwatch.records.decisions import ProbeReport
from keelwatch.server.dependencies import unwell_targets
from keelwatch.stream_agents.state.probe_queue import ProbeRun
from keelwatch.stream_agents.state.slow_calls import SLOW
from keelwatch.stream_agents.store import Store

Phase = Literal["sent", "untaken", "queued", "no_asker", "asking", "grading", "sealing"]


class PendingRun(NamedTuple):
    """A probe run on its way from the request to the ledger."""

    phase: Phase
    since: datetime | None
    run: ProbeRun | None = None
    id: str | None = None
    """That of its report."""


def probes_tab(store: Store, agent: Agent) -> dict[str, Any]:
    """Call it before the sealed reports are read, so that a run which ends meanwhile is in one of the two."""
    has_endpoint = bool(store.registry.profile(agent).settings.endpoint)
    return {
        "pending": _pending(store, agent),
        "target": unwell_targets(store).get(agent),
        "has_endpoint": has_endpoint,
        "has_target": has_endpoint or store.probes.past(agent).has_handler(),
    }


def _pending(store: Store, agent: Agent) -> list[PendingRun]:
    """Newest first. Each place is read before the one that a run moves on to."""
    requested = store.probes.past(agent).requested
    work = store.probes.work.get(agent.key)
    past, found = store.probes.past(agent), []
    run = work.run if work and work.run and work.run.battery == "probes" else None
    if queued := [each.not_before for each in (work.wishes if work else ()) if each.battery == "probes"]:
        found.append(PendingRun("queued", min(queued)))
    elif requested and not (run and any(each.task_id == requested.task_id for each in run.wishes)):
        is_late = datetime.now(UTC) - requested.not_before > SLOW
        found.append(PendingRun("untaken" if is_late else "sent", requested.not_before))
    if run:
        phase: Phase = "grading" if run.answered else "asking" if run.asker else "no_asker"
        found.append(PendingRun(phase, run.started, run, run.id))
    report = past.last_report
    if report and not (run and run.id == report) and not store.history.existing(ProbeReport, [(*agent, report)]):
        found.append(PendingRun("sealing", past.last_asked, id=report))
    return found
