"""Logging in and out."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from keelwatch.server.context import Serving
from keelwatch.server.dashboard.visit import OwnForm, Visiting, local, read_form, render
from keelwatch.server.sessions import LIFETIME, Sessions, digest_in

router = APIRouter()
LoginForm = Annotated[dict[str, str], Depends(read_form)]


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login.html")


@router.post("/login")
def log_in(request: Request, services: Serving, form: LoginForm, back: str = "/") -> Response:
    digest = services.store.api_keys.digest(form.get("key", ""))
    if (caller := services.store.api_keys.owner_by_digest(digest)) is None:
        return render(request, "login.html", 401, fault="That key is not known, or was revoked.")
    if not caller.may("read"):
        return render(request, "login.html", 403, fault="That is an emit key, which can read nothing here.")
    return _enter(request, services.sessions, digest, local(back))


@router.get("/login/{ticket}")
def log_in_by_link(ticket: str, request: Request, services: Serving) -> Response:
    """Only for a key that this process lent. Else anyone could send a link that logs people in to their tenant."""
    session = services.sessions.find(ticket)
    if not (session and session.caller.local):
        return render(request, "login.html", 401, fault="That link no longer works.")
    return _enter(request, services.sessions, digest_in(ticket), "/")


@router.post("/logout")
def log_out(visit: Visiting, _: OwnForm) -> Response:
    sessions, response = visit.services.sessions, RedirectResponse("/login", 303)
    sessions.close(visit.session.token)
    response.delete_cookie(sessions.cookie)
    return response


def _enter(request: Request, sessions: Sessions, key_digest: str, then: str) -> Response:
    response = RedirectResponse(then, 303)
    # Keelwatch speaks plain HTTP, so only the browser or a proxy can tell that there is TLS in front.
    said = (request.headers.get("origin", ""), request.headers.get("x-forwarded-proto", ""))
    response.set_cookie(
        sessions.cookie,
        sessions.open(key_digest),
        max_age=int(LIFETIME.total_seconds()),
        httponly=True,
        # Not strict, or a link in a notification would always lead to the login.
        samesite="lax",
        secure=any(each.startswith("https") for each in said),
    )
    return response
