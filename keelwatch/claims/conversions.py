"""Whether the labels of an equation's numbers may hide a factor, as in `3 * 20 minutes = 1 hour`."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction

from keelwatch.claims import units
from keelwatch.claims.claim import Rational, size
from keelwatch.claims.sides import Side, nouns_of
from keelwatch.claims.tokens import Token

_PREFIXES = [base**power for base in (1000, 1024) for power in range(1, 5)]
_LETTER_LABELS = {(letter.lower(),) for letter in units.LETTERS}


def mixed_units(left: Side, right: Side) -> bool:
    """`2 hours + 30 minutes = 32 minutes` is right in its digits only, and so is `3m + 2 = 5`."""
    if not left.nouns:
        return False
    if any(token.label[:1] in _LETTER_LABELS for token in left.tokens) and not (right.nouns and all(_term_nouns(left))):
        return True
    return not left.has("*", "/", "of", "frac") and _clash(_heads(left.tokens + right.tokens))


def may_convert(left: Side, right: Side, value: Rational, written: Rational) -> bool:
    """`value` is the left side with its labels ignored, and `written` the right."""
    if _cancels(left, right):
        return False
    known = _known(left.nouns | right.nouns)
    result = _heads(right.tokens) | _known(right.nouns)
    is_new = bool(left.nouns and result and not right.nouns & left.nouns)
    if _clash(_known(left.nouns)) or (is_new and ("$" in result or (_known(left.nouns) and _known(result)))):
        return True
    if _may_weigh_terms(left, right, value - written) or any(
        _converts(ratio, known) for ratio in _term_ratios(left, written - value)
    ):
        return True
    if (
        value * written <= 0
        or not (left.nouns or right.nouns)
        or (left.nouns == right.nouns and not left.has("*", "/"))
    ):
        return False
    if right.nouns and any(
        2 * size(Fraction(value, prefix) - written) <= min(Fraction(1), Fraction(written, 5)) for prefix in _PREFIXES
    ):
        return True
    ratio = Fraction(value, written)
    is_whole = 1 in (ratio.numerator, ratio.denominator)
    if is_whole and (is_new or (left.nouns and not result) or ratio.numerator * ratio.denominator in (100, 1000)):
        return True
    return (_clash(known) and bool(_known(left.nouns)) and not _has_rate(right)) or _converts(ratio, known)


def _cancels(left: Side, right: Side) -> bool:
    """In `2 weeks * 7 days/week = 14 days` the conversion is written out, so none is hidden."""
    if left.node.name != "factors" or not _has_rate(left) or not right.is_bare or left.has("(", "of", "%"):
        return False
    powers: Counter[str] = Counter()
    sign = 1
    for token in [*left.tokens, replace(right.tokens[0], kind="operator", name="/", label=()), *right.tokens]:
        if token.kind == "operator":
            sign = -1 if token.name == "/" else 1
        elif token.label or token.currency:
            label = (token.currency, *token.label) if token.currency else token.label
            if token is right.tokens[-1] and label[1:2] in (("of",), ("in",)) and not _known({*label[1:]}):
                label = label[:1]
            if len(label) != 1 and not (len(label) == 3 and label[1] in ("/", "per")):
                return False
            powers[units.stem(label[0])] += sign
            powers[units.stem(label[-1])] -= sign * (len(label) == 3)
    # The result need not repeat the last "per week".
    left_over = [power for power in powers.values() if power]
    return not left_over or (left_over == [-1] and all(token.label for token in left.tokens if token.kind == "number"))


def _has_rate(side: Side) -> bool:
    return any({"/", "per", "a", "an", "each"} & {*token.label} for token in side.tokens)


def _converts(ratio: Fraction, known: set[str]) -> bool:
    return ratio > 0 and any(units.converts(unit, max(ratio, 1 / ratio)) for unit in known)


def _term_ratios(side: Side, shortfall: Rational) -> list[Fraction]:
    """For each plain term, the factor on it alone that would make the sum right: `8 hours - 30 = 7.5 hours`."""
    if side.node.name != "terms":
        return []
    return [
        1 + Fraction(shortfall if joint == "+" else -shortfall, term.token.value)
        for joint, term in zip(("+", *side.node.joints), side.node.parts[:8], strict=False)
        if term.name == "number" and term.token.value and not term.token.label and not term.token.currency
    ]


def _may_weigh_terms(side: Side, result: Side, difference: Rational) -> bool:
    """`2 cars + 3 bikes = 14 wheels`. A weight of two or more on any term moves the sum by at least that term."""
    terms = _term_nouns(side)
    if len({frozenset(term) for term in terms if term or not result.nouns}) < 2 or set.intersection(*terms):
        return False
    return size(difference) >= min(Fraction(token.value) for token in side.tokens if token.kind == "number")


def _heads(tokens: list[Token]) -> set[str]:
    return nouns_of([replace(token, label=token.label[:1]) for token in tokens if token.label or token.currency])


def _known(nouns: set[str]) -> set[str]:
    return {noun for noun in nouns if units.is_known(noun)}


def _clash(nouns: set[str]) -> bool:
    """Whether two of them are different units of one kind."""
    kinds = [units.kind_of(noun) for noun in _known(nouns)]
    return len(kinds) > len(set(kinds))


def _term_nouns(side: Side) -> list[set[str]]:
    terms: list[list[Token]] = [[]]
    for token in side.tokens:
        if token.name in ("+", "-") and terms[-1]:
            terms.append([])
        else:
            terms[-1].append(token)
    return [nouns_of(term) for term in terms]
