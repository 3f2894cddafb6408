"""What a route is given: the services behind the API, and its caller if their role allows the route."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Record
from keelwatch.records.masking import Masker
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.stream_agents.pipeline import Pipeline, make_intake
from keelwatch.stream_agents.state.api_keys import Caller, Role

T = TypeVar("T")

APPLIED_WITHIN = 20.0


class Services:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.store = pipeline, pipeline.store
        self.api_keys = self.store.api_keys
        self.intake = make_intake(self.store)
        self.registry = self.store.registry
        self.incidents = self.store.incidents
        self.probes = self.store.probes
        self.masked = Masker(self.store.settings.masking).text
        self.optional_reads = OptionalReads()
        self._prompt_threads = ThreadPoolExecutor(8, thread_name_prefix="status")

    async def promptly(self, work: Callable[[], T]) -> T:
        """On threads that no slow request can occupy, so that news of a quarantine is never kept waiting."""
        return await asyncio.get_running_loop().run_in_executor(self._prompt_threads, work)

    def decide(self, decision: Record) -> None:
        self.store.log.append([decision])
        self.wait_for(lambda: decision.id in self.registry.resolve(decision.agent).status.applied, "guard")

    def wait_for(self, effect: Callable[[], T | None], stage: str) -> T:
        """A decision takes effect when a stage reads it from the log. The caller is told only then."""
        deadline = time.monotonic() + APPLIED_WITHIN
        while not (result := effect()):
            self.pipeline.check()
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"the decision is stored, and takes effect when the {stage} stage reaches it. Is a worker running?"
                )
            time.sleep(0.03)
        return result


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
