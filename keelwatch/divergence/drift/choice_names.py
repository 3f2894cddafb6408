"""The names of an agent's common choices, by which an alert can say "routes 96% of requests to `refunds`".

They are the only text that a detector holds, and they go into alerts, which cannot be erased. So a label is learnt
only in a slot for which the baseline shows a closed set of options, and is dropped once it is no longer common.
"""

import functools
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.units import conversations_of
from keelwatch.divergence.features.choices import SLOT_SHIFT, Choice, ChoiceKind, OfferedName

ChoiceNames = Mapping[int, Choice]
"""By their codes."""

MOST_NAMES = 128
_COMMON = 5
# A slot is closed if so many options, each of them common, make up this share of at least so many choices.
_FEW_OPTIONS, _MANY_OPTIONS, _COVERED, _FEWEST_CHOICES = 12, 48, 0.8, 24


def learnt(known: ChoiceNames, offered: Iterable[OfferedName], baseline: bytes, later: bytes) -> ChoiceNames:
    """Those that are known, and those on offer that may be named."""
    new, seen = dict(known), _Seen(baseline, later)
    for choice, is_copied in offered:
        if choice.code not in new and len(new) < MOST_NAMES and seen.may_name(choice, is_copied=is_copied):
            new[choice.code] = choice
    return new


def still_common(names: ChoiceNames, baseline: bytes, later: bytes) -> ChoiceNames:
    seen = _Seen(baseline, later)
    return {code: choice for code, choice in names.items() if seen.may_name(choice, is_copied=False)}


class _Seen:
    """The choices in a detector's rows."""

    def __init__(self, baseline: bytes, later: bytes) -> None:
        self._rows = baseline + later
        self._codes = f.choice_codes(self._rows)
        self._usual = self._codes[: len(baseline) // f.ROW_BYTES]

    def may_name(self, choice: Choice, *, is_copied: bool) -> bool:
        made = (self._codes == (code := choice.code)).any(axis=1)
        if choice.kind == ChoiceKind.TOOL:
            # Its name is no secret: the header of every event that calls it has it.
            return bool(made.any())
        if made.sum() < _COMMON:
            return False
        times = np.sort(np.unique(self._usual[self._usual >> SLOT_SHIFT == code >> SLOT_SHIFT], return_counts=True)[1])
        common, needed = times[times >= _COMMON][::-1], _COVERED * max(times.sum(), _FEWEST_CHOICES)
        if len(common) > 1 and common[:_FEW_OPTIONS].sum() >= needed and (self._usual == code).sum() >= _COMMON:
            return True
        # A new option, or one of many, has to be the model's own word, and given in several conversations.
        is_closed = common[:_MANY_OPTIONS].sum() >= needed
        return bool(is_closed and not is_copied and len(np.unique(self._conversations[made])) >= _COMMON)

    @functools.cached_property
    def _conversations(self) -> NDArray[np.intp]:
        return conversations_of(self._rows)[0]
