"""Which quarantine is in force after an agent's orders. The guard and triage read the same orders by this one rule."""

from pydantic import AwareDatetime

from keelwatch.records.base import Model
from keelwatch.records.decisions import MONITOR, Quarantine, Reset


class ActiveQuarantine(Model):
    """A quarantine in force."""

    id: str
    agent_id: str
    operator: str
    reason: str
    time: AwareDatetime
    by_person: bool = False

    @property
    def automatic(self) -> bool:
        return self.operator == MONITOR and not self.by_person


def is_stale(order: Quarantine | Reset, hold: ActiveQuarantine | None) -> bool:
    return order.seen not in (None, hold.id if hold else "")


def hold_after(order: Quarantine | Reset, hold: ActiveQuarantine | None) -> ActiveQuarantine | None:
    if isinstance(order, Reset):
        return None
    # A person's order reaches further, since it also binds descendants that are only observed.
    if hold is None or order.replaces or (hold.automatic and not order.automatic):
        return ActiveQuarantine(**order.model_dump(include=set(ActiveQuarantine.model_fields)))
    return hold
