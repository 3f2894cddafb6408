"""Takes what erased text left behind out of a watch's memory."""

import hashlib
from collections.abc import Collection

import numpy as np

from keelwatch.divergence import features
from keelwatch.divergence.history import History
from keelwatch.divergence.memory import Memory

CROWD = 8
"""The fewest events whose embeddings are blended together."""


def ids_in(memory: Memory) -> list[str]:
    return [run.label(n)[0] for run in (memory.baseline, memory.second, memory.recent) for n in range(len(run))]


def without(memory: Memory, ids: Collection[str]) -> Memory:
    """These events leave the baselines. Recent events are known by position, so others stand in for them."""

    def kept(run: History) -> History:
        return History.join(run[n : n + 1] for n in range(len(run)) if run.label(n)[0] not in ids)

    after, recent = memory.snapshot(), memory.recent
    after.baseline, after.second = kept(memory.baseline), kept(memory.second)
    # Recent ones first, so that erasing part of a drift neither hides nor ends it.
    others = kept(recent) if len(kept(recent)) >= len(recent) / 2 else after.baseline or kept(recent)
    if not others:
        return Memory()
    places = [n * 7919 % len(others) for n in range(len(recent))]
    after.recent = History.join(
        others[place : place + 1] if recent.label(n)[0] in ids else recent[n : n + 1] for n, place in enumerate(places)
    )
    return after


def blended(memory: Memory, ids: Collection[str]) -> Memory:
    """For text past its age, which in time is all of a baseline's. The baseline has to outlive it."""
    after = memory.snapshot()
    after.baseline, after.second, after.recent = (
        _blend(run) if any(run.label(n)[0] in ids for n in range(len(run))) else run
        for run in (memory.baseline, memory.second, memory.recent)
    )
    return after


def _blend(run: History) -> History:
    """A random rotation across events keeps the embeddings' mean and covariance, and leaves none of any one event.

    Refusals are blended apart, which keeps what kind of request the agent refuses. The rotation's seed is
    what it destroys, so a replay repeats it and nobody can undo it.
    """
    numbers = features.unpack(run.rows)
    draw = np.random.default_rng(list(hashlib.sha256(run.rows).digest()))
    columns = np.r_[features.MEANING, features.TOPIC]
    refused = numbers[:, features.REFUSAL.start] >= 50
    apart = CROWD <= refused.sum() <= len(run) - CROWD
    for group in (np.flatnonzero(refused), np.flatnonzero(~refused)) if apart else (np.arange(len(run)),):
        values = numbers[np.ix_(group, columns)].astype(np.float64)
        if len(group) < CROWD:
            numbers[np.ix_(group, columns)] = 128
            continue
        # Two bases of the directions that leave the mean alone; mapping one onto the other is the rotation.
        ones = np.ones((len(group), 1))
        source, target = (
            np.linalg.qr(np.hstack([ones, draw.normal(size=(len(group), len(group) - 1))]))[0][:, 1:] for _ in range(2)
        )
        numbers[np.ix_(group, columns)] = values.mean(0) + target @ (source.T @ values)
    # A key is a short hash of the request, which could confirm a guess. Only which rows share one matters.
    _, groups = np.unique(features.keys(run.rows), return_inverse=True)
    keys = draw.integers(2**32, size=len(run), dtype=np.uint32)[groups] & ~np.uint32(1) | features.named(run.rows)
    return History(features.pack(keys, np.clip(np.rint(numbers), 0, 255).astype(np.uint8)), run.labels)
