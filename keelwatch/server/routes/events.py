"""Taking events in: from apps, and from files that are replayed."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Request
from pydantic import Field

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.records.base import Model
from keelwatch.records.findings import Rejection
from keelwatch.records.plain import parse_json
from keelwatch.server.context import Body, Emitter, Operator, Reader, Services, Serving
from keelwatch.stream_agents.intake import Submission

router = APIRouter(tags=["events"])

RunId = Annotated[str, Path(pattern=r"^[0-9a-f]{8,32}$")]


class Refusal(Model):
    index: int
    reason: str


class Receipt(Model):
    accepted: int
    ids: list[str | None]
    """In the order sent, with null for an event that was rejected."""
    rejected: list[Refusal]


class Row(Body):
    place: str
    content: Any
    origin: str | None = None
    fault: str | None = None


class Rows(Body):
    rows: list[Row] = Field(max_length=limits.BODY_EVENTS)
    purpose: Literal["live", "seed"] = "live"


@router.post("/events")
async def post_events(request: Request, caller: Emitter, services: Serving) -> Receipt:
    """Takes a JSON array of events, and answers once they are durable. A bad one is set aside alone."""
    body = await request.body()

    def take() -> Receipt:
        sender = f"HTTP, key {caller.name}"
        try:
            parsed = parse_json(body)
        except BadInputError as error:
            _store(services, [Submission(sender, body, fault=str(error))], tenant=caller.tenant, source="http")
            raise
        events = parsed if isinstance(parsed, list) else [parsed]
        if len(events) > limits.BODY_EVENTS:
            raise HTTPException(413, f"a request may have {limits.BODY_EVENTS:,} events at most")
        submissions = [Submission(f"{sender}, item {n}", event) for n, event in enumerate(events)]
        return _store(services, submissions, tenant=caller.tenant, source="http")

    return await asyncio.to_thread(take)


@router.post("/replays/{run}")
def post_rows(run: RunId, body: Rows, caller: Operator, services: Serving) -> Receipt:
    """Takes rows of a file, each with its place there."""
    submissions = [Submission(row.place, row.content, row.origin, row.fault) for row in body.rows]
    return _store(services, submissions, tenant=caller.tenant, source=f"replay {run}", purpose=body.purpose)


@router.get("/replays/{run}")
def get_replay(run: RunId, caller: Reader, services: Serving) -> dict[str, Any]:
    """What has been sealed of a replay so far."""
    counts, alerts = services.store.history.outcome_of(caller.tenant, f"replay {run}")
    return {
        "events": counts.get("first", 0),
        "duplicates": counts.get("duplicate", 0),
        "conflicts": counts.get("conflict", 0),
        "alerts": [
            {
                "kind": alert.alert,
                **alert.model_dump(mode="json", exclude={"v", "kind", "alert", "commitment"}),
            }
            for alert in alerts
        ],
    }


@router.get("/backlog")
def get_backlog(_: Reader, services: Serving) -> dict[str, int]:
    """How many messages (128 KB at most) wait to be scored, and a count that grows while stages make progress."""
    return {"messages": services.pipeline.backlog("score"), "done": services.pipeline.done()}


@router.post("/settle")
def post_settle(_: Reader, services: Serving) -> dict[str, bool]:
    """Waits, for a while, until everything taken in so far is sealed with its findings."""
    return {"settled": services.pipeline.settle(20)}


def _store(services: Services, submissions: list[Submission], **origin: Any) -> Receipt:
    services.pipeline.check()
    records = services.intake.take(submissions, **origin)
    services.store.log.append(records)
    rejected = [Refusal(index=n, reason=r.reason) for n, r in enumerate(records) if isinstance(r, Rejection)]
    ids = [None if isinstance(record, Rejection) else record.id for record in records]
    return Receipt(accepted=len(records) - len(rejected), ids=ids, rejected=rejected)
