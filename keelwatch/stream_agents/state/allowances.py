"""How much more each tenant with a backlog may send, and how far the others are served in the meantime.

The stages write it, and every API server reads it.
"""

import time

from pydantic import Field

from keelwatch.stream_agents.ports.state import Collection, State, Stored


class Allowances(Stored):
    """What one worker's stage allows. It names only the tenants that have a backlog there."""

    room: dict[str, int]
    """In bytes. Below zero, the tenant is past its limit by so many."""
    until: float
    """When it lapses, since a stage that has stopped must hold nobody back."""
    served: dict[str, int] = Field(default_factory=dict)
    """For each chain, the log's offset before which all is done, but for the records of the tenants in `behind`."""
    behind: list[str] = Field(default_factory=list)


def allowances(state: State) -> Collection[Allowances]:
    return Collection(state, "allowances", Allowances)


def served_up_to(state: State, stage: str, tenant: str) -> dict[str, int]:
    """How far the stage is known to have done this tenant's records, where others' keep it from acknowledging."""
    served: dict[str, int] = {}
    for name, each in allowances(state).all().items():
        if name.startswith(f"{stage}-") and each.until > time.time() and tenant not in each.behind:
            served |= {chain: max(offset, served.get(chain, 0)) for chain, offset in each.served.items()}
    return served
