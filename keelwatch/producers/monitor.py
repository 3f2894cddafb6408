"""The SDK: what an app holds to report to Keelwatch."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Self, TypeVar

from keelwatch.errors import ConfigError
from keelwatch.producers.sender import Sender
from keelwatch.producers.status import ProbeHandler, StatusPoller, Watched, probing
from keelwatch.producers.transports import transport_for

DEFAULT_URL = "http://127.0.0.1:8750"

Handler = TypeVar("Handler", bound=ProbeHandler)


class Monitor:
    """Reports an agent's traffic. Making one opens no connection, and it is safe across threads and forks.

    `url` is the server's, or kafka://HOST:PORT; it defaults to KEELWATCH_URL, and `api_key` to
    KEELWATCH_API_KEY. An app that emits to Kafka gives `api_url` too if it wants status and probes.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        agent_id: str | None = None,
        parent_id: str | None = None,
        api_key: str | None = None,
        api_url: str | None = None,
    ) -> None:
        url = url or os.environ.get("KEELWATCH_URL") or DEFAULT_URL
        api_key = api_key or os.environ.get("KEELWATCH_API_KEY")
        api_url = api_url or (None if url.startswith("kafka://") else url)
        self.agent_id, self.parent_id = agent_id, parent_id
        self._sender = Sender(partial(transport_for, url, api_key))
        self._poller = StatusPoller(api_url, api_key) if api_url else None

    def emit(
        self,
        request: str | None = None,
        response: str | None = None,
        *,
        id: str | None = None,  # noqa: A002
        time: datetime | None = None,
        agent_id: str | None = None,
        parent_id: str | None = None,
        conversation_id: str | None = None,
        user_id: str | None = None,
        model: str | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        tool_calls: Sequence[Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Reports one exchange. It never blocks and never raises; what cannot be sent is counted in `dropped`."""
        try:
            event = {
                "id": id,
                "time": time,
                "agent_id": agent_id or self.agent_id,
                "parent_id": parent_id or (self.parent_id if agent_id in (None, self.agent_id) else None),
                "request": request,
                "response": response,
                "conversation_id": conversation_id,
                "user_id": user_id,
                "model": model,
                # Copied, since the app goes on using its own.
                "messages": list(messages) if messages else None,
                "tool_calls": list(tool_calls) if tool_calls else None,
                "metadata": dict(metadata) if metadata else None,
                "probe": probing.get() or None,
            }
            chars = (len(request) if type(request) is str else 0) + (len(response) if type(response) is str else 0)
            self._sender.put(event, chars)
        except Exception:
            self._sender.dropped += 1

    @property
    def dropped(self) -> int:
        """How many events this process could not hold, or had refused."""
        return self._sender.dropped

    def check(self) -> None:
        """Raises CriticalDivergenceError if the agent is quarantined. It makes no network call.

        The first call starts asking the server in the background; `status` waits for the first answer.
        """
        self._watched().check()

    def status(self, timeout: float = 5.0) -> Watched:
        """The agent's status, kept up to date. It waits this long for the server's first answer."""
        watched = self._watched()
        watched.known.wait(timeout)
        return watched

    def on_probe(self, handler: Handler) -> Handler:
        """Registers the function, sync or async, that puts a prompt to the agent and returns its reply."""
        watched = self._watched()
        with contextlib.suppress(RuntimeError):
            watched.loop = asyncio.get_running_loop()
        watched.handler = handler
        return handler

    def flush(self, timeout: float = 10.0) -> bool:
        """Waits until what was emitted so far is sent, and says whether it was in time."""
        return self._sender.flush(timeout)

    def close(self, timeout: float = 10.0) -> None:
        self._sender.close(timeout)
        if self._poller:
            self._poller.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _watched(self) -> Watched:
        if self._poller is None or self.agent_id is None:
            raise ConfigError("status and probes need a Monitor with an agent_id and, beside Kafka, an api_url")
        return self._poller.watch(self.agent_id, self.parent_id)
