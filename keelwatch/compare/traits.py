"""Tables of what one answer of a pair has and the other lacks, and the statistics of such tables."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keelwatch.compare.flips import Numbers, SignFlips

_FEWEST_PAIRS = 3
_MOST_TRAITS = 4_000
_DAMPING = 3.0
"""Added to a trait's variance, so that one which a few pairs differ in counts for less."""
_SINGLED_OUT = 200


class TraitTable(NamedTuple):
    """A column for each trait and a row for each pair: 1 if only the candidate has it, -1 if only the approved side."""

    names: Sequence[str]
    rows: NDArray[np.int8]

    @classmethod
    def of(cls, pairs: Iterable[tuple[Set[str], Set[str]]]) -> Self:
        """Keeps the traits that the most pairs differ in. Which way they differ is not looked at."""
        differences = [(old - new, new - old) for old, new in pairs]
        counts: Counter[str] = Counter()
        for lost, gained in differences:
            counts.update(lost)
            counts.update(gained)
        frequent = sorted((-count, name) for name, count in counts.items() if count >= _FEWEST_PAIRS)
        column = {name: n for n, (_, name) in enumerate(frequent[:_MOST_TRAITS])}
        rows = np.zeros((len(differences), len(column)), np.int8)
        for row, (lost, gained) in zip(rows, differences, strict=True):
            row[[column[name] for name in lost if name in column]] = -1
            row[[column[name] for name in gained if name in column]] = 1
        return cls(list(column), rows)

    def leaning(self) -> Numbers:
        """For each trait, how far the pairs lean to the candidate, in standard errors if they were independent."""
        return np.asarray(self.rows.sum(axis=0) / np.sqrt(np.count_nonzero(self.rows, axis=0) + 1))

    def typicality(self) -> Numbers:
        """For each pair, how well it shows the traits that lean most."""
        leaning = self.leaning()
        weights = leaning**3
        return np.asarray(self.rows @ weights / (np.linalg.norm(weights) + 1e-9))


def standardised(flips: SignFlips, table: TraitTable, pairs: Sequence[int]) -> Numbers:
    """The table by group of units, scaled so that a column's sum is in standard errors under any flip."""
    sums = flips.by_group(table.rows, pairs)
    return np.asarray(sums / np.sqrt(np.square(sums).sum(axis=0) + _DAMPING))


def agreement(flips: SignFlips, tables: Iterable[Numbers]) -> Numbers:
    """For each flip, how much the pairs differ in the same ways. Each table has an equal say.

    It adds up many slight leanings, none of which would show alone.
    """
    likeness = np.zeros((flips.signs.shape[1],) * 2, np.float32)
    for table in tables:
        products = table @ table.T
        np.fill_diagonal(products, 0)
        likeness += products / (np.linalg.norm(products) + 1e-9)
    return np.asarray(np.einsum("ij,ij->i", flips.signs @ likeness, flips.signs))


def strongest_trait(flips: SignFlips, tables: Iterable[Numbers]) -> Numbers:
    """For each flip, the largest leaning of one trait, among those that the most pairs differ in."""
    strongest = np.zeros(len(flips.signs), np.float32)
    for table in tables:
        leanings = table[:, :_SINGLED_OUT].T @ flips.signs.T
        np.maximum(strongest, np.abs(leanings, out=leanings).max(axis=0, initial=0), out=strongest)
    return strongest
