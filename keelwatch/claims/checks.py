"""Hands each sentence to the checks that it calls for. Most have digits and no claim, and are never parsed."""

import re
from collections.abc import Iterator

from keelwatch.claims.bounds import WorkLimit
from keelwatch.claims.claim import CheckedClaim
from keelwatch.claims.dates import check_dates
from keelwatch.claims.equations import check_equations
from keelwatch.claims.formulas import formulas
from keelwatch.claims.integers import check_integer
from keelwatch.claims.passages import Passages
from keelwatch.claims.sequences import check_closed_forms, check_sequences
from keelwatch.claims.series import check_series
from keelwatch.claims.tokens import tokenize

# Each pattern begins with a fixed character, or a class of rare ones, which `re` can skip ahead to.
_DIGIT = re.compile(r"[0-9]")
_EQUATION = re.compile(
    r"[=≈≡≅≃＝\\](?<![=<>!]=)(?:(?<!\\)|approx|equiv|simeq)[^0-9=\n]{0,40}+[0-9¼-¾⅐-⅞]|=(?<=[0-9]!=)"
)
_VERB = re.compile(
    r"s(?:(?<= is)|(?<= was)|(?<= equals)|(?<= gives)|(?<= makes)|(?<= yields))(?:n['’]t)? "
    r"(?:\**(?:not|an?|also|indeed|therefore|actually|itself|definitely|evenly|exactly|about|approx[a-z.]*|roughly|around"
    r"|nearly|almost|equal|congruent|to|divisible|divided|by|multiple|of)\** ){0,5}+"
    r"[-−~*$€£(\\ ]{0,5}+(?:\.?[0-9]|[pP]rime|[cC]omposite|leap|frac|boxed)"
)
_DATE = re.compile(r"[0-9](?:[0-9]{3}-[01][0-9]-[0-3]|(?:st|nd|rd|th)?,? (?:of )?(?:[A-Za-z]{3,9}\.?,? )?[0-9]{4})")
_DATE_VERB = re.compile(r"[0-9]\**,? (?:=|is|was|will|would|f[ae]ll|equals|gives|there|and|to|until|[-+−]|plus|minus)")
_LIST = re.compile(r",(?<=[0-9],) ?[-−]?[0-9./]++, ?[-−]?[0-9]")


def check(passages: Passages, budget: WorkLimit) -> Iterator[CheckedClaim]:
    text = passages.text
    for start, digit, end in passages.lines():
        if _LIST.search(text, digit, end):
            budget.spend(10)
            yield from list(check_closed_forms(text, start, end, budget)) or check_sequences(text, start, end, budget)
        if _relates(text, digit, end) or _has_date(text, digit, end):
            for sentence in passages.sentences(start, end):
                yield from _check_sentence(passages, *sentence, budget)


def _relates(text: str, start: int, end: int) -> bool:
    return bool(_EQUATION.search(text, start, end) or _VERB.search(text, start, end))


def _has_date(text: str, start: int, end: int) -> bool:
    return bool(_DATE.search(text, start, end) and _DATE_VERB.search(text, start, end))


def _check_sentence(passages: Passages, start: int, end: int, budget: WorkLimit) -> Iterator[CheckedClaim]:
    text = passages.text
    budget.spend(6)
    if not (digit := _DIGIT.search(text, start, end)):
        return
    dates = list(check_dates(text, start, end, budget)) if _has_date(text, digit.start(), end) else []
    yield from dates
    if not _relates(text, digit.start(), end):
        return
    series = list(check_series(text, start, end, budget))
    yield from series
    taken = dates + series
    for checked in _check_formulas(passages, start, end, budget):
        budget.spend(len(taken))
        if not any(checked.start < other.end and other.start < checked.end for other in taken):
            yield checked


def _check_formulas(passages: Passages, start: int, end: int, budget: WorkLimit) -> Iterator[CheckedClaim]:
    sentence = tokenize(passages.text, start, end, budget)
    for formula in formulas(sentence):
        budget.spend(10)
        if any(token.kind == "relation" for token in formula.tokens):
            yield from check_equations(formula, sentence, passages, budget)
        elif checked := check_integer(formula, sentence, passages.text, budget):
            yield checked
