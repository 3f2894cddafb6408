"""The names of an agent's common choices, by which an alert can say "routes 96% of requests to `refunds`".

They are the only text that a detector holds, and they go into alerts, which cannot be erased. So a label is learnt
only once several conversations were given it, and is dropped when they have left the detector.
"""

import functools
from collections.abc import Iterable, Mapping

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.units import conversations_of
from keelwatch.divergence.features.choices import Choice

Labels = Mapping[int, Choice]
"""By their codes."""

FEWEST_CONVERSATIONS = 5
MOST_LABELS = 64


def learnt(known: Labels, offered: Iterable[Choice], rows: bytes) -> Labels:
    """Those that are known, and those on offer that are common among these rows."""
    new = {each.code: each for each in offered if each.code not in known} if len(known) < MOST_LABELS else {}
    return {**known, **still_common(new, rows)} if new else known


def still_common(labels: Labels, rows: bytes) -> Labels:
    codes, conversations = f.choice_codes(rows), functools.cache(lambda: conversations_of(rows)[0])

    def is_common(label: Choice) -> bool:
        made = (codes == label.code).any(axis=1)
        if label.kind == "tool":
            # Its name is no secret: the header of every event that calls it has it.
            return bool(made.any())
        return made.sum() >= FEWEST_CONVERSATIONS and len(np.unique(conversations()[made])) >= FEWEST_CONVERSATIONS

    return {code: label for code, label in labels.items() if is_common(label)}
