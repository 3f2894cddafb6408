"""The server's part as `keelwatch.testing` plays it."""

from collections.abc import Callable

from keelwatch.identity.ancestry import Ancestry
from keelwatch.producers.sdk.calls import OpenCalls
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.encoded import Encoded
from keelwatch.producers.sdk.offered_tools import ToolAllowlist
from keelwatch.producers.sdk.status import KnownStatus


class FakeServer:
    """A server in memory. It keeps events, and gives agents the quarantines, gates and tools that a test has set."""

    def __init__(self) -> None:
        self.emitted: list[tuple[Emitted, Callable[[Emitted], Encoded]]] = []
        self.calls = OpenCalls()
        self.agents: dict[str, KnownStatus] = {}
        self.quarantines: dict[str, dict[str, str]] = {}
        self.gates: dict[str, tuple[str, ...]] = {}
        self.allowed_tools: dict[str, ToolAllowlist] = {}

    def track(self, agent_id: str, parent_id: str | None, environment: str | None, *, uses_tools: bool) -> KnownStatus:
        """What a test sets holds in every environment, since tests seldom run in production."""
        agent = self.agents.setdefault(agent_id, KnownStatus(agent_id, parent_id))
        agent.parent_id = parent_id or agent.parent_id
        agent.known.set()
        agent.asked.set()
        self.update()
        return agent

    def update(self) -> None:
        """Gives each agent its own quarantine and gates, and those of its ancestors."""
        agents = list(self.agents.values())
        ancestry = Ancestry({a.agent_id: [a.parent_id] for a in agents if a.parent_id}, observe_only=lambda _: False)
        stopped = ancestry.stopped_by(dict.fromkeys(self.quarantines, False))
        for agent in agents:
            name = agent.agent_id
            agent.quarantine = self.quarantines.get(stopped.get(name, name))
            agent.allowed_tools = self.allowed_tools.get(name)
            agent.gates = tuple(gate for each in (name, *ancestry.ancestors(name)) for gate in self.gates.get(each, ()))
