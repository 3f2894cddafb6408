"""Takes what erased text left behind out of a detector's memory."""

import hashlib
from bisect import bisect_left
from collections.abc import Collection
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features
from keelwatch.divergence.drift.memory import DetectorMemory
from keelwatch.divergence.drift.rows import EventRows
from keelwatch.divergence.drift.stand_ins import HIDING, fresh_keys, stand_ins
from keelwatch.divergence.drift.units import conversations_of
from keelwatch.divergence.features.choices import CODE_BYTES

CROWD = 8
"""The fewest events whose embeddings are blended together."""

_FEWEST_LEFT = 128  # Erasures take a baseline that is in use down to this many rows, and no further.
_WORTH_KEEPING = 64  # A baseline that is shorter than this when most of it is erased just loses those events.
_FEWEST_TO_REPLACE = 100  # Fewer erased events would show in their own averages, so the whole baseline is replaced.


def ids_in(memory: DetectorMemory) -> list[str]:
    return [event_id for run in _runs(memory) for event_id in run.ids if event_id]


def without(memory: DetectorMemory, ids: Collection[str], *, ready: bool, min_to_test: int) -> DetectorMemory:
    """The memory with no row of these events. A baseline that is in use keeps enough rows to test against."""
    floors = (min_to_test, _FEWEST_LEFT) if ready else ()
    after = _without_recent(memory, _places(memory.recent, ids))
    after.baseline = _thinned(memory.baseline, _places(memory.baseline, ids), floors)
    after.second = _thinned(memory.second, _places(memory.second, ids), floors)
    if ready:
        after.erased += len(memory.baseline) - len(after.baseline)
    after.drop_rare_names()
    return after


def taken_out(memory: DetectorMemory, ids: Collection[str], *, ready: bool) -> tuple[DetectorMemory, EventRows]:
    """The memory without these events, and their rows. A baseline that is in use stays as it is."""
    run = memory.recent if ready else memory.baseline
    places = _places(run, ids)
    after = _without_recent(memory, places if ready else [])
    after.baseline = memory.baseline if ready else _dropped(run, places)
    return after, run.at(places)


def _runs(memory: DetectorMemory) -> tuple[EventRows, EventRows, EventRows]:
    return memory.baseline, memory.second, memory.recent


def _real(run: EventRows) -> list[int]:
    """The places of all but the stand-ins."""
    return [place for place, event_id in enumerate(run.ids) if event_id]


def _places(run: EventRows, ids: Collection[str]) -> list[int]:
    return [place for place, event_id in enumerate(run.ids) if event_id and event_id in ids]


def _dropped(run: EventRows, places: list[int]) -> EventRows:
    return run.at(sorted(set(range(len(run))) - set(places)))


def _without_recent(memory: DetectorMemory, places: list[int]) -> DetectorMemory:
    """As if these events had never come: each position moves back by those that were before it."""

    def moved(position: int) -> int:
        return position - bisect_left(places, position - memory.first)

    after = memory.snapshot()
    after.recent = _dropped(memory.recent, places)
    after.count, after.floor = moved(memory.count), moved(memory.floor)
    after.last_look, after.next_look = moved(memory.last_look), moved(memory.next_look)
    for incident in after.incidents.values():
        incident.began, incident.latest_change = moved(incident.began), moved(incident.latest_change)
        incident.calm_since = moved(incident.calm_since)
        if incident.unconfirmed_since is not None:
            incident.unconfirmed_since = moved(incident.unconfirmed_since)
    return after


def _thinned(baseline: EventRows, places: list[int], floors: Collection[int]) -> EventRows:
    """Erased events simply leave, unless the rest could not say how the agent behaves. Then they get stand-ins."""
    left = len(baseline) - len(places)
    mostly = left < len(places) and len(baseline) >= _WORTH_KEEPING
    if not (mostly or any(left < floor <= len(baseline) for floor in floors)):
        return _dropped(baseline, places)
    replaced = places if len(places) >= _FEWEST_TO_REPLACE else range(len(baseline))
    events = baseline.at(replaced)
    if len(places) >= HIDING:
        rows = stand_ins(events.rows, _seeded(events))
    else:
        # Whoever has the other texts could work out a total, or repeat a seeded draw, and so test a guess.
        rows = stand_ins(events.rows, _unforeseeable(), blur=HIDING)
    return baseline.replaced(replaced, EventRows(rows, events.labels).without_text(keep_ids=False))


