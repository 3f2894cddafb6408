"""How clearly one measure differs between two sets of events."""

import math
from typing import NamedTuple

import numpy as np

from keelwatch.divergence.drift.twosample import Matrix

CLEAR = 3.0
"""In standard errors. Dozens of measures are tried, so a smaller gap is likely to be chance."""
FEWEST_EVENTS = 3
"""A share that has changed by fewer events is not named."""
AMOUNT_WEIGHT = 0.8
"""A share reads better than "more" or "fewer", so an amount has to be clearer to be named."""


class Remark(NamedTuple):
    """A change in words, and how clear it is, in standard errors."""

    clarity: float
    words: str


def gaps_of_means(before: np.ndarray, after: np.ndarray) -> Matrix:
    """Each column's change of mean, in standard errors."""
    error = np.vstack([before, after]).std(axis=0) * math.sqrt(1 / len(before) + 1 / len(after))
    return np.asarray((after.mean(axis=0) - before.mean(axis=0)) / (error + 1e-4), np.float32)


def more_or_less(subject: str, name: str, gap: float) -> str:
    less = "less" if name.startswith(("text", "of ")) else "fewer"
    return f"{subject} have {'more' if gap > 0 else less} {name}"
