"""Reading the history: an agent's latest events, rejected input, and free SQL."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from keelwatch.queries.formats import MEDIA_TYPES, Format
from keelwatch.queries.user_sql import run_query
from keelwatch.records.base import Body
from keelwatch.records.event import Name
from keelwatch.server.context import Admin, Reader, Serving
from keelwatch.server.routes.questions import IN_ANY_FORMAT

router = APIRouter(tags=["history"])

Last = Annotated[int, Query(ge=1, le=10_000)]


class Sql(Body):
    query: str
    format: Format = "json"


@router.get("/interactions")
def get_interactions(agent_id: Name, caller: Reader, services: Serving, last: Last = 100) -> list[dict[str, Any]]:
    """An agent's latest events with their scores, newest first."""
    return services.store.history.interactions(caller.agent(agent_id), last=last)


@router.get("/rejected")
def get_rejected(caller: Reader, services: Serving, last: Last = 100) -> list[dict[str, Any]]:
    """The latest input that was set aside, newest first."""
    return services.store.history.rejected(caller.tenant, last=last)


@router.post("/sql", responses=IN_ANY_FORMAT)
def post_sql(body: Sql, _: Admin, services: Serving) -> Response:
    """Runs one read-only query over the whole store."""
    return Response(run_query(services.store.clickhouse, body.query, body.format), media_type=MEDIA_TYPES[body.format])
