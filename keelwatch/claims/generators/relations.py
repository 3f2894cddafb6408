"""One rule for numbers: how it is fitted to the first terms, run forward, and written down."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count, groupby
from math import comb

from keelwatch.claims.claim import Rational
from keelwatch.claims.generators.bits import count_bits, numbers_bits, surprisals
from keelwatch.claims.generators.generator import exactly
from keelwatch.claims.generators.notation import added, listed, polynomial, quotient
from keelwatch.claims.generators.nullspace import PRIME, Residues, independent, relation
from keelwatch.claims.generators.shapes import Monomial, Shape, order, size
from keelwatch.errors import BadInputError

# How many terms at the start may stand outside the rule, as the 1 does in 1, 4, 8, 12, 16.
MAX_EXCEPTIONS = 2
# How many rows may say nothing new, as zeros do, before a shape is given up.
_IDLE_ROWS = 6
# A rule stops when the squares of its terms' lengths in bits add up to this: that is what their arithmetic costs.
# A denominator counts for more, since each step reduces it.
_MAX_WORK = 2**40

Weights = tuple[tuple[Monomial, int], ...]


@dataclass(frozen=True)
class Relation:
    """A rule for numbers: weighted monomials that sum to zero at every n, and the terms that it starts from."""

    weights: Weights
    seeds: tuple[Rational, ...]
    fitted: int
    bits: int

    @property
    def order(self) -> int:
        return order(tuple(monomial for monomial, _ in self.weights))

    def terms(self) -> Iterator[Rational]:
        """Ends where the rule would divide by zero, or its terms grow too long."""
        terms = list(self.seeds)
        yield from terms
        work = 0
        for n in count(len(terms)):
            # With 1 in the place of a(n), a monomial that has it gives its coefficient.
            terms.append(1)
            divisor = sum(w * m.value(n, terms) for m, w in self.weights if 0 in m.lags)
            rest = -sum(w * m.value(n, terms) for m, w in self.weights if 0 not in m.lags)
            if not divisor or work > _MAX_WORK:
                return
            whole, remainder = divmod(rest, divisor)
            terms[n] = term = Fraction(rest, divisor) if remainder else whole
            work += (term.numerator.bit_length() + 4 * term.denominator.bit_length()) ** 2
            yield term

    def restarted(self, seeds: Sequence[Rational]) -> "Relation":
        """The same law from other starting values."""
        if self.family == "polynomial":
            # The differences of one order above the degree are zero.
            back = max(monomial.power for monomial, _ in self.weights) + 1
            weights = tuple((Monomial(lags=(lag,)), (-1) ** lag * comb(back, lag)) for lag in range(back + 1))
            return replace(self, weights=weights, seeds=tuple(exactly(len(self.seeds) + back, "terms", seeds)))
        if not self.order:
            raise BadInputError("this rule is a formula in n, and has no starting values to change")
        return replace(self, seeds=tuple(exactly(len(self.seeds), "terms", seeds)))

    @property
    def family(self) -> str:
        monomials = [monomial for monomial, _ in self.weights]
        free = [monomial for monomial in monomials if not monomial.lags]
        if any(len(monomial.lags) > 1 for monomial in monomials):
            return "nonlinear recurrence"
        if any(monomial.power and monomial.lags for monomial in monomials):
            return ["rational", "holonomic" if free else "factorial-like", "holonomic"][min(self.order, 2)]
        if not self.order:
            return "alternating" if any(monomial.alternates for monomial in free) else "polynomial"
        if len(monomials) == 2 and not free:
            (_, now), (_, before) = self.weights
            if now == -before:
                return "periodic"
            if self.order == 1:
                return "geometric"
        return "linear recurrence"

    def __str__(self) -> str:
        top = _written((m, -w) for m, w in self.weights if 0 not in m.lags)
        bottom = _written((m, w) for m, w in self.weights if 0 in m.lags)
        start = f" from n = {len(self.seeds)}"
        return f"a(n) = {quotient(top, bottom)}{start}" + (f", after {listed(self.seeds)}" if self.seeds else "")


def fit(shape: Shape, terms: Sequence[Rational], residues: Sequence[int]) -> Iterator[Relation]:
    """Rules of this shape that the first terms fix, and that all the others keep modulo the prime."""

    def rows(start: int, stop: int) -> Iterator[Residues]:
        return ([int(m.value(n, residues)) % PRIME for m in shape] for n in range(start, min(stop, len(terms))))

    back = order(shape)
    # Nearly every shape fails, and rows that all its rules must keep show that at once.
    latest = min(back + MAX_EXCEPTIONS, len(terms) - len(shape))
    if independent(rows(latest, latest + len(shape))):
        return
    for start in range(back, latest + 1):
        if found := relation(rows(start, start + len(shape) + _IDLE_ROWS), len(shape)):
            weights, used = found
            kept = tuple((monomial, weight) for monomial, weight in zip(shape, weights, strict=True) if weight)
            if any(sum(w * m.value(n, residues) for m, w in kept) % PRIME for n in range(start + used, len(terms))):
                continue
            seeds = tuple(terms[:start])
            bits = count_bits(size(shape)) + count_bits(start - back) + numbers_bits(weights) + sum(surprisals(seeds))
            yield Relation(kept, seeds, start + used, bits)


def _written(weights: Iterable[tuple[Monomial, int]]) -> str:
    """Without the factor a(n)."""
    return added(
        polynomial(
            ((monomial.power, weight) for monomial, weight in group),
            [f"a(n-{lag})" for lag in lags if lag] + ["(-1)^n"] * alternates,
        )
        for (lags, alternates), group in groupby(weights, key=lambda pair: (pair[0].lags, pair[0].alternates))
    )
