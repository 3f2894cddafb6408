"""What a route is given: the services behind the API, and its caller if their role allows the route."""

import asyncio
import functools
import inspect
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request
from fastapi.routing import APIRoute

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Record
from keelwatch.records.masking import Masker
from keelwatch.server.ingest import Ingest
from keelwatch.server.metrics import Metrics
from keelwatch.server.sessions import Sessions
from keelwatch.server.sso.sessions import PersonSessions
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.stream_agents.pipeline import Pipeline
from keelwatch.stream_agents.state.api_keys import Caller, Role
from keelwatch.stream_agents.state.refused_requests import RefusedRequests

T = TypeVar("T")

APPLIED_WITHIN = 20.0

_CONTROL_THREADS = ThreadPoolExecutor(40, thread_name_prefix="control")


class Services:
    """What the routes and the dashboard's pages work with: one store, and the means to wait for its stages."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.store = pipeline, pipeline.store
        self.ingest, self.sessions, self.metrics = Ingest(pipeline), Sessions(self.store), Metrics(self.store)
        self.people = PersonSessions(self.store, sso) if (sso := self.store.settings.sso) else None
        self.masked = Masker(self.store.settings.masking).text
        self.refused = RefusedRequests(self.store.state)
        self.optional_reads = OptionalReads()
        self._pings = OptionalReads()
        self._prompt_threads = ThreadPoolExecutor(8, thread_name_prefix="status")

    async def promptly(self, work: Callable[[], T]) -> T:
        """On threads that no slow request can occupy, so that news of a quarantine is never kept waiting."""
        return await asyncio.get_running_loop().run_in_executor(self._prompt_threads, work)

    def history_answers(self) -> bool:
        return bool(self.pipeline.runner or self._pings.attempt(self.store.clickhouse.ping))

    def require_history(self) -> None:
        """For a control route that reads the history, so that it holds no thread while ClickHouse hangs."""
        if not self.history_answers():
            raise UnavailableError("ClickHouse does not answer, so nothing was done")

    def decide(self, decision: Record) -> bool:
        """Whether it held. One that names a state does not, if the guard finds another."""
        self.store.log.append([decision])
        self.wait_for(lambda: decision.id in self.store.registry.resolve(decision.agent).status.applied, "guard")
        return decision.id not in self.store.registry.resolve(decision.agent).status.stale

    def wait_for(self, effect: Callable[[], bool], stage: str) -> None:
        """A decision takes effect when a stage reads it from the log. The caller is answered only then."""
        if not self.comes_about(effect, APPLIED_WITHIN):
            raise UnavailableError(
                f"the decision is stored, and takes effect when the {stage} stage reaches it. Is a worker running?"
            )

    def comes_about(self, effect: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not effect():
            self.pipeline.check()
            if time.monotonic() > deadline:
                return False
            time.sleep(0.03)
        return True

    def wait_for_incidents(self) -> None:
        """For a decision that rests on them: the score stage may have raised one that is not listed yet."""
        if not self.pipeline.wait_for("triage", time.monotonic() + APPLIED_WITHIN):
            raise UnavailableError("the incidents are not up to date, so nothing was changed. Is a worker running?")

    def wait_for_ledger(self) -> None:
        """For a decision that rests on the latest events: they may be scored, and yet not sealed."""
        if not self.pipeline.wait_for("seal", time.monotonic() + APPLIED_WITHIN):
            raise UnavailableError("the latest events are not sealed yet, so nothing was changed. Is ClickHouse up?")


class ControlRoute(APIRoute):
    """A route by which agents are seen, stopped or let go, on threads of its own.

    While ClickHouse hangs, requests for the history and the dashboard's pages can fill all the common ones.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @functools.wraps(endpoint)
        async def on_a_control_thread(**arguments: Any) -> Any:
            return await asyncio.wrap_future(_CONTROL_THREADS.submit(endpoint, **arguments))

        super().__init__(path, endpoint if inspect.iscoroutinefunction(endpoint) else on_a_control_thread, **options)


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


def _allowed(role: Role) -> Any:
    async def caller_of(request: Request) -> Caller:
        caller: Caller = request.state.caller
        if not caller.may(role):
            raise HTTPException(403, f"this needs a key with the role {role}, and this key's is {caller.role}")
        return caller

    return Depends(caller_of)


Serving = Annotated[Services, Depends(_services)]
Emitter = Annotated[Caller, _allowed("emit")]
Reader = Annotated[Caller, _allowed("read")]
Operator = Annotated[Caller, _allowed("operate")]
Admin = Annotated[Caller, _allowed("admin")]
