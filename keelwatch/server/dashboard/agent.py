"""An agent's page, with a tab for each part of its history, and what an operator can do to it."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Response

from keelwatch.queries.call_health import CallHealth, CallScope
from keelwatch.queries.listings import Listings
from keelwatch.queries.overview import Overview
from keelwatch.queries.paging import PageCursor
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.queries.score_points import ScorePoints
from keelwatch.records.base import PRODUCTION, Agent, Record
from keelwatch.records.call_faults import CallFault
from keelwatch.records.decisions import CanaryReport, Judgement, ProbeReport
from keelwatch.records.findings import ClaimCheck, SuspectResult
from keelwatch.records.state_marks import mark_of
from keelwatch.server.agent_marks import agent_aspects
from keelwatch.server.agent_states import AgentSignals, canary_checks
from keelwatch.server.dashboard.call_health import SPANS, health_tab
from keelwatch.server.dashboard.charts import latest_chart, span_chart
from keelwatch.server.dashboard.endorsements import kernel_tab
from keelwatch.server.dashboard.probes import probes_tab
from keelwatch.server.dashboard.releases import environments_of, release_page, releases_tab, running_ids
from keelwatch.server.dashboard.visit import Cursor, Order, OwnId, SearchText, Visit, Visiting
from keelwatch.server.fleet_summary import configured
from keelwatch.server.report import examples, unenforced_notice
from keelwatch.server.routes import agents as api
from keelwatch.server.routes.parents import ParentOrder, post_parent_removal
from keelwatch.server.routes.probes import post_probe
from keelwatch.server.routes.retirement import RetireOrder, post_retire
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.state.detectors import progress_of
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.store import Store

router = APIRouter()

PAGE, PROBE_RUNS = 25, 10
FINDINGS: dict[str, list[type[Record]]] = {
    "verdicts": [Judgement],
    "claims": [ClaimCheck],
    "probes": [ProbeReport, CanaryReport],
}

Tab = Literal["overview", "health", "releases", "events", "calls", "verdicts", "claims", "probes", "kernel"]
ChartSpan = Literal["latest", "day", "week", "month", "year"]
Only = Literal["calls", "validated", "blocked", "failed"]
Millis = Annotated[int | None, Query(gt=-(10**13), lt=10**14)]


@router.get("/agent")
def agent_page(
    visit: Visiting,
    agent_id: OwnId,
    cursor: Cursor,
    tab: Tab = "overview",
    span: ChartSpan = "latest",
    only: Only = "calls",
    environment: SearchText = "",
    step: SearchText = "",
    release: SearchText = "",
    fault: Literal["any", CallFault] | None = None,
    until: Millis = None,
) -> Response:
    services, agent = visit.services, visit.caller.agent(agent_id)
    overview, resolved = Overview(services.store.clickhouse), services.store.registry.resolve(agent)
    signals, settings = AgentSignals.read(services.store, *agent), services.store.settings
    children = _still_bound(services.store, agent, overview.children(agent))
    named = children or resolved.status.applied or agent.id in configured(settings, agent.tenant)
    if not (named or signals.models or progress_of(services.store.state, agent)):
        raise HTTPException(404, f"there is no agent named {agent.id!r}")
    activity = overview.activity(agent.tenant, [agent.id])[agent.id]
    own = [each for each in visit.incidents if each.agent_id == agent.id]
    canaries = canary_checks(services.store, own)
    template = f"agent_{tab}.html"
    scope, period = CallScope(agent, settings.environment_of(environment), step or None), SPANS.get(span)
    shown: dict[str, Any]
    if tab == "overview":
        shared = [each for each in visit.incidents if agent.id in each.agents]
        shown = _overview(visit, agent, [*own, *shared], span, scope.environment)
    elif tab == "health":
        end = ScorePoints(services.store.clickhouse, agent, scope.environment).last_time() if period else None
        shown = health_tab(services.store.clickhouse, scope, period, end)
    elif tab == "kernel":
        shown = kernel_tab(visit, agent, cursor)
    elif tab == "events" and fault:
        shown = _with_fault(services.store.clickhouse, scope, None if fault == "any" else fault, until, cursor)
    elif tab == "releases" and release:
        template, shown = "agent_release.html", release_page(visit, agent, release)
    elif tab == "releases":
        length = period.length if period else None
        shown = releases_tab(visit, agent, environment=environment, step=step, span=length, cursor=cursor)
    else:
        shown = probes_tab(services.store, agent) if tab == "probes" else {}
        shown |= _listing(Listings(services.store.clickhouse), agent, tab, only, cursor)
    return visit.page(
        template,
        agent_id=agent.id,
        state=signals.state_of(agent.id, resolved, own, canaries),
        readiness=signals.readiness.get(agent.id),
        resolved_agent=resolved,
        agent_mark=mark_of(agent_aspects(services.store, agent, resolved.status.hold, own)),
        unenforced=unenforced_notice(services.store.registry, agent),
        spent_budget=settings.judge and JudgeBudget(services.store.state, settings.judge).refusal(agent),
        children=children,
        more_children=any(section.parent == agent.id for section in settings.agents),
        model=signals.models.get(agent.id),
        trend=signals.trends.get(agent.id),
        activity=activity,
        canaries=canaries,
        tab=tab,
        span=span,
        only=only,
        fault=fault,
        environment=environment,
        **shown,
    )


def _still_bound(store: Store, parent: Agent, children: list[str]) -> list[str]:
    statuses = store.registry.statuses.get_many(Agent(parent.tenant, name).key for name in children)
    freed = {Agent.from_key(key).id for key, status in statuses.items() if parent.id in status.removed_parents}
    return [name for name in children if name not in freed]


def _overview(
    visit: Visit, agent: Agent, incidents: list[Incident], span: ChartSpan, environment: str | None
) -> dict[str, Any]:
    clickhouse = visit.services.store.clickhouse
    scores = ScorePoints(clickhouse, agent, environment)
    incidents.sort(key=Incident.urgency)
    charted = [each for each in incidents if each.environment == environment]
    change = next(
        (each for each in charted if each.agent_id and each.changes and each.kind != "unapproved_change"), None
    )
    releases = ReleaseHistory(clickhouse).latest(agent).values()
    here, running = [each for each in releases if each.environment == environment], running_ids(visit, agent)
    runs = Listings(clickhouse).findings(agent.tenant, [ProbeReport], agent_id=agent.id, count=1)
    if span == "latest":
        chart = latest_chart(scores, agent.id, charted, here)
    else:
        chart = span_chart(scores, agent.id, SPANS[span].length, charted, here)
    return {
        "chart": chart,
        "calls": CallHealth(clickhouse).latest_total(CallScope(agent, environment)),
        "environments": environments_of(releases),
        "charted": environment or PRODUCTION,
        "running": sorted(
            (each for each in reversed(here) if each.release in running), key=lambda each: each.status != "unapproved"
        ),
        "incidents": incidents,
        "keys": visit.services.store.agent_keys.of(agent).apps,
        "change": change,
        "examples": change and examples(visit.services.store, change),
        "last_run": runs[0].record if runs else None,
    }


def _time(millis: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)


def _with_fault(
    clickhouse: ClickHouse, scope: CallScope, fault: CallFault | None, millis: int | None, cursor: PageCursor | None
) -> dict[str, Any]:
    until = None if millis is None else _time(millis)
    page = CallHealth(clickhouse).with_fault(scope, fault, until=until, cursor=cursor, size=PAGE)
    return {
        "rows": Listings(clickhouse).scored([(*scope.agent, event_id) for event_id in page.rows]),
        "page": page,
        "charted": scope.environment or PRODUCTION,
        "step": scope.step,
        "until": until,
    }


def _listing(listings: Listings, agent: Agent, tab: Tab, only: Only, cursor: PageCursor | None) -> dict[str, Any]:
    if tab in ("events", "calls"):
        events = listings.events(agent, only if tab == "calls" else "exchanges", cursor, PAGE)
        calls = [(*agent, each.event.id) for each in events.rows if each.event.tool_status]
        suspect = {each.record.event_id for each in listings.about(calls, [SuspectResult])}
        return {"rows": events.rows, "page": events, "suspect": suspect}
    found = listings.findings_of(agent, FINDINGS[tab], cursor, PROBE_RUNS if tab == "probes" else PAGE)
    return {"rows": [each.record for each in listings.with_text(found.rows)], "page": found}


@router.post("/agent/quarantine")
def quarantine(visit: Visiting, agent_id: OwnId, form: Order) -> Response:
    order = api.AgentOrder(agent_id=agent_id, reason=form.get("reason", ""), seen=form.get("mark"))
    api.post_quarantine(order, visit.caller, visit.services)
    return visit.done("quarantine")


@router.post("/agent/reset")
def reset(visit: Visiting, agent_id: OwnId, form: Order) -> Response:
    order = api.AgentOrder(agent_id=agent_id, reason=form.get("reason", ""), seen=form.get("mark"))
    after = api.post_reset(order, visit.caller, visit.services)
    return visit.done("reset_only" if after["quarantine"] else "reset")


@router.post("/agent/retire")
def retire(visit: Visiting, agent_id: OwnId, form: Order) -> Response:
    post_retire(RetireOrder(agent_ids=[agent_id], reason=form.get("reason", "")), visit.caller, visit.services)
    return visit.done("retire")


@router.post("/agent/parent")
def remove_parent(visit: Visiting, agent_id: OwnId, form: Order) -> Response:
    order = ParentOrder(agent_id=agent_id, parent_id=form.get("parent", ""), reason=form.get("reason", ""))
    post_parent_removal(order, visit.caller, visit.services)
    return visit.done("parent")


@router.post("/agent/baseline")
def accept_baseline(visit: Visiting, agent_id: OwnId, form: Order) -> Response:
    api.post_baseline(api.Baseline(agent_id=agent_id, seen=form.get("mark")), visit.caller, visit.services)
    return visit.done("baseline")


@router.post("/agent/probe")
def probe(visit: Visiting, agent_id: OwnId, _: Order) -> Response:
    post_probe(api.AboutAgent(agent_id=agent_id), visit.caller, visit.services)
    return visit.done("probe")
