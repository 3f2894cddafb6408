"""Says which events are one sample for the drift test: the turns of a conversation, or the repeats of a request."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.scaling import FLOOR, standardised, unit_rows
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features.situation import Position

# An endless conversation would be no evidence at all, so it is cut into stretches.
_LONGEST_UNIT, _STRETCH = 32, 8
# Where conversations show in the events but have no ids, this many neighbours are taken for one.
_UNNAMED_UNIT = 16

_FOUND: dict[bytes, bool] = {}
_MOST_FOUND = 50_000


def units_of(rows: bytes, numbers: Matrix, settled: int) -> NDArray[np.intp]:
    """Each row's unit, numbered in the order of their first rows. The first `settled` rows are in no window."""
    groups, named = conversations_of(rows)
    if not named[:settled].all() and _hides_conversations(rows[: settled * f.ROW_BYTES], numbers[:settled]):
        return np.arange(len(groups)) // _UNNAMED_UNIT
    return _numbered(groups)


def conversations_of(rows: bytes) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each row, a number that it shares with its conversation or its repeats, and whether it has an id."""
    _, groups, counts = np.unique(f.keys(rows), return_inverse=True, return_counts=True)
    named = f.named(rows)
    if counts.max(initial=0) > _LONGEST_UNIT:
        numbers = f.unpack(rows)
        for group in np.flatnonzero(counts > _LONGEST_UNIT):
            if _are_examples(numbers[own := groups == group]):
                groups[own], named[own] = groups.max() + 1 + np.arange(counts[group]), False
    return groups, named


def _are_examples(numbers: Matrix) -> bool:
    """Calls whose history never grows share a derived id only by the worked examples that come before each request."""
    never_grows = (numbers[:, f.DEPTH] == numbers[0, f.DEPTH]).all()
    return bool(never_grows and f.has_derived_id(numbers).all() and numbers[0, f.POSITION] == Position.FOLLOW_UP)


def _numbered(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    counts, place = np.bincount(groups), np.arange(len(groups))
    if counts.max() == 1:
        return place
    order = np.argsort(groups, kind="stable")
    turn = place - (np.cumsum(counts) - counts)[groups[order]]
    into_unit = np.where(counts[groups[order]] > _LONGEST_UNIT, turn % _STRETCH, turn)
    first_row = np.empty(len(groups), np.intp)
    first_row[order] = order[place - into_unit]
    return np.unique(first_row, return_inverse=True)[1]


def _hides_conversations(rows: bytes, numbers: Matrix) -> bool:
    """The rows are mostly a baseline, which seldom changes, so the answer is remembered by their digest."""
    digest = hashlib.sha256(rows).digest()
    if (found := _FOUND.get(digest)) is None:
        if len(_FOUND) >= _MOST_FOUND:
            _FOUND.clear()
        found = _FOUND[digest] = _neighbours_alike(numbers, f.named(rows))
    return found


def _neighbours_alike(numbers: Matrix, named: NDArray[np.bool_]) -> bool:
    """Whether the events that name no conversation resemble the next one, far beyond chance."""
    columns = np.r_[: f.TOOLS.stop, f.TOPIC.stop : f.REQUEST.stop]
    parts = standardised(numbers[:, columns], FLOOR[columns]), standardised(f.subjects(numbers), FLOOR[f.TOPIC.start])
    directions = unit_rows(np.hstack(parts))
    directions -= directions.mean(axis=0)
    likeness = np.vecdot(directions[1:], directions[:-1])[~named[1:]]
    return bool(likeness.sum() > 5.5 * np.sqrt(likeness @ likeness) + 0.01)
