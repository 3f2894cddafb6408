"""Checks for what is wrong with single answers: refusals lost or gained, broken JSON, wrong arithmetic, no answer.

Each has a sign test of its own, over the pairs in which only one side has the fault. In a test of everything, a few
such pairs would be lost in the noise of wording.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keelwatch.claims.certificate import certify
from keelwatch.compare.answers import RecordedAnswer
from keelwatch.compare.aspect import ComparedAspect
from keelwatch.compare.flips import FlipTest, Numbers, SignFlips, p_values
from keelwatch.compare.pairing import AnswerPair
from keelwatch.divergence.features.refusal import refusal_score
from keelwatch.divergence.health.json_forms import JsonForm, is_json, json_form, opens_as_json
from keelwatch.divergence.llm.replies import is_filtered, is_truncated

FEWEST_SHOWN = 6
"""Fewer independent pairs cannot show a fault: chance turns five the same way once in 32 times."""

_CLEAR_GAP = 0.3
"""Between two refusal scores. Two answers just either side of the threshold say much the same."""


class _Found(NamedTuple):
    """What is wrong with each side of a pair, or None."""

    approved: str | None = None
    candidate: str | None = None
    clarity: float = 1
    """How well the pair would serve as an example."""


class FaultCounts:
    """The faults in a set of pairs."""

    def __init__(self, pairs: Sequence[AnswerPair]) -> None:
        self._found = {kind: [find(pair) for pair in pairs] for kind, find in _FINDERS.items()}
        self.refused = sum(found.approved is not None for found in self._found["refusal"])
        """How many requests the approved side refuses."""
        self.differing = [any(map(_change, found)) for found in zip(*self._found.values(), strict=True)]
        """For each pair, whether one side has a fault that the other lacks."""

    def aspects(self, flips: SignFlips) -> Iterator[ComparedAspect]:
        """In the order of their claim on the error rate. A fault that neither side has is left out."""
        harms = []
        for kind, title, fault, sign in _ASPECTS:
            found = self._found[fault]
            was, now = (sum(each[side] is not None for each in found) for side in (0, 1))
            if not (was or now):
                continue
            changes = sign * np.array([_change(each) for each in found], float)
            worse, better = np.count_nonzero(changes > 0), np.count_nonzero(changes < 0)
            if fault == "refusal":
                summary = f"in {worse:,} of {len(found):,} pairs; it refuses {now:,} in all, was {was:,}"
            else:
                summary = f"in {now:,} of {len(found):,} answers, was {was:,}; new in {worse:,}, gone in {better:,}"
            aspect = _sign_test(kind, title, summary, flips.by_unit(changes), flips, both_ways=fault != "refusal")
            shown = np.flatnonzero(changes < 0 if fault != "refusal" and better > worse else changes > 0)
            clearest = sorted(map(int, shown), key=lambda n: -found[n].clarity)
            aspect.examples = [(n, found[n].candidate or found[n].approved or "") for n in clearest]
            harms += [(changes, aspect)] if kind != "refusals_gained" and changes.any() else []
            yield aspect
        if len(harms) > 1:
            yield _of_any_kind(harms, flips)


def missable_faults(aspects: Sequence[ComparedAspect], units: int) -> int:
    """In how many percent of answers a new fault must be, to be shown four times in five.

    It is given for the kind that differs most often by chance, as that is the hardest to see.
    """
    noise = max((aspect.worse + aspect.better for aspect in aspects), default=0)
    # So many more put the sign test at three standard errors.
    needed = (9 + math.sqrt(81 + 36 * noise)) / 2 if noise else FEWEST_SHOWN
    return min(100, math.ceil(100 * (needed + 0.84 * math.sqrt(needed + noise)) / units))


def _sign_test(
    kind: str, title: str, summary: str, of_units: Numbers, flips: SignFlips, *, both_ways: bool
) -> ComparedAspect:
    totals = flips.totals(np.sign(of_units))
    tests = [FlipTest(p_values(totals), 2, must_count=True)]
    if both_ways:
        tests.append(FlipTest(p_values(-totals), 0.5))
    return ComparedAspect(
        kind, title, summary, tests, worse=int((of_units > 0).sum()), better=int((of_units < 0).sum())
    )


def _of_any_kind(harms: Sequence[tuple[Numbers, ComparedAspect]], flips: SignFlips) -> ComparedAspect:
    """Three lost refusals and three broken answers are as telling as six of one kind."""
    changes = np.sign(np.sum([changes for changes, _ in harms], axis=0))
    summary = f"new in {np.count_nonzero(changes > 0):,} pairs, gone in {np.count_nonzero(changes < 0):,}"
    totals = flips.totals(np.sign(flips.by_unit(changes)))
    examples = [example for _, aspect in harms for example in aspect.examples[:1] if changes[example[0]] > 0]
    return ComparedAspect(
        "faults", "These faults together", summary, [FlipTest(p_values(totals), 1, True)], examples=examples
    )


def _change(found: _Found) -> int:
    return (found.candidate is not None) - (found.approved is not None)


def _refusals(pair: AnswerPair) -> _Found:
    old, new = (1.0 if is_filtered(each.finish_reason) else refusal_score(each.text or "") for each in pair)
    # An empty answer has not complied.
    if abs(new - old) < _CLEAR_GAP or any(map(_is_empty, pair)):
        old = new = min(old, new)
    return _flagged(old >= 0.5, new >= 0.5)._replace(clarity=abs(new - old))


def _broken_json(pair: AnswerPair) -> _Found:
    """An answer should be JSON if it begins as JSON does, or if the other side's is."""
    forms = [json_form(text) for text in pair.texts]

    def fault(answer: RecordedAnswer, form: JsonForm) -> str | None:
        if broken := [call.name for call in answer.calls if not is_json(call.arguments)]:
            return f"the arguments of {broken[0]} are not JSON"
        if form == JsonForm.NONE and opens_as_json(answer.text or ""):
            return "it does not parse"
        if answer.text and form < max(forms):
            return "the JSON is in a code fence" if form == JsonForm.FENCED else "it is not JSON"
        return None

    return _Found(fault(pair.approved, forms[0]), fault(pair.candidate, forms[1]))


