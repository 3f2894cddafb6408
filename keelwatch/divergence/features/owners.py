"""Keeps track of which text of a batch each line, sentence or word is from."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.intp]
Flags = NDArray[np.bool_]
Numbers = NDArray[Any]


class Owners:
    """For each of a run of parts, such as lines or words, the place in its batch of the text that it is from.

    Parts are in the order of their texts. A text may have none.
    """

    def __init__(self, places: Integers, texts: int) -> None:
        self.places, self.texts = places, texts

    @classmethod
    def of(cls, counts: Integers) -> "Owners":
        """Those of texts that have so many parts each."""
        return cls(np.arange(len(counts)).repeat(counts), len(counts))

    def __getitem__(self, chosen: Flags | Integers) -> "Owners":
        return Owners(self.places[chosen], self.texts)

    @cached_property
    def _bounds(self) -> Integers:
        return self.places.searchsorted(np.arange(self.texts + 1))

    @property
    def counts(self) -> Integers:
        """How many parts each text has."""
        return self._bounds[1:] - self._bounds[:-1]

    @property
    def firsts(self) -> Integers:
        """Where each text's first part is."""
        return self._bounds[:-1]

    @property
    def lasts(self) -> Integers:
        return self._bounds[1:] - 1

    @cached_property
    def ranks(self) -> Integers:
        """For each part, how many of its text's come before it."""
        return np.arange(len(self.places)) - self.firsts[self.places]

    def total(self, values: Numbers) -> Numbers:
        """For each text, the sum of its parts' values."""
        return np.bincount(self.places, values, self.texts)

    def mean(self, values: Numbers) -> Numbers:
        """NaN for a text without parts."""
        counts = self.counts
        return np.asarray(self.total(values) / np.where(counts, counts, np.nan))

    def median(self, values: Numbers) -> Numbers:
        """The higher of two middle values, and NaN for a text without parts."""
        in_order = np.append(values[np.lexsort((values, self.places))], np.nan)
        return in_order[np.where(self.counts, self.firsts + self.counts // 2, -1)]
