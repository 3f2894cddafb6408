"""The figures of a chart of scores. static/chart.js draws them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from keelwatch.queries.overview import Point
from keelwatch.records.releases import Release
from keelwatch.server.dashboard.rendering import url
from keelwatch.server.dashboard.words import BADGES, INCIDENTS
from keelwatch.stream_agents.state.incidents import Incident

_LABEL_CHARS = 60


def score_chart(
    agent_id: str, points: Sequence[Point], incidents: Iterable[Incident], releases: Iterable[Release]
) -> dict[str, Any] | None:
    """Plotly reads markup in its labels, so what an app sent goes only into `lines`, which the script escapes."""
    if not any(point.score is not None for point in points):
        return None
    # Events that came with no time of their own have that of their batch, and would stand on one spot.
    by_time = len({point.millis // 1000 for point in points}) > len(points) / 10 and len(points) > 1
    by_time |= points[0].event_id is None
    if by_time:
        points = sorted(points, key=lambda point: point.millis)
    places = [point.millis if by_time else n for n, point in enumerate(points, 1)]
    of_event = {point.event_id: place for point, place in zip(points, places, strict=True) if point.event_id}

    def place_of(event_id: str | None, time: datetime | None) -> float | None:
        if event_id in of_event:
            return of_event[event_id]
        millis = time.timestamp() * 1000 if time and by_time else None
        return millis if millis is not None and places[0] <= millis <= places[-1] else None

    marks = []
    for incident in incidents:
        began, raised = place_of(incident.began_id, incident.began), place_of(incident.event_id, incident.time)
        if began is not None and incident.kind in ("drift", "traffic_shift"):
            marks.append({"x": began, "label": "Change point", "tone": "change"})
        if raised is not None:
            mark = {"x": raised, "label": INCIDENTS[incident.kind], "tone": incident.severity}
            marks.append(mark | {"href": f"/incidents/{incident.id}"})
    # Each release has its own trend and thresholds. One line through those that run side by side would zigzag.
    series = defaultdict(list)
    for n, point in enumerate(points):
        series[point.release].append(n)
    # What the agent began with is no change.
    changes = (each for each in releases if each.predecessor or each.status != "initial")
    starts = ((place_of(each.began_id, each.began), each) for each in changes)
    return {
        "byTime": by_time,
        "x": places,
        "ids": [point.event_id for point in points] if of_event else None,
        "eventUrl": url("/event", agent=agent_id),
        **{name: [getattr(point, name) for point in points] for name in ("score", "trend", "l1", "l2", "l3")},
        "series": [*series.values()],
        "marks": sorted(marks, key=lambda mark: mark["x"]),
        "releases": sorted((_start(x, each) for x, each in starts if x is not None), key=lambda mark: mark["x"]),
    }


def _start(x: float, release: Release) -> dict[str, Any]:
    status, _ = BADGES["release"][release.status]
    labels = (release.step, release.version, release.model)
    return {
        "x": x,
        "number": release.number,
        "unapproved": release.status == "unapproved",
        "lines": [f"Release {release.number}: {status.lower()}", *(each[:_LABEL_CHARS] for each in labels if each)],
        "href": url("/agent", id=release.agent_id, tab="releases", release=release.release),
    }
