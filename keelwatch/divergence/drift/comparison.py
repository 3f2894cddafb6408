"""Compares an agent's latest answers with those before them, like with like.

1. What the request and the situation explain is taken out of each answer's measures (`circumstances.py`).
2. The rest is tested for a change of mean, in several views (`views.py`) and windows (`twosample.py`).
3. If the requests changed too, an answer counts only as far as similar requests were made on the other side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.circumstances import Circumstances
from keelwatch.divergence.drift.twosample import Matrix, MeanTest, Splits, Vector
from keelwatch.divergence.drift.units import units_of
from keelwatch.divergence.drift.views import Views, views_of

# Levels of evidence. Steady traffic often reaches the first.
_CHANCE, _NOTABLE = 3.0, 7.0
# How the false alarms are shared out: evidence gains the logarithm of its view's weight and of its window's. A change
# that a narrow view or a short window can show soon passes any threshold, and a faint one needs the others. A window's
# weight grows with its length, until it is 1 for so many events, or more if several events are one sample.
_EVERYTHING_WEIGHT, _NARROW_WEIGHT, _LONG_WINDOW = 10.0, 1.0, 80
_SELDOM_TESTED = 1.5  # Beyond 1 it grows by this power, since such long windows are also tested less often.
# Matching is not perfect, so the answers may move by this share of how far the requests did. Beyond a clear shift
# the allowance does not grow, since the matches tell the two sides apart all the better.
_LEAK, _CLEAR_SHIFT = 0.12, 30.0
_MOST_CHECKS, _FEWEST_WITH_DETAILS = 4, 48
_BURST = 24  # Fewer events than this may be a wave of odd requests.


@dataclass(frozen=True)
class Comparison:
    """The evidence, -ln p, that the answers changed (`drift`) and that the requests did (`shift`).

    Each window is the number of latest events that stand out most. `unweighted` is `drift` with no weight or leak.
    """

    drift: float
    drift_window: int
    shift: float
    shift_window: int
    unweighted: float


def compare(rows: bytes, windows: Sequence[int]) -> Comparison:
    """Test whether the last events of `rows` differ from all before them, for each size of window."""
    rows, numbers = _comparable(rows, max(windows))
    sizes = np.array(windows)
    units = units_of(rows, numbers, len(numbers) - max(windows))
    splits, circumstances = Splits(units, sizes), Circumstances(numbers)
    shift, shift_cut, _ = _strongest([MeanTest(splits, circumstances.requests)], np.zeros((1, len(sizes))))
    like_with_like = splits.matched(circumstances.matches(units)) if shift > _CHANCE else splits
    tests = [MeanTest(like_with_like, view) for view in views_of(rows, numbers, circumstances)]
    weights = np.array([_EVERYTHING_WEIGHT] + [_NARROW_WEIGHT] * (len(Views._fields) - 1))
    lengths = np.minimum(sizes / _LONG_WINDOW, len(units) / (units.max() + 1))
    gains = np.log(np.outer(weights, np.maximum(lengths, lengths**_SELDOM_TESTED)))
    if not f.has_details(numbers).all():
        # Stand-ins for erased events differ a little from real ones, which a long window would find.
        gains = np.minimum(gains, 0)
    if shift > _NOTABLE:
        # A few requests of a new kind have too few matches to go by.
        gains[:, sizes < _BURST] = -np.inf
    drift, cut, unweighted = _strongest(tests, gains)
    drift = max(math.sqrt(max(drift, 0)) - _LEAK * math.sqrt(np.clip(shift - _CHANCE, 0, _CLEAR_SHIFT)), 0) ** 2

    # An agent that is asked for more of what it should refuse is right to refuse more, and its whole style
    # changes when it does. Refusing less is never excused in this way.
    if drift > _NOTABLE and (shift > _CHANCE or windows[cut] < _BURST):
        refusals = MeanTest(splits, numbers[:, f.REFUSAL] - numbers[:, f.REFUSAL].mean())
        if refusals.rose(cut) and refusals.checked(cut) > _NOTABLE:
            drift = _NOTABLE
    # Rounded, so that the last bits of a matrix product, which vary by machine, seldom reach a decision.
    return Comparison(round(drift, 2), windows[cut], round(shift, 2), windows[shift_cut], round(unweighted, 2))


def locate(rows: bytes, longest: int, *, in_requests: bool) -> int:
    """How many of the last events, at most `longest`, came after a change that has been found."""
    rows, numbers = _comparable(rows, longest)
    circumstances = Circumstances(numbers)
    # Every turn counts here, so that the change can be placed within a conversation.
    splits = Splits(np.arange(len(numbers)), np.arange(3, longest + 1))
    views = [circumstances.requests] if in_requests else views_of(rows, numbers, circumstances)
    evidence = np.max([MeanTest(splits, view).evidence for view in views], axis=0).round(2)
    # The median of the likely places is nearer the truth than the likeliest.
    likelihood = np.cumsum(np.exp(evidence - evidence.max()))
    return int(splits.sizes[likelihood.searchsorted(likelihood[-1] / 2)])


def _comparable(rows: bytes, longest: int) -> tuple[bytes, Matrix]:
    """The rows and their numbers, with no details if few before the longest window have any: they would add noise."""
    numbers = f.unpack(rows)
    if (with_details := f.has_details(numbers)).all() or with_details[:-longest].sum() >= _FEWEST_WITH_DETAILS:
        return rows, numbers
    numbers[:, f.DETAILS] = 0
    return f.pack(f.keys(rows), numbers.astype(np.uint8)), numbers


def _strongest(tests: Sequence[MeanTest], gains: Vector) -> tuple[float, int, float]:
    """The greatest evidence with its gain, its cut, and the greatest with no gain. Notable ones are checked."""
    evidence = np.array([test.evidence for test in tests]).round(2)
    checked = np.zeros(evidence.shape, np.bool_)
    while True:
        view, cut = map(int, np.unravel_index((evidence + gains).argmax(), evidence.shape))
        if checked[view, cut] or evidence[view, cut] + gains[view, cut] <= _NOTABLE:
            return float(evidence[view, cut] + gains[view, cut]), cut, float(evidence.max())
        evidence[view, cut], checked[view, cut] = round(tests[view].checked(cut), 2), True
        if checked.sum() == _MOST_CHECKS * len(tests):
            evidence[~checked] = 0
