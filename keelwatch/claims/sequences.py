"""Checks closed forms, the next terms of a sequence, and runs of integers."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from keelwatch.claims.bounds import MAX_STEPS, MAX_TERMS, ClaimTooLargeError, UnreadableError, WorkLimit
from keelwatch.claims.claim import CheckedClaim, ClaimVerdict, Rational, refused, refuted, shown, size, verified
from keelwatch.claims.exact import Interpretation, evaluate
from keelwatch.claims.expressions import Node, parse
from keelwatch.claims.tokens import tokenize
from keelwatch.claims.vocabulary import words
from keelwatch.errors import BadInputError

_INTEGER = r"[-−]?[0-9]{1,4096}+"
_TERM = rf"{_INTEGER}(?:/[1-9][0-9]{{0,4095}}+|\.[0-9]{{1,99}}+)?+"
_WHOLE = r"(?![0-9]|[.,/][0-9]|[%!^²³]| ?[-+*/×^] ?[0-9(]|[a-zA-Z])"
_CLOSED_FORM = re.compile(
    rf"\b[a-zA-Z](?:\((?P<variable>[a-z])\)|_\{{?(?P<index>[a-z])\}}?) ?= ?(?P<formula>[^=\n]{{1,4000}}?)\$? "
    rf"(?:matches|generates|gives|produces|yields):? (?:the (?:sequence|terms):? )?[\[(]?"
    rf"(?P<terms>{_TERM}(?:(?:, {_TERM})++|(?:,{_TERM})++)){_WHOLE}(?:,? ?(?:\.\.\.|…))?[\])]?"
    rf"(?:,? \(?(?:from|starting (?:at|from|with)|for) [a-z] ?(?:=|>=|≥) ?(?P<origin>-?[0-9]{{1,6}})\b(?!, ?[0-9]))?"
)
_RUN = re.compile(
    rf"(?<![\w.,/^+*−-])(?<![0-9], )(?<![-+*/^] ){_INTEGER}"
    rf"(?:(?:, {_INTEGER}{_WHOLE}){{2,}}+|(?:,{_INTEGER}){{3,}}+{_WHOLE})"
)
_NEXT = r"(?:the )?next (?:(?:two|three|four|five|[2-9]) )?(?:term|number|value|element|one)s?"
_CLAIMED = (
    rf":? \**(?P<terms>{_INTEGER}(?:, {_INTEGER}){{0,20}}+(?:,? and {_INTEGER})?){_WHOLE}"
    r"(?=\**(?: *$|[.,;?!)\"\n]| \(| because| since| as ))"
)
_OPEN_END = r"(?:,? ?(?:\.\.\.|…|\?|_+))?[\])*]{0,2}"
_CONTINUED = re.compile(
    rf"{_OPEN_END}[.,;:]?\s{{1,4}}(?:(?:so|and|then|thus|therefore),? )?"
    rf"(?:continues(?: with| as)?|is followed by|(?:{_NEXT}|next)(?: in (?:the|this) (?:sequence|series|pattern))?"
    rf"(?: (?:is|are|would be|will be|comes)|(?=:))){_CLAIMED}",
    re.IGNORECASE,
)
_ASKED_BEFORE = re.compile(
    rf"{_NEXT} (?:in|of|after) (?:the |this )?(?:\w+ )?(?:sequence|series|pattern)?:? ?[\[(*]{{0,2}}\Z", re.IGNORECASE
)
_ANSWERED = re.compile(rf"{_OPEN_END},? (?:is|are|would be|will be){_CLAIMED}", re.IGNORECASE)
_NAMED = re.compile(r"(?:\A\s*|\b(?:sequence|series|progression|pattern)\b[^.\n0-9]{0,30})\Z", re.IGNORECASE)
_GROUPED = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+")

_PLAIN_WORDS = words(
    """the a an this in of for is so and given consider following next term terms number numbers value element one after
    sequence series pattern progression arithmetic geometric fibonacci squares cubes we have i think"""
)

_MIN_RUN = 6
_SEARCHED_TERMS = 14
_OTHER_ORIGINS = range(-3, 13)
_MAX_TERM_DIGITS = 100


def check_closed_forms(text: str, start: int, end: int, budget: WorkLimit) -> Iterator[CheckedClaim]:
    budget.spend(text.count("=", start, end) * 40)
    for match in _CLOSED_FORM.finditer(text, start, end):
        try:
            tokens = tokenize(text, *match.span("formula"), budget)
            node = parse(tokens, variable=match["variable"] or match["index"])
            verdict = _closed_form(node, _terms(match["terms"], budget), match["origin"], budget)
        except (UnreadableError, ClaimTooLargeError) as error:
            verdict = error.verdict
        yield CheckedClaim("closed_form", *match.span(), verdict)


def _terms(listed: str, budget: WorkLimit) -> list[Rational]:
    written = re.findall(_TERM, listed.replace("−", "-"))
    if len(written) > MAX_TERMS:
        raise ClaimTooLargeError(f"it has more than {MAX_TERMS} terms")
    budget.spend(sum(5 + len(term) ** 2 // 10_000 for term in written))
    return [int(term) if term.lstrip("-").isdigit() else Fraction(term) for term in written]


def _closed_form(node: Node, terms: list[Rational], origin: str | None, budget: WorkLimit) -> ClaimVerdict:
    def miss(first: int) -> ClaimVerdict | None:
        for n, term in enumerate(terms, first):
            try:
                value = evaluate(node, budget, Interpretation(variable=n))
            except UnreadableError as error:
                return error.verdict
            if not value.is_exact or _may_be_rounded(term, value.low):
                return refused("the terms may be rounded")
            if value.low != term:
                return refuted(f"at n = {n} it gives {shown(value.low)}")
        return None

    misses = []
    for first in [int(origin)] if origin else [0, 1]:
        if not (found := miss(first)):
            return verified(f"all {len(terms)} terms match, from n = {first}")
        misses.append(found)
    if not origin and any(not miss(first) for first in _OTHER_ORIGINS):
        return refused("it matches, but not from n = 0 or n = 1")
    return misses[-1]


def _may_be_rounded(term: Rational, value: Rational) -> bool:
    is_decimal = term.denominator > 1 and 10**99 % term.denominator == 0
    return is_decimal and 0 < 10 * size(value - term) < 1


def check_sequences(text: str, start: int, end: int, budget: WorkLimit) -> Iterator[CheckedClaim]:
    for run in _RUN.finditer(text, start, end):
        budget.spend(30)
        if _GROUPED.fullmatch(run[0]):
            continue
        before = text[max(0, run.start() - 80) : run.start()]
        claimed = _CONTINUED.match(text, run.end()) or (
            _ASKED_BEFORE.search(before) and _ANSWERED.match(text, run.end())
        )
        if claimed:
            try:
                terms = _terms(run[0], budget)
                verdict = _continuation(terms, _terms(claimed["terms"], budget), budget)
            except ClaimTooLargeError as error:
                verdict = error.verdict
            if verdict.status == "REFUTED" and not _is_unexplained(before):
                verdict = refused("the text may define the sequence in words")
            yield CheckedClaim("continuation", run.start(), claimed.end(), verdict)
        elif run[0].count(",") + 1 >= _MIN_RUN and _NAMED.search(before):
            yield CheckedClaim("run", *run.span(), _run(run[0], budget))


def _is_unexplained(before: str) -> bool:
    """The primes 5, 11, 17, 23, 29 go on with 41, whatever their differences say."""
    sentence = re.split(r"[.?!]\s|\n\n", before.lower())[-1]
    return _PLAIN_WORDS.issuperset(re.findall(r"[a-z]+", sentence))


def _predict(terms: list[Rational], count: int, budget: WorkLimit) -> list[Rational] | None:
    """The first terms by a rule that gives all of `terms`, if the step never changes or `collapse` verifies one."""
    step = terms[1] - terms[0]
    if len(terms) >= 4 and all(b - a == step for a, b in pairwise(terms)):
        return [terms[0] + step * n for n in range(count)]
    # The search grows quickly with the terms, and those that it never sees only test its rule further.
    searched = terms[:_SEARCHED_TERMS]
    if any(size(term) >= 10**_MAX_TERM_DIGITS for term in searched):
        raise ClaimTooLargeError(f"an early term has more than {_MAX_TERM_DIGITS} digits")
    budget.spend(20 * len(searched) ** 3 + 100 * count)
    # Few texts need the search, so `certify` starts without it.
    from keelwatch.claims.generators import collapse

    try:
        rule = collapse(searched)
        predicted = rule.predict(count) if rule.verified else []
    except BadInputError:  # the rule divides by zero, or its terms grow too long
        return None
    return predicted if predicted[: len(terms)] == terms else None


def _run(listed: str, budget: WorkLimit) -> ClaimVerdict:
    """A bare run asserts nothing that could be false, so passing one over leaves a certificate complete."""
    if budget.steps < MAX_STEPS * 3 // 4:
        return refused("passed over, to keep the work for other claims")
    try:
        terms = _terms(listed, budget)
        if _predict(terms, len(terms), budget):
            return verified("one rule gives every term, including those held out from it")
    except ClaimTooLargeError as error:
        return refused(str(error))
    return refused("no rule was found that gives every term")


def _continuation(terms: list[Rational], claimed: list[Rational], budget: WorkLimit) -> ClaimVerdict:
    """Any next term fits some rule, so only a long run with one simple rule can speak against one."""
    whole = terms + claimed
    predicted = _predict(terms, len(whole), budget)
    if predicted != whole and _predict(whole, len(whole), budget):
        if predicted:
            return refused("ambiguous: two rules fit")
        predicted = whole
    if predicted == whole:
        return verified("it follows the rule of the terms before it")
    steps = {b - a for a, b in pairwise(terms)}
    # Too many sequences begin by counting or by standing still.
    if predicted and not steps <= {-1, 0, 1} and len(terms) >= _MIN_RUN - (len(steps) == 1):
        expected = next(term for term, said in zip(predicted, whole, strict=True) if term != said)
        return refuted(f"the rule of the terms before it gives {shown(expected)}")
    return refused("the terms before it do not settle what comes next")
