"""Says in plain words how two sets of events differ."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift import explain_details
from keelwatch.divergence.drift.choice_names import ChoiceNames
from keelwatch.divergence.drift.gaps import AMOUNT_WEIGHT, CLEAR, FEWEST_EVENTS, Remark, gaps_of_means, more_or_less
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import style

_Gaps = Callable[[Matrix, Matrix], Matrix]

_MOST = 4
_EXAMPLES = 3
_CLEAR_IF_EXPECTED = 2.0  # For refusals, tool use and length, which every reader asks about.
_SLIGHT, _ALWAYS_TOLD = 0.3, ("refuses ", "answers are ")
_UNCLEAR = "the wording of answers changed in many small ways"
# Several measures tell of each of these, and the clearest is enough.
_SUBJECTS = ("text in ", "at the end of a line", "bold", "ends in a colon", "curly", "numbered")
# These follow from the length of a text, so they add nothing once that has been said.
_FOLLOW_LENGTH = frozenset([*style.AMOUNTS[1 : style.SIZES], "of the request's words", "varied words"])


def response_changes(before_rows: bytes, after_rows: bytes, names: ChoiceNames) -> tuple[str, ...]:
    """What changed in the answers: refusals and choices first, then tools and length, then the clearest of style."""
    before, after = f.unpack(before_rows), f.unpack(after_rows)
    chosen = explain_details.choices(before_rows, after_rows, names)
    if chosen and explain_details.is_router(before_rows):
        # Its style follows from the label.
        return tuple(each.words for each in chosen)
    first = [*_refusal_changes(before, after, gaps_of_means), *chosen, *explain_details.fields(before, after)]
    first += _tool_changes(before, after, are_named=bool(chosen))
    before, after = (rows[f.has_style(rows)] for rows in (before, after))
    if not (len(before) and len(after)) or (chosen and f.has_fields(before).all()):
        return _told(first, [])
    length, others = _style_changes("answers", style.NAMES, len(style.AMOUNTS), before, after, gaps_of_means)
    return _told([*first, *length], [*others, *explain_details.conventions(before, after)])


def paired_changes(before: Matrix, after: Matrix) -> tuple[str, ...]:
    """The same for two sets of replies to the same prompts, row by row."""
    length, others = _style_changes("answers", style.NAMES, len(style.AMOUNTS), before, after, _paired_gaps)
    return _told([*_refusal_changes(before, after, _paired_gaps), *length], others)


def request_changes(before: Matrix, after: Matrix) -> tuple[str, ...]:
    """What changed in the requests."""
    changes = []
    subjects = f.subjects(np.vstack([before, after]))
    if subjects.size and np.square(gaps_of_means(subjects[: len(before)], subjects[len(before) :])).mean() > 1.5:
        changes.append("requests are about other subjects")
    start = f.REQUEST_AMOUNTS.start
    amounts = f.REQUEST_AMOUNTS.stop - start
    length, others = _style_changes(
        "requests", f.REQUEST_NAMES, amounts, before[:, start:], after[:, start:], gaps_of_means
    )
    changes += _clear(length, others)
    return tuple(changes[:_MOST]) or ("requests are worded differently",)


def examples(before: Matrix, after: Matrix, earlier: list[int], later: list[int]) -> tuple[list[int], list[int]]:
    """Of these places on each side, those of the few events that show the change best."""
    gaps = gaps_of_means(before, after)
    both = np.vstack([before, after])
    leaning = np.clip((both - both.mean(axis=0)) / (both.std(axis=0) + 1e-3), -2, 2) @ (gaps * np.abs(gaps))
    old, new = leaning[: len(before)].round(2), -leaning[len(before) :].round(2)
    return (
        sorted(sorted(earlier, key=lambda place: old[place])[:_EXAMPLES]),
        sorted(sorted(later, key=lambda place: new[place])[:_EXAMPLES]),
    )


def _told(first: list[Remark], others: list[Remark]) -> tuple[str, ...]:
    """Where no one change is clear, the likeliest is named as such."""
    if clear := _clear(first, others):
        return tuple(clear[:_MOST])
    likeliest = max(others, default=Remark(0, ""))
    return (f"{_UNCLEAR}, mainly: {likeliest.words}" if likeliest.clarity >= _CLEAR_IF_EXPECTED else _UNCLEAR,)


def _clear(first: list[Remark], others: list[Remark]) -> list[str]:
    """These first, and then the clear ones of the others. One that is slight beside the clearest is likely chance."""
    # Of those that are equally clear, the measures that are listed first are the plainest to see.
    others = sorted(others, key=lambda each: -round(float(each.clarity), 1))
    changes = [*first, *(each for each in others if each.clarity >= CLEAR)]
    least = _SLIGHT * max((each.clarity for each in changes), default=0)
    by_subject: dict[str, str] = {}
    for clarity, words in changes:
        if clarity >= least or (words.startswith(_ALWAYS_TOLD) and clarity >= CLEAR):
            by_subject.setdefault(next((each for each in _SUBJECTS if each in words), words), words)
    return list(by_subject.values())


def _refusal_changes(before: Matrix, after: Matrix, gaps: _Gaps) -> Iterator[Remark]:
    was, now = ((rows[:, f.REFUSAL] >= 50).astype(np.float32) for rows in (before, after))
    gap, events = abs(gaps(was, now)[0]), abs(now.mean() - was.mean()) * len(now)
    if gap > _CLEAR_IF_EXPECTED and events >= FEWEST_EVENTS:
        yield Remark(gap, f"refuses {now.mean():.0%} of requests, was {was.mean():.0%}")


def _tool_changes(before: Matrix, after: Matrix, *, are_named: bool) -> Iterator[Remark]:
    was, now = before[:, f.CALLS], after[:, f.CALLS]
    if (gap := abs(gaps_of_means(was > 0, now > 0)[0])) > _CLEAR_IF_EXPECTED:
        yield Remark(gap, f"calls tools in {(now > 0).mean():.0%} of turns, was {(was > 0).mean():.0%}")
    elif (gap := abs(gaps_of_means(was, now)[0])) > CLEAR:
        yield Remark(gap, f"makes {now.mean():.1f} tool calls a turn, was {was.mean():.1f}")
    if was.any() and now.any() and not are_named:
        old, new = before[was[:, 0] > 0, f.TOOLS], after[now[:, 0] > 0, f.TOOLS]
        if (gap := np.abs(gaps_of_means(old, new)).max()) > CLEAR:
            yield Remark(gap, "calls a different mix of tools")


def _style_changes(
    subject: str, names: Sequence[str], amounts: int, before: Matrix, after: Matrix, measure: _Gaps
) -> tuple[list[Remark], list[Remark]]:
    """The change of length, if there is one, and the others.

    The first `amounts` columns are quantities, led by the length. The other named ones are 0 or 1.
    """
    before, after = before[:, : len(names)], after[:, : len(names)]
    gaps, length, others = measure(before, after), [], []
    was, now = (_typical_length(rows[:, 0]) for rows in (before, after))
    length_gap = measure(*(np.exp(rows[:, :1] / (2 * style.LOG_STEPS)) for rows in (before, after)))[0]
    if abs(length_gap) > _CLEAR_IF_EXPECTED and max(was, now) > 1.1 * min(was, now):
        ratio = f"{now / was:.1f} times longer" if now > was else f"{1 - now / was:.0%} shorter"
        words = f"{subject} are {ratio} (about {now - 1:,.0f} characters, was {was - 1:,.0f})"
        length = [Remark(abs(length_gap), words)]
    events = np.abs(after.mean(axis=0) - before.mean(axis=0)) * len(after)
    clarity = (
        np.abs(gaps) * np.where(np.arange(len(names)) < amounts, AMOUNT_WEIGHT, events.round() >= FEWEST_EVENTS)
    ).round(2)
    for n, name in enumerate(names):
        if n >= amounts:
            words = f"{after[:, n].mean():.0%} of {subject} {name}, was {before[:, n].mean():.0%}"
            others.append(Remark(clarity[n], words))
        elif n and not (length and name in _FOLLOW_LENGTH):
            others.append(Remark(clarity[n], more_or_less(subject, name, gaps[n])))
    return length, others


def _typical_length(logs: Matrix) -> float:
    """The mean of 1 + characters, with the longest twentieth cut down so that no one text sets it."""
    return float(np.exp(np.minimum(logs, np.quantile(logs, 0.95)) / style.LOG_STEPS).mean())


def _paired_gaps(before: Matrix, after: Matrix) -> Matrix:
    differences = after - before
    return np.asarray(differences.sum(axis=0) / (np.linalg.norm(differences, axis=0) + 1e-4), np.float32)
