"""Notes each request with events that the API refuses whole, whichever check refused it."""

import asyncio
import json
from datetime import UTC, datetime

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keelwatch.records.plain import plain_text
from keelwatch.server.context import Services
from keelwatch.stream_agents.state.refused_requests import RefusedGroup

_ROUTES = ("/v1/events", "/v1/traces", "/v1/logs")
_REASON_CHARS = 500


class RefusalMiddleware:
    """It stands behind AuthMiddleware, so a caller with no valid key never reaches it."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in _ROUTES or scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        status = 200

        async def noting(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            elif status >= 400:
                self._note(scope, status, message["body"])
            await send(message)

        await self._app(scope, receive, noting)
        if status >= 400:
            await asyncio.to_thread(self._services.refused.save)

    def _note(self, scope: Scope, status: int, answer: bytes) -> None:
        caller, now = scope["state"]["caller"], datetime.now(UTC)
        said = scope["state"].get("refusal") or json.loads(answer)["detail"]
        reason = self._services.masked(plain_text(said))[:_REASON_CHARS]
        group = RefusedGroup(
            key=caller.name, route=scope["path"], status=status, reason=reason, count=1, first=now, last=now
        )
        self._services.refused.note(caller.tenant, group)
