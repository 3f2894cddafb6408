"""Brings the rows of a baseline that version 0.1.0 stored up to today's, which have details."""

from collections.abc import Mapping

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.rows import EventRows


def completed(run: EventRows, measured: Mapping[str, bytes]) -> EventRows:
    """The same events, each with the key and the details of its row in `measured`, if it has one there."""
    ids = run.ids
    old = run.at(places := [place for place in _lacking(run) if ids[place] in measured])
    new, numbers = b"".join(measured[event_id] for event_id in old.ids), f.unpack(old.rows)
    # The rest stays, since an embedding may have been blended with those of events past their age.
    numbers[:, f.DETAILS] = f.unpack(new)[:, f.DETAILS]
    return run.replaced(places, EventRows(f.pack(f.keys(new), numbers.astype(np.uint8)), old.labels))


def renewed(baseline: EventRows, steady: EventRows) -> EventRows:
    """Events whose text was gone by the upgrade give their places to these, which no incident touched."""
    if not (places := _lacking(baseline)[: len(steady)]) or _lacking(steady):
        return baseline
    return baseline.at(sorted(set(range(len(baseline))) - set(places))) + steady[: len(places)]


def _lacking(run: EventRows) -> list[int]:
    """Stand-ins have no details either, but stay: an erasure must not let a baseline be learnt again."""
    has_details = f.has_details(f.unpack(run.rows))
    return [] if has_details.all() else [n for n, event_id in enumerate(run.ids) if event_id and not has_details[n]]
