"""The search page. Its form is posted, and comes back encrypted in the address, which proxies and browsers keep."""

import base64
import json
from typing import Annotated

from cryptography.fernet import Fernet, InvalidToken
from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.queries.paging import Page
from keelwatch.queries.search import SearchHit, SearchQuery
from keelwatch.records.plain import canonical
from keelwatch.server.dashboard.rendering import url
from keelwatch.server.dashboard.visit import OwnForm, Visit, Visiting
from keelwatch.server.routes.search import search_events

router = APIRouter()

_FIELDS = {
    "q": "phrase",
    "agent": "agent_id",
    "user": "user_id",
    **{name: name for name in ("since", "until", "tier", "release", "version")},
}
"""The form's, and what the API calls each."""


@router.post("/search")
def ask(visit: Visiting, form: OwnForm) -> Response:
    filled = {name: form[name][: limits.PHRASE_CHARS + 1] for name in _FIELDS if form.get(name, "").strip()}
    sealed = _cipher(visit).encrypt(canonical(filled).encode()).decode() if filled else None
    return RedirectResponse(url("/search", s=sealed), 303)


@router.get("/search")
def search_page(visit: Visiting, sealed: Annotated[str, Query(alias="s")] = "", page: str = "") -> Response:
    """A link may also name the fields openly."""
    given = {**visit.request.query_params, **(_opened(visit, sealed) if sealed else {})}
    form = {name: given.get(name, "").strip() for name in _FIELDS}
    found, problem = Page[SearchHit]([]), None
    try:
        if asked := {_FIELDS[name]: value for name, value in form.items() if value}:
            query = SearchQuery.model_validate({**asked, "cursor": page})
            found = search_events(visit.services.store, visit.caller.tenant, query)
    except ValidationError as error:
        fault = error.errors()[0]
        problem = f"{str(fault['loc'][0]).removesuffix('_id')}: {fault['msg'].removeprefix('Value error, ')}"
    except BadInputError as error:
        problem = str(error)
    return visit.page("search.html", form=form, found=found, problem=problem, most=limits.PHRASE_CHARS)


def _opened(visit: Visit, sealed: str) -> dict[str, str]:
    try:
        fields: dict[str, str] = json.loads(_cipher(visit).decrypt(sealed.encode()))
    except InvalidToken:
        raise BadInputError("this link to a search is cut short, or is another tenant's. Search again") from None
    return fields


def _cipher(visit: Visit) -> Fernet:
    key = visit.services.store.keys.digest.sign(f"search links of {visit.caller.tenant}".encode())
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(key)))
