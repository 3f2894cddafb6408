"""The shortest rule for a sequence of numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from keelwatch.claims.generators.bits import Number, surprises
from keelwatch.claims.generators.evidence import enough
from keelwatch.claims.generators.generator import Generator
from keelwatch.claims.generators.nullspace import residue
from keelwatch.claims.generators.relations import Relation, fit
from keelwatch.claims.generators.shapes import shapes, size


def collapse_numbers(terms: Sequence[Number]) -> Generator:
    residues = [residue(term) for term in terms]
    costs = surprises(terms)
    found = []
    largest = len(terms) - 1
    for shape in shapes():
        if size(shape) > largest:
            break
        for rule in fit(shape, terms, residues):
            if list(islice(rule.terms(), len(terms))) == terms:
                v = enough(costs, rule.fitted)
                found.append(
                    Generator(
                        "numbers",
                        rule.family,
                        str(rule),
                        v,
                        len(terms) - rule.fitted,
                        rule.bits,
                        sum(costs),
                        items=rule.terms,
                    )
                )
                if v:
                    largest = min(largest, rule.fitted + 1)
    return min(
        found,
        key=lambda g: (not g.verified, g.bits),
        default=Generator("numbers", "literal", "no rule was found", items=lambda: iter(terms)),
    )
