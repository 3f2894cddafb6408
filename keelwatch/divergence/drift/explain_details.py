"""Says in plain words how the details of two sets of answers differ: their choices, fields and conventions."""

from collections.abc import Iterator

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.choice_names import ChoiceNames
from keelwatch.divergence.drift.gaps import AMOUNT_WEIGHT, CLEAR, FEWEST_EVENTS, Remark, gaps_of_means, more_or_less
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import conventions as named_conventions
from keelwatch.divergence.features import fields as named_fields
from keelwatch.divergence.features.choices import KIND_SHIFT, NONE, Choice, ChoiceKind
from keelwatch.divergence.features.conventions import NOT_MEASURED, STEPS

_MOST_CHOICES, _FEWEST_MEASURED = 2, 4
_ROUTER = 0.8  # The share of its answers that are labels.


def is_router(rows: bytes) -> bool:
    """Whether nearly every answer is one of several labels that recur."""
    codes = f.choice_codes(rows)[f.has_details(f.unpack(rows))]
    times = np.unique(codes[codes >> KIND_SHIFT == ChoiceKind.ANSWER], return_counts=True)[1]
    return len(times) > 1 and bool(times[times > 1].sum() >= _ROUTER * len(codes))


def choices(before: bytes, after: bytes, names: ChoiceNames) -> list[Remark]:
    """The options that it takes clearly more often, and then those that it takes less."""
    codes, times = np.unique(f.choice_codes(before + after), return_counts=True)
    sides, routes = [(f.choice_codes(rows), f.unpack(rows)) for rows in (before, after)], is_router(before)
    found, calls = [], bool(f.unpack(after)[:, f.CALLS].any())
    for code in codes[(codes != NONE) & (times >= FEWEST_EVENTS)].tolist():
        kind, name = ChoiceKind(code >> KIND_SHIFT), names.get(code)
        was, now = ((made == code).any(axis=1, keepdims=True)[f.shows_choices(rows, kind)] for made, rows in sides)
        if not (len(was) and len(now)):
            continue
        gap = round(float(gaps_of_means(was, now)[0]), 2)
        # That some unnamed option is taken less says too little.
        if (abs(gap) if name else gap) > CLEAR and abs(now.mean() - was.mean()) * len(now) >= FEWEST_EVENTS:
            words = _takes(kind, name, f"{now.mean():.0%}", routes=routes, calls=calls)
            found.append((gap > 0, Remark(abs(gap), f"{words}, was {_share(was.mean())}")))
    return [change for _, change in sorted(found, reverse=True)[:_MOST_CHOICES]]


def fields(before: Matrix, after: Matrix) -> Iterator[Remark]:
    """What changed in the arguments of tool calls, or in the fields of JSON answers."""
    before, after = (rows[f.has_fields(rows)] for rows in (before, after))
    if min(len(before), len(after)) < _FEWEST_MEASURED:
        return
    subject, parts = ("tool calls", "arguments") if after[:, f.CALLS].any() else ("JSON answers", "fields")
    was, now = (rows[:, f.FIELD_AMOUNTS][:, :1] == named_conventions.stored(0) for rows in (before, after))
    gaps = _measured_gaps(before[:, f.FIELD_AMOUNTS], after[:, f.FIELD_AMOUNTS]) * AMOUNT_WEIGHT
    renamed = np.abs(gaps_of_means(before[:, f.FIELD_NAMES], after[:, f.FIELD_NAMES])).max() * AMOUNT_WEIGHT
    if (gap := abs(gaps_of_means(was, now)[0])) > CLEAR:
        yield Remark(gap, f"{now.mean():.0%} of {subject} have no {parts}, was {_share(was.mean())}")
    elif abs(gaps[n := int(np.abs(gaps).argmax())]) > CLEAR:
        yield Remark(abs(gaps[n]), more_or_less(subject, named_fields.AMOUNTS[n].format(parts), gaps[n]))
    elif renamed > CLEAR:
        yield Remark(renamed, f"{subject} have other {parts} than before")


def conventions(before: Matrix, after: Matrix) -> Iterator[Remark]:
    before, after = before[:, f.CONVENTIONS], after[:, f.CONVENTIONS]
    for n, gap in enumerate(_measured_gaps(before, after).tolist()):
        name = named_conventions.NAMES[n]
        if n >= len(named_conventions.SHARES):
            yield Remark(round(abs(gap) * AMOUNT_WEIGHT, 2), more_or_less("answers", name, gap))
        elif gap:
            was, now = ((rows[rows[:, n] != NOT_MEASURED, n].mean() - 1) / STEPS for rows in (before, after))
            yield Remark(round(abs(gap), 2), f"{now:.0%} of {name}, was {was:.0%}")


def _takes(kind: ChoiceKind, name: Choice | None, share: str, *, routes: bool, calls: bool) -> str:
    if kind == ChoiceKind.TOOL:
        return f"calls {f'`{name.label}`' if name else 'one and the same tool'} in {share} of turns"
    if kind == ChoiceKind.FIELD:
        field, among = ("argument", "tool calls") if calls else ("field", "JSON answers")
        what = f"`{name.field}` to `{name.label}`" if name else f"one {field} to the same value"
        return f"sets {what} in {share} of {among}"
    if not name:
        return f"gives one and the same answer to {share} of requests"
    return (
        f"routes {share} of requests to `{name.label}`" if routes else f"answers `{name.label}` to {share} of requests"
    )


def _share(share: float) -> str:
    return "none" if not share else "under 1%" if share < 0.01 else f"{share:.0%}"


def _measured_gaps(before: Matrix, after: Matrix) -> Matrix:
    """Each column's gap, among the rows in which it was measured. One or two events that stand out are none."""
    gaps = np.zeros(before.shape[1], np.float32)
    for n, (was, now) in enumerate(zip(before.T, after.T, strict=True)):
        old, new = was[was != NOT_MEASURED, None], now[now != NOT_MEASURED, None]
        if min(len(old), len(new)) >= _FEWEST_MEASURED:
            stand_out = (new != np.median(old)).sum() + (old != np.median(new)).sum()
            gaps[n] = gaps_of_means(old, new)[0] * (stand_out >= FEWEST_EVENTS)
    return gaps
