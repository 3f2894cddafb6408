"""Finding events by what was said in them."""

from typing import Any

from fastapi import APIRouter

from keelwatch.queries.paging import Page
from keelwatch.queries.search import EventSearch, SearchHit, SearchQuery
from keelwatch.records.base import PRODUCTION
from keelwatch.server.context import Reader, Serving
from keelwatch.stream_agents.store import Store

router = APIRouter(tags=["search"])

_SHOWN_CHARS = 200


@router.post("/search")
def post_search(body: SearchQuery, caller: Reader, services: Serving) -> dict[str, Any]:
    """The events that hold a phrase and meet the filters, newest first. It is a POST to keep the phrase out of URLs."""
    page = search_events(services.store, caller.tenant, body)
    return {"events": [*map(_described, page.rows)], "next": page.next and str(page.next)}


def search_events(store: Store, tenant: str, query: SearchQuery) -> Page[SearchHit]:
    return EventSearch(store.clickhouse, store.keys, store.settings.masking, tenant, query).page()


def _described(hit: SearchHit) -> dict[str, Any]:
    event, text = hit.scored.event, hit.scored.event.text
    return {
        **event.model_dump(mode="json", include={"id", "agent_id", "conversation_id", "time"}),
        "user_id": text and text.detail("user_id"),
        "environment": event.environment or PRODUCTION,
        "version": event.version,
        "tool": event.tools[0] if event.tool_status else None,
        "score": hit.scored.score,
        "tier": hit.scored.tier or "unscored",
        "erased": text is None,
        "request": _start(text.request) if text and event.has_request else None,
        "response": _start(text.response) if text and event.has_response else None,
        "passage": hit.passage and hit.passage._asdict(),
    }


def _start(text: str) -> str:
    return text[:_SHOWN_CHARS] + "…" * (len(text) > _SHOWN_CHARS)
