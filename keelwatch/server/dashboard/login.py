"""Logging in and out."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from keelwatch.server.context import Serving
from keelwatch.server.dashboard.visit import OwnForm, Visiting, local, read_form, render, sessions_of
from keelwatch.server.sessions import LIFETIME, digest_in

router = APIRouter()


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login.html")


@router.post("/login")
def log_in(
    request: Request, services: Serving, form: Annotated[dict[str, str], Depends(read_form)], back: str = "/"
) -> Response:
    digest = services.api_keys.digest(form.get("key", ""))
    if (caller := services.api_keys.owner_by_digest(digest)) is None:
        return render(request, "login.html", 401, fault="That key is not known, or was revoked.")
    if not caller.may("read"):
        return render(request, "login.html", 403, fault="That is an emit key, which can read nothing here.")
    return _enter(request, digest, local(back))


@router.get("/login/{ticket}")
def log_in_by_link(ticket: str, request: Request) -> Response:
    """Only for a key that this process lent. Else anyone could send a link that logs people in to their tenant."""
    session = sessions_of(request).find(ticket)
    if not (session and session.caller.local):
        return render(request, "login.html", 401, fault="That link no longer works.")
    return _enter(request, digest_in(ticket), "/")


@router.post("/logout")
def log_out(visit: Visiting, _: OwnForm) -> Response:
    sessions, response = sessions_of(visit.request), RedirectResponse("/login", 303)
    sessions.close(visit.session.token)
    response.delete_cookie(sessions.cookie)
    return response


def _enter(request: Request, key_digest: str, then: str) -> Response:
    sessions, response = sessions_of(request), RedirectResponse(then, 303)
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
