"""The families of rules for numbers. Each says that a weighted sum of some monomials is zero at every n."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

from keelwatch.claims.claim import Rational

MAX_WEIGHTS = 13
MAX_LAG = 24


class Monomial(NamedTuple):
    """One product in a rule: n^power, times a(n - lag) for each lag, times (-1)^n if it alternates."""

    power: int = 0
    lags: tuple[int, ...] = ()
    alternates: bool = False

    def value(self, n: int, terms: Sequence[Rational]) -> Rational:
        value: Rational = n**self.power * (-1 if self.alternates and n % 2 else 1)
        for lag in self.lags:
            value *= terms[n - lag]
        return value


Shape = tuple[Monomial, ...]


def order(shape: Shape) -> int:
    """How far back a rule looks, and so how many starting values it needs."""
    return max(lag for monomial in shape for lag in (0, *monomial.lags))


def size(shape: Shape) -> int:
    """The fewest terms that can fix a rule of this shape."""
    return order(shape) + len(shape) - 1


@cache
def shapes() -> list[Shape]:
    """Smallest first."""
    return sorted((shape for shape in dict.fromkeys(_families()) if len(shape) <= MAX_WEIGHTS), key=size)


def _families() -> Iterator[Shape]:
    for degree in range(MAX_WEIGHTS):
        yield _linear([0]) + _polynomial(degree)
    # Linear recurrences; then those whose coefficients are polynomials in n, of which order 0 is a rational function.
    for degree in range(5):
        for back in range(9):
            for free in range(-1 if back else 0, 4 if back < 3 else 1):
                yield _linear(range(back + 1), degree) + _polynomial(free)
    for lag in range(2, MAX_LAG + 1):
        for degree in range(-1, 3 if lag <= 12 else 1):
            yield _linear([0, lag]) + _polynomial(degree)
    for degree in range(1, 6):
        for swing in range(min(degree, 2) + 1):
            yield _linear([0]) + _polynomial(degree) + _polynomial(swing, alternates=True)
    for degree in range(3):
        yield _linear([0]) + _polynomial(degree, alternates=True)
        yield _linear([0, 1], degree) + _polynomial(0, alternates=True)
    # Products of earlier terms.
    yield (*_linear([0]), Monomial(lags=(1, 1)), *_linear([1]), Monomial())
    yield (*_linear([0]), Monomial(lags=(1, 2)), *_linear([1, 2]), Monomial())
    yield (*_linear([0]), Monomial(lags=(1, 2)))
    for back in range(2, 6):
        pairs = combinations_with_replacement(range(back + 1), 2)
        products = tuple(Monomial(lags=pair) for pair in pairs if sum(pair) == back)
        yield products
        yield (*products, Monomial())


def _polynomial(degree: int, *, alternates: bool = False) -> Shape:
    return tuple(Monomial(power, alternates=alternates) for power in range(degree, -1, -1))


def _linear(lags: Sequence[int], degree: int = 0) -> Shape:
    return tuple(Monomial(power, (lag,)) for lag in lags for power in range(degree, -1, -1))
