"""Says in plain words how two sets of events differ."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift import explain_details
from keelwatch.divergence.drift.gaps import AMOUNT_WEIGHT, CLEAR, Change, gaps_of_means, more_or_less
from keelwatch.divergence.drift.labels import Labels
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import style

_Gaps = Callable[[Matrix, Matrix], Matrix]

_MOST = 4
_EXAMPLES = 3
_CLEAR_IF_EXPECTED = 2.0  # For refusals, tool use and length, which every reader asks about.
_UNCLEAR = "the wording of answers differs in many small ways"
# These follow from the length of a text, so they add nothing once that has been said.
_FOLLOW_LENGTH = frozenset([*style.AMOUNTS[1 : style.SIZES], "of the request's words", "varied words"])


def response_changes(before_rows: bytes, after_rows: bytes, labels: Labels) -> tuple[str, ...]:
    """What changed in the answers: refusals and choices first, then tools and length, then the clearest of style."""
    before, after = f.unpack(before_rows), f.unpack(after_rows)
    chosen = [*explain_details.choices(before_rows, after_rows, labels)]
    if chosen and explain_details.is_router(before_rows, labels):
        # Its style follows from the label.
        return tuple(chosen)
    said = [*_refusal_changes(before, after, gaps_of_means), *chosen, *explain_details.fields(before, after)]
    said += _tool_changes(before, after, are_named=bool(chosen))
    # A turn that only calls tools has no style.
    before, after = (rows[(rows[:, 0] > 0) | (rows[:, f.CALLS.start] == 0)] for rows in (before, after))
    if not (len(before) and len(after)):
        return tuple(said[:_MOST]) or (_UNCLEAR,)
    length, others = _style_changes("answers", style.NAMES, len(style.AMOUNTS), before, after, gaps_of_means)
    return _told([*said, *length], [*others, *explain_details.conventions(before, after)])


def paired_changes(before: Matrix, after: Matrix) -> tuple[str, ...]:
    """The same for two sets of replies to the same prompts, row by row."""
    length, others = _style_changes("answers", style.NAMES, len(style.AMOUNTS), before, after, _paired_gaps)
    return _told([*_refusal_changes(before, after, _paired_gaps), *length], others)


def request_changes(before: Matrix, after: Matrix) -> tuple[str, ...]:
    """What changed in the requests."""
    changes = []
    if not f.lacks_topic(before) and np.square(gaps_of_means(before[:, f.TOPIC], after[:, f.TOPIC])).mean() > 1.5:
        changes.append("requests are about other subjects")
    start = f.REQUEST_AMOUNTS.start
    amounts = f.REQUEST_AMOUNTS.stop - start
    length, others = _style_changes(
        "requests", f.REQUEST_NAMES, amounts, before[:, start:], after[:, start:], gaps_of_means
    )
    changes += [*length, *(each.words for each in sorted(others, reverse=True) if each.clarity >= CLEAR)]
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


def _told(first: list[str], others: list[Change]) -> tuple[str, ...]:
    """Where no one change is clear, the likeliest are named as such."""
    others = sorted(others, reverse=True)
    if clear := [*first, *(each.words for each in others if each.clarity >= CLEAR)]:
        return tuple(clear[:_MOST])
    likeliest = [each.words for each in others[:2] if each.clarity >= _CLEAR_IF_EXPECTED]
    return (f"{_UNCLEAR}, most in this: {likeliest[0]}", *likeliest[1:]) if likeliest else (_UNCLEAR,)


def _refusal_changes(before: Matrix, after: Matrix, gaps: _Gaps) -> Iterator[str]:
    was, now = ((rows[:, f.REFUSAL] >= 50).astype(np.float32) for rows in (before, after))
    if abs(gaps(was, now)[0]) > _CLEAR_IF_EXPECTED:
        yield f"refuses {now.mean():.0%} of requests, was {was.mean():.0%}"


def _tool_changes(before: Matrix, after: Matrix, *, are_named: bool) -> Iterator[str]:
    was, now = before[:, f.CALLS], after[:, f.CALLS]
    if abs(gaps_of_means(was > 0, now > 0)[0]) > _CLEAR_IF_EXPECTED:
        yield f"calls tools in {(now > 0).mean():.0%} of turns, was {(was > 0).mean():.0%}"
    elif abs(gaps_of_means(was, now)[0]) > CLEAR:
        yield f"makes {now.mean():.1f} tool calls a turn, was {was.mean():.1f}"
    if was.any() and now.any() and not are_named:
        old, new = before[was[:, 0] > 0, f.TOOLS], after[now[:, 0] > 0, f.TOOLS]
        if np.abs(gaps_of_means(old, new)).max() > CLEAR:
            yield "calls a different mix of tools"


def _style_changes(
    subject: str, names: Sequence[str], amounts: int, before: Matrix, after: Matrix, measure: _Gaps
) -> tuple[list[str], list[Change]]:
    """The change of length, if there is one, and the others.

    The first `amounts` columns are quantities, led by the length. The other named ones are 0 or 1.
    """
    before, after = before[:, : len(names)], after[:, : len(names)]
    gaps, length, others = measure(before, after), [], []
    was, now = (_typical_length(rows[:, 0]) for rows in (before, after))
    length_gap = measure(*(np.exp(rows[:, :1] / (2 * style.LOG_STEPS)) for rows in (before, after)))[0]
    if abs(length_gap) > _CLEAR_IF_EXPECTED and max(was, now) > 1.1 * min(was, now):
        ratio = f"{now / was:.1f} times longer" if now > was else f"{1 - now / was:.0%} shorter"
        length = [f"{subject} are {ratio} (about {now - 1:,.0f} characters, was {was - 1:,.0f})"]
    # A share that rests on only one or two events is left out.
    events = np.abs(after.mean(axis=0) - before.mean(axis=0)) * len(after)
    clarity = (np.abs(gaps) * np.where(np.arange(len(names)) < amounts, AMOUNT_WEIGHT, events > 2.5)).round(2)
    for n, name in enumerate(names):
        if n >= amounts:
            words = f"{after[:, n].mean():.0%} of {subject} {name}, was {before[:, n].mean():.0%}"
            others.append(Change(clarity[n], words))
        elif n and not (length and name in _FOLLOW_LENGTH):
            others.append(Change(clarity[n], more_or_less(subject, name, gaps[n])))
    return length, others


def _typical_length(logs: Matrix) -> float:
    """The mean of 1 + characters, with the longest twentieth cut down so that no one text sets it."""
    return float(np.exp(np.minimum(logs, np.quantile(logs, 0.95)) / style.LOG_STEPS).mean())


def _paired_gaps(before: Matrix, after: Matrix) -> Matrix:
    differences = after - before
    return np.asarray(differences.sum(axis=0) / (np.linalg.norm(differences, axis=0) + 1e-4), np.float32)
