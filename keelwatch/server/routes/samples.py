"""A sample of an agent's production exchanges, which `keelwatch compare` puts to a candidate."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from keelwatch.queries.samples import MOST_DRAWN, ExchangeSample
from keelwatch.records.event import Name
from keelwatch.server.context import Reader, Serving

router = APIRouter(tags=["history"])


@router.get("/sample")
def get_sample(
    agent_id: Name,
    caller: Reader,
    services: Serving,
    count: Annotated[int, Query(ge=1, le=MOST_DRAWN)] = 100,
    version: Name | None = None,
    step: Name | None = None,
) -> list[dict[str, Any]]:
    """Events of the approved releases that answered last, or of a version, with their messages and tools."""
    return ExchangeSample(services.store.clickhouse, caller.agent(agent_id)).draw(count, version=version, step=step)
