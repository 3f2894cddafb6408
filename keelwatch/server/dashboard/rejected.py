"""What did not get in: input that was set aside, and requests that were refused whole."""

from typing import Any

from fastapi import APIRouter, Response

from keelwatch import limits
from keelwatch.queries.paging import PageCursor
from keelwatch.queries.rejected import rejected_groups, rejected_inputs
from keelwatch.server.dashboard.visit import Cursor, Visit, Visiting
from keelwatch.server.routes.rejected import GroupId

router = APIRouter()

PAGE, IN_BRIEF = 25, 5


@router.get("/rejected")
def rejected_page(visit: Visiting, cursor: Cursor, group: GroupId = None) -> Response:
    if not group:
        return visit.page("rejected.html", rejected=rejected_summary(visit, cursor, PAGE))
    page = rejected_inputs(visit.services.store.clickhouse, visit.caller.tenant, group, cursor, PAGE)
    return visit.page("rejected_group.html", page=page, kept_chars=limits.KEPT_CHARS)


def rejected_summary(visit: Visit, cursor: PageCursor | None = None, size: int = IN_BRIEF) -> dict[str, Any]:
    """What rejected_summary.html shows."""
    services, tenant = visit.services, visit.caller.tenant
    groups, refused = rejected_groups(services.store.clickhouse, tenant, cursor, size), services.refused.of(tenant)
    brief = size == IN_BRIEF
    return {"groups": groups, "refused": refused[:size] if brief else refused, "brief": brief}
