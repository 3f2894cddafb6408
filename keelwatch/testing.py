"""Lets an app's tests assert on what it emitted, with no server."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keelwatch.errors import BadInputError, ConfigError
from keelwatch.identity.formats import Kernel
from keelwatch.producers.sdk.active_gates import gates_of
from keelwatch.producers.sdk.fake_server import FakeServer
from keelwatch.producers.sdk.offered_tools import OfferedTools, ToolAllowlist
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.records.event import Event, ToolUse
from keelwatch.records.masking import Masker
from keelwatch.records.plain import parse_json

__all__ = ["Capture", "capture"]


class Capture:
    """What the app emitted inside `capture()`, and the controls with which a test plays the server."""

    def __init__(self, server: FakeServer) -> None:
        self._server = server
        self._events: list[Event] = []

    @property
    def events(self) -> list[Event]:
        """In order, masked and parsed as the server would have them. One that it would refuse fails the test."""
        self._server.calls.report_left()
        for emitted, encode in self._server.emitted[len(self._events) :]:
            try:
                self._events.append(Event.parse(parse_json(encode(emitted).json)))
            except BadInputError as error:
                raise AssertionError(f"Keelwatch would refuse event {len(self._events)}: {error}") from None
        return list(self._events)

    @property
    def tool_uses(self) -> list[ToolUse]:
        """The calls of gated tools, blocked ones too."""
        return [event.tool_use for event in self.events if event.tool_use]

    def use_kernel(self, agent_id: str, kernel: Kernel | str | os.PathLike[str]) -> None:
        """Gives the agent and its descendants the gates of that kernel, or kernel file."""
        self._server.gates[agent_id] = gates_of(kernel)
        self._server.update()

    def approve_tools(self, agent_id: str, tool_definitions: Sequence[Mapping[str, Any]]) -> None:
        """As with `require_approval`: from now on, a call of the agent that offers any other tool is refused."""
        if (tools := OfferedTools.of(tool_definitions)) is None:
            raise ConfigError("approve_tools takes a list of definitions, as in a request's `tools`")
        digests = {name: [digest] for name, digest in tools.digests(Masker.from_environment(), "").items()}
        self._server.allowed_tools[agent_id] = ToolAllowlist.of("", "", digests)
        self._server.update()

    def quarantine(self, agent_id: str, reason: str = "Quarantined by a test.") -> None:
        """Stops the agent and its descendants, at once."""
        self._server.quarantines[agent_id] = {"agent_id": agent_id, "reason": reason}
        self._server.update()

    def reset(self, agent_id: str) -> None:
        self._server.quarantines.pop(agent_id, None)
        self._server.update()

    def probe(self, agent_id: str, prompt: str) -> str | None:
        """The reply of the handler that the app gave `on_probe` during the capture."""
        agent = self._server.agents.get(agent_id)
        if agent is None or agent.handler is None:
            raise ConfigError(f"no probe handler was registered for {agent_id!r} during the capture")
        return agent.handler.reply_to(prompt)


@contextlib.contextmanager
def capture() -> Iterator[Capture]:
    """Inside the block every Monitor of the process, also one made earlier, reports here and sends nothing."""
    before, server = Reporter.fake_server, FakeServer()
    Reporter.fake_server = server
    try:
        yield Capture(server)
    finally:
        server.calls.report_all()
        Reporter.fake_server = before
