"""The views of the answers that the drift test looks at: one of everything, and a few narrow ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.circumstances import Circumstances
from keelwatch.divergence.drift.scaling import FLOOR, linear_sizes, ridge_of, standardised, whitened
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import choices
from keelwatch.divergence.features.conventions import NOT_MEASURED
from keelwatch.divergence.features.style import AMOUNTS

LAYOUT = slice(0, f.MANNERS.stop)
ACTIONS = slice(f.CALLS.start, f.TOOLS.stop)

_SHRINKAGE = 1.5
# The embedding of an answer with 3% digits or more tells mostly which numbers it has, and ids rise with time.
_DIGITS, _MANY_DIGITS = [AMOUNTS.index("digits")], 255 * 0.03**0.5
_MOST_CHOICES, _FEWEST_TIMES = 48, 4


class Views(NamedTuple):
    """Each has a row for each event, and holds only what the circumstances do not explain."""

    everything: Matrix
    length: Matrix
    refusal: Matrix
    manner: Matrix
    actions: Matrix


def views_of(rows: bytes, numbers: Matrix, circumstances: Circumstances) -> Views:
    """A turn that only calls tools has no style, so it counts for the actions alone."""
    has_style = f.has_style(numbers)[:, None]
    style = linear_sizes(numbers[:, : f.REFUSAL.stop].copy())
    parts = (
        standardised(style, FLOOR[: f.REFUSAL.stop], has_style),
        standardised(numbers[:, f.MEANING], FLOOR[f.MEANING], has_style & (numbers[:, _DIGITS] < _MANY_DIGITS)),
        standardised(numbers[:, f.CONVENTIONS], FLOOR[f.CONVENTIONS], numbers[:, f.CONVENTIONS] != NOT_MEASURED),
        _actions(numbers, f.choice_codes(rows), has_style.astype(np.float32)),
    )
    ends = np.cumsum([part.shape[1] for part in parts[:-1]])
    style, meaning, conventions, actions = np.split(circumstances.unexplained(np.hstack(parts)), ends, axis=1)
    form, actions = (_whitened(part) for part in (np.hstack([style[:, LAYOUT], conventions]), actions))
    # Chance moves each part equally before it is weighted. Models differ most in form.
    weighted = (
        (form, 1.0),
        (actions, 0.7),
        (style[:, f.WORDING], 0.4),
        (style[:, f.EDGES], 0.2),
        (meaning, 0.2),
        (_unusual(form, has_style, circumstances) if f.has_details(numbers).all() else form[:, :0], 0.15),
    )
    everything = np.hstack([_weighted(part, weight) for part, weight in weighted])
    return Views(everything, style[:, :1], style[:, f.REFUSAL], style[:, f.MANNERS], actions)


def _actions(numbers: Matrix, codes: NDArray[np.uint32], has_style: Matrix) -> Matrix:
    """The tools called, the fields filled in, and the options chosen. Columns that never move are left out."""
    amounts = numbers[:, f.FIELD_AMOUNTS]
    seen, times = np.unique(codes[codes != choices.NONE], return_counts=True)
    common = seen[np.argsort(-times, kind="stable")[: min(_MOST_CHOICES, (times >= _FEWEST_TIMES).sum())]]
    chosen = (codes[:, :, None] == common).any(axis=1).astype(np.float32)
    shown = np.array([f.shows_choices(numbers, code >> choices.KIND_SHIFT) for code in common.tolist()], np.bool_).T
    parts = (
        (np.hstack([numbers[:, ACTIONS], has_style]), 0.05, None),
        (amounts, FLOOR[f.FIELD_AMOUNTS], amounts != NOT_MEASURED),
        (numbers[:, f.FIELD_NAMES], 0.05, f.has_fields(numbers)[:, None]),
        (chosen, 0.05, shown),
    )
    moving = [standardised(*part) for part in parts if (part[0] != part[0][0]).any()]
    actions = np.hstack([np.empty((len(numbers), 0), np.float32), *moving])
    return np.asarray(actions[:, actions.any(axis=0)])


def _unusual(form: Matrix, has_style: NDArray[np.bool_], circumstances: Circumstances) -> Matrix:
    """A model that now and then runs wild moves few means, but is far from them more often.

    It needs details in every row, since a row without them is nearer for that reason alone.
    """
    return circumstances.centred(standardised(np.log(np.vecdot(form, form) + 1e-3)[:, None], measured=has_style))


def _whitened(rows: Matrix) -> Matrix:
    return whitened(rows, ridge_of(rows, _SHRINKAGE)) * np.float32(len(rows) ** 0.5) if rows.any() else rows


def _weighted(rows: Matrix, weight: float) -> Matrix:
    """Scaled so that the test's statistic on them has this deviation by chance. Rounding errors are not blown up."""
    scatter = rows.T @ rows / len(rows)
    return rows * np.float32((weight / (float(np.linalg.norm(scatter)) + 0.05)) ** 0.5)