def _seeded(run: EventRows) -> np.random.Generator:
    """The seed is what the draw destroys, so a replay repeats it and nobody can undo it."""
    return np.random.default_rng(list(hashlib.sha256(run.rows).digest()))


def _unforeseeable() -> np.random.Generator:
    return np.random.default_rng()


def blended(memory: DetectorMemory, ids: Collection[str]) -> DetectorMemory:
    """For text past its age, which in time is all of a baseline's. The baseline has to outlive it."""
    after = memory.snapshot()
    after.baseline, after.second, after.recent = (_expired(run, ids) for run in _runs(memory))
    after.drop_rare_names()
    return after


def too_few_to_blend(memory: DetectorMemory, ids: Collection[str]) -> set[str]:
    """Those of these events that have no crowd to hide in."""
    runs = (run for run in _runs(memory) if len(_real(run)) < CROWD)
    return {event_id for run in runs for event_id in run.ids if event_id in ids}


def _expired(run: EventRows, ids: Collection[str]) -> EventRows:
    places = sorted(set(_places(run, ids)) & set(run.with_text))
    if not places:
        return run
    mixed = run.replaced(_real(run), _blend(run.at(_real(run))))
    return mixed.replaced(places, mixed.at(places).without_text(keep_ids=True))


def _blend(run: EventRows) -> EventRows:
    """A random rotation across events keeps the embeddings' mean and covariance, and leaves none of any one event.

    Refusals are blended apart, which keeps what kind of request the agent refuses.
    """
    numbers, draw = features.unpack(run.rows), _seeded(run)
    columns = np.r_[features.MEANING, features.TOPIC]
    has_details = features.has_details(numbers)
    if has_details.all():
        columns = np.r_[columns, features.SUBJECT]
    refused = numbers[:, features.REFUSAL.start] >= 50
    apart = CROWD <= refused.sum() <= len(run) - CROWD
    for group in (np.flatnonzero(refused), np.flatnonzero(~refused)) if apart else (np.arange(len(run)),):
        values = numbers[np.ix_(group, columns)]
        mixed = np.rint(_rotation(len(group), draw) @ values)
        # Clipping would move the mean, a little more each day. So a coordinate that overflows is only reordered.
        reordered = np.take_along_axis(np.sort(values, axis=0), mixed.argsort(axis=0).argsort(axis=0), axis=0)
        numbers[np.ix_(group, columns)] = np.where(((mixed < 0) | (mixed > 255)).any(axis=0), reordered, mixed)
    if not has_details.all():
        width = features.SUBJECT.stop - features.SUBJECT.start
        numbers[has_details, features.SUBJECT] = numbers[has_details, features.TOPIC][:, :width]
    numbers[:, features.CHOICES] *= _shared_choices(run.rows).repeat(CODE_BYTES, axis=1)
    rows = features.pack(fresh_keys(run.rows, draw), numbers.astype(np.uint8))
    return EventRows(rows, run.labels)


def _shared_choices(rows: bytes) -> NDArray[np.bool_]:
    """Which codes are not one conversation's alone. Such a one could confirm a guess at what was said there.

    Dropping more would make an agent's rare labels look new when they come again.
    """
    codes = features.choice_codes(rows)
    conversations = np.broadcast_to(conversations_of(rows)[0][:, None], codes.shape)
    pairs = np.unique(np.stack([codes.ravel(), conversations.ravel()]), axis=1)
    distinct, times = np.unique(pairs[0], return_counts=True)
    return np.isin(codes, distinct[times > 1])


def _rotation(count: int, draw: np.random.Generator) -> NDArray[np.float64]:
    """It mixes slow waves with slow ones and fast with fast, and leaves the slowest alone.

    So neighbours stay as alike as they were, and a shift in traffic stays where it was. Otherwise the answers
    would seem to change by more than the requests.
    """
    waves = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(count)) / count)
    waves /= np.linalg.norm(waves, axis=0)
    edges = [max(1, count // HIDING), *(count // part for part in (8, 4, 2) if count // part >= 2 * CROWD), count]
    mixed = waves.copy()
    for start, stop in pairwise(edges):
        turn, signs = np.linalg.qr(draw.normal(size=(stop - start, stop - start)))
        mixed[:, start:stop] = waves[:, start:stop] @ (turn * np.sign(np.diag(signs)))
    return mixed @ waves.T
