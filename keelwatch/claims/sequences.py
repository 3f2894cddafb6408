"""Checks closed forms, the next terms of a sequence, runs of integers, and sums of consecutive numbers."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from keelwatch.claims.claim import (
    MAX_TERMS,
    Budget,
    Checked,
    Rational,
    TooLargeError,
    UnreadableError,
    Verdict,
    decided,
    refused,
    refuted,
    shown,
    verified,
)
from keelwatch.claims.exact import Reading, evaluate
from keelwatch.claims.expressions import Node, parse
from keelwatch.claims.tokens import tokenize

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
    rf"(?<![\w.,/^+*−-])(?<![0-9],\ )(?<![-+*/^]\ ){_INTEGER}(?:(?:, {_INTEGER}{_WHOLE}){{2,}}+|(?:,{_INTEGER}){{3,}}+{_WHOLE})"
)
_NEXT = r"(?:the )?next (?:(?:two|three|four|five|[2-9]) )?(?:term|number|value|element|one)s?"
_CLAIMED = rf":? \**(?P<terms>{_INTEGER}(?:, {_INTEGER}){{0,20}}+(?:,? and {_INTEGER})?){_WHOLE}(?=\**(?:[.,;:?!)\"\s]*$|[.,;?!)\"\r\n]| \(| because| since| as ))"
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
_SERIES = re.compile(
    r"(?:(?:^|(?<=[.:,] )|(?<=that )|(?<=so ))[Tt]he sum of (?:all )?(?:the )?(?:first (?P<count>[0-9]{1,30}) "
    r"(?P<which>positive integers|natural numbers|odd numbers|positive even numbers|squares|cubes)"
    r"|(?:integers|(?:whole |natural )?numbers) from (?P<first>[0-9]{1,30}) (?:to|through) (?P<last>[0-9]{1,30})) (?:is|=|equals)"
    r"|(?:^|(?<=[a-z:,] )(?<!of )(?<!twice )(?<!times ))(?P<terms>(?:[0-9]{1,30} ?\+ ?){2,9})(?:\.\.\.|…|\\[lc]?dots) ?\+ ?(?P<end>[0-9]{1,30}) ?=)"
    r" ?\**(?P<total>[0-9]{1,3}(?:,[0-9]{3}){1,30}|[0-9]{1,99})(?=\**(?:\s*$|[.,;?](?![0-9])))"
)

_MIN_RUN = 6
_OTHER_ORIGINS = range(-3, 13)
_MAX_TERM_DIGITS = 100


def check_closed_forms(text: str, start: int, end: int, budget: Budget) -> Iterator[Checked]:
    budget.spend(text.count("=", start, end) * 40)
    for match in _CLOSED_FORM.finditer(text, start, end):
        try:
            tokens = tokenize(text, *match.span("formula"), budget)
            node = parse(tokens, variable=match["variable"] or match["index"])
            verdict = _closed_form(node, _terms(match["terms"], budget), match["origin"], budget)
        except (UnreadableError, TooLargeError) as error:
            verdict = error.verdict
        yield Checked("closed_form", *match.span(), verdict)


def _terms(listed: str, budget: Budget) -> list[Rational]:
    written = re.findall(_TERM, listed.replace("−", "-"))
    if len(written) > MAX_TERMS:
        raise TooLargeError(f"it has more than {MAX_TERMS} terms")
    budget.spend(sum(5 + len(term) ** 2 // 10_000 for term in written))
    return [int(term) if term.lstrip("-").isdigit() else Fraction(term) for term in written]


def _closed_form(node: Node, terms: list[Rational], origin: str | None, budget: Budget) -> Verdict:
    def miss(first: int) -> Verdict | None:
        for n, term in enumerate(terms, first):
            try:
                value = evaluate(node, budget, Reading(variable=n))
            except UnreadableError as error:
                return error.verdict
            if not value.is_exact or (
                value.low != term
                and term.denominator > 1
                and abs(value.low - term) < Fraction(1, 10)
                and 10**99 % term.denominator == 0
            ):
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


def check_sequences(text: str, start: int, end: int, budget: Budget) -> Iterator[Checked]:
    for run in _RUN.finditer(text, start, end):
        budget.spend(30)
        if _GROUPED.fullmatch(run[0]):
            continue
        before = text[max(0, run.start() - 80) : run.start()]
        claimed = _CONTINUED.match(text, run.end()) or (
            _ASKED_BEFORE.search(before) and _ANSWERED.match(text, run.end())
        )
        if not claimed and not (run[0].count(",") + 1 >= _MIN_RUN and _NAMED.search(before)):
            continue
        try:
            terms = _terms(run[0], budget)
            verdict = _continuation(terms, _terms(claimed["terms"], budget), budget) if claimed else _run(terms, budget)
        except TooLargeError as error:
            # A bare run asserts nothing, so no false claim is left unchecked in it.
            verdict = error.verdict if claimed else refused(str(error))
        yield Checked("continuation" if claimed else "run", run.start(), (claimed or run).end(), verdict)


def _predict(terms: list[Rational], count: int, budget: Budget) -> list[Rational] | None:
    """The first terms by the rule that `collapse` verifies, if there is one."""
    from keelwatch.claims.generators import collapse

    if any(abs(term) >= 10**_MAX_TERM_DIGITS for term in terms):
        raise TooLargeError(f"a term has more than {_MAX_TERM_DIGITS} digits")
    budget.spend(20_000)
    rule = collapse(terms)
    return list(rule.predict(count)) if rule.verified else None


def _run(terms: list[Rational], budget: Budget) -> Verdict:
    if _predict(terms, len(terms), budget) == terms:
        return verified("one rule gives every term, including those held out from it")
    return refused("no rule was found that gives every term")


def _continuation(terms: list[Rational], claimed: list[Rational], budget: Budget) -> Verdict:
    """Any next term fits some rule. So only a step that never changes, or a long run, can speak against one."""
    whole = terms + claimed
    step = terms[1] - terms[0]
    is_steady = len(terms) >= 4 and all(b - a == step for a, b in pairwise(terms))
    predicted = [terms[0] + step * n for n in range(len(whole))] if is_steady else _predict(terms, len(whole), budget)
    if predicted == whole:
        return verified("the rule of the terms before it gives it")
    if _predict(whole, len(whole), budget) == whole:
        return (
            refused("ambiguous: two rules fit") if predicted else verified("the rule of the terms before it gives it")
        )
    if predicted and ((is_steady and abs(step) > 1 and len(terms) >= 5) or len(terms) >= _MIN_RUN):
        expected = next(term for term, said in zip(predicted, whole, strict=True) if term != said)
        return refuted(f"the rule of the terms before it gives {shown(expected)}")
    return refused("the terms before it do not settle what comes next")


def check_series(text: str, start: int, end: int, budget: Budget) -> Iterator[Checked]:
    sentence = text[start:end]
    if not any(cue in sentence for cue in ("sum of", "...", "…", "dots")):
        return
    budget.spend(len(sentence))
    for match in _SERIES.finditer(sentence):
        if (total := _series_total(match)) is not None:
            claimed = int(match["total"].replace(",", ""))
            verdict = decided(total == claimed, f"the sum is {shown(total)}")
            if match["which"] == "natural numbers" and claimed == total - int(match["count"]) != total:
                verdict = refused("ambiguous: it holds if the natural numbers begin with 0")
            yield Checked("sum", start + match.start(), start + match.end(), verdict)


def _series_total(match: re.Match[str]) -> int | None:
    if match["count"]:
        n = int(match["count"])
        triangle = n * (n + 1) // 2
        totals = {
            "odd numbers": n * n,
            "positive even numbers": 2 * triangle,
            "squares": triangle * (2 * n + 1) // 3,
            "cubes": triangle**2,
        }
        return totals.get(match["which"], triangle)
    if match["first"]:
        first, last, step = int(match["first"]), int(match["last"]), 1
    else:
        terms = [int(term) for term in re.findall("[0-9]+", match["terms"])]
        first, last, step = terms[0], int(match["end"]), terms[1] - terms[0]
        # 1 + 2 + ... + 64 may double.
        if any(b - a != step for a, b in pairwise(terms)) or (
            len(terms) == 2 and (step != 1 or last & (last - 1) == 0)
        ):
            return None
    if step <= 0 or last < first or (last - first) % step:
        return None
    return (first + last) * ((last - first) // step + 1) // 2
