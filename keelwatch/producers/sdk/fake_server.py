"""The server's part as `keelwatch.testing` plays it."""

from collections.abc import Callable

from keelwatch.producers.sdk.calls import OpenCalls
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.encoded import Encoded
from keelwatch.producers.sdk.status import KnownStatus


class FakeServer:
    """A server in memory. It keeps events, and gives agents the quarantines and gates that a test has set."""

    def __init__(self) -> None:
        self.emitted: list[tuple[Emitted, Callable[[Emitted], Encoded]]] = []
        self.calls = OpenCalls()
        self.agents: dict[str, KnownStatus] = {}
        self.quarantines: dict[str, dict[str, str]] = {}
        self.gates: dict[str, tuple[str, ...]] = {}

    def track(self, agent_id: str, parent_id: str | None, *, uses_tools: bool) -> KnownStatus:
        agent = self.agents.setdefault(agent_id, KnownStatus(agent_id, parent_id))
        agent.parent_id = parent_id or agent.parent_id
        agent.known.set()
        agent.asked.set()
        self.update()
        return agent

    def update(self) -> None:
        """Gives each agent its own quarantine and gates, and those of its ancestors."""
        for agent in list(self.agents.values()):
            lineage = [agent.agent_id]
            while (known := self.agents.get(lineage[-1])) and known.parent_id and known.parent_id not in lineage:
                lineage.append(known.parent_id)
            agent.quarantine = next(filter(None, map(self.quarantines.get, lineage)), None)
            agent.gates = tuple(gate for name in lineage for gate in self.gates.get(name, ()))
