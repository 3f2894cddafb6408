"""Other readings of an equation that is false as it stands. If one makes it true, it is refused, not refuted."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from keelwatch.claims import units
from keelwatch.claims.claim import Budget, Rational, TooLargeError, UnreadableError, shown
from keelwatch.claims.exact import LITERAL, Interval, Reading, evaluate
from keelwatch.claims.expressions import Node, parse
from keelwatch.claims.passages import Passages
from keelwatch.claims.rounding import Manner, figure_of, judge_rounding
from keelwatch.claims.sides import Side, nouns_of
from keelwatch.claims.tokens import TIGHT, Token
from keelwatch.claims.vocabulary import SCALES

_CUTS = 12
_Candidate = tuple[str, list[Token], list[Token], Reading]


def other_reading(left: Side, right: Side, manner: Manner, passages: Passages, budget: Budget) -> str | None:
    for reason, left_tokens, right_tokens, reading in _readings(left, right, passages):
        budget.spend(20 + 4 * (len(left_tokens) + len(right_tokens)))
        with suppress(UnreadableError, TooLargeError):
            if _agree(parse(left_tokens), parse(right_tokens), reading, manner, budget):
                return reason
    with suppress(UnreadableError, TooLargeError):
        strict = [parse(side.tokens, strictly_left_to_right=True) for side in (left, right)]
        if left.has("/") and _agree(strict[0], strict[1], LITERAL, manner, budget):
            return "ambiguous: it holds if the divisions are done from left to right"
    return None


def _agree(left: Node, right: Node, reading: Reading, manner: Manner, budget: Budget) -> bool:
    value = evaluate(left, budget, reading)
    if figure := figure_of(right):
        written = evaluate(right, budget, replace(reading, rounded="none")).low
        if not value.is_exact and figure.value:
            half = abs(Fraction(written, figure.value)) * Fraction(10) ** -(figure.decimals or 0) / 2
            return value.meets(Interval(written - half, written + half))
        return value.low == written or judge_rounding(value, written, right, manner) is not None
    return value.meets(evaluate(right, budget, reading))


def _readings(left: Side, right: Side, passages: Passages) -> Iterator[_Candidate]:
    a, b = left.tokens, right.tokens
    if left.has("%") or right.has("%"):
        yield "it holds if the percent sign is only a label", a, b, Reading(percent_is_label=True)
        yield "it holds if the percentage is of the amount before it", a, b, Reading(percent_is_markup=True)
        if right.has("%"):
            yield "it holds in percentage points", a, [token for token in b if token.name != "%"], LITERAL
    scales = [token.name for token in a + b if token.name in SCALES]
    # With nothing to suggest that they count millions, 2 + 2 is not 4 million.
    if scales and (left.has(*SCALES) or right.nouns or passages.mentions_twice(scales[0]) or scales == ["dozen"]):
        yield f"it holds if {scales[0]} is only a label", a, b, Reading(scale_is_label=True)
    if any(token.decimals for token in a + b):
        # Operands that come out of an earlier step are rounded far more often than those that a problem gives.
        is_derived = passages.follows_equation(a[0].start) or not right.is_bare
        yield "it holds if the operands were rounded", a, b, Reading(rounded="all" if is_derived else "likely")
    if any(token.decimals == 3 or "," in token.text for token in a + b):
        yield "it holds with decimal commas", a, b, Reading(decimal_comma=True)

    if a[0].name == "-" and passages.opens_line(a[0].start):
        yield "the dash may be a bullet", a[1:], b, LITERAL
    elif passages.follows_dash(a[0].start):
        yield "the bullet may be a minus sign", [replace(a[0], kind="operator", name="-"), *a], b, LITERAL
    if len(a) > 2 and a[1].kind == "number":
        yield "the first number may not belong to it", a[1:], b, LITERAL
    for place, token in enumerate(a[:_CUTS]):
        if place and token.text in "-–" and token.gap != TIGHT and (a[place - 1].label or place == 1):
            if not Side(a[place + 1 :]).is_bare:
                yield "the dash may be punctuation", a[place + 1 :], b, LITERAL
    for place, token in enumerate(b[:_CUTS]):
        if (
            place
            and token.kind == "operator"
            and (token.name != "/" or token.gap != TIGHT or passages.precedes_relation(b[-1].end))
        ):
            reading = Reading(percent_is_label=token.name == "of" and not left.has("/"))
            yield "a running total: the right side carries on from the result", a, b[:place], reading
    for place, token in enumerate(a[:_CUTS]):
        if token.name == "of":
            brackets = [
                replace(token, kind=kind, name=name, text=name) for kind, name in (("open", "("), ("close", ")"))
            ]
            yield (
                'it holds if "of" takes all that follows',
                [*a[: place + 1], brackets[0], *a[place + 1 :], brackets[1]],
                b,
                LITERAL,
            )


def other_meaning(left: Side, right: Side, value: Rational, written: Rational, passages: Passages) -> str | None:
    """Why the sides may not be meant as equal numbers at all."""
    if (_has_range(left) and written >= 0) or (_has_range(right) and (value >= 0 or _has_range(left))):
        return "the hyphen may mark a range"
    is_share = left.node.joints == ("/",) and all(part.name == "number" for part in left.node.parts)
    if 0 < value < 1 < written and not right.has("%") and (is_share or (right.nouns and not left.has("*"))):
        if right.nouns or not right.is_bare or written.denominator == 1:
            return "the fraction may stand for a share of something"
    if left.has("%") and not right.has("%") and all(term.name == "%" for term in left.node.parts) and written > 1:
        return "the percentage may stand for a share of something"
    if value == -written and left.node.name == "sqrt":
        return "it holds for the other root"
    if passages.is_cut_off(right.tokens[-1].end) and (not right.is_bare or shown(value).startswith(shown(written))):
        return "the answer may have been cut off"
    if _has_flattened_power(left) and _has_flattened_power(right):
        return "a power of ten may have lost its superscript"
    if (
        left.has("mod")
        and (left.has("-") or (left.node.name == "mod" and left.node.parts[0].joints))
        and value != written
    ):
        if left.has("-") or left.tokens[0].kind != "open":
            return "ambiguous: conventions for mod differ"
    return _other_number_system(left, right, value - written, passages) or _conversion(left, right, value, written)


def _has_range(side: Side) -> bool:
    tokens = side.tokens
    dashes = [place for place, token in enumerate(tokens) if token.name == "-"]
    if len(dashes) != 1 or not 0 < (place := dashes[0]) < len(tokens) - 1:
        return False
    low, dash, high = tokens[place - 1 : place + 2]
    is_tight = dash.gap == high.gap == TIGHT and dash.text != "−"
    is_rising = low.kind == high.kind == "number" and low.value < high.value
    return (
        is_rising
        and (is_tight or bool(high.label and not low.label))
        and (place == 1 or bool(high.label) or not side.has("+", "*"))
    )


def _has_flattened_power(side: Side) -> bool:
    """10¹⁵ that was copied as 1015."""
    return any(a.name == "*" and b.text[:2] == "10" and b.text[2:3] > "0" for a, b in pairwise(side.tokens))


def _other_number_system(left: Side, right: Side, difference: Rational, passages: Passages) -> str | None:
    digits = {digit for token in left.tokens + right.tokens if token.kind == "number" for digit in token.text}
    if digits <= {"0", "1", "."} and passages.mentions(r"binary|boolean|xor|logic|bits?\b|gf\(|base[- ](?:2|two)\b"):
        return "it may be binary or Boolean arithmetic"
    if passages.mentions(r"octal|hexadecimal|ternary|base[- ](?:[3-9]|1[1-6]|three|five|eight)\b(?! ?[a-z]{1,2} and)"):
        return "it may be in another base"
    if not left.has("mod", "%") and any(difference % modulus == 0 for modulus in passages.moduli):
        return "it holds for a modulus that the text names"
    return None


def _conversion(left: Side, right: Side, value: Rational, written: Rational) -> str | None:
    nouns = left.nouns | right.nouns
    if not nouns:
        return None
    reason = "it may convert between units"
    result = nouns_of([replace(token, label=token.label[:1]) for token in right.tokens]) | _known(right.nouns)
    kinds = [units.kind_of(noun) for noun in _known(left.nouns)]
    if len(kinds) > len(set(kinds)):
        return reason
    is_new = bool(left.nouns and result and not right.nouns & left.nouns)
    if (
        kinds
        and _known(result) - left.nouns
        and (is_new or any(units.kind_of(noun) in kinds for noun in result - left.nouns))
    ):
        return reason
    if is_new and "$" in result and left.nouns - {"$"}:
        return reason
    terms = _term_nouns(left)
    if len({frozenset(term) for term in terms if term}) > 1:
        # 2 cars + 3 bikes = 14 wheels. A weight of two or more on any term moves the sum by at least that term.
        smallest = min(token.value for token in left.tokens if token.kind == "number")
        if abs(value - written) >= smallest and not set.intersection(*terms):
            return reason
    if value * written <= 0:
        return None
    ratio = max(Fraction(value, written), Fraction(written, value))
    if left.nouns != right.nouns or left.has("*", "/"):
        if ratio in (100, 10**3, 10**6, 10**9) or ((is_new or (left.nouns and not result)) and ratio.denominator == 1):
            return reason
        if any(units.converts(noun, ratio) for noun in _known(nouns)):
            return reason
    return None


def mixed_units(left: Side, right: Side) -> bool:
    """`2 hours + 30 minutes = 32 minutes` is right in its digits only, and so is `3m + 2 = 5`."""
    if not left.nouns:
        return False
    terms = _term_nouns(left)
    if left.nouns & _LETTER_STEMS and any(token.label[:1] in _LETTER_LABELS for token in left.tokens):
        if not right.nouns or not all(terms):
            return True
    if left.has("*", "/", "of"):
        return False
    heads = {
        units.stem(word) for token in left.tokens + right.tokens for word in (token.currency, *token.label[:1]) if word
    }
    kinds = [units.kind_of(noun) for noun in _known(heads)]
    return len(kinds) > len(set(kinds))


_LETTER_LABELS = {(letter.lower(),) for letter in units.LETTERS}
_LETTER_STEMS = {units.stem(letter.lower()) for letter in units.LETTERS}


def _known(nouns: set[str]) -> set[str]:
    return {noun for noun in nouns if units.is_known(noun)}


def _term_nouns(side: Side) -> list[set[str]]:
    terms: list[list[Token]] = [[]]
    for token in side.tokens:
        if token.name in ("+", "-") and terms[-1]:
            terms.append([])
        else:
            terms[-1].append(token)
    return [nouns_of(term) for term in terms]
