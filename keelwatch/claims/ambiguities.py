"""Other readings of an equation that is false as it stands. If one makes it true, it is refused, not refuted."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, pairwise

from keelwatch.claims.bounds import ClaimTooLargeError, UnreadableError, WorkLimit
from keelwatch.claims.claim import Rational, shown
from keelwatch.claims.conversions import may_convert
from keelwatch.claims.exact import LITERAL, Interpretation, Interval, evaluate
from keelwatch.claims.expressions import Node, parse
from keelwatch.claims.passages import Passages
from keelwatch.claims.rounding import RoundingCues, figure_of, judge_rounding
from keelwatch.claims.sides import Side
from keelwatch.claims.tokens import TIGHT, Token
from keelwatch.claims.vocabulary import SCALES

_CUTS = 12
_Candidate = tuple[str, list[Token], list[Token], Interpretation]


def other_reading(left: Side, right: Side, cues: RoundingCues, passages: Passages, budget: WorkLimit) -> str | None:
    for reason, left_tokens, right_tokens, reading in chain(
        _readings(left, right, passages), _groupings(left, right, passages)
    ):
        budget.spend(20 + 4 * (len(left_tokens) + len(right_tokens)))
        with suppress(UnreadableError, ClaimTooLargeError):
            if _agree(parse(left_tokens), parse(right_tokens), reading, cues, budget):
                return reason
    with suppress(UnreadableError, ClaimTooLargeError):
        strict = [parse(side.tokens, strictly_left_to_right=True) for side in (left, right)]
        if left.has("/") and _agree(strict[0], strict[1], LITERAL, cues, budget):
            return "ambiguous: it holds if the divisions are done from left to right"
    return None


def _agree(left: Node, right: Node, reading: Interpretation, cues: RoundingCues, budget: WorkLimit) -> bool:
    value = evaluate(left, budget, reading)
    if figure := figure_of(right):
        written = evaluate(right, budget, replace(reading, rounded="none")).low
        if not value.is_exact and figure.value:
            half = abs(Fraction(written, figure.value)) * Fraction(10) ** -(figure.decimals or 0) / 2
            return value.meets(Interval(written - half, written + half))
        return value.low == written or judge_rounding(value, written, right, cues) is not None
    return value.meets(evaluate(right, budget, reading))


def _readings(left: Side, right: Side, passages: Passages) -> Iterator[_Candidate]:
    """The same tokens, with other values."""
    a, b = left.tokens, right.tokens
    if left.has("%") or right.has("%"):
        yield "it holds if the percent sign is only a label", a, b, Interpretation(percent_is_label=True)
        yield "it holds if the percentage is of the amount before it", a, b, Interpretation(percent_is_markup=True)
    if right.has("%"):
        yield "it holds in percentage points", a, [token for token in b if token.name != "%"], LITERAL
    scales = [token.name for token in a + b if token.name in SCALES]
    # With nothing to suggest that they count millions, 2 + 2 is not 4 million.
    has_context = left.has(*SCALES) or right.has("dozen") or right.nouns or passages.follows_words(a[0].start)
    if scales and (has_context or passages.mentions_twice(scales[0])):
        yield f"it holds if {scales[0]} is only a label", a, b, Interpretation(scale_is_label=True)
    if any(token.decimals or token.name == "%" for token in a + b):
        # Operands that come out of an earlier step are rounded far more often than those that a problem gives.
        is_derived = passages.follows_equation(a[0].start) or not right.is_bare
        yield "it holds if the operands were rounded", a, b, Interpretation(rounded="all" if is_derived else "likely")
    if any(token.decimals == 3 or "," in token.text for token in a + b):
        yield "it holds with decimal commas", a, b, Interpretation(decimal_comma=True)
    if all(not token.text.strip("01") for token in a + b if token.kind == "number"):
        yield "it holds in binary", _in_binary(a), _in_binary(b), LITERAL


def _in_binary(tokens: list[Token]) -> list[Token]:
    return [replace(token, value=int(token.text, 2)) if token.kind == "number" else token for token in tokens]


def _groupings(left: Side, right: Side, passages: Passages) -> Iterator[_Candidate]:
    """The same values, with the sides begun, ended or bracketed elsewhere."""
    a, b = left.tokens, right.tokens
    if a[0].name == "-" and passages.opens_line(a[0].start):
        yield "the dash may be a bullet", a[1:], b, LITERAL
    elif passages.follows_dash(a[0].start):
        yield "the bullet may be a minus sign", [replace(a[0], kind="operator", name="-"), *a], b, LITERAL
    if len(a) > 2 and a[1].kind == "number":
        yield "the first number may not belong to it", a[1:], b, LITERAL
    for place, token in enumerate(a[1:_CUTS], 1):
        rest = a[place + 1 :]
        is_dash = token.text in ("-", "–") and token.gap != TIGHT and (place == 1 or bool(a[place - 1].label))
        if is_dash and not Side(rest).is_bare:
            yield "the dash may be punctuation", rest, b, LITERAL
        if token.name == "of":
            opening, closing = replace(token, kind="open", name="("), replace(token, kind="close", name=")")
            yield 'it holds if "of" takes all that follows', [*a[: place + 1], opening, *rest, closing], b, LITERAL
    goes_on = passages.precedes_relation(b[-1].end)
    for place, token in enumerate(b[1:_CUTS], 1):
        if token.kind == "operator" and (goes_on or token.name != "/" or token.gap != TIGHT):
            reading = Interpretation(percent_is_label=token.name == "of" and not left.has("/"))
            yield "a running total: the right side carries on from the result", a, b[:place], reading


def other_meaning(left: Side, right: Side, value: Rational, written: Rational, passages: Passages) -> str | None:
    """Why the sides may not be meant as equal numbers at all."""
    if (_has_range(left) and written >= 0) or (_has_range(right) and (value >= 0 or _has_range(left))):
        return "the hyphen may mark a range"
    if _is_working_day(left) and "h" in right.nouns:
        return "the hyphen may join two times of day"
    if _is_share(left, right, value, written):
        return "it may stand for a share of something"
    if value == -written and left.node.name == "sqrt":
        return "it holds for the other root"
    if passages.is_cut_off(right.tokens[-1].end) and (not right.is_bare or shown(value).startswith(shown(written))):
        return "the answer may have been cut off"
    if _has_flattened_power(left) and _has_flattened_power(right):
        return "a power of ten may have lost its superscript"
    is_unbracketed = left.node.name == "mod" and left.node.parts[0].joints and left.tokens[0].kind != "open"
    if left.has("mod") and (is_unbracketed or left.has("-")):
        return "ambiguous: conventions for mod differ"
    if may_convert(left, right, value, written):
        return "it may convert between units"
    return _other_number_system(left, right, value - written, passages)


def _is_share(left: Side, right: Side, value: Rational, written: Rational) -> bool:
    """`1/3 = 20 apples`."""
    if right.has("%") or written <= 1:
        return False
    if left.has("%") and all(term.name == "%" for term in left.node.parts):
        return True
    if left.node.joints == ("/",) and all(part.name == "number" for part in left.node.parts):
        return 0 < value < 1 and (bool(right.nouns) or not right.is_bare or written.denominator == 1)
    return 0 < value < 1 and bool(right.nouns) and not left.has("*")


def _is_working_day(side: Side) -> bool:
    """`9-5`."""
    tokens = side.tokens
    return len(tokens) == 3 and tokens[1].name == "-" and tokens[1].gap == TIGHT and 7 <= tokens[0].value <= 12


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
