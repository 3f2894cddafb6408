import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.divergence.drift import score
from keelwatch.divergence.drift.detector import DriftDetector
from keelwatch.errors import BadInputError
from tests.divergence.traffic import KNOB, observed, shop, turn


@functools.cache
def eventful():
    """A shift, a drift within it, the end of both, and a missing text: the events, readings and last state."""
    rows = shop(260, 1) + shop(320, 2, billing=True) + shop(60, 3, billing=True, chatty=True)
    rows += [turn("Hello", None), *shop(160, 4, billing=True), *shop(240, 5)]
    events, detector = observed(rows), DriftDetector(**KNOB)
    return events, [detector.step(event) for event in events], detector.dump(everything=True)


def save(detector, store):
    for name, part in detector.dump().items():
        if part is None:
            del store[name]
        else:
            store[name] = part


def test_the_eventful_stream_passes_through_every_state():
    assert [(signal.kind, signal.state) for reading in eventful()[1] for signal in reading.signals] == [
        ("traffic_shift", "opened"),
        ("drift", "opened"),
        ("drift", "resolved"),
        ("traffic_shift", "resolved"),
    ]


@settings(max_examples=15, deadline=None)
@given(st.dictionaries(st.integers(0, 1040), st.booleans(), min_size=1, max_size=25))
@pytest.mark.slow
def test_readings_and_state_are_the_same_wherever_a_dump_or_a_load_falls(reloads):
    events, expected, last_state = eventful()
    detector, store = DriftDetector(**KNOB), {}
    for n, event in enumerate(events):
        if n in reloads:
            save(detector, store)
            if reloads[n]:
                detector = DriftDetector.load(store, **KNOB)
        assert detector.step(event) == expected[n]
    save(detector, store)
    assert store == last_state


def test_an_event_rewrites_little_and_the_state_stays_bounded():
    detector, store, written, sizes = DriftDetector(**KNOB), {}, [], []
    for event in observed(shop(2000, 1)):
        detector.step(event)
        before = dict(store)
        save(detector, store)
        written.append(sum(len(part) for name, part in store.items() if before.get(name) is not part))
        sizes.append(sum(map(len, store.values())))
    assert max(written[700:]) < 3_700
    assert max(sizes) < 280_000
    assert detector.dump() == DriftDetector.load(store, **KNOB).dump() == {}
    assert detector.dump(everything=True) == store


def test_the_state_holds_no_text():
    state = b"".join(eventful()[2].values()).lower()
    assert not any(word in state for word in (b"invoice", b"settled", b"kettle"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda parts: parts | {"head": b"\x7f" + parts["head"][1:]}, "another format"),
        (lambda parts: parts | {"head": parts["head"][:-9]}, "damaged"),
        (lambda parts: parts | {"baseline.0": parts["baseline.0"][:-9]}, "damaged"),
        (lambda parts: {name: part for name, part in parts.items() if name != "baseline.20"}, "damaged"),
    ],
)
def test_a_state_that_cannot_be_read_is_refused(damage, message):
    with pytest.raises(BadInputError, match=message):
        DriftDetector.load(damage(eventful()[2]), **KNOB)


def fitted_detector():
    detector = DriftDetector(**KNOB)
    *events, last = observed(shop(221, 1))
    for event in events:
        detector.step(event)
    return detector, detector.dump() | detector.dump_fit(), last


def test_a_loaded_detector_scores_with_its_stored_fit(monkeypatch):
    detector, parts, event = fitted_detector()
    monkeypatch.delattr(score, "_fitted")
    loaded = DriftDetector.load(parts, **KNOB)
    assert loaded.step(event) == detector.step(event)
    assert loaded.dump_fit() == {}


@pytest.mark.parametrize("spoil", [lambda fit: b"", lambda fit: fit[:-3], lambda fit: fit[:9] + bytes(99) + fit[108:]])
def test_a_fit_that_is_missing_or_damaged_is_made_again(spoil):
    detector, parts, event = fitted_detector()
    loaded = DriftDetector.load(parts | {"fit": spoil(parts["fit"])}, **KNOB)
    assert loaded.step(event) == detector.step(event)
    assert loaded.dump_fit() == {"fit": parts["fit"]}


def test_an_erasure_replaces_the_fit():
    detector, parts, _ = fitted_detector()
    detector.forget(detector.event_ids[:20])
    assert detector.dump_fit()["fit"] == score.EcsScorer(detector.baseline.rows).fit != parts["fit"]
