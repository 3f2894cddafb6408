"""Checks whether the candidate's answers are longer or shorter, by a signed-rank test of their ratios."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from keelwatch.compare.aspect import ComparedAspect
from keelwatch.compare.flips import FlipTest, Numbers, SignFlips, p_values
from keelwatch.compare.pairing import AnswerPair

_SHOWN_AT = 3.1
"""In standard errors: about what this test needs beside the others."""
_FEWEST_UNITS = 13
"""Fewer cannot reach that, even if all lean one way."""


def check_length(pairs: Sequence[AnswerPair], flips: SignFlips) -> ComparedAspect | None:
    """None if no pair has a text on both sides."""
    lengths = np.array([[*map(len, pair.texts)] for pair in pairs if all(pair.texts)])
    if not len(lengths):
        return None
    ratios = _log_ratios(pairs)
    ranks = _signed_ranks(flips.by_unit(ratios))
    was, now = lengths.mean(axis=0)
    longer, shorter = np.count_nonzero(ratios > 0), np.count_nonzero(ratios < 0)
    direction = 1 if ranks.sum() > 0 else -1
    # The most extreme pairs are oddities. Those a little beyond the usual ratio show the change.
    leaning = np.flatnonzero(direction * ratios > 0)
    telling = np.quantile(np.abs(ratios[leaning]), 0.75) if len(leaning) else 0
    best = leaning[np.argsort(np.abs(np.abs(ratios[leaning]) - telling), kind="stable")]
    return ComparedAspect(
        "length",
        "Length",
        f"{now:,.0f} characters on average, was {was:,.0f}; longer in {longer:,} pairs, shorter in {shorter:,}",
        [FlipTest(p_values(np.abs(flips.totals(ranks))), 2)],
        examples=[(n, "{1:,} characters, was {0:,}".format(*map(len, pairs[n].texts))) for n in best[:20]],
    )


def missable_length(pairs: Sequence[AnswerPair], flips: SignFlips) -> int | None:
    """By how many percent all answers must grow to be shown four times in five. None if no growth would be.

    It is found by trial: the differences at hand stand for the noise, with their signs drawn anew.
    """
    noise, reach = flips.by_unit(_log_ratios(pairs)), flips.by_unit([all(pair.texts) for pair in pairs])
    noise, reach = noise[reach > 0], reach[reach > 0]
    if len(noise) < _FEWEST_UNITS:
        return None
    signs = np.random.default_rng(0).choice([-1, 1], (200, len(noise)))
    error = math.sqrt(sum(rank**2 for rank in range(1, len(noise) + 1)))

    def shows(percent: int) -> bool:
        grown = signs * noise + reach * math.log1p(percent / 100)
        totals = np.sign(np.take_along_axis(grown, np.abs(grown).argsort(), axis=1)) @ np.arange(1, len(noise) + 1)
        return bool(np.mean(totals >= _SHOWN_AT * error) >= 0.8)

    percents = range(1, 1_000)
    found = bisect.bisect_left(percents, True, key=shows)
    return percents[found] if found < len(percents) else None


def _log_ratios(pairs: Sequence[AnswerPair]) -> Numbers:
    texts = (pair.texts for pair in pairs)
    return np.array([math.log(len(new)) - math.log(len(old)) if old and new else 0 for old, new in texts], float)


def _signed_ranks(values: Numbers) -> Numbers:
    """Equal sizes share a rank."""
    sizes = np.abs(values)
    ordered = np.sort(sizes[sizes > 0])
    ranks = (np.searchsorted(ordered, sizes) + np.searchsorted(ordered, sizes, side="right") + 1) / 2
    return np.asarray(np.sign(values) * ranks)
