"""Decides which requests with events are read when, so that no tenant takes all of a server's threads or memory."""

import asyncio
import contextlib
import contextvars
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from fastapi import HTTPException, Request

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.server.bodies import start_of
from keelwatch.server.pressure import slow_down

T = TypeVar("T")

LARGE_BYTES = limits.MIB // 4
"""Decompressed. Reading can take a hundred times that, and more threads would not read it sooner."""
SMALL_AT_ONCE, LARGE_AT_ONCE = 4, 2
"""The small requests of one tenant, and the large ones of all. A tenant has one of the latter."""
_THREADS = 32


@dataclass
class _Lane:
    """One tenant's requests in this server."""

    held: int = 0
    small: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SMALL_AT_ONCE))
    large: asyncio.Lock = field(default_factory=asyncio.Lock)


class Lanes:
    """Each tenant's queue of requests. One that waits in it stays compressed, and holds no thread."""

    def __init__(self) -> None:
        self._lanes: dict[str, _Lane] = defaultdict(_Lane)
        self._large = asyncio.Semaphore(LARGE_AT_ONCE)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="ingest")

    async def run(self, tenant: str, request: Request, take: Callable[[bytes], T]) -> T:
        """Calls `take` with the body as it was sent, on a thread."""
        lane, body, size, is_refused = self._lanes[tenant], bytearray(), 0, False
        try:
            # One that is refused is still read to its end. Otherwise its sender may see a reset, and not the answer.
            async for chunk in request.stream():
                if is_refused := is_refused or lane.held + len(chunk) > limits.IN_FLIGHT_BYTES:
                    lane.held, size = lane.held - size, 0
                    body.clear()
                else:
                    lane.held, size = lane.held + len(chunk), size + len(chunk)
                    body += chunk
            if is_refused:
                raise slow_down("this tenant has too many requests under way")
            sent = bytes(body)
            body.clear()
            async with contextlib.AsyncExitStack() as entered:
                for gate in (lane.large, self._large) if _is_large(sent, request) else (lane.small,):
                    await entered.enter_async_context(gate)
                # The context says whether the request goes ahead.
                return await asyncio.wrap_future(self._threads.submit(contextvars.copy_context().run, take, sent))
        finally:
            lane.held -= size


def _is_large(sent: bytes, request: Request) -> bool:
    try:
        return len(sent) > LARGE_BYTES or len(start_of(sent, request, LARGE_BYTES + 1)) > LARGE_BYTES
    except (BadInputError, HTTPException):
        # Whoever unpacks it says why it cannot be.
        return False
