"""What did not get in: input that was set aside, and requests that were refused whole."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response

from keelwatch.queries.paging import CURSOR_CHARS, PageCursor
from keelwatch.queries.rejected import RejectedGroup, RejectedInput, rejected_groups, rejected_inputs
from keelwatch.records.base import Model
from keelwatch.server.context import Reader, Serving
from keelwatch.server.routes.history import Last
from keelwatch.stream_agents.state.refused_requests import RefusedGroup

router = APIRouter(tags=["history"])

GroupId = Annotated[str | None, Query(max_length=16, description="The id of a group, to list only its inputs.")]
PageName = Annotated[str | None, Query(max_length=CURSOR_CHARS, description="As the page before gave it.")]


class RejectedSummary(Model):
    """What did not get in, by app and cause, with the latest first."""

    set_aside: list[RejectedGroup]
    next: str | None
    """The `page` on which `set_aside` goes on."""
    refused: list[RefusedGroup]


@router.get("/rejected")
def get_rejected(
    caller: Reader,
    services: Serving,
    response: Response,
    last: Last = 100,
    group: GroupId = None,
    page: PageName = None,
) -> list[RejectedInput]:
    """The latest input that was set aside, newest first. If there is more, the header `Link` has the next page."""
    found = rejected_inputs(services.store.clickhouse, caller.tenant, group, PageCursor.parse(page), last)
    if found.next:
        query = {"last": last, "page": str(found.next)} | ({"group": group} if group else {})
        response.headers["Link"] = f'</v1/rejected?{urlencode(query)}>; rel="next"'
    return found.rows


@router.get("/rejected/summary")
def get_rejected_summary(caller: Reader, services: Serving, last: Last = 100, page: PageName = None) -> RejectedSummary:
    """Input that was set aside and requests that were refused whole, by app and cause."""
    found = rejected_groups(services.store.clickhouse, caller.tenant, PageCursor.parse(page), last)
    following = str(found.next) if found.next else None
    return RejectedSummary(set_aside=found.rows, next=following, refused=services.refused.of(caller.tenant))
