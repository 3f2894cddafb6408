"""`conjecture`: a closed form for a sequence, proposed by a search and stamped only by exact checks."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from importlib.util import find_spec
from itertools import accumulate, combinations, count, pairwise, product
from typing import Any

from keelwatch.claims.certificate import certify
from keelwatch.claims.claim import Rational
from keelwatch.claims.conjecture.formulas import Formula, N, formula
from keelwatch.claims.generators.bits import numbers_bits, surprisals
from keelwatch.claims.generators.evidence import enough
from keelwatch.claims.generators.generator import Generator, verbatim
from keelwatch.claims.generators.notation import added, bracketed, polynomial, quotient
from keelwatch.claims.generators.nullspace import PRIME, relation, residue
from keelwatch.claims.generators.terms import read_terms
from keelwatch.errors import BadInputError, MissingExtraError

SECONDS = 10.0
MAX_SECONDS = 120.0
MAX_TERMS = 64

_SEARCHED_TERMS = 14
_LEAF_BITS = 6
_NEXT = formula("+", N, 1)
# Tried before any search, alone and in pairs.
_USUAL = [
    *(formula("^", base, N) for base in (-1, *range(2, 11), -2, -3)),
    formula("/", 1, formula("^", 2, N)),
    formula("!", N),
    formula("^", _NEXT, N),
    formula("/", formula("!", formula("*", 2, N)), formula("^", formula("!", N), 2)),
]

Cores = tuple[Formula, ...]


@dataclass(frozen=True)
class _ClosedForm:
    """A sum of cores, each times a polynomial, plus a polynomial, over a polynomial.

    A polynomial is its weights, the highest power first.
    """

    cores: Cores
    bottom: Sequence[int]
    factors: Sequence[Sequence[int]]
    rest: Sequence[int]

    def terms(self) -> Iterator[Rational]:
        for n in count():
            try:
                top = sum(_at(factor, n) * core.at(n) for factor, core in zip(self.factors, self.cores, strict=True))
                term = Fraction(top + _at(self.rest, n)) / _at(self.bottom, n)
            except ArithmeticError:
                return
            yield term.numerator if term.denominator == 1 else term

    def __str__(self) -> str:
        parts = [
            polynomial(_powers(factor), [bracketed(str(core), " ")])
            for factor, core in zip(self.factors, self.cores, strict=True)
        ]
        return quotient(added([*parts, polynomial(_powers(self.rest))]), polynomial(_powers(self.bottom)))


def conjecture(sequence: Any, *, seed: int = 0, seconds: float = SECONDS) -> Generator:
    """Searches for a formula in n, counted from zero. The same seed tries the same formulas in the same order.

    It is `verified` only if it gives held-out terms exactly, and `certify` agrees that it matches every term.
    """
    if not find_spec("gplearn"):
        raise MissingExtraError("conjecture", "conjecture")
    terms = read_terms(sequence)
    if len(terms) > MAX_TERMS:
        raise BadInputError(f"conjecture takes at most {MAX_TERMS} terms")
    if not 0 < seconds <= MAX_SECONDS or not 0 <= seed < 2**32:
        raise BadInputError(
            f"the search needs over 0 and at most {MAX_SECONDS:.0f} seconds, and a seed from 0 to 2^32 - 1"
        )
    deadline = time.monotonic() + seconds
    none = verbatim("numbers", tuple(terms), numbers_bits(terms), "No closed form was found")
    usual = (cores for size in range(3) for cores in combinations(_USUAL, size))
    verified = filter(None, (_verified(cores, terms, 0, none) for cores in usual))
    found = min(verified, key=lambda form: form.bits, default=None) or _evolved(terms, none, seed, deadline)
    return _certified(found, terms) if found else none


def _evolved(terms: Sequence[Rational], none: Generator, seed: int, deadline: float) -> Generator | None:
    from keelwatch.claims.conjecture.evolution import proposals

    searched = min(len(terms) - max(2, len(terms) // 4), _SEARCHED_TERMS)
    tried = set()

    def verified(core: Formula) -> Generator | None:
        if core in tried or time.monotonic() > deadline:
            return None
        tried.add(core)
        return _verified(core.addends(), terms, searched, none)

    for core in proposals(terms[:searched], seed):
        if time.monotonic() > deadline:
            break
        if found := verified(core):
            # Evolved formulas carry parts that cancel out.
            while pruned := next(((each, form) for each in core.prunings() if (form := verified(each))), None):
                core, found = pruned
            return found
    return None


def _verified(cores: Cores, terms: Sequence[Rational], searched: int, none: Generator) -> Generator | None:
    """A closed form around these cores, with its constants solved for exactly. The search saw `searched` terms."""
    try:
        table = [
            [residue(term), *(-residue(core.at(n)) for core in cores), -1]
            for n, term in enumerate(terms[: searched or _SEARCHED_TERMS])
        ]
    except ArithmeticError:
        return None
    for lengths in _lengths(len(cores)):
        rows = (
            [x * n**power % PRIME for x, length in zip(row, lengths, strict=True) for power in reversed(range(length))]
            for n, row in enumerate(table)
        )
        if not (found := relation(rows, sum(lengths))):
            continue
        weights, used = found
        bottom, *factors, rest = (weights[start:stop] for start, stop in pairwise([0, *accumulate(lengths)]))
        form = _ClosedForm(cores, bottom, factors, rest)
        held_out = surprisals(terms)[max(used, searched) :]
        leaves = sum(core.leaves for core in cores)
        given = form.terms()
        # To choose a core, or a leaf of an evolved one, is as free as to choose a constant.
        if enough(held_out, used + (leaves if searched else len(cores))) and all(next(given, None) == x for x in terms):
            return replace(
                none,
                family="closed form",
                rule=f"a(n) = {form} from n = 0",
                verified=True,
                held_out=len(held_out),
                bits=numbers_bits(weights) + _LEAF_BITS * leaves,
                law=str(form),
                items=form.terms,
            )
    return None


@cache
def _lengths(cores: int) -> list[tuple[int, ...]]:
    """How many weights each polynomial of a closed form may have: the bottom, the factors, the rest. Fewest first."""
    if not cores:
        return sorted(product(range(1, 5), range(1, 11)), key=sum)
    if cores == 1:
        return sorted(product(range(1, 3), range(1, 4), range(5)), key=sum)
    return [(1, *[1] * cores, rest) for rest in range(3)]


def _certified(found: Generator, terms: Sequence[Rational]) -> Generator:
    """`certify` reads the formula as it is written, so this also checks the writing."""
    claim = f"a(n) = {found.law} matches {', '.join(map(str, terms))} from n = 0"
    certificate = certify(claim)
    claims = certificate["claims"]
    if len(claims) == 1 and claims[0]["status"] == "VERIFIED" and claims[0]["span"][0] == 0:
        return replace(found, certificate=certificate)
    rule = f"{found.rule}, which certify did not confirm"
    return replace(found, rule=rule, verified=False, held_out=0, certificate=certificate)


def _powers(weights: Sequence[int]) -> Iterator[tuple[int, int]]:
    return zip(reversed(range(len(weights))), weights, strict=True)


def _at(weights: Sequence[int], n: int) -> int:
    return sum(weight * n**power for power, weight in _powers(weights))
