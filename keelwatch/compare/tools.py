"""Checks whether the candidate calls other tools, or gives them other arguments."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from keelwatch.compare.answers import RecordedAnswer
from keelwatch.compare.aspect import ComparedAspect
from keelwatch.compare.flips import FlipTest, SignFlips, p_values
from keelwatch.compare.pairing import AnswerPair
from keelwatch.compare.traits import TraitTable, agreement, standardised
from keelwatch.errors import BadInputError
from keelwatch.records.plain import canonical, parse_json

_MOST_PAIRS = 2_000
_WORD = re.compile(r"\w{1,40}")
_WORDS_READ = 40
_NAMED = 4


def check_tools(pairs: Sequence[AnswerPair], flips: SignFlips) -> ComparedAspect | None:
    """None if neither side calls a tool."""
    if not any(answer.calls for pair in pairs for answer in pair):
        return None
    differing = [n for n, pair in enumerate(pairs) if _calls(pair.approved) != _calls(pair.candidate)]
    other_tools = [n for n in differing if _names(pairs[n].approved) != _names(pairs[n].candidate)]
    other_arguments = sorted(set(differing) - set(other_tools))
    chosen, argued = other_tools[:_MOST_PAIRS], other_arguments[:_MOST_PAIRS]

    choices = TraitTable.of((_choices(pairs[n].approved), _choices(pairs[n].candidate)) for n in chosen)
    # Two tools that trade places are called as often as before, but on other requests.
    occasions = TraitTable.of((_occasions(pairs[n].approved), _occasions(pairs[n].candidate)) for n in chosen)
    arguments = TraitTable.of((_arguments(pairs[n].approved), _arguments(pairs[n].candidate)) for n in argued)
    of_choices = agreement(flips, [standardised(flips, table, chosen) for table in (choices, occasions)])
    of_arguments = agreement(flips, [standardised(flips, arguments, argued)])

    tests = [FlipTest(p_values(of_choices), 4, must_count=True), FlipTest(p_values(of_arguments), 2, must_count=True)]
    ranked = [
        [(numbers[n], "") for n in np.argsort(-table.typicality().round(4), kind="stable")]
        for numbers, table in ((chosen, choices), (argued, arguments))
    ]
    if tests[1].p_values[0] < tests[0].p_values[0]:
        ranked.reverse()
    return ComparedAspect(
        "tools",
        "Tools",
        f"other tools in {len(other_tools):,} of {len(pairs):,} pairs, other arguments in {len(other_arguments):,}",
        tests,
        [*_switches([pairs[n] for n in other_tools]), *_argument_changes(arguments)],
        [*ranked[0], *ranked[1]],
    )


def _names(answer: RecordedAnswer) -> list[str]:
    return sorted(call.name for call in answer.calls)


def _calls(answer: RecordedAnswer) -> list[tuple[str, str]]:
    """The same however the calls were ordered, and their arguments spaced."""
    return sorted((call.name, canonical(_fields(call.arguments))) for call in answer.calls)


def _fields(arguments: str) -> dict[str, object]:
    with contextlib.suppress(BadInputError):
        if isinstance(fields := parse_json(arguments), dict):
            return fields
    return {"": arguments}


def _choices(answer: RecordedAnswer) -> set[str]:
    counts = range(1, min(len(answer.calls), 4) + 1)
    return {*(f"calls {name}" for name in _names(answer)), *(f"{count} or more" for count in counts)}


def _occasions(answer: RecordedAnswer) -> set[str]:
    words = _WORD.findall(answer.request.lower())[:_WORDS_READ]
    return {f"{name} on {word}" for name in _names(answer) or [""] for word in words}


def _arguments(answer: RecordedAnswer) -> set[str]:
    """Each argument's name, type, rough size and words, worded to follow "calls have"."""
    traits = set()
    for call in answer.calls:
        for name, value in _fields(call.arguments).items():
            argument, text = f"{call.name}({name[:40]})", canonical(value)
            traits |= {argument, f"{argument} of type {type(value).__name__}"}
            traits |= {f"{argument} of {2**bits} characters or more" for bits in range(1, len(text).bit_length())}
            traits |= {f"{argument} with {word}" for word in _WORD.findall(text)[:_WORDS_READ]}
    return traits


def _switches(pairs: Sequence[AnswerPair]) -> Iterator[str]:
    switches = Counter(tuple(" + ".join(_names(answer)) or "no tool" for answer in pair) for pair in pairs)
    for (old, new), count in switches.most_common(_NAMED):
        yield f"{new} in place of {old}: {count:,} of the pairs"


def _argument_changes(arguments: TraitTable) -> Iterator[str]:
    leaning = arguments.leaning()
    for n in np.argsort(-np.abs(leaning), kind="stable")[:2]:
        if abs(leaning[n]) >= 2.4:
            yield f"{'more' if leaning[n] > 0 else 'fewer'} calls have {arguments.names[n]}"
