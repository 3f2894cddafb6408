"""Brings the rows of a baseline that version 0.1.0 stored up to today's, which have details."""

from collections.abc import Mapping

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.rows import EventRows
from keelwatch.divergence.features.turns import Turn


def completed(run: EventRows, turns: Mapping[str, Turn]) -> EventRows:
    """The same events, with the details of those whose turn is given."""
    ids = run.ids
    places = [place for place in _lacking(run) if ids[place] in turns]
    rows = b"".join(f.with_details(run[place : place + 1].rows, turns[ids[place]]) for place in places)
    return run.replaced(places, EventRows(rows, run.at(places).labels))


def renewed(baseline: EventRows, steady: EventRows) -> EventRows:
    """Events whose text was gone by the upgrade give their places to these, which no incident touched."""
    if not (places := _lacking(baseline)[: len(steady)]) or _lacking(steady):
        return baseline
    return baseline.at(sorted(set(range(len(baseline))) - set(places))) + steady[: len(places)]


def _lacking(run: EventRows) -> list[int]:
    """Stand-ins have no details either, but stay: an erasure must not let a baseline be learnt again."""
    has_details = f.has_details(f.unpack(run.rows))
    return [] if has_details.all() else [n for n, event_id in enumerate(run.ids) if event_id and not has_details[n]]
