"""The Releases tab of an agent's page, one release in it, and approving that."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Response

from keelwatch.divergence.drift.detector import BASELINE_MIN
from keelwatch.queries.paging import PageCursor, page_of
from keelwatch.queries.release_runs import ReleaseRuns
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import PRODUCTION, Agent, Body
from keelwatch.records.event import Name
from keelwatch.records.releases import Release
from keelwatch.server.dashboard.timeline import timeline_of
from keelwatch.server.dashboard.visit import Order, OwnId, Visit, Visiting
from keelwatch.server.releases import approve, require_as_shown
from keelwatch.server.report import examples
from keelwatch.server.routes.agents import Reason
from keelwatch.server.shown_releases import live_releases

router = APIRouter()

PAGE, LANES = 25, 12

_SEALED_WITHIN = 1.5


class _ApprovalForm(Body):
    """It must name a release. Without one, it would approve whatever runs by the time that it is sent."""

    release: Name
    changes: int
    """How many the page showed. A new model shows at once, and an edit of the prompt that came with it only later."""
    reason: Reason
    environment: Name | Literal[""] = ""


def environments_of(releases: Iterable[Release]) -> list[str]:
    """Production first, also if nothing has run there."""
    return [PRODUCTION, *sorted({each.environment for each in releases if each.environment})]


def running_ids(visit: Visit, agent: Agent) -> set[str]:
    return {each.id for each in live_releases(visit.services.store.state, agent) if each.runs}


def releases_tab(
    visit: Visit, agent: Agent, *, environment: str, step: str, span: timedelta | None, cursor: PageCursor | None
) -> dict[str, Any]:
    """An empty `environment` or `step` is all of them."""
    store = visit.services.store
    summaries, runs = ReleaseHistory(store.clickhouse).of(agent), ReleaseRuns(store.clickhouse)
    chosen = [
        each
        for each in reversed(summaries)
        if (not environment or each.release.environment == store.settings.environment_of(environment))
        and step in ("", each.release.step)
    ]
    page = page_of(chosen, lambda each: (each.release.number, each.release.release), cursor, PAGE, descending=True)
    return {
        "environments": environments_of(each.release for each in summaries),
        "step": step,
        "total": len(summaries),
        "matching": len(chosen),
        "timeline": timeline_of(runs, agent, chosen, span),
        "most_lanes": LANES,
        "rows": page.rows,
        "page": page,
        "running": running_ids(visit, agent),
    }


def release_page(visit: Visit, agent: Agent, wanted: str) -> dict[str, Any]:
    """`wanted` is its id or its number."""
    store = visit.services.store
    history = ReleaseHistory(store.clickhouse)
    summaries = history.of(agent)
    summary = next((each for each in summaries if wanted in (each.release.release, str(each.release.number))), None)
    if summary is None:
        raise HTTPException(404, f"{agent.id!r} has no sealed release {wanted!r}")
    release, report = summary.release, summary.report
    releases = {each.release.release: each.release for each in summaries}
    return {
        "summary": summary,
        "predecessor": releases.get(release.predecessor or ""),
        "successors": [each for each in releases.values() if each.predecessor == release.release],
        "runs": release.release in running_ids(visit, agent),
        "diff": history.diff(agent, release.release),
        "contents": history.contents(agent, [release.release])[release.release],
        "examples": report and examples(store, report),
        "report_events": BASELINE_MIN,
        "incidents": [each for each in visit.incidents if (each.agent_id, each.release) == (agent.id, release.release)],
    }


@router.post("/agent/approve")
def approve_release(visit: Visiting, agent_id: OwnId, form: Order) -> Response:
    asked = _ApprovalForm.model_validate(form)
    check = partial(require_as_shown, visit.services.store, visit.caller.agent(agent_id), asked.release, asked.changes)
    approve(visit.services, visit.caller, agent_id, check=check, **asked.model_dump(exclude={"changes"}))
    # So that the page shows it as approved, without waiting out a backlog.
    visit.services.pipeline.settle(_SEALED_WITHIN, visit.caller.tenant)
    return visit.done("release")
