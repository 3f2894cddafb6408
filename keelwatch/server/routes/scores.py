"""What has been concluded of one event."""

import time
from functools import lru_cache, partial
from typing import Any

from fastapi import APIRouter

from keelwatch.queries.history import SealedHistory
from keelwatch.queries.listings import Listings
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.records.event import Name
from keelwatch.records.findings import Finding, Hijack, HijackCleared
from keelwatch.records.tiers import effective_tier
from keelwatch.server.access import within_limit
from keelwatch.server.context import ControlRoute, Emitter, Services, Serving
from keelwatch.stream_agents.state.latest_scores import LatestScores

router = APIRouter(tags=["agents"], route_class=ControlRoute)

_UNSCORED = {
    "tier": "unscored",
    "provisional": False,
    **dict.fromkeys(("score", "identity_distance", "trend", "kernel")),
}


@router.get("/score")
def get_score(
    agent_id: Name, event_id: Name, caller: Emitter, services: Serving, parent_id: Name | None = None
) -> dict[str, Any] | None:
    """What has been concluded of an event so far, or null until it is scored.

    A tool's call has no score, and is null unless it was hijacked. While ClickHouse is down, only an agent's newest
    scores are known, and no verdict or probe run.
    """
    services.pipeline.check()
    agent, store, attempt = within_limit(caller, agent_id), services.store, services.optional_reads.attempt
    score = LatestScores(store.state).get(agent, event_id) or _sealed_score(
        services, agent, event_id, int(time.monotonic())
    )
    hijack = _hijack_of(services, agent, event_id)
    if score is None and not hijack:
        return None
    score = score or _UNSCORED
    score = score | {"tier": effective_tier(score["tier"], hijack)}
    resolved = services.store.registry.resolve(agent, parent_id=parent_id)
    escalated = score["tier"] in ("l2_judge", "l3_icm") or resolved.profile.settings.enterprise
    followed_up = attempt(partial(_verdict_and_run, store.history, agent, event_id)) if escalated else None
    verdict, run = followed_up or (None, None)
    # The reason may quote the event, and an emit key reads no text.
    reason = verdict and verdict.text and caller.may("read") and verdict.text.detail("reason")
    judge_works = followed_up and store.settings.judge and not store.breakers.judge.is_open
    return {
        **score,
        "tier": effective_tier(score["tier"], [verdict, run]),
        "verdict": verdict and {**verdict.model_dump(mode="json"), "reason": reason or None},
        "verdict_due": bool(judge_works and not verdict and score["tier"] != "unscored"),
        "probes": run and run.model_dump(mode="json"),
        "quarantined": resolved.quarantine is not None,
    }


@lru_cache(1_000)
def _sealed_score(services: Services, agent: Agent, event_id: str, _second: int) -> dict[str, Any] | None:
    """Asked once a second at most. Apps poll for scores that are yet to come, and those will show in the live state."""
    return services.optional_reads.attempt(partial(services.store.history.score, agent, event_id))


def _hijack_of(services: Services, agent: Agent, event_id: str) -> list[Finding]:
    """The ledger is asked only about an event that an incident names."""
    if not services.store.incidents.may_name(agent, event_id):
        return []
    read = partial(Listings(services.store.clickhouse).about, [(*agent, event_id)], [Hijack, HijackCleared])
    return [each.record for each in services.optional_reads.attempt(read) or ()]


def _verdict_and_run(
    history: SealedHistory, agent: Agent, event_id: str
) -> tuple[Judgement | None, ProbeReport | None]:
    runs = (run for run in history.findings(ProbeReport, *agent, last=10) if event_id in run.event_ids)
    ids = Judgement.id_of(event_id), Judgement.id_of(event_id, "hijack")
    verdicts = [each for verdict_id in ids if (each := history.finding(Judgement, agent, verdict_id))]
    return max(verdicts, key=lambda each: (each.escalates, each.trigger == "hijack"), default=None), next(runs, None)
