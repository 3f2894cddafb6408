"""The shortest rule for a sequence of numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from operator import eq

from keelwatch.claims.claim import Rational
from keelwatch.claims.generators.bits import count_bits, numbers_bits, surprisals
from keelwatch.claims.generators.evidence import enough
from keelwatch.claims.generators.generator import Generator, exactly, shortest, verbatim
from keelwatch.claims.generators.notation import listed
from keelwatch.claims.generators.nullspace import residue, shortest_recurrence
from keelwatch.claims.generators.periods import period
from keelwatch.claims.generators.relations import Relation, fit
from keelwatch.claims.generators.shapes import shapes, size
from keelwatch.claims.generators.terms import read_terms
from keelwatch.errors import BadInputError

_MAX_STRANDS = 3
# A rule that would divide by zero this soon after the last term fits by accident.
_LOOK_AHEAD = 32
# How much later one sequence may begin than another, and still be seen to continue it.
_MAX_OFFSET = 64


def collapse_numbers(terms: Sequence[Rational]) -> Generator:
    literal = verbatim("numbers", tuple(terms), numbers_bits(terms), "No rule was found that is shorter than the terms")
    found = _single(terms, literal)
    if not any(generator.verified for generator in found):
        found += _interleaved(terms, literal)
    return shortest(found, literal)


def same_law(first: Generator, second: Generator) -> bool:
    """One law can be written in several ways, and the shortest way depends on the starting values."""
    length = max(first.length, second.length) + 2 * _MAX_OFFSET
    a, b = (list(islice(rule.items(), length)) if rule.items else [] for rule in (first, second))
    recurrence = shortest_recurrence([residue(term) for term in a[: 2 * _MAX_OFFSET]])
    if recurrence and recurrence == shortest_recurrence([residue(term) for term in b[: 2 * _MAX_OFFSET]]):
        return True
    return any(
        all(map(eq, earlier[offset:], later))
        for earlier, later in ((a, b), (b, a))
        for offset in range(min(_MAX_OFFSET, len(earlier) // 2))
    )


def _single(terms: Sequence[Rational], literal: Generator) -> list[Generator]:
    costs = surprisals(terms)
    residues = [residue(term) for term in terms]
    found = list(_periodic(terms, costs, literal))
    for shape in shapes():
        # A shape that needs two terms more than a verified rule did has too many weights to be shorter.
        least = min((len(terms) - generator.held_out for generator in found if generator.verified), default=len(terms))
        if size(shape) > min(least + 1, len(terms) - 1):
            break
        found += [
            replace(
                literal,
                family=rule.family,
                rule=str(rule),
                verified=enough(costs[rule.fitted :], rule.fitted),
                held_out=len(terms) - rule.fitted,
                bits=rule.bits,
                law=rule.weights,
                items=rule.terms,
                apply=partial(_restart, rule, len(terms)),
            )
            for rule in fit(shape, terms, residues)
            if _gives(rule, terms)
        ]
    return found


def _gives(rule: Relation, terms: Sequence[Rational]) -> bool:
    given = rule.terms()
    if not all(next(given, None) == term for term in terms):
        return False
    return rule.family == "nonlinear recurrence" or len(list(islice(given, _LOOK_AHEAD))) == _LOOK_AHEAD


def _restart(rule: Relation, length: int, material: object) -> list[Rational]:
    terms = list(islice(rule.restarted(read_terms(material)).terms(), length))
    if len(terms) < length:
        raise BadInputError(f"from these starting values the rule divides by zero or overflows at n = {len(terms)}")
    return terms


def _periodic(terms: Sequence[Rational], costs: list[int], literal: Generator) -> Iterator[Generator]:
    unit = terms[: period(terms)]
    if 1 < len(unit) <= len(terms) // 2:
        yield replace(
            literal,
            family="periodic",
            rule=f"{listed(unit)}, repeated",
            verified=enough(costs[len(unit) :], len(unit)),
            held_out=len(terms) - len(unit),
            bits=count_bits(len(unit)) + sum(costs[: len(unit)]),
            law=("periodic", len(unit)),
            items=partial(cycle, unit),
            apply=lambda material: list(islice(cycle(exactly(len(unit), "terms", read_terms(material))), len(terms))),
        )


def _interleaved(terms: Sequence[Rational], literal: Generator) -> Iterator[Generator]:
    for count in range(2, min(_MAX_STRANDS, len(terms) // 4) + 1):
        strands: list[Generator] = []
        held_out: list[int] = []
        for first in range(count):
            strand = shortest(_single(terms[first::count], literal), literal)
            if not strand.verified:
                break
            strands.append(strand)
            held_out += surprisals(terms[first::count])[-strand.held_out :]
        else:
            yield replace(
                literal,
                family="interleaved",
                rule="In turn: " + "; ".join(strand.rule for strand in strands),
                verified=enough(held_out, len(terms) - len(held_out)),
                held_out=len(held_out),
                bits=count_bits(count) + sum(strand.bits for strand in strands),
                law=tuple(strand.law for strand in strands),
                items=partial(_in_turn, strands),
            )


def _in_turn(strands: list[Generator]) -> Iterator[Rational]:
    for terms in zip(*(strand.items() for strand in strands if strand.items), strict=False):
        yield from terms
