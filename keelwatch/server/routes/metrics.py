"""Metrics for Prometheus to scrape."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from keelwatch.server.context import ControlRoute, Reader, Serving

router = APIRouter(tags=["metrics"], route_class=ControlRoute)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(caller: Reader, services: Serving) -> PlainTextResponse:
    """The metrics of the caller's tenant and, for the tenant `default`, of Keelwatch itself. An admin gets all."""
    text = services.metrics.exposition(None if caller.may("admin") else caller.tenant)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
