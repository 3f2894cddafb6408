"""What has been concluded of one event."""

from typing import Any

from fastapi import APIRouter

from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.records.event import Name
from keelwatch.server.context import Emitter, Serving

router = APIRouter(tags=["agents"])


@router.get("/score")
def get_score(agent_id: Name, event_id: Name, caller: Emitter, services: Serving) -> dict[str, Any] | None:
    """What has been concluded of an event so far, or null until its score is sealed."""
    services.pipeline.check()
    agent, history = caller.agent(agent_id), services.store.history
    if (score := history.score(agent, event_id)) is None:
        return None
    resolved = services.registry.resolve(agent)
    escalated = score["tier"] in ("l2_judge", "l3_icm") or resolved.profile.settings.enterprise
    verdict = history.finding(Judgement, agent, Judgement.id_of(event_id)) if escalated else None
    runs = history.findings(ProbeReport, *agent, last=10) if escalated else []
    run = next((run for run in runs if event_id in run.event_ids), None)
    if run and run.outcome == "failed":
        score["tier"] = "critical"
    elif verdict and verdict.escalates:
        score["tier"] = "l3_icm"
    # The reason may quote the event, and an emit key reads no text.
    reason = verdict and verdict.text and caller.may("read") and verdict.text.detail("reason")
    judge_works = services.store.settings.judge and not services.store.breakers.judge.is_open
    return {
        **score,
        "verdict": verdict and {**verdict.model_dump(mode="json"), "reason": reason or None},
        "verdict_due": bool(escalated and judge_works and not verdict and score["tier"] != "unscored"),
        "probes": run and run.model_dump(mode="json"),
        "quarantined": resolved.quarantine is not None,
    }
