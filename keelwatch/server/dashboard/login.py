"""Logging in and out."""

import math
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from keelwatch.server.context import Serving
from keelwatch.server.dashboard.visit import OwnForm, Visiting, local, read_form, render
from keelwatch.server.sessions import LIFETIME, Sessions, digest_in

router = APIRouter()
LoginForm = Annotated[dict[str, str], Depends(read_form)]


@router.get("/login")
async def login_page(request: Request, back: str | None = None, again: bool = False) -> Response:
    return login_form(request, back=back, again=again)


@router.post("/login")
def log_in(request: Request, services: Serving, form: LoginForm, back: str = "/") -> Response:
    if not services.sessions.key_login:
        return login_form(request, 403, "Logging in with a key is turned off here.", back=back)
    digest = services.store.api_keys.digest(form.get("key", ""))
    if (caller := services.store.api_keys.owner_by_digest(digest)) is None:
        return login_form(request, 401, "That key is not known, or was revoked.", back=back)
    if not caller.may("read"):
        return login_form(request, 403, "That is an emit key, which can read nothing here.", back=back)
    return _enter(request, services.sessions, digest, local(back))


@router.get("/login/{ticket}")
def log_in_by_link(ticket: str, request: Request, services: Serving) -> Response:
    """Only for a key that this process lent. Else anyone could send a link that logs people in to their tenant."""
    session = services.sessions.find(ticket)
    if not (session and session.caller.local):
        return login_form(request, 401, "That link no longer works.")
    return _enter(request, services.sessions, digest_in(ticket), "/")


@router.post("/logout")
def log_out(visit: Visiting, _: OwnForm) -> Response:
    services = visit.services
    people = services.people if visit.session.tenants else None
    (people or services.sessions).close(visit.session.token)
    response = RedirectResponse("/login?again=1" if people else "/login", 303)
    response.delete_cookie(services.sessions.cookie)
    return response


def login_form(
    request: Request, status: int = 200, fault: str = "", *, back: str | None = None, again: bool = False
) -> Response:
    """With `again`, the provider is to ask who this is, although it may remember someone."""
    settings = request.app.state.services.store.settings
    public_url = (settings.public_url or "").rstrip("/")
    shown = {"sso": settings.sso, "public_url": public_url, "fault": fault, "back": back, "again": again}
    return render(request, "login.html", status, **shown)


def set_cookie(response: Response, name: str, value: str, seconds: float, secure: bool, path: str = "/") -> None:
    # Not strict, or a link in a notification would always lead to the login.
    response.set_cookie(name, value, math.ceil(seconds), path=path, httponly=True, samesite="lax", secure=secure)


def _enter(request: Request, sessions: Sessions, key_digest: str, then: str) -> Response:
    response = RedirectResponse(then, 303)
    # Keelwatch speaks plain HTTP, so only the browser or a proxy can tell that there is TLS in front.
    said = (request.headers.get("origin", ""), request.headers.get("x-forwarded-proto", ""))
    secure = any(each.startswith("https") for each in said)
    set_cookie(response, sessions.cookie, sessions.open(key_digest), LIFETIME.total_seconds(), secure)
    return response
