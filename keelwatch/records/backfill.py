"""Tells a backfill, which is sealed and not scored, from the events that move an agent on."""

from datetime import timedelta
from typing import NamedTuple

from pydantic import AwareDatetime

from keelwatch.records.ages import HISTORY_AFTER, happened
from keelwatch.records.base import Interaction

_CLOCK_SKEW = timedelta(minutes=1)


class Newest(NamedTuple):
    """The time of an agent's newest event, and how that came in."""

    time: AwareDatetime
    source: str = ""
    of_other_sources: AwareDatetime | None = None
    """A file's rows may be in any order, so they are held only against events that came some other way."""


def is_replayed(event: Interaction) -> bool:
    return event.source.startswith("replay ")


def is_backfill(event: Interaction, newest: Newest | None) -> bool:
    """Whether its agent has later events. Live traffic is allowed a day, since spools deliver it out of order."""
    if newest is None:
        return False
    time = happened(event.time, event.received)
    if not is_replayed(event):
        return newest.time - time > HISTORY_AFTER
    later = newest.of_other_sources if event.source == newest.source else newest.time
    return later is not None and later - time > _CLOCK_SKEW


def moved_on(newest: Newest | None, event: Interaction) -> Newest:
    time = happened(event.time, event.received)
    if newest is None:
        return Newest(time, event.source)
    if event.source == newest.source:
        return Newest(max(newest.time, time), newest.source, newest.of_other_sources)
    if time > newest.time:
        return Newest(time, event.source, newest.time)
    return Newest(newest.time, newest.source, max(newest.of_other_sources or time, time))
