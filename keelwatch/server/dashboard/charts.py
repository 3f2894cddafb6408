"""The figures of a chart of scores. static/chart.js draws them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from keelwatch.queries.score_points import Onset, Point, ScorePoints
from keelwatch.records.ages import happened
from keelwatch.records.releases import Release
from keelwatch.server.dashboard.rendering import url
from keelwatch.server.dashboard.words import BADGES, INCIDENTS
from keelwatch.stream_agents.state.incident import Incident

POINTS, MARGIN, STRETCHES = 1_000, 300, 400

_LABEL_CHARS, _MARKS_KEPT = 60, 50
_CHANGES = ("drift", "model_drift", "traffic_shift")


def latest_chart(
    scores: ScorePoints, agent_id: str, incidents: Sequence[Incident], releases: Sequence[Release]
) -> dict[str, Any] | None:
    """The latest scores. It goes back further if they lack where an open drift began, or else a traffic shift."""
    points = scores.latest(POINTS)
    changes = [each for each in incidents if each.kind in _CHANGES and not each.resolved]
    first = min(changes, key=lambda each: (each.kind == "traffic_shift", _onset(each).time), default=None)
    if first and len(points) == POINTS and _onset(first).event_id not in {each.event_id for each in points[MARGIN:]}:
        longer = scores.since(_onset(first), margin=MARGIN, most=POINTS, keep=_marked(incidents, releases))
        points = max(points, longer, key=len)
    return _chart(agent_id, points, incidents, releases)


def incident_chart(
    scores: ScorePoints, incident: Incident, incidents: Sequence[Incident], releases: Sequence[Release]
) -> dict[str, Any] | None:
    """From before its change began to after it was raised."""
    keep = _marked(incidents, releases)
    points = scores.since(_onset(incident), until_id=incident.event_id, margin=MARGIN, most=POINTS, keep=keep)
    return _chart(incident.agent_id, points or scores.latest(POINTS), incidents, releases)


def span_chart(
    scores: ScorePoints, agent_id: str, span: timedelta, incidents: Sequence[Incident], releases: Sequence[Release]
) -> dict[str, Any] | None:
    """The span ends at the latest score."""
    end = scores.last_time()
    points = scores.stretches(end, span, count=STRETCHES) if end else []
    return _chart(agent_id, points, incidents, releases, stretch=span / STRETCHES)


def _onset(incident: Incident) -> Onset:
    # An id means something only together with its agent, and a model's incident has none.
    event_id = (incident.began_id if incident.began else incident.event_id) if incident.agent_id else None
    return Onset(event_id, happened(incident.began or incident.time, incident.opened))


def _marked(incidents: Iterable[Incident], releases: Iterable[Release]) -> set[str]:
    """The events of the marks that matter most. Any other mark is placed by its time."""
    changes = sorted(incidents, key=Incident.urgency)[:_MARKS_KEPT]
    ids = {*(each.began_id for each in changes), *(each.event_id for each in changes)}
    return {*filter(None, ids), *(each.began_id for each in [*releases][-_MARKS_KEPT:])}


def _chart(
    agent_id: str,
    points: Sequence[Point],
    incidents: Sequence[Incident],
    releases: Iterable[Release],
    stretch: timedelta | None = None,
) -> dict[str, Any] | None:
    """Plotly reads markup in its labels, so what an app sent goes only into `lines`, which the script escapes."""
    if not any(point.score is not None for point in points):
        return None
    # Events that came with no time of their own have that of their batch, and would stand on one spot.
    by_time = len({point.millis // 1000 for point in points}) > len(points) / 10 and len(points) > 1
    by_time |= stretch is not None
    if by_time:
        points = sorted(points, key=lambda point: point.millis)
    places = [point.millis if by_time else point.number or n for n, point in enumerate(points, 1)]
    of_event = {point.event_id: place for point, place in zip(points, places, strict=True)}
    # The first and the last point stand for their whole stretches.
    slack = stretch / timedelta(milliseconds=1) if stretch else 0

    def place_of(event_id: str | None, time: datetime) -> float | None:
        if event_id in of_event:
            return of_event[event_id]
        millis = int(time.timestamp() * 1000)
        if not points[0].millis - slack <= millis <= points[-1].millis + slack:
            return None
        if by_time:
            return millis
        # Where many events share a time, an event that is not charted may have come before them all.
        later = (place for point, place in zip(points, places, strict=True) if point.millis >= millis)
        return None if event_id else next(later)

    # Where its own drift began says more than where its model's did.
    marks, has_own = [], any(each.kind == "drift" and not each.resolved for each in incidents)
    for incident in incidents:
        began = place_of(*_onset(incident)) if incident.began else None
        raised = place_of(incident.event_id if incident.agent_id else None, happened(incident.time, incident.opened))
        if began is not None and incident.kind in (("drift", "traffic_shift") if has_own else _CHANGES):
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
        "ids": [point.event_id for point in points],
        "isOfHighest": stretch is not None or max(point.number or 0 for point in points) > POINTS,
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
