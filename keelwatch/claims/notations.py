"""Readings of an equation in the notation of another language or trade, under which it may be true.

No language's words are listed. A word or sign beside a number is tried as each thing that such a word can be: a scale,
a unit, a percent, a minus or an operator. The claim is refused only if one of them makes it true.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, permutations

from keelwatch.claims import units
from keelwatch.claims.bounds import ClaimTooLargeError, UnreadableError, WorkLimit
from keelwatch.claims.claim import Rational, size
from keelwatch.claims.exact import LITERAL, Interpretation, evaluate
from keelwatch.claims.expressions import parse
from keelwatch.claims.passages import Passages
from keelwatch.claims.rounding import figure_of
from keelwatch.claims.sides import Side
from keelwatch.claims.tokens import SPACED, TIGHT, Token
from keelwatch.claims.vocabulary import CLAUSE_WORDS, PREPOSITIONS, SCALES

_MOST_NUMBERS = 24
_SCALES = [10**power for power in (3, 4, 5, 6, 7, 8, 9, 12)]
_SHARES = [Fraction(1, 100), Fraction(1, 1000), Fraction(1, 10_000)]
_UNIT_SIZES = [7, 10, 12, 24, 60, 100, 365, 1000, 1024, 3600]

_TAG = re.compile(r"[*_}$\\]{0,3}[^\S\n]?(?:\\,|\\text\{ ?|\()?([^\W\d_]{1,20}|[％﹪٪‰‱؉°])")
_NUMERALS = re.compile(r"[十百千万萬億亿兆십백천만억조]+|[\u3040-\u9fff\uac00-\ud7af]")
_ENGLISH = re.compile(
    r"(?i)\b(?:the|and|of|is|are|were|it|he|she|they|you|who|has|have|had|would|that|for|from|with|there|each|after"
    r"|approximately|years?|days?|hours?)\b"
)
_ENGLISH_SCALE = re.compile(r".{1,5}|[mb]il.*|basis|per.*")
"""Those that the tokenizer does not read are short, or nearly what it reads: 5 grand, 2 bn, 3 milliard."""
_BETWEEN = r"(?:[^\S\n]?[^\W\d_]{1,14}[.,]?){1,3}[^\S\n]?"
_NUMBER_BEFORE = re.compile(rf"(?<![\d.,])([0-9]{{1,12}})({_BETWEEN})\Z")
_NUMBER_AFTER = re.compile(rf"({_BETWEEN})([0-9]{{1,12}})(?![.,]?\d)")
_SIGN_BEFORE = re.compile(r"(?:[^\W\d_]{3}|[^\x00-\x7f])[^\S\n]?\Z")
_LAST_GROUP = re.compile(r"[1-9]\d{0,2}(?:[^\d.,]+\d{3})*([.,])\d{3}")
_NAMES_A_BASE = (
    r"\bhex|\bo[ck]ta|\bbin[aä]|radix|\bbas[ei]s?\W{1,2}(?:[2-9]|1[1-6])\b|[ое]ичн|ричн|основани|進[数法]|进制|진[법수]"
)
_NAMES_A_TIME = (
    r"\b(?:time|clock|hours?|hrs|minutes?|mins?|[ap]\.?m|noon|midnight|uhr|heures?|horas?|ore|uur)\b|час|[時时点]"
)

_Values = dict[int, Rational]
"""What some numbers stand for, each by its place in the text."""


def other_notation(left: Side, right: Side, passages: Passages, budget: WorkLimit) -> str | None:
    """Why the equation may be true after all, or None."""
    numbers = [token for token in left.tokens + right.tokens if token.kind == "number"]
    if left.has("mod"):
        return None
    if _has_split_number(left.tokens + right.tokens, passages):
        return "markup or a bracket may stand inside a number"
    if _holds_with_neighbour(left, right, passages, budget):
        return "it holds if the words next to it are a part of it"
    for reason, values, reading in _revaluations(numbers, left, right, passages):
        budget.spend(10)
        with suppress(UnreadableError, ClaimTooLargeError):
            if _holds(left, right, replace(reading, values=values), budget):
                return reason
    for reason, rewrite in _REWRITES:
        a, b = list(rewrite(left.tokens)), list(rewrite(right.tokens))
        with suppress(UnreadableError, ClaimTooLargeError):
            if (a, b) != (left.tokens, right.tokens) and _holds(Side(a), Side(b), LITERAL, budget):
                return reason
    return None


def _holds(left: Side, right: Side, reading: Interpretation, budget: WorkLimit) -> bool:
    """Exactly, or with the result rounded by no more than a twentieth. So many readings are tried that more is luck."""
    value, written = evaluate(left.node, budget, reading), evaluate(right.node, budget, reading)
    if value.meets(written):
        return True
    if not (figure := figure_of(right.node)) or not figure.value:
        return False
    factor = Fraction((reading.values or {}).get(figure.start, figure.value), figure.value)
    if not figure.decimals and 1000 not in (math.gcd(factor.numerator, 1000), factor.denominator):
        return False
    error, unit = size(value.low - written.low), size(Fraction(written.low, figure.value))
    return 2 * error <= unit * Fraction(10) ** -(figure.decimals or 0) and 20 * error <= size(written.low)


def _is_english(left: Side, right: Side, passages: Passages) -> bool:
    start = left.tokens[0].start
    before, after = passages.before(start, 120), passages.text[start : min(right.tokens[-1].end, start + 400) + 60]
    return _ENGLISH.search(before.rpartition("\n")[2] + after.partition("\n")[0]) is not None


def _revaluations(
    numbers: list[Token], left: Side, right: Side, passages: Passages
) -> Iterator[tuple[str, _Values, Interpretation]]:
    for marks in (".", ",", ".,"):
        if swapped := {token.start: _swapped(token) for token in numbers if _last_mark(token) in tuple(marks)}:
            yield "it holds with another locale's separators", swapped, LITERAL
    if len(numbers) > _MOST_NUMBERS:
        return
    if all(token.text.isdigit() for token in numbers) and passages.mentions(_NAMES_A_BASE):
        for base in range(max(2, int(max("".join(token.text for token in numbers))) + 1), 17):
            yield "it may be in another base", {token.start: int(token.text, base) for token in numbers}, LITERAL
    for values in _clock_times(numbers, right, passages):
        yield "it holds for times of day", values, LITERAL
    for values, reading in _tagged(numbers, _is_english(left, right, passages), passages.text):
        yield "a word or sign after a number may be a scale, a unit or a minus", values, reading


def _last_mark(token: Token) -> str:
    found = _LAST_GROUP.fullmatch(token.text) if len(token.text) < 40 else None
    return found[1] if found else ""


def _swapped(token: Token) -> Rational:
    return token.value * 1000 if _last_mark(token) == "." else Fraction(token.value, 1000)


def _clock_times(numbers: list[Token], right: Side, passages: Passages) -> Iterator[_Values]:
    """`9.45 + 0.30 = 10.15`, `1445 + 30 = 1515`, and `22 + 5 = 3`."""
    if not right.is_bare or any(token.currency for token in numbers) or not passages.mentions(_NAMES_A_TIME):
        return
    result = numbers[-1]
    if result.decimals == 0 and result.value <= 24 and all(token.value <= 24 for token in numbers):
        yield from ({result.start: result.value + hours} for hours in (12, 24, -24))
    scale = 100 if result.decimals == 2 else 1
    if result.decimals in (0, 2) and 100 <= result.value * scale <= 2400 and result.value * scale % 100 < 60:
        clock = [token for token in numbers if token.decimals == result.decimals]
        minutes = {token.start: token.value * scale - token.value * scale // 100 * 40 for token in clock}
        yield minutes
        yield minutes | {token.start: token.value * 60 for token in numbers if token.start not in minutes}


def _tagged(numbers: list[Token], is_english: bool, text: str) -> Iterator[tuple[_Values, Interpretation]]:
    """Each word that follows a number multiplies it, alone and in pairs: `500 тыс. + 1.5 млн = 2 млн`."""
    tagged: dict[str, list[Token]] = {}
    for token in numbers:
        found = _TAG.match(text, token.end)
        tag = found[1].lower() if found else ""
        tag = numerals[0] if (numerals := _NUMERALS.match(tag)) else tag
        is_plain = tag in CLAUSE_WORDS or tag in PREPOSITIONS or tag == "x" or (len(tag) > 3 and units.is_known(tag))
        is_plain = is_plain or (found is not None and found[1] in SCALES)
        if tag and not is_plain:
            tagged.setdefault(tag, []).append(token)

    def scaled(*factors: tuple[str, Rational]) -> _Values:
        return {token.start: token.value * factor for tag, factor in factors for token in tagged[tag]}

    tags = list(tagged)[-4:]
    foreign = [tag for tag in tags if not is_english or not tag.isascii()]
    scales = [tag for tag in tags if tag in foreign or _ENGLISH_SCALE.fullmatch(tag)]
    for tag in tags:
        factors: list[Rational] = [-1, *_SCALES, *_SHARES, 100] if tag in scales else [-1]
        if tag in foreign:
            factors += [*_UNIT_SIZES, *(Fraction(1, unit) for unit in _UNIT_SIZES)]
            yield scaled((tag, _SHARES[0])), Interpretation(markups=frozenset(token.start for token in tagged[tag]))
        yield from ((scaled((tag, factor)), LITERAL) for factor in factors)
    for first, second in combinations(scales[-3:], 2):
        for one, other in permutations(_SCALES, 2):
            yield scaled((first, one), (second, other)), LITERAL


def _holds_with_neighbour(left: Side, right: Side, passages: Passages, budget: WorkLimit) -> bool:
    """`10 mal 2 + 3 = 23`, `минус 5 + 3 = -2`, `90 + 60 = 2 Stunden 30`."""
    first, last, text = left.tokens[0], right.tokens[-1], passages.text
    before, is_english = passages.before(first.start, 60), _is_english(left, right, passages)
    value, written = evaluate(left.node, budget).low, evaluate(right.node, budget).low
    joined: list[list[Token]] = []
    if _SIGN_BEFORE.search(before[-4:]) and not (is_english and before[-4:].isascii()):
        joined.append([_operator(first, "-"), *left.tokens])
    if (found := _NUMBER_BEFORE.search(before)) and not (is_english and found[2].isascii()):
        for factor, name in [*((1, name) for name in "+-*/^"), *((factor, "+") for factor in _SCALES + _UNIT_SIZES)]:
            earlier = Token("number", "", "", 0, 0, SPACED, int(found[1]) * factor, 0)
            joined.append([earlier, _operator(first, name), *left.tokens])
    for tokens in joined:
        budget.spend(4 * len(tokens))
        with suppress(UnreadableError, ClaimTooLargeError):
            if evaluate(parse(tokens), budget).low == written:
                return True
    if not (found := _NUMBER_AFTER.match(text, last.end, last.end + 60)) or (is_english and found[1].isascii()):
        return False
    more = int(found[2])
    wholes = [(written * factor + more, written + Fraction(more, factor)) for factor in (1, *_SCALES, *_UNIT_SIZES)]
    return value in (written - more, written * more) or value * more == written or any(value in two for two in wholes)


def _has_split_number(tokens: list[Token], passages: Passages) -> bool:
    """`1**5**00`, and the repeating digit of `0.1(6)`."""
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token.gap == after.gap == TIGHT and before.kind == after.kind == "number":
            near = passages.text[max(0, token.start - 20) : token.end + 20]
            if (token.text == "**" and near.count("**") > 1) or (token.text == "(" and before.decimals):
                return True
    return False


def _operator(at: Token, name: str) -> Token:
    return Token("operator", name, name, at.start, at.start, SPACED)


def _brackets_as_minus(tokens: list[Token]) -> Iterator[Token]:
    for place, token in enumerate(tokens):
        yield token
        if token.text == "(" and [part.kind for part in tokens[place + 1 : place + 3]] == ["number", "close"]:
            yield _operator(token, "-")


def _raised_dot_as_point(tokens: list[Token]) -> Iterator[Token]:
    rest = list(reversed(tokens))
    while rest:
        token = rest.pop()
        if token.kind == "number" and len(rest) > 1 and rest[-1].text == "·" and rest[-2].text.isdigit():
            dot, decimals = rest[-1], rest[-2]
            if dot.gap == decimals.gap == TIGHT:
                whole = _swapped(token) if _last_mark(token) == "." else token.value
                token = replace(token, value=whole + Fraction(decimals.value, 10 ** len(decimals.text)))
                del rest[-2:]
        yield token


def _hyphen_as_space(tokens: list[Token]) -> Iterator[Token]:
    for place, token in enumerate(tokens):
        is_mixed = token.text == "-" and token.gap == TIGHT and [t.text for t in tokens[place + 2 : place + 3]] == ["/"]
        if not (place and is_mixed):
            yield token


def _remainder_as_percent(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.kind == "operator" and token.name == "%":
            yield from (replace(token, kind="suffix"), _operator(token, "*"))
        else:
            yield token


_REWRITES = (
    ("it holds if a number in brackets is negative, as in accounts", _brackets_as_minus),
    ("it holds if the raised dot is a decimal point", _raised_dot_as_point),
    ("it holds if the hyphen joins a whole number to its fraction", _hyphen_as_space),
    ("it holds if % is a percentage of what follows", _remainder_as_percent),
)
