"""How old a record is. An app's clock may be wrong, and a replayed log may be from long ago."""

from datetime import UTC, datetime, timedelta

HISTORY_AFTER = timedelta(days=1)
"""Longer than an error of time zone, or than most outages during which an app's events wait in its spool."""

# No language model answered before this. An earlier time is from a clock that was never set.
EARLIEST = datetime(2010, 1, 1, tzinfo=UTC)


def happened(time: datetime, received: datetime) -> datetime:
    """The app's time, or the time of arrival where the app's cannot be right."""
    return time if EARLIEST <= time <= received else received


def is_history(time: datetime, received: datetime) -> bool:
    """Whether it was long past when it arrived, and so says nothing of how its agent behaves now."""
    return received - happened(time, received) > HISTORY_AFTER
