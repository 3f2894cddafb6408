"""The Call health tab of an agent's page: the faults, latency and tokens of its model calls."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from keelwatch.queries.call_health import FAULTS, CallHealth, CallScope, CallSeries
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import PRODUCTION
from keelwatch.server.dashboard.releases import environments_of
from keelwatch.server.dashboard.rendering import url
from keelwatch.server.dashboard.words import BADGES
from keelwatch.sinks.clickhouse.connection import ClickHouse


class ChartPeriod(NamedTuple):
    """How far back a chart goes, and how much time each of its points stands for."""

    length: timedelta
    stretch: timedelta
    stretch_in_words: str


SPANS = {
    "day": ChartPeriod(timedelta(days=1), timedelta(minutes=30), "half hour"),
    "week": ChartPeriod(timedelta(days=7), timedelta(hours=3), "3 hours"),
    "month": ChartPeriod(timedelta(days=30), timedelta(hours=12), "12 hours"),
    "year": ChartPeriod(timedelta(days=365), timedelta(days=5), "5 days"),
}

_LINES = ("median_seconds", "p95_seconds", "mean_input_tokens", "mean_output_tokens")


def health_tab(
    clickhouse: ClickHouse, scope: CallScope, span: ChartPeriod | None, end: datetime | None
) -> dict[str, Any]:
    """Without a span, or an event for it to end at, it shows the latest calls."""
    health, span = CallHealth(clickhouse), span if end else None
    series = health.stretches(scope, end, span.length, span.stretch) if span and end else health.latest(scope)
    releases = ReleaseHistory(clickhouse).latest(scope.agent).values()
    return {
        "environments": environments_of(releases),
        "charted": scope.environment or PRODUCTION,
        "steps": sorted({each.step for each in releases if each.environment == scope.environment}),
        "step": scope.step,
        "period": span,
        "end": end,
        "total": series and series.total,
        "charts": _charts(scope, series, span) if series else None,
    }


def _charts(scope: CallScope, series: CallSeries, span: ChartPeriod | None) -> dict[str, Any]:
    """For static/call_charts.js. Nothing in it but the address comes from an app, since Plotly reads markup."""
    groups, counted, points = series.groups, 0, list[dict[str, Any]]()
    # Events that came with no time of their own have that of their batch, and would stand on one spot.
    by_time = bool(span) or len({each.millis // 1000 for each in groups}) == len(groups)
    width = span.stretch // timedelta(milliseconds=1) if span else None
    for millis, last_millis, figures in groups:
        counted += figures.calls + figures.unchecked
        if width and points and millis > points[-1]["x"] + width:
            # A point with no figures breaks the lines, which would else suggest calls where there were none.
            points.append({"x": points[-1]["x"] + width})
        place = {"x": millis if by_time else counted, "until": last_millis}
        faults: dict[str, int] = {fault: count for fault, count in figures.faults.items() if count}
        lines = {name: getattr(figures, name) for name in _LINES}
        points.append({**place, "calls": figures.calls, "any": figures.faulty, **faults, **lines})
    found = [fault for fault in FAULTS if series.total.faults[fault]]
    return {
        "byTime": by_time,
        "points": points,
        "faults": [{"name": fault, "label": BADGES["fault"][fault][0]} for fault in found],
        "eventsUrl": url("/agent", id=scope.agent.id, tab="events", environment=scope.environment, step=scope.step),
    }
