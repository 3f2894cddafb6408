"""The rules by which `hijacked` incidents are grouped, and kept few. A few in a hundred clean runs raise one."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Protocol

from keelwatch.records.base import Agent

TOGETHER = timedelta(hours=1)
LAPSES_AFTER = timedelta(days=3)
"""A warning that nobody has acknowledged. It outlasts a weekend."""
MOST_OPEN = 100
"""Of one agent and severity."""
MOST_RESOLVED = 200
MOST_EVENTS = 20
"""In one incident."""


class Groupable(Protocol):
    """What is read here of an incident."""

    id: str
    tool: str | None
    environment: str | None
    from_history: bool
    opened: datetime
    resolved: datetime | None

    @property
    def agent(self) -> Agent: ...

    @property
    def severity(self) -> str: ...


def wholes_of(hijacks: Iterable[Groupable]) -> dict[str, str]:
    """For each incident that is part of another, the id of that: the first of the hour with the same tool.

    A warning never speaks for a critical incident, nor a resolved one for one that is open.
    """
    firsts: dict[object, Groupable] = {}
    wholes = {}
    for each in sorted(hijacks, key=lambda each: each.opened):
        kind = (each.agent, each.environment, each.from_history, each.severity, each.tool)
        first = firsts.get(kind)
        if first and each.opened - first.opened < TOGETHER and (each.resolved or not first.resolved):
            wholes[each.id] = first.id
        else:
            firsts[kind] = each
    return wholes
