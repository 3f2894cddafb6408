"""Made-up rows that take the place of erased events in a baseline.

They have the averages and the spread of a crowd of events, and are drawn at random, so none is any one event's. They
have no details, which hold only for the very situation that an event was in.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f

Table = NDArray[np.float64]

HIDING = 32
"""So many unknown events hide one in an average."""

_MOST_FACTORS = 12
# In standard errors. A weaker link between two measures is chance, and tells only which events were there.
_CLEAR = 2.5
_SMOOTHED_OVER = 5
_DISTANCES = (1, 2, 3, 5, 8, 12, 20, 32)
_EVENING_ROUNDS = 8


def stand_ins(rows: bytes, draw: np.random.Generator, *, blur: int = 0) -> bytes:
    """As many rows as these. `blur` adds as much noise to each measure's total as so many unknown events would.

    It is a Gaussian copula: a few factors say which measures go together, and each measure keeps its distribution.
    """
    numbers = f.unpack(rows)[:, : f.DETAILS.start].astype(np.float64)
    # A request counts once however often it was sent, or its embedding would stand out in the average.
    topics, which, repeats = np.unique(numbers[:, f.TOPIC], axis=0, return_inverse=True, return_counts=True)
    latent = _latent(numbers, repeats[which], f.keys(rows), draw)
    values = _smoothed(_blurred(numbers, draw, blur))
    if len(topics) < HIDING or f.lacks_topic(numbers):
        values[:, f.TOPIC] = f.NO_TOPIC
    else:
        values[:, f.TOPIC] = _stretched(_smoothed(_blurred(topics, draw, blur)), len(numbers))
    values = _rounded(values, draw)
    for part in (f.EDGES, f.REQUEST_EDGES):
        latent[:, part] = _evened(latent[:, part], values[:, part])
    ranks = latent.argsort(axis=0).argsort(axis=0)
    drawn = np.pad(np.take_along_axis(values, ranks, axis=0), ((0, 0), (0, f.WIDTH - f.DETAILS.start)))
    return f.pack(fresh_keys(rows, draw), drawn.astype(np.uint8))


def fresh_keys(rows: bytes, draw: np.random.Generator) -> NDArray[np.uint32]:
    """Random keys that the same rows share. A real key is a short hash of the request, which could confirm a guess."""
    _, groups = np.unique(f.keys(rows), return_inverse=True)
    return draw.integers(2**32, size=len(groups), dtype=np.uint32)[groups] & ~np.uint32(1) | f.named(rows)


def _latent(numbers: Table, repeats: NDArray[np.intp], keys: NDArray[np.uint32], draw: np.random.Generator) -> Table:
    """Normal numbers that go together as the measures do, within an event and from one event to another."""
    scaled = _scaled(numbers)
    once = scaled.copy()
    once[:, f.TOPIC] /= repeats[:, None]
    loadings = _loadings(_scaled(once))
    own = np.sqrt(1 - np.square(loadings).sum(axis=0))
    latent = draw.normal(size=(len(keys), len(loadings))) @ loadings + own * draw.normal(size=scaled.shape)
    for part in (f.RESPONSE, f.REQUEST):
        latent[:, part] = _mixing(scaled[:, part], keys) @ latent[:, part]
    return np.asarray(latent)


def _scaled(numbers: Table) -> Table:
    return np.asarray((numbers - numbers.mean(axis=0)) / (numbers.std(axis=0) + 1e-9))


def _loadings(scaled: Table) -> Table:
    """For each factor, how far each measure follows it."""
    count = len(scaled)
    _, strengths, directions = np.linalg.svd(scaled / count**0.5, full_matrices=False)
    by_chance = 1 + (scaled.any(axis=0).sum() / count) ** 0.5
    loadings = (strengths[:, None] * directions)[strengths > by_chance][:_MOST_FACTORS]
    loadings[np.abs(loadings) < _CLEAR / count**0.5] = 0
    # Cutting a normal number down to a yes or a no weakens its links, so they start out stronger by as much.
    normal = np.array([NormalDist().inv_cdf((n + 0.5) / count) for n in range(count)])
    loadings /= np.maximum(normal @ np.sort(scaled, axis=0) / count, 0.1)
    return np.asarray(loadings / np.maximum(np.linalg.norm(loadings, axis=0) / 0.99, 1))


def _mixing(scaled: Table, keys: NDArray[np.uint32]) -> Table:
    """The matrix that makes independent rows as alike as these are: by their distance, and by sharing a key.

    A comparison counts a conversation as one sample. Turns that looked independent would make it too sure.
    """
    places = np.arange(len(keys))
    kinds = 2 * np.digitize(np.abs(places[:, None] - places), _DISTANCES) + (keys[:, None] == keys)
    directions = scaled / (np.linalg.norm(scaled, axis=1, keepdims=True) + 1e-9)
    totals = np.bincount(kinds.ravel(), (directions @ directions.T).ravel())
    likeness = np.maximum(totals / np.maximum(np.bincount(kinds.ravel()), 1), 0)[kinds]
    np.fill_diagonal(likeness, 1)
    strengths, axes = np.linalg.eigh(likeness)
    root = (axes * np.sqrt(np.maximum(strengths, 0))) @ axes.T
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True))


def _evened(latent: Table, bits: Table) -> Table:
    """Every text has an opening and a close, so every row gets about as many of the bits that stand for them."""
    count, width = latent.shape
    ones, each = bits.sum(axis=0).astype(np.intp), max(1, round(bits.sum() / count))
    for _ in range(_EVENING_ROUNDS):
        # In turn, put zero between the numbers that become ones and the rest: in each column, and in each row.
        ordered = np.sort(latent, axis=0)
        cuts = [ordered[np.clip(count - ones - n, 0, count - 1), np.arange(width)] for n in (0, 1)]
        latent = np.where(ones > 0, latent - np.mean(cuts, axis=0), -9)
        latent -= np.sort(latent, axis=1)[:, -each - 1 : width - each + 1].mean(axis=1, keepdims=True)
    return latent


def _blurred(numbers: Table, draw: np.random.Generator, blur: int) -> Table:
    """Each measure's values, with some left out and as many others taken twice."""
    shuffled = draw.permuted(numbers, axis=0)
    shuffled[: blur // 2] = draw.permuted(numbers, axis=0)[: blur // 2]
    return shuffled


def _smoothed(numbers: Table) -> Table:
    """Each measure's values in order, averaged with their neighbours, since the very values would confirm a guess."""
    padded = np.pad(np.sort(numbers, axis=0), ((_SMOOTHED_OVER // 2,) * 2, (0, 0)), mode="symmetric")
    return np.asarray(np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHED_OVER, axis=0).mean(axis=2))


def _stretched(values: Table, count: int) -> Table:
    """The same distributions in so many values."""
    return np.asarray(np.quantile(values, (np.arange(count) + 0.5) / count, axis=0, method="hazen"))


def _rounded(values: Table, draw: np.random.Generator) -> Table:
    """Whole numbers, in order. Rounding the running total keeps the mean, also of a trait that few events have."""
    totals = np.floor(np.cumsum(values, axis=0) + draw.uniform(0.01, 0.99, values.shape[1]))
    return np.sort(np.diff(totals, axis=0, prepend=0), axis=0)
