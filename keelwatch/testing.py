"""Lets an app's tests assert on what it emitted, with no server."""

import contextlib
import os
from collections.abc import Iterator

from keelwatch.errors import BadInputError, ConfigError
from keelwatch.identity.formats import Kernel
from keelwatch.producers.integrations.calls import ModelCall, OpenCalls
from keelwatch.producers.monitor import Monitor
from keelwatch.producers.sdk.active_gates import gates_of
from keelwatch.producers.sdk.emitted import Emitted, encode_event
from keelwatch.producers.sdk.status import KnownStatus, reply_to_probe
from keelwatch.records.event import Event, ToolUse
from keelwatch.records.masking import Masker
from keelwatch.records.plain import parse_json

__all__ = ["Capture", "capture"]


class Capture:
    """Stands in for the server."""

    def __init__(self) -> None:
        self._emitted: list[tuple[Emitted, Masker]] = []
        self._events: list[Event] = []
        self._calls = OpenCalls()
        self._agents: dict[str, KnownStatus] = {}
        self._reasons: dict[str, str] = {}
        self._gates: dict[str, tuple[str, ...]] = {}

    @property
    def events(self) -> list[Event]:
        """In order, masked and parsed as the server would have them. One that it would refuse fails the test."""
        self._calls.report_left()
        for emitted, masker in self._emitted[len(self._events) :]:
            try:
                self._events.append(Event.parse(parse_json(encode_event(emitted, masker).json)))
            except BadInputError as error:
                raise AssertionError(f"Keelwatch would refuse event {len(self._events)}: {error}") from None
        return list(self._events)

    @property
    def tool_uses(self) -> list[ToolUse]:
        """The calls of gated tools, blocked ones too."""
        return [event.tool_use for event in self.events if event.tool_use]

    def use_kernel(self, agent_id: str, kernel: Kernel | str | os.PathLike[str]) -> None:
        """Gives the agent and its descendants the gates of that kernel, or kernel file."""
        self._gates[agent_id] = gates_of(kernel)
        self._update()

    def quarantine(self, agent_id: str, reason: str = "Quarantined by a test.") -> None:
        """Stops the agent and its descendants, at once."""
        self._reasons[agent_id] = reason
        self._update()

    def reset(self, agent_id: str) -> None:
        self._reasons.pop(agent_id, None)
        self._update()

    def probe(self, agent_id: str, prompt: str) -> str | None:
        """The reply of the handler that the app gave `on_probe` during the capture."""
        agent = self._agents.get(agent_id)
        if agent is None or agent.handler is None:
            raise ConfigError(f"no probe handler was registered for {agent_id!r} during the capture")
        return reply_to_probe(agent, prompt)

    def _put(self, event: Emitted, masker: Masker) -> None:
        self._emitted.append((event, masker))

    def _follow(self, call: ModelCall) -> None:
        self._calls.add(call)

    def _track(self, agent_id: str, parent_id: str | None, *, uses_tools: bool) -> KnownStatus:
        agent = self._agents.setdefault(agent_id, KnownStatus(agent_id, parent_id))
        agent.parent_id = parent_id or agent.parent_id
        agent.known.set()
        agent.asked.set()
        self._update()
        return agent

    def _update(self) -> None:
        for agent in list(self._agents.values()):
            lineage = [agent.agent_id]
            while (known := self._agents.get(lineage[-1])) and known.parent_id and known.parent_id not in lineage:
                lineage.append(known.parent_id)
            quarantines = (
                {"agent_id": name, "reason": self._reasons[name]} for name in lineage if name in self._reasons
            )
            agent.quarantine = next(quarantines, None)
            agent.gates = tuple(gate for name in lineage for gate in self._gates.get(name, ()))


@contextlib.contextmanager
def capture() -> Iterator[Capture]:
    """Inside the block every Monitor of the process, also one made earlier, reports here and sends nothing."""
    before, captured = Monitor._stand_in, Capture()
    Monitor._stand_in = captured
    try:
        yield captured
    finally:
        captured._calls.report_all()
        Monitor._stand_in = before
