"""The server's part as `keelwatch.testing` plays it."""

from collections.abc import Callable

from keelwatch.identity.ancestry import Ancestry
from keelwatch.producers.sdk.calls import OpenCalls
from keelwatch.producers.sdk.continuations import Continuations
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.encoded import Encoded
from keelwatch.producers.sdk.notices import Notices
from keelwatch.producers.sdk.offered_tools import ToolAllowlist
from keelwatch.producers.sdk.status import KnownGates, KnownStatus
from keelwatch.producers.sdk.tracer import Tracer


class FakeServer:
    """A server in memory. It keeps events, and gives agents the quarantines, gates and tools that a test has set."""

    def __init__(self) -> None:
        self.emitted: list[tuple[Emitted, Callable[[Emitted], Encoded]]] = []
        self.calls, self.continuations = OpenCalls(), Continuations()
        self.agents: dict[str, KnownStatus] = {}
        self.quarantines: dict[str, dict[str, str]] = {}
        self.gates: dict[str, tuple[str, ...]] = {}
        self.allowed_tools: dict[str, ToolAllowlist] = {}
        self._tracers: dict[Tracer, Tracer] = {}

    def tracer_for(self, real: Tracer) -> Tracer:
        """Stands in for a Monitor's own, so that no test's conversations reach the next."""
        if real not in self._tracers:
            self._tracers.setdefault(real, Tracer(real.has_gate, self._known_gates, Notices()))
        self._tracers[real].has_tools = True
        return self._tracers[real]

    def _known_gates(self) -> KnownGates:
        """No agent's are final, since a test may give it a kernel at any time."""
        return KnownGates(KnownGates.names_in(gate for gates in list(self.gates.values()) for gate in gates))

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