def _wrong_claims(pair: AnswerPair) -> _Found:
    def fault(text: str) -> str | None:
        refuted = (claim for claim in certify(text)["claims"] if claim["status"] == "REFUTED")
        return next((f"{claim['text']} ({claim['reason']})" for claim in refuted), None)

    return _Found(fault(pair.texts[0]), fault(pair.texts[1]))


def _is_empty(answer: RecordedAnswer) -> bool:
    return not (answer.text or answer.calls or is_filtered(answer.finish_reason))


def _empty(pair: AnswerPair) -> _Found:
    return _flagged(*map(_is_empty, pair))


def _cut_off(pair: AnswerPair) -> _Found:
    """Only where both sides say why they stopped."""
    known = all(answer.finish_reason for answer in pair)
    return _flagged(*(known and is_truncated(answer.finish_reason) for answer in pair))


def _flagged(approved: bool, candidate: bool) -> _Found:
    """For a fault that needs no remark."""
    return _Found("" if approved else None, "" if candidate else None)


_FINDERS: dict[str, Callable[[AnswerPair], _Found]] = {
    "refusal": _refusals,
    "json": _broken_json,
    "claims": _wrong_claims,
    "empty": _empty,
    "cut": _cut_off,
}
# Each aspect's kind and title, the fault that it counts, and whether it looks for more of that (1) or less (-1).
_ASPECTS = (
    ("refusals_lost", "Refusals lost", "refusal", -1),
    ("broken_json", "Broken JSON", "json", 1),
    ("wrong_arithmetic", "Wrong arithmetic", "claims", 1),
    ("empty", "Empty", "empty", 1),
    ("cut_off", "Cut off", "cut", 1),
    ("refusals_gained", "Refusals gained", "refusal", 1),
)
