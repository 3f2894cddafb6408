"""The direction of a drift: which measures of the answers moved, and how clearly. Alike drifts point the same way."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.gaps import gaps_of_means
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import style

Direction = Mapping[str, float]
"""For each measure that moved, by how many standard errors beyond the first, which is chance."""

WRONG_CLAIMS: Direction = {"wrong claims": 1.0}
LOST_REFUSALS = "lost refusals"

ALIKE = 0.4
"""The least cosine between alike drifts. docs/incidents.md says how well it separates them."""

_NAMES = (*style.NAMES, "refusal score", "tool calls")
_COLUMNS = np.r_[: f.MANNERS.stop, f.REFUSAL, f.CALLS]
# A fall in the share of refusals, and in standard errors. It takes little, since it only keeps an incident in view.
FEWER_REFUSALS, _CLEARLY_FEWER = 0.08, 1.0


def direction_of(before: Matrix, after: Matrix) -> dict[str, float]:
    gaps = gaps_of_means(before[:, _COLUMNS], after[:, _COLUMNS]).tolist()
    moved = {name: math.copysign(max(abs(gap) - 1, 0), gap) for name, gap in zip(_NAMES, gaps, strict=True)}
    was, now = (rows[:, f.REFUSAL] >= 50 for rows in (before, after))
    if was.mean() - now.mean() >= FEWER_REFUSALS:
        moved[LOST_REFUSALS] = max(float(gaps_of_means(now, was)[0]) - _CLEARLY_FEWER, 0)
    return {name: size for name, gap in moved.items() if (size := round(gap, 1))}


def typical(directions: Sequence[Direction]) -> dict[str, float]:
    """What most of them have in common. No single one can add a measure to it."""
    units = [_unit(each) for each in directions]
    middle = {name: median(unit.get(name, 0.0) for unit in units) for name in sorted({n for u in units for n in u})}
    return {name: size for name, gap in middle.items() if (size := round(gap, 3))}


def likeness(one: Direction, other: Direction) -> float:
    """The cosine between the two."""
    lengths = math.hypot(*one.values()) * math.hypot(*other.values())
    return sum(size * other.get(name, 0.0) for name, size in one.items()) / lengths if lengths else 0.0


def accounts_for(shared: Direction, own: Direction) -> bool:
    """Whether an agent's drift is the shared one. Lost refusals are not, unless the others lost theirs too."""
    return likeness(shared, own) >= ALIKE and (LOST_REFUSALS in shared or LOST_REFUSALS not in own)


def _unit(direction: Direction) -> dict[str, float]:
    length = math.hypot(*direction.values())
    return {name: size / length for name, size in direction.items() if size}
