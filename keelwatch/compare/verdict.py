"""Compares two sets of answers: pairs them, runs the checks, and comes to one verdict."""

import itertools
from collections.abc import Iterator, Sequence

from keelwatch.compare.answers import AnswerSet, RecordedAnswer
from keelwatch.compare.aspect import ComparedAspect
from keelwatch.compare.faults import FEWEST_SHOWN, FaultCounts, missable_faults
from keelwatch.compare.flips import LEVEL, SignFlips, adjusted
from keelwatch.compare.length import check_length, missable_length
from keelwatch.compare.manner import check_manner
from keelwatch.compare.pairing import AnswerPair, Pairing, independent_units, pair_up
from keelwatch.compare.report import AspectResult, ExamplePair, GateReport, Sensitivity, SideSummary
from keelwatch.compare.tools import check_tools

FEWEST_PAIRS = 16
MOST_UNANSWERED = 0.1
"""The share of requests that the candidate may leave without an answer."""
MOST_BAD_ROWS = 0.25
"""With more of a file unread, a change can still be shown, and a pass cannot."""

_POSSIBLE = 0.02
_EXAMPLES = 3
_HEAD, _TAIL = 200, 100


def compare_answers(approved: AnswerSet, candidate: AnswerSet) -> GateReport:
    """The same answers give the same verdict, in any order."""
    pairing = pair_up(approved.answers, candidate.answers)
    pairs, units = pairing.pairs, independent_units(pairing.pairs)
    report = GateReport(
        "cannot_tell",
        len(pairs),
        len(set(units)),
        _summary(approved, pairing.only_approved, pairing.unanswered_approved),
        _summary(candidate, pairing.only_candidate, pairing.unanswered_candidate),
        LEVEL,
        reasons=list(_obstacles(approved, candidate, pairing)),
    )
    if report.reasons:
        return report

    faults = FaultCounts(pairs)
    flips = _flips(pairs, units, faults.differing)
    checked = (check(pairs, flips) for check in (check_tools, check_manner, check_length))
    aspects = [*faults.aspects(flips), *filter(None, checked)]
    p_values = iter(adjusted([test for aspect in aspects for test in aspect.tests]))
    found = [_difference(aspect, min(itertools.islice(p_values, len(aspect.tests))), pairs) for aspect in aspects]
    report.p_value = min(difference.p_value for difference in found)
    # The faults together are news only where no one kind of them shows.
    alone = any(each.result == "changed" and aspect.worse for each, aspect in zip(found, aspects, strict=True))
    report.differences = [each for each in found if each.kind != "faults" or (each.result == "changed" and not alone)]

    if report.p_value <= LEVEL:
        report.verdict = "changed"
    elif doubts := list(_doubts(report, aspects)):
        report.reasons = doubts
    else:
        report.verdict = "no_change_shown"
        missable = missable_length(pairs, flips), missable_faults(aspects, flips.units)
        report.could_have_missed = Sensitivity(*missable, faults.refused)
    return report


def _summary(side: AnswerSet, unpaired: int, unanswered: int) -> SideSummary:
    return SideSummary(side.name, side.rows, len(side.bad_rows), unpaired, unanswered)


def _obstacles(approved: AnswerSet, candidate: AnswerSet, pairing: Pairing) -> Iterator[str]:
    """What stands in the way of any verdict."""
    pairs, failed = len(pairing.pairs), pairing.unanswered_candidate
    if faults := [side.fault for side in (approved, candidate) if side.fault]:
        yield from faults
    elif failed > MOST_UNANSWERED * (pairs + failed):
        yield f"the candidate has no answer to {failed:,} of {pairs + failed:,} requests, which is over one in ten"
    elif pairs < FEWEST_PAIRS:
        yield f"it takes {FEWEST_PAIRS} requests that both sides answered, and there are {pairs}"


def _doubts(report: GateReport, aspects: Sequence[ComparedAspect]) -> Iterator[str]:
    """What stands in the way of a pass."""
    if report.independent_pairs < FEWEST_PAIRS:
        yield (
            f"a pass takes {FEWEST_PAIRS} independent pairs, and there are {report.independent_pairs}: "
            "the repeats of a request count as one, and so do the turns of a conversation"
        )
    for side in (report.approved, report.candidate):
        if side.bad_rows > MOST_BAD_ROWS * side.rows:
            yield f"{side.bad_rows:,} of the {side.rows:,} rows of {side.name} could not be read"
    for aspect in aspects:
        if aspect.worse >= FEWEST_SHOWN - 1 and not aspect.better:
            yield (
                f"{aspect.title}: {aspect.worse} independent pairs are worse, and none is better. "
                "That is too many for a pass and too few to rule out chance: compare more requests"
            )


def _flips(pairs: Sequence[AnswerPair], units: Sequence[bytes], faulty: Sequence[bool]) -> SignFlips:
    """The units that differ in a fault come first, where each flips by itself."""
    first = set(itertools.compress(units, faulty))
    number = {unit: n for n, unit in enumerate(sorted(set(units), key=lambda unit: (unit not in first, unit)))}
    return SignFlips([number[unit] for unit in units], [pair.request_key for pair in pairs])


def _difference(aspect: ComparedAspect, p_value: float, pairs: Sequence[AnswerPair]) -> AspectResult:
    difference = AspectResult(aspect.kind, aspect.title, "not_shown", p_value, aspect.summary, [], [])
    only_worse = aspect.worse and not aspect.better
    if p_value <= LEVEL or only_worse or min(test.p_values[0] for test in aspect.tests) <= _POSSIBLE:
        difference.result = "changed" if p_value <= LEVEL else "possible"
        difference.details = aspect.details
        by_request: dict[bytes, tuple[AnswerPair, str]] = {}
        for n, remark in aspect.examples:
            by_request.setdefault(pairs[n].request_key, (pairs[n], remark))
        difference.examples = [_example(*each) for each in itertools.islice(by_request.values(), _EXAMPLES)]
    return difference


def _example(pair: AnswerPair, remark: str) -> ExamplePair:
    texts = map(_excerpt, (pair.approved.request, _whole(pair.approved), _whole(pair.candidate)))
    request, approved, candidate = texts
    return ExamplePair(request, approved, candidate, pair.approved.place, pair.candidate.place, _excerpt(remark))


def _whole(answer: RecordedAnswer) -> str:
    return " ".join(filter(None, [answer.text, *(f"{call.name}({call.arguments})" for call in answer.calls)]))


def _excerpt(text: str) -> str:
    """Manner shows at both ends."""
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} … {text[-_TAIL:]}"
