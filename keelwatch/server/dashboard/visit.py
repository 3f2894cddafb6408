"""What a page is given: who is looking, the form that they sent, and how to answer."""

from dataclasses import dataclass
from functools import cached_property
from hmac import compare_digest
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import Depends, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from keelwatch import limits
from keelwatch.queries.paging import CURSOR_CHARS, PageCursor
from keelwatch.server.context import Services, Serving
from keelwatch.server.dashboard.rendering import TEMPLATES
from keelwatch.server.sessions import Session
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.incident import Incident

FORM_BYTES = 64 * 1024
OWN_FORM_BYTES = 4 * limits.MIB
"""Once logged in. The form that accepts a model's incident names each of its agents."""

OwnId = Annotated[str, Query(alias="id", min_length=1, max_length=limits.NAME_CHARS)]
AgentId = Annotated[str, Query(alias="agent", min_length=1, max_length=limits.NAME_CHARS)]
SearchText = Annotated[str, Query(max_length=limits.NAME_CHARS)]
PageNumber = Annotated[int, Query(ge=1, le=2_000)]


async def _cursor(page: Annotated[str, Query(max_length=CURSOR_CHARS)] = "") -> PageCursor | None:
    return PageCursor.parse(page)


Cursor = Annotated[PageCursor | None, Depends(_cursor)]
"""Where in a list the page begins. The macro `cursor_pager` links to the pages beside it."""


class LoginNeededError(Exception):
    """The request has no session, so its answer is the way to the login."""


@dataclass(frozen=True)
class Visit:
    """One request for a page, by someone who is logged in."""

    request: Request
    services: Services
    session: Session

    @property
    def caller(self) -> Caller:
        return self.session.caller

    @cached_property
    def incidents(self) -> list[Incident]:
        return self.services.store.incidents.all(self.caller.tenant)

    def page(self, template: str, status: int = 200, /, **shown: Any) -> HTMLResponse:
        # An error may be that the live state cannot be read.
        shown["incidents_of_tenant"] = self.incidents if status == 200 else []
        shown |= {"visitor": self.caller, "csrf": self.session.csrf, "tenants": self.session.tenants}
        return render(self.request, template, status, **shown)

    def done(self, what: str) -> RedirectResponse:
        """Back to the page that the form was on, which then says what was done."""
        back = urlsplit(local(self.request.query_params.get("back", "")))
        query = [*((name, value) for name, value in parse_qsl(back.query) if name != "done"), ("done", what)]
        return RedirectResponse(f"{back.path}?{urlencode(query)}", 303)


def render(request: Request, template: str, status: int = 200, /, **shown: Any) -> HTMLResponse:
    return HTMLResponse(TEMPLATES.get_template(template).render(request=request, **shown), status)


def local(address: str) -> str:
    """The address if it is on this site, and else the first page. Browsers read a backslash as a slash."""
    fits = address.startswith("/") and address[1:2] not in ("/", "\\") and address.isascii() and address.isprintable()
    return address if fits else "/"


def _visit(request: Request, services: Serving) -> Visit:
    token = request.cookies.get(services.sessions.cookie)
    session = token and ((services.people and services.people.find(token)) or services.sessions.find(token))
    if not session:
        raise LoginNeededError
    request.state.visit = visit = Visit(request, services, session)
    return visit


Visiting = Annotated[Visit, Depends(_visit)]


async def read_form(request: Request) -> dict[str, str]:
    return await _form_within(request, FORM_BYTES)


async def _form_within(request: Request, most: int) -> dict[str, str]:
    """Refuses one that the browser says was sent from another site, or from another port of this host."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site != "same-origin" if site else origin and origin.partition("://")[2] != request.headers.get("host"):
        raise HTTPException(403, "this form was sent from another site")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > most:
            raise HTTPException(413, f"a form may have {most // 1024} KiB at most")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


async def _own_form(visit: Visiting) -> dict[str, str]:
    form = await _form_within(visit.request, OWN_FORM_BYTES)
    if not compare_digest(form.pop("csrf", "").encode(), visit.session.csrf.encode()):
        or_tenant = ", or from another tenant" if visit.session.tenants else ""
        raise HTTPException(403, f"this form is from an earlier login{or_tenant}. Load its page again")
    return form


OwnForm = Annotated[dict[str, str], Depends(_own_form)]


async def _order(visit: Visiting, form: OwnForm) -> dict[str, str]:
    if not visit.caller.may("operate"):
        if visit.session.tenants:
            raise HTTPException(403, f"this needs the role operate, and yours in this tenant is {visit.caller.role}")
        raise HTTPException(403, f"this needs a key with the role operate, and this key's is {visit.caller.role}")
    return form


Order = Annotated[dict[str, str], Depends(_order)]
"""The fields of a form that only an operator may send."""
