"""The pipeline's page."""

from collections import Counter
from datetime import UTC, datetime

from fastapi import APIRouter, Response

from keelwatch.records.base import FLEET
from keelwatch.server.dashboard.rejected import rejected_summary
from keelwatch.server.dashboard.visit import Visiting
from keelwatch.server.dependencies import dependencies
from keelwatch.server.routes.alerts import get_receivers
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.topology import stages_of

router = APIRouter()


_UNJUDGED_TO_WARN = 5
_VERDICTS = (
    "SELECT JSONExtractString(record, 'verdict') AS verdict, count() FROM findings WHERE kind = 'verdict' "
    "AND tenant = {tenant:String} AND toDate(received) = {day:Date} GROUP BY verdict ORDER BY verdict"
)


@router.get("/pipeline")
def pipeline_page(visit: Visiting) -> Response:
    services, store, tenant = visit.services, visit.services.store, visit.caller.tenant
    embedded = services.pipeline.runner is not None
    today, judge = datetime.now(UTC).date(), store.settings.judge
    spent = store.history.tokens_spent(today)
    verdicts = Counter[str](dict(store.clickhouse.rows(_VERDICTS, tenant=tenant, day=today)) if judge else {})
    return visit.page(
        "pipeline.html",
        embedded=embedded,
        backlogs={stage: services.pipeline.backlog(stage) for stage in stages_of(cluster=not embedded)},
        incidents=[each for each in services.store.incidents.of(FLEET) if not each.resolved and not each.model],
        judge=judge,
        verdicts=verdicts,
        mostly_unjudged=verdicts["unjudged"] >= _UNJUDGED_TO_WARN and 2 * verdicts["unjudged"] > verdicts.total(),
        # It holds every tenant's, and what an outage has cost so far.
        fleet_tokens=JudgeBudget(store.state, judge).spent_by_fleet() if judge and tenant == FLEET.tenant else None,
        health=dependencies(store, tenant),
        tokens=sum(tokens for agent, tokens in spent.items() if agent.tenant == tenant),
        receivers=get_receivers(visit.caller, services) if visit.caller.may("admin") else None,
        rejected=rejected_summary(visit),
    )
