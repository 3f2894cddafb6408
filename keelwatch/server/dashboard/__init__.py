"""The dashboard: pages that are rendered here, behind a login. Its actions call the API's own functions."""

from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keelwatch.errors import KeelwatchError
from keelwatch.server.context import Services
from keelwatch.server.dashboard import (
    agent,
    downloads,
    endorsements,
    events,
    fleet,
    health,
    incidents,
    ledger,
    login,
    plotly,
    rejected,
    releases,
    search,
)
from keelwatch.server.dashboard.rendering import here
from keelwatch.server.dashboard.sso import add_single_sign_on
from keelwatch.server.dashboard.visit import LoginNeededError, Visit, local, render
from keelwatch.server.failures import explain
from keelwatch.server.fleet_summary import FleetSummary

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' {styles}; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def add_dashboard(app: FastAPI, services: Services) -> None:
    app.state.fleet_summary = FleetSummary(services.store)
    app.add_middleware(_Headers)
    app.add_exception_handler(LoginNeededError, _to_login)
    for error in (KeelwatchError, HTTPException, RequestValidationError, ValidationError):
        app.add_exception_handler(error, _error_page)
    for pages in (
        login,
        fleet,
        agent,
        releases,
        incidents,
        endorsements,
        events,
        downloads,
        rejected,
        search,
        ledger,
        health,
    ):
        app.include_router(pages.router)
    add_single_sign_on(app, services)
    # Only files are compressed. The size of a compressed page can give away the token in its forms.
    for path, folder in {"/static/plotly": plotly.folder(), "/static": Path(__file__).with_name("static")}.items():
        app.mount(path, GZipMiddleware(StaticFiles(directory=folder, follow_symlink=True), compresslevel=1))


class _Headers:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = _HEADERS | {
            "Content-Security-Policy": _POLICY.format(styles=plotly.style_sources()),
            "Cache-Control": "no-cache" if scope["path"].startswith("/static/") else "no-store",
        }

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await self._app(scope, receive, with_headers)


def _to_login(request: Request, _: Exception) -> Response:
    back = here(request) if request.method == "GET" else request.query_params.get("back", "/")
    return RedirectResponse("/login" if back == "/" else f"/login?{urlencode({'back': back})}", 303)


def _error_page(request: Request, error: Exception) -> Response:
    status, detail = (error.status_code, error.detail) if isinstance(error, HTTPException) else explain(error)
    visit: Visit | None = getattr(request.state, "visit", None)
    page = visit.page if visit else partial(render, request)
    return page("error.html", status, status=status, detail=detail, back=local(request.query_params.get("back", "")))
