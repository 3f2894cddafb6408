"""Lays out the timeline of an agent's releases: a lane for each environment and step, with a bar for each run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise

from keelwatch.queries.release_runs import ReleaseRuns, Stretch
from keelwatch.queries.releases import ReleaseSummary
from keelwatch.records.base import Agent
from keelwatch.records.releases import Release

PARTS, TICKS = 400, 5

_NARROWEST = 0.4
_SHORTEST = timedelta(minutes=1)
_PAUSED_BY = 30  # A run ends where other releases answer this many of its step's events, and it answers none.


@dataclass(frozen=True)
class Bar:
    """One unbroken run of a release. Its place and width are percentages of the timeline."""

    release: Release
    x: float
    width: float
    events: int


@dataclass(frozen=True)
class Lane:
    """One step in one environment. Releases that ran side by side are in different rows."""

    environment: str | None
    step: str
    rows: list[list[Bar]]


@dataclass(frozen=True)
class Timeline:
    """The lanes, production's first, and the labels that stand at equal distances along them."""

    lanes: list[Lane]
    ticks: list[str]
    by_time: bool


def timeline_of(
    runs: ReleaseRuns, agent: Agent, summaries: Sequence[ReleaseSummary], span: timedelta | None
) -> Timeline | None:
    """Of these releases, over the span that ends at their last event. None if they have answered nothing."""
    if not (times := [time for each in summaries for time in (each.first_event, each.last_event) if time]):
        return None
    end = max(times)
    # Events that came with no time of their own have that of their batch, and would stand on one spot.
    if by_time := end - min(times) >= _SHORTEST:
        stretches = runs.by_time(agent, max(min(times), end - span) if span else min(times), end, parts=PARTS)
    else:
        stretches = runs.in_order(agent, parts=PARTS)
    releases = {each.release.release: each.release for each in summaries}
    if not (stretches := [each for each in stretches if each.release in releases]):
        return None
    first, last = min(each.first for each in stretches), max(each.last for each in stretches)
    of_lanes = defaultdict(list)
    for each in stretches:
        of_lanes[releases[each.release].environment or "", releases[each.release].step].append(each)

    def bar(run: Stretch) -> Bar:
        x, width = (100 * length / (last - first or 1) for length in (run.first - first, run.last - run.first))
        return Bar(releases[run.release], min(x, 100 - _NARROWEST), max(width, _NARROWEST), run.events)

    lanes = [
        Lane(environment or None, step, [[*map(bar, row)] for row in _rows(own)])
        for (environment, step), own in sorted(of_lanes.items())
    ]
    places = [first + (last - first) * n // (TICKS - 1) for n in range(TICKS)]
    return Timeline(lanes, [*map(_time if by_time else "{:,}".format, places)], by_time)


def _time(place: int) -> str:
    time = datetime.fromtimestamp(place / 1e6, UTC)
    return f"{time.day} {time:%b %H:%M}"


def _rows(stretches: Sequence[Stretch]) -> list[list[Stretch]]:
    """Each run goes in the first row that is free when it starts."""
    rows: list[list[Stretch]] = []
    for run in sorted(_runs(stretches), key=lambda run: (run.first, -run.events)):
        if row := next((row for row in rows if row[-1].last <= run.first), None):
            row.append(run)
        else:
            rows.append([run])
    return rows


def _runs(stretches: Sequence[Stretch]) -> Iterator[Stretch]:
    """Joins each release's stretches. A time in which the whole step was idle does not end a run."""
    totals, of_releases = Counter[int](), defaultdict(list)
    for each in stretches:
        totals[each.part] += each.events
        of_releases[each.release].append(each)
    up_to = dict(zip(totals, accumulate(totals.values()), strict=True))
    for own in of_releases.values():
        run = own[0]
        for before, each in pairwise(own):
            if up_to[each.part] - totals[each.part] - up_to[before.part] >= _PAUSED_BY:
                yield run
                run = each
            else:
                run = run._replace(last=each.last, events=run.events + each.events)
        yield run
