"""Ready questions about the history of the caller's tenant."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from keelwatch.queries.formats import MEDIA_TYPES
from keelwatch.queries.reports import QUESTIONS, Question
from keelwatch.server.context import Reader, Serving

router = APIRouter(tags=["history"])

IN_ANY_FORMAT: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "As JSON, an object with the lists `columns`, `types` and `rows`.",
        "content": {media_type: {} for media_type in MEDIA_TYPES.values()},
    }
}


def _add_route(name: str, kind: type[Question]) -> None:
    def ask(question: Question, caller: Reader, services: Serving) -> Response:
        answer = question.answer(services.store.clickhouse, caller.tenant)
        return Response(answer, media_type=MEDIA_TYPES[question.format])

    ask.__annotations__["question"] = Annotated[kind, Query()]
    router.get(f"/history/{name}", name=f"get_{name}", description=kind.__doc__, responses=IN_ANY_FORMAT)(ask)


for _name, _kind in QUESTIONS.items():
    _add_route(_name, _kind)
