"""Reading the history: an agent's latest events, free SQL and the ready questions."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from keelwatch.queries.formats import MEDIA_TYPES, Format
from keelwatch.queries.reports import QUESTIONS, Question
from keelwatch.queries.user_sql import run_query
from keelwatch.records.base import Body
from keelwatch.records.decisions import Judgement
from keelwatch.records.event import Name
from keelwatch.server.context import Admin, Reader, Serving

router = APIRouter(tags=["history"])

Last = Annotated[int, Query(ge=1, le=10_000)]

IN_ANY_FORMAT: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "As JSON, an object with the lists `columns`, `types` and `rows`.",
        "content": {media_type: {} for media_type in MEDIA_TYPES.values()},
    }
}


class Sql(Body):
    """A read-only query, and the format of its answer."""

    query: str
    format: Format = "json"


@router.get("/interactions")
def get_interactions(agent_id: Name, caller: Reader, services: Serving, last: Last = 100) -> list[dict[str, Any]]:
    """An agent's latest events with their scores, newest first."""
    return services.store.history.interactions(caller.agent(agent_id), last=last)


@router.get("/verdicts")
def get_verdicts(agent_id: Name, caller: Reader, services: Serving, last: Last = 100) -> list[dict[str, Any]]:
    """The judge's latest verdicts on an agent's events and conversations, newest first."""
    verdicts = services.store.history.findings_with_text(Judgement, caller.agent(agent_id), last=last)
    return [
        each.model_dump(mode="json") | {"reason": each.text and each.text.detail("reason")} for each in verdicts[::-1]
    ]


@router.post("/sql", responses=IN_ANY_FORMAT)
def post_sql(body: Sql, _: Admin, services: Serving) -> Response:
    """Runs one read-only query over the whole store."""
    return Response(run_query(services.store.clickhouse, body.query, body.format), media_type=MEDIA_TYPES[body.format])


def _add_question(name: str, kind: type[Question]) -> None:
    def ask(question: Question, caller: Reader, services: Serving) -> Response:
        store = services.store
        answer = question.with_environments(store.settings.environment_of).answer(store.clickhouse, caller.tenant)
        return Response(answer, media_type=MEDIA_TYPES[question.format])

    ask.__annotations__["question"] = Annotated[kind, Query()]
    router.get(f"/history/{name}", name=f"get_{name}", description=kind.__doc__, responses=IN_ANY_FORMAT)(ask)


for _name, _kind in QUESTIONS.items():
    _add_question(_name, _kind)
