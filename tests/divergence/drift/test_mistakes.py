import random

from keelwatch.divergence.drift.detector import DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.divergence.drift.mistakes import Mistakes

THRESHOLD = DriftDetector(false_alarm_every=DEFAULT_FALSE_ALARM_EVERY).threshold


def story(rates, seed=0, source=str):
    rng, mistakes = random.Random(seed), Mistakes()
    steps = (mistakes.step(wrong=rng.random() < r, source=source(n), threshold=THRESHOLD) for n, r in enumerate(rates))
    return [(n, change) for n, change in enumerate(steps) if change]


def test_a_rising_rate_opens_is_confirmed_and_resolves_when_it_falls_again():
    changes = story([0.02] * 300 + [0.4] * 150 + [0.02] * 150)
    assert [change.state for _, change in changes] == ["opened", "confirmed", "resolved"]
    assert 300 < changes[0][0] < 350 and changes[2][0] > 450
    assert "get one wrong, was" in changes[0][1].summary


def test_a_steady_rate_is_no_drift_however_high():
    assert [story([rate] * 2_000, seed) for seed, rate in enumerate((0, 0.01, 0.1, 0.5, 1))] == [[]] * 5


def test_a_slow_rise_is_not_absorbed():
    assert story([0.02] * 1_100 + [0.02 + n / 4_000 for n in range(2_000)])[0][1].state == "opened"


def test_one_mistake_repeated_in_a_conversation_counts_once():
    assert story([0] * 300 + [1] * 30, source=lambda n: str(min(n, 300))) == []
