"""Says in plain words how the details of two sets of answers differ: their choices, fields and conventions."""

from collections.abc import Iterator

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.gaps import AMOUNT_WEIGHT, CLEAR, Change, gaps_of_means, more_or_less
from keelwatch.divergence.drift.labels import Labels
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import conventions as named_conventions
from keelwatch.divergence.features import fields as named_fields
from keelwatch.divergence.features.choices import Choice
from keelwatch.divergence.features.conventions import NOT_MEASURED, STEPS

_MOST_CHOICES, _FEWEST_MEASURED = 2, 4
_ROUTER = 0.8  # The share of its answers that are labels.


def is_router(rows: bytes, labels: Labels) -> bool:
    """Whether nearly every answer is one of a few labels."""
    answers = [code for code, each in labels.items() if each.kind == "answer"]
    return bool(_made(rows, answers).any(axis=1).mean() >= _ROUTER) if answers else False


def choices(before: bytes, after: bytes, labels: Labels) -> Iterator[str]:
    """The options that it takes clearly more often, and then those that it takes less."""
    was, now = _made(before, [*labels]), _made(after, [*labels])
    if not (was.size and now.size):
        return
    gaps, routes = gaps_of_means(was, now).round(2), is_router(before, labels)
    clear = [
        (gap, n, label) for n, (gap, label) in enumerate(zip(gaps, labels.values(), strict=True)) if abs(gap) > CLEAR
    ]
    for _, n, label in sorted(clear, key=lambda each: (each[0] < 0, -abs(each[0]), each[2]))[:_MOST_CHOICES]:
        yield f"{_takes(label, f'{now[:, n].mean():.0%}', routes=routes)}, was {_share(was[:, n].mean())}"


def fields(before: Matrix, after: Matrix) -> Iterator[str]:
    """What changed in the arguments of tool calls, or in the fields of JSON answers."""
    before, after = (rows[rows[:, f.FIELD_AMOUNTS.start] != NOT_MEASURED] for rows in (before, after))
    if min(len(before), len(after)) < _FEWEST_MEASURED:
        return
    subject, parts = ("tool calls", "arguments") if after[:, f.CALLS].any() else ("JSON answers", "fields")
    was, now = (rows[:, f.FIELD_AMOUNTS][:, :1] == named_conventions.stored(0) for rows in (before, after))
    if abs(gaps_of_means(was, now)[0]) > CLEAR:
        yield f"{now.mean():.0%} of {subject} have no {parts}, was {_share(was.mean())}"
        return
    gaps = _measured_gaps(before[:, f.FIELD_AMOUNTS], after[:, f.FIELD_AMOUNTS])
    if abs(gaps[n := int(np.abs(gaps).argmax())]) * AMOUNT_WEIGHT > CLEAR:
        yield more_or_less(subject, named_fields.AMOUNTS[n].format(parts), gaps[n])
    elif np.abs(gaps_of_means(before[:, f.FIELD_NAMES], after[:, f.FIELD_NAMES])).max() * AMOUNT_WEIGHT > CLEAR:
        yield f"{subject} have other {parts} than before"


def conventions(before: Matrix, after: Matrix) -> Iterator[Change]:
    before, after = before[:, f.CONVENTIONS], after[:, f.CONVENTIONS]
    for n, gap in enumerate(_measured_gaps(before, after).tolist()):
        name = named_conventions.NAMES[n]
        if n >= len(named_conventions.SHARES):
            yield Change(round(abs(gap) * AMOUNT_WEIGHT, 2), more_or_less("answers", name, gap))
        elif gap:
            was, now = ((rows[rows[:, n] != NOT_MEASURED, n].mean() - 1) / STEPS for rows in (before, after))
            yield Change(round(abs(gap), 2), f"{now:.0%} of {name}, was {was:.0%}")


def _made(rows: bytes, codes: list[int]) -> Matrix:
    """For each row that has details, whether it made each of these choices."""
    made = f.choice_codes(rows)[f.has_details(f.unpack(rows))]
    return np.asarray((made[:, :, None] == np.array(codes)).any(axis=1), np.float32)


def _takes(choice: Choice, share: str, *, routes: bool) -> str:
    if choice.kind == "tool":
        return f"calls `{choice.label}` in {share} of turns"
    if choice.kind == "field":
        return f"sets `{choice.field}` to `{choice.label}` in {share} of answers"
    return (
        f"routes {share} of requests to `{choice.label}`"
        if routes
        else f"answers {share} of requests with `{choice.label}`"
    )


def _share(share: float) -> str:
    return "none" if not share else "under 1%" if share < 0.01 else f"{share:.0%}"


def _measured_gaps(before: Matrix, after: Matrix) -> Matrix:
    """Each column's gap, among the rows in which it was measured."""
    gaps = np.zeros(before.shape[1], np.float32)
    for n, (was, now) in enumerate(zip(before.T, after.T, strict=True)):
        old, new = was[was != NOT_MEASURED, None], now[now != NOT_MEASURED, None]
        # One or two events that stand out are no change.
        if (
            min(len(old), len(new)) >= _FEWEST_MEASURED
            and (new != np.median(old)).sum() + (old != np.median(new)).sum() > 2
        ):
            gaps[n] = gaps_of_means(old, new)[0]
    return gaps
