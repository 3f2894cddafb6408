"""The HTTP API: its routes, the check of every caller, and what errors look like."""

import base64
import contextlib
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keelwatch import limits
from keelwatch.errors import (
    AxiomaticViolationError,
    BrokenLedgerError,
    KeelwatchError,
    StaleActionError,
    UnavailableError,
)
from keelwatch.precedence import ahead
from keelwatch.server.context import ControlRoute, Services, Serving
from keelwatch.server.dashboard import add_dashboard
from keelwatch.server.failures import explain
from keelwatch.server.refusals import RefusalMiddleware
from keelwatch.server.routes import (
    agent_keys,
    agents,
    alerts,
    dependencies,
    events,
    history,
    incidents,
    keys,
    ledger,
    metrics,
    otlp,
    parents,
    probes,
    recall,
    rejected,
    releases,
    retirement,
    rules,
    samples,
    scores,
    search,
)
from keelwatch.server.spec import completed
from keelwatch.stream_agents.state.api_keys import Caller

_OPEN = {"/healthz", "/openapi.json"}
_KEYED = ("/v1/", "/metrics")
_ON_THE_WAY_TO_A_SCORE = {"/v1/events", "/v1/traces", "/v1/logs", "/v1/score"}
_LANGFUSE = "/api/public/otel/v1/traces"


def create_app(services: Services) -> FastAPI:
    app = _new_app(services, title="Keelwatch", version=version("keelwatch"))
    dashboard = _new_app(services, openapi_url=None, redirect_slashes=False)
    add_dashboard(dashboard, services)
    app.add_middleware(RefusalMiddleware, services=services)
    app.add_middleware(AuthMiddleware, services=services, dashboard=dashboard)
    app.add_exception_handler(KeelwatchError, _explained)
    app.add_exception_handler(RequestValidationError, _explained)
    app.router.add_api_route("/healthz", healthz, route_class_override=ControlRoute)
    for routes in (
        events,
        otlp,
        agents,
        retirement,
        probes,
        scores,
        releases,
        incidents,
        alerts,
        dependencies,
        rules,
        history,
        rejected,
        samples,
        search,
        recall,
        keys,
        agent_keys,
        parents,
        ledger,
    ):
        app.include_router(routes.router, prefix="/v1")
    app.include_router(metrics.router)
    describe = app.openapi
    app.openapi = cache(lambda: completed(describe(), _OPEN))  # type: ignore[method-assign]
    return app


def _new_app(services: Services, **options: Any) -> FastAPI:
    app = FastAPI(
        **options,
        # FastAPI's own documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        # Inside a user's app, these would report to its OpenTelemetry providers, which may export back to Keelwatch.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.services = services
    return app


def healthz(services: Serving) -> dict[str, str]:
    """Well when the stages in this process run, and the log and the live state answer. It does not ask ClickHouse."""
    try:
        services.pipeline.backlog("score")
        services.store.state.names("store")
    except KeelwatchError:
        raise UnavailableError("not well; the server's log says why") from None
    return {"status": "ok"}


class AuthMiddleware:
    """Checks the key before any of the body is read, and stops reading a body that is too large.

    What is not for the API goes to the dashboard. The API takes no cookie, and the dashboard no key but at its login.
    """

    def __init__(self, app: ASGIApp, services: Services, dashboard: ASGIApp) -> None:
        self._app, self._services, self._dashboard = app, services, dashboard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _OPEN:
            return await self._app(scope, receive, send)
        if scope["path"] == _LANGFUSE:
            scope = _as_an_otlp_export(scope)
        if not scope["path"].startswith(_KEYED):
            return await self._dashboard(scope, receive, send)
        request = Request(scope)
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        known = partial(self._identify, key, scope["path"])
        try:
            caller, is_urgent = await self._services.promptly(known) if scheme.lower() == "bearer" else (None, False)
        except KeelwatchError as error:
            return await _explained(request, error)(scope, receive, send)
        if not caller:
            detail = "the API key is not known" if key else "send an API key, as 'Authorization: Bearer KEY'"
            return await JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        request.state.caller = caller
        size = 0

        async def bounded() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > limits.BODY_BYTES:
                raise HTTPException(413, f"a request may have {limits.BODY_BYTES // limits.MIB} MiB at most")
            return message

        with ahead() if is_urgent else contextlib.nullcontext():
            return await self._app(scope, bounded, send)

    def _identify(self, key: str, path: str) -> tuple[Caller | None, bool]:
        """The key's owner, and whether the request goes ahead of the work on other tenants' backlogs."""
        caller, tenants = self._services.store.api_keys.owner_of(key), self._services.ingest.tenants
        return caller, bool(caller and path in _ON_THE_WAY_TO_A_SCORE and tenants.is_behind_others(caller.tenant))


def _as_an_otlp_export(scope: Scope) -> Scope:
    """The Langfuse SDKs post to a path of their own, with their secret key as the password of Basic authentication."""
    headers = dict(scope["headers"])
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        with contextlib.suppress(ValueError):
            headers[b"authorization"] = b"Bearer " + base64.b64decode(credentials).partition(b":")[2]
    return {**scope, "path": "/v1/traces", "raw_path": b"/v1/traces", "headers": list(headers.items())}


def _explained(_: Request, error: Exception) -> JSONResponse:
    status, detail = explain(error)
    match error:
        case AxiomaticViolationError():
            return JSONResponse({"detail": detail, "anchor_id": error.anchor_id}, status)
        case StaleActionError():
            return JSONResponse({"detail": detail, "stale": True}, status)
        case BrokenLedgerError():
            return JSONResponse({"detail": detail, "broken": True}, status)
    return JSONResponse({"detail": detail}, status, {"Retry-After": "2"} if status == 503 else None)
