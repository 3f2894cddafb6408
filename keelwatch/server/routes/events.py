"""Taking events in: from apps, and from files that are replayed."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Request
from pydantic import Field

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.records.base import Body, Interaction, LeftOutIfNone, Model
from keelwatch.records.event import event_schema
from keelwatch.records.findings import Rejection
from keelwatch.records.plain import parse_json
from keelwatch.server.access import unapproved_notice
from keelwatch.server.bodies import check_json, unpacked
from keelwatch.server.context import ControlRoute, Emitter, Operator, Reader, Serving
from keelwatch.server.replays import replay_outcome
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.state.sampled_conversations import SampledConversations

router = APIRouter(tags=["events"], route_class=ControlRoute)

RunId = Annotated[str, Path(pattern=r"^[0-9a-f]{8,32}$")]


class Refusal(Model):
    """Why the event at this place in a request was rejected."""

    index: int
    reason: str


class Receipt(Model):
    """What became of each event of a request."""

    accepted: int
    ids: list[str | None]
    """In the order sent, with null for an event that was rejected."""
    rejected: list[Refusal]
    warning: Annotated[str | None, LeftOutIfNone] = None
    """Some were sealed and will not be scored, since their agent was not approved with this key."""


class ReplayRow(Body):
    """A row of a replayed file, or why it could not be read."""

    place: str
    content: Any
    origin: str | None = None
    fault: str | None = None
    undo: dict[str, Any] | None = None


class RowsBody(Body):
    """The next rows of a replay."""

    rows: list[ReplayRow] = Field(max_length=limits.BODY_EVENTS)
    purpose: Literal["live", "seed"] = "live"


@router.post("/events")
async def post_events(request: Request, caller: Emitter, services: Serving) -> Receipt:
    """Takes a JSON array of events, and answers once they are durable. A bad one is set aside alone."""

    def take(sent: bytes) -> Receipt:
        services.ingest.admit(caller.tenant)
        sender = f"HTTP, key {caller.name}"
        check_json(body := unpacked(sent, request), sent)
        try:
            parsed = parse_json(body)
        except BadInputError as error:
            services.ingest.store([Submission(sender, body, fault=str(error))], tenant=caller.tenant, source="http")
            raise
        events = parsed if isinstance(parsed, list) else [parsed]
        if len(events) > limits.BODY_EVENTS:
            raise HTTPException(413, f"a request may have {limits.BODY_EVENTS:,} events at most")
        submissions = [Submission(f"{sender}, item {n}", event, caller=caller) for n, event in enumerate(events)]
        records = services.ingest.store(submissions, tenant=caller.tenant, source="http")
        return _receipt(records, unapproved_notice(caller, records))

    return await services.ingest.lanes.run(caller.tenant, request, take)


@router.get("/events/schema")
def get_schema() -> dict[str, Any]:
    """The JSON Schema of an event."""
    return event_schema()


@router.post("/replays/{run}")
def post_rows(run: RunId, body: RowsBody, caller: Operator, services: Serving) -> Receipt:
    """Takes rows of a file, each with its place there. Every bad one is listed."""
    # While ClickHouse is down, rows that wait for it would hold up the scoring of live events.
    services.require_history()
    services.ingest.tenants.check(caller.tenant)
    rows = [
        Submission(row.place, row.content, row.origin, row.fault, undo=row.undo, caller=caller) for row in body.rows
    ]
    tenant, source = caller.tenant, f"replay {run}"
    records = services.ingest.store(rows, tenant=tenant, source=source, purpose=body.purpose, rejections=len(rows))
    return _receipt(records)


@router.post("/replays/{run}/end")
def post_replay_end(run: RunId, caller: Operator, services: Serving) -> dict[str, int]:
    """Says that no more rows follow, so that the replay's sampled conversations are judged without a wait."""
    store = services.store
    tasks, save = SampledConversations(store.state).ended_with(caller.tenant, f"replay {run}")
    store.log.append(tasks)
    save()
    return {"conversations": len(tasks)}


@router.get("/replays/{run}")
def get_replay(run: RunId, caller: Reader, services: Serving) -> dict[str, Any]:
    """What has been sealed of a replay so far."""
    services.require_history()
    return replay_outcome(services, caller.tenant, f"replay {run}")


@router.get("/backlog")
def get_backlog(_: Reader, services: Serving) -> dict[str, int]:
    """How many messages (128 KB at most) wait to be scored and to be sealed, and a count that grows with progress."""
    pipeline = services.pipeline
    return {"messages": pipeline.backlog("score"), "unsealed": pipeline.backlog("seal"), "done": pipeline.done()}


@router.post("/settle")
def post_settle(
    caller: Reader, services: Serving, seconds: Annotated[float, Query(ge=0, le=20)] = 20
) -> dict[str, bool]:
    """Waits, for a while, until everything taken in so far is sealed with its findings.

    Only an admin waits for other tenants' backlogs. OTLP calls that wait for their parent spans are not waited for.
    """
    return {"settled": services.pipeline.settle(seconds, None if caller.may("admin") else caller.tenant)}


def _receipt(records: list[Interaction | Rejection], warning: str | None = None) -> Receipt:
    rejected = [Refusal(index=n, reason=r.reason) for n, r in enumerate(records) if isinstance(r, Rejection)]
    ids = [None if isinstance(record, Rejection) else record.id for record in records]
    return Receipt(accepted=len(records) - len(rejected), ids=ids, rejected=rejected, warning=warning)
