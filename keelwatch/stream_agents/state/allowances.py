"""How much more each tenant with a backlog may send. The stages write it, and every API server reads it."""

from keelwatch.stream_agents.ports.state import Collection, State, Stored


class Allowances(Stored):
    """What one worker's stage allows. It names only the tenants that have a backlog there."""

    room: dict[str, int]
    """In bytes. Below zero, the tenant is past its limit by so many."""
    until: float
    """When it lapses, since a stage that has stopped must hold nobody back."""


def allowances(state: State) -> Collection[Allowances]:
    return Collection(state, "allowances", Allowances)
