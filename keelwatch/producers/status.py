"""Keeps agents' status at hand by asking the server in the background, and answers their probes."""

import asyncio
import contextvars
import inspect
import logging
import os
import secrets
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from keelwatch.errors import CriticalDivergenceError, KeelwatchError
from keelwatch.producers.api import Api

logger = logging.getLogger("keelwatch")

POLL, TIMEOUT = 0.5, 5.0
MAX_AGENTS = 1_000
_LONGEST_ANSWER = 600.0

ProbeHandler = Callable[[str], str | Awaitable[str | None] | None]

probing = contextvars.ContextVar("keelwatch_probing", default=False)
"""True while a handler answers a probe. Such calls pass a quarantine, and stay out of baselines."""


@dataclass
class Watched:
    """An agent's last known status, which holds for as long as the server cannot be reached."""

    agent_id: str
    parent_id: str | None
    handler: ProbeHandler | None = None
    loop: asyncio.AbstractEventLoop | None = None
    """The app's, on which an async handler must run to share its clients."""
    quarantine: dict[str, Any] | None = None
    kernel: str | None = None
    template: str | None = None
    system_prompt: str | None = None
    known: threading.Event = field(default_factory=threading.Event)
    answering: threading.Thread | None = None

    def check(self) -> None:
        if (hold := self.quarantine) and not probing.get():
            raise CriticalDivergenceError(self.agent_id, hold["agent_id"], hold["reason"])


class StatusPoller:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._url, self._api_key = url, api_key
        self._agents: dict[tuple[str, str | None], Watched] = {}
        self._pid: int | None = None
        self._closed = False
        self._wake = threading.Event()

    def watch(self, agent_id: str, parent_id: str | None) -> Watched:
        """Makes no network call."""
        watched = self._agents.get((agent_id, parent_id))
        if watched is None:
            watched = self._agents.setdefault((agent_id, parent_id), Watched(agent_id, parent_id))
            self._wake.set()
        if self._pid != os.getpid():
            # Started here, and so again in a forked child, which inherits no threads.
            self._pid, self._wake = os.getpid(), threading.Event()
            threading.Thread(target=self._run, name="keelwatch-status", daemon=True).start()
        return watched

    def refresh(self, api: Api) -> None:
        agents = list(self._agents.values())
        for start in range(0, len(agents), MAX_AGENTS):
            some = agents[start : start + MAX_AGENTS]
            questions = [
                {
                    "agent_id": a.agent_id,
                    "parent_id": a.parent_id,
                    "handler": bool(a.handler),
                    "kernel": a.kernel,
                }
                for a in some
            ]
            for watched, status in zip(some, api.post("/v1/status", questions), strict=True):
                watched.system_prompt = status["system_prompt"] or watched.system_prompt
                watched.quarantine = status["quarantine"]
                watched.kernel, watched.template = status["kernel"], status["template"]
                watched.known.set()
                if status["probes_waiting"] and not (watched.answering and watched.answering.is_alive()):
                    watched.answering = threading.Thread(target=self._answer, args=(watched,), daemon=True)
                    watched.answering.start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _run(self) -> None:
        api, trouble = None, None
        while not self._closed:
            self._wake.clear()
            try:
                api = api or Api(self._url, self._api_key, timeout=TIMEOUT)
                self.refresh(api)
                trouble = None
            except Exception as error:
                cause = str(error) if isinstance(error, KeelwatchError) else type(error).__name__
                if cause != trouble and not self._closed:
                    logger.warning("Keelwatch: the last known status holds, because: %s", trouble := cause)
            self._wake.wait(POLL)
        if api:
            api.close()

    def _answer(self, watched: Watched) -> None:
        probing.set(True)
        api = Api(self._url, self._api_key, timeout=TIMEOUT)
        exchange: dict[str, Any] = {"agent_id": watched.agent_id, "asker": secrets.token_hex(8)}
        try:
            while not self._closed and watched.handler and (asked := api.post("/v1/probes/next", exchange)):
                exchange["answer"] = (asked[0], asked[1], _reply(watched.handler, watched.loop, asked[2]))
        except KeelwatchError as error:
            logger.warning("Keelwatch: a probe run was cut short: %s", error)
        finally:
            api.close()


def _reply(handler: ProbeHandler, loop: asyncio.AbstractEventLoop | None, prompt: str) -> str | None:
    async def awaited(pending: Awaitable[str | None]) -> str | None:
        return await pending

    try:
        reply = handler(prompt)
        if inspect.isawaitable(reply) and loop and loop.is_running():
            reply = asyncio.run_coroutine_threadsafe(awaited(reply), loop).result(_LONGEST_ANSWER)
        elif inspect.isawaitable(reply):
            reply = asyncio.run(awaited(reply))
    except Exception as error:
        logger.warning("Keelwatch: the probe handler raised %s", type(error).__name__)
        return None
    return reply.encode(errors="replace").decode() if isinstance(reply, str) else None
