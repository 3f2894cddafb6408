"""The points of a chart of an agent's scores. A time that cannot be right counts as the event's arrival."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from keelwatch.queries.history import HAPPENED
from keelwatch.records.base import Agent
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.tables import AGENT, ENVIRONMENT, micros

_ROWS = f"score_rows WHERE {AGENT} AND {ENVIRONMENT}"
_MILLIS = f"toUnixTimestamp64Milli({HAPPENED})"
_POINT = f"event_id, {_MILLIS}, score, trend, l1, l2, l3, release"
_PLACE = "(toUnixTimestamp64Micro(received), seq)"
_HIGHEST = "(ifNull(score, -1), seq)"


class Point(NamedTuple):
    """An event's score. It may stand for the events around it, of which it is the highest."""

    event_id: str
    millis: int
    score: float | None
    trend: float | None
    l1: float
    l2: float
    l3: float
    release: str | None = None
    number: int | None = None
    """Its place among the events that are charted, if not all of them have a point."""


class Onset(NamedTuple):
    """Where a change began: at this event or, if that has no score, at this time."""

    event_id: str | None
    time: datetime


class ScorePoints:
    """Reads the scores of one agent in one environment. Points come oldest first."""

    def __init__(self, clickhouse: ClickHouse, agent: Agent, environment: str | None = None) -> None:
        self._clickhouse = clickhouse
        self._whose = {"tenant": agent.tenant, "agent": agent.id, "environment": environment or ""}

    def last_time(self) -> datetime | None:
        """The latest of all, which need not be that of the event that came last."""
        time: datetime | None = self._rows(f"SELECT maxOrNull({HAPPENED}) FROM {_ROWS}")[0][0]
        return time

    def latest(self, count: int) -> list[Point]:
        sql = f"SELECT {_POINT} FROM {_ROWS} ORDER BY received DESC, seq DESC LIMIT 1 BY chain, seq LIMIT {count}"
        return _once(self._rows(sql))[::-1]

    def since(
        self, onset: Onset, *, until_id: str | None = None, margin: int, most: int, keep: Collection[str]
    ) -> list[Point]:
        """From before the onset to after that event, or to the last one. Empty if no score is that recent.

        At least `margin` events are shown on each side. Of more than `most`, it gives the highest of each few, and
        those in `keep`.
        """
        ((named, timed, until, newest),) = self._rows(
            f"SELECT minIf({_PLACE}, event_id = {{began:String}}), "
            f"minIf({_PLACE}, toUnixTimestamp64Micro({HAPPENED}) >= {micros(onset.time)}), "
            f"minIf({_PLACE}, event_id = {{until:String}}), max({_PLACE}) FROM {_ROWS}",
            began=onset.event_id or "",
            until=until_id or "",
        )
        # Entries are numbered from 1, so a place with 0 is one that was not found.
        end = until if until[1] else newest
        if not (found := [place for place in (named, timed, until) if place[1]]):
            return []
        rows = f"{_ROWS} AND {_PLACE} <= {tuple(newest)}"
        ((from_onset, past_end),) = self._rows(
            f"SELECT countIf({_PLACE} >= {tuple(min(found[0], end))}), countIf({_PLACE} > {tuple(end)}) FROM {rows}"
        )
        margin = max(margin, (from_onset - past_end) // 4)
        skipped = max(past_end - margin, 0)
        count = from_onset + margin - skipped
        window = f"SELECT * FROM {rows} ORDER BY received DESC, seq DESC LIMIT {count} OFFSET {skipped}"
        numbered = (
            f"SELECT ({_POINT}, row_number() OVER (ORDER BY received, seq)) AS point, event_id, score, seq, "
            f"intDiv((point.9 - 1) * {most}, count() OVER ()) AS part FROM ({window})"
        )
        highest = self._rows(
            f"SELECT argMax(point, {_HIGHEST}) AS best FROM ({numbered}) "
            "GROUP BY part, if(event_id IN {keep:Array(String)}, event_id, '') ORDER BY best.9",
            keep=list(keep),
        )
        return _once([point for (point,) in highest])

    def stretches(self, end: datetime, span: timedelta, *, count: int) -> list[Point]:
        """The highest score and the mean trend in equal stretches of the time before `end`, but for empty ones."""
        rows = self._rows(
            f"SELECT argMax(event_id, {_HIGHEST}), argMax({_MILLIS}, {_HIGHEST}) AS millis, max(score), avg(trend), "
            f"max(l1), max(l2), max(l3) FROM {_ROWS} "
            f"AND toUnixTimestamp64Micro({HAPPENED}) BETWEEN {micros(end - span)} AND {micros(end)} "
            f"GROUP BY intDiv({_MILLIS}, {span // count // timedelta(milliseconds=1)}) ORDER BY millis"
        )
        return _once(rows)

    def _rows(self, sql: str, **parameters: object) -> list[Row]:
        return self._clickhouse.rows(sql, **self._whose, **parameters)


def _once(rows: list[Row]) -> list[Point]:
    """A score may have been sealed twice."""
    return list({row[0]: Point(*row) for row in rows}.values())
