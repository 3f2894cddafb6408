"""Finding earlier tool calls."""

from typing import Any

from fastapi import APIRouter

from keelwatch.recall.search import RecallQuery, recall
from keelwatch.server.context import Reader, Serving

router = APIRouter(tags=["recall"])


@router.post("/recall")
def post_recall(body: RecallQuery, caller: Reader, services: Serving) -> dict[str, list[dict[str, Any]]]:
    """The tool calls that best match a query, similar arguments or a coming call, or else the latest."""
    store = services.store
    return {"calls": recall(store.clickhouse, store.keys, store.settings.encoder, caller.tenant, body)}
