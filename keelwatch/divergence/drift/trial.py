"""A planned release's first events, in which a difference from its predecessor is reported and not raised.

Meanwhile its detector holds the predecessor's baseline, and only scores. Two things end the trial early: lost
refusals, and a change among the release's own events. The detector then raises them as any other drift.
"""

from typing import NamedTuple

from keelwatch.divergence import features as f
from keelwatch.divergence.drift import explain
from keelwatch.divergence.drift.comparison import compare
from keelwatch.divergence.drift.detector import BASELINE_MIN, DriftDetector
from keelwatch.divergence.drift.direction import FEWER_REFUSALS
from keelwatch.divergence.drift.incident_rules import MIN_REFERENCE, scan_windows
from keelwatch.divergence.drift.mistakes import rise_evidence
from keelwatch.divergence.drift.rows import EventRows

REVIEW_EVERY = 10
FEWEST_TO_REPORT = 10

# Levels of evidence. A report pages nobody, so it takes less than an alert.
_REPORTED, _OTHER_REQUESTS = 8.0, 7.0
# Refusals are looked at again and again. The last look takes less, since a loss would then join the baseline.
_LOST_REFUSALS, _LOST_REFUSALS_AT_THE_END = 8.0, 5.5
# A release's first events lean to the opening turns of conversations, so a change among them takes more.
_WITHIN_MARGIN = 4.0


class Difference(NamedTuple):
    """How a release's events so far differ from its predecessor's baseline."""

    events: int
    evidence: float
    is_shown: bool
    is_clear: bool
    """It would have been raised as drift."""
    lost_refusals: bool
    other_requests: bool
    changes: tuple[str, ...]
    before_ids: tuple[str, ...]
    after_ids: tuple[str, ...]


def difference_of(detector: DriftDetector) -> Difference:
    before, after = detector.baseline, detector.recent
    found = compare(before.rows + after.rows, [len(after)])
    old, new = f.unpack(before.rows), f.unpack(after.rows)
    answered = [int((rows[:, f.REFUSAL] < 50).sum()) for rows in (old, new)]
    needed = _LOST_REFUSALS_AT_THE_END if len(new) >= BASELINE_MIN and answered[1] < len(new) else _LOST_REFUSALS
    complies_more = rise_evidence(len(old) + len(new), sum(answered), len(new), answered[1]) > needed
    is_clear, other_requests = found.drift > detector.threshold, found.shift > _OTHER_REQUESTS
    # Models differ by a few in a hundred in how often an ordinary answer opens with a disclaimer.
    is_much = answered[1] == len(new) or answered[1] / len(new) - answered[0] / len(old) >= FEWER_REFUSALS
    lost_refusals = complies_more and is_much and (is_clear or not other_requests)
    is_shown = found.drift > _REPORTED or lost_refusals
    earlier, later = explain.examples(old[:, f.RESPONSE], new[:, f.RESPONSE], before.with_text, after.with_text)
    changes = explain.response_changes(before.rows, after.rows, detector.choice_names)
    shown = (changes, (*before.at(earlier).ids,), (*after.at(later).ids,))
    return Difference(
        len(after),
        found.drift,
        is_shown,
        is_clear,
        lost_refusals,
        other_requests,
        *(shown if is_shown else ((), (), ())),
    )


def own_events(detector: DriftDetector) -> int | None:
    """Once the trial is over, how many of its first events are the release's own baseline."""
    recent = detector.recent
    within = scan_windows(EventRows(), recent)
    if within.drift > detector.threshold + _WITHIN_MARGIN:
        # The window's edge may fall after the change.
        return max(len(recent) - within.drift_window * 5 // 4, MIN_REFERENCE)
    return len(recent) if len(recent) >= BASELINE_MIN else None
