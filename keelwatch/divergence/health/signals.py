"""What the health tests take in and give out."""

from typing import Literal, NamedTuple


class EventMark(NamedTuple):
    """An event's id and time, kept so that an alert can say where a change began."""

    id: str
    """Empty after an erasure."""
    time: float
    """In seconds since 1970."""

    def erased(self) -> "EventMark":
        return EventMark("", self.time)


class HealthSignal(NamedTuple):
    """The opening, confirmation or end of one test's alert."""

    state: Literal["opened", "confirmed", "resolved"]
    change: str
    """In a user's terms, such as "5% of answers are empty, was none"."""
    began: EventMark
    evidence: float = 0.0
    examples: tuple[str, ...] = ()
    """The ids of events that show it."""


def share_in_words(share: float) -> str:
    if not share:
        return "none"
    return f"{share:.0%}" if share >= 0.0095 else f"{max(share, 0.001):.1%}"
