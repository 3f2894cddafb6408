"""An erasure takes an event's measures out of a watch, and leaves it its baseline and its incidents."""

import functools
import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from keelwatch.divergence import features
from keelwatch.divergence.drift import forgetting, memory
from keelwatch.divergence.drift.detector import BASELINE_MAX, DriftDetector
from tests.divergence.traffic import KNOB, airline, answers, observed, shop, turn

SECRET = "My neighbour keeps llamas in the attic."
# The traffic that leads to each state, as numbers of events and their kind, and the incidents that are then open.
STATES = {
    "learning": ([(150, "usual")], set()),
    "just ready": ([(200, "usual")], set()),
    "just accepted": ([], set()),
    "barely watched": ([(205, "usual")], set()),
    "steady": ([(660, "usual")], set()),
    "drift open": ([(260, "usual"), (12, "chatty")], {"drift"}),
    "drift confirmed": ([(260, "usual"), (300, "chatty")], {"drift"}),
    "shift open": ([(260, "usual"), (60, "billing")], {"traffic_shift"}),
    "shift learnt": ([(260, "usual"), (380, "billing")], {"traffic_shift"}),
    "drift within a shift": ([(260, "usual"), (380, "billing"), (60, "chatty billing")], {"traffic_shift", "drift"}),
}
ERASURES = {
    "one event": lambda ids, rng: [[rng.choice(ids)]],
    "a stretch": lambda ids, rng: [ids[(start := rng.randrange(len(ids))) : start + rng.randint(2, 150)]],
    "a share": lambda ids, rng: [rng.sample(ids, int(len(ids) * rng.uniform(0.1, 0.9)))],
    "the first": lambda ids, rng: [ids[:260]],
    "the latest": lambda ids, rng: [ids[-240:]],
    "all": lambda ids, rng: [ids],
    "all, by turns": lambda ids, rng: [ids[n::25] for n in range(25)],
    "by age": lambda ids, rng: [ids[: rng.randint(1, len(ids))], ids],
}


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    monkeypatch.setattr(forgetting, "_unforeseeable", lambda: np.random.default_rng(0))


@functools.cache
def supply(kind):
    return observed(shop(1400, kind, chatty="chatty" in kind, billing="billing" in kind))


class Story:
    """An agent's watch, stored as the score stage stores it, and all that it was given and said."""

    def __init__(self, seed):
        self.rng, self.detector = random.Random(seed), DriftDetector(**KNOB)
        self.events, self.signals, self.erased, self.store = [], [], set(), {}
        self._unused = {}

    def take(self, count, kind):
        unused = self._unused.setdefault(kind, self.rng.sample(supply(kind), len(supply(kind))))
        self.events += [replace(unused.pop(), id=f"e{len(self.events) + n}") for n in range(count)]
        return self.events[-count:]

    def play(self, count, kind):
        """The signals that these events raise, as kinds and states."""
        known = len(self.signals)
        for event in self.take(count, kind):
            self.signals += self.detector.step(event).signals
        for signal in self.signals[known:]:
            assert not {*signal.before_ids, *signal.after_ids} & {"", *self.erased}
        self._save(self.detector.dump())
        return [(signal.kind, signal.state) for signal in self.signals[known:]]

    def erase(self, ids, *, by_age=False):
        (self.detector.blend if by_age else self.detector.forget)(set(ids))
        self.erased |= set(ids)
        self.store = {}
        self._save(self.detector.dump(everything=True))

    def _save(self, parts):
        self.store = {name: part for name, part in (self.store | parts).items() if part is not None}
        if self.rng.random() < 0.5:
            self.detector = DriftDetector.load(self.store, **KNOB)

    @property
    def open(self):
        return set(memory.load(self.store).incidents)


def rows_in(parts):
    held = memory.load(parts)
    return held.baseline.rows + held.second.rows + held.recent.rows


def pairs():
    """Each state with the erasure of everything, and with three of the other kinds."""
    others = itertools.cycle(name for name in ERASURES if name != "all")
    return [(state, erasure) for state in STATES for erasure in ("all", *itertools.islice(others, 3))]


@pytest.mark.parametrize(("state", "erasure"), pairs())
@pytest.mark.slow
def test_no_erasure_costs_the_baseline_or_an_incident_or_raises_an_alarm(state, erasure):
    story, (traffic, incidents) = Story(f"{state} {erasure}"), STATES[state]
    if not traffic:
        story.detector = DriftDetector.from_baseline(story.take(200, "usual"), **KNOB)
    for count, kind in traffic:
        story.play(count, kind)
    was_ready, doing = story.detector.ready, traffic[-1][1] if traffic else "usual"

    for ids in ERASURES[erasure]([event.id for event in story.events], story.rng):
        story.erase(ids, by_age=erasure == "by age")

    assert (story.detector.ready, story.open) == (was_ready, incidents)
    left = rows_in(story.store)
    assert not any(event.row[features.KEY_BYTES :] in left for event in story.events if event.id in story.erased)
    assert not {features.keys(event.row)[0] for event in story.events if event.id in story.erased} & {
        *features.keys(left)
    }
    assert erasure == "by age" or not story.erased & {*story.detector.event_ids}

    assert set(story.play(story.rng.choice([130, 330]), doing)) <= {("drift", "confirmed")}
    approved = "billing" if "billing" in doing else "usual"
    if "drift" in incidents:
        assert ("drift", "confirmed") in [(signal.kind, signal.state) for signal in story.signals] or len(incidents) > 1
        assert story.play(160, approved) == [("drift", "resolved")]
    story.play(80, approved)
    assert story.play(40, f"chatty {approved}".removesuffix(" usual"))[0] == ("drift", "opened")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_erasures_at_any_time_change_no_incident_of_an_eventful_life(seed):
    story = Story(seed)
    story.play(200, "usual")
    for kind in ("usual", "chatty", "usual", "chatty", "usual"):
        story.play(100 if kind == "chatty" else 240, kind)
        for _ in range(3):
            erasure = story.rng.choice(list(ERASURES))
            for ids in ERASURES[erasure]([event.id for event in story.events[-600:]], story.rng):
                story.erase(ids, by_age=erasure == "by age")
            story.play(story.rng.choice([1, 3, 20, 50]), kind)
        assert story.open == ({"drift"} if kind == "chatty" else set())
    told = [(signal.kind, signal.state) for signal in story.signals]
    assert told == [("drift", "opened"), ("drift", "confirmed"), ("drift", "resolved")] * 2


def test_a_drift_is_resolved_as_soon_as_ever_when_all_its_events_were_erased():
    story = Story(0)
    story.play(260, "usual")
    story.play(140, "chatty")
    story.erase([event.id for event in story.events])
    assert story.play(100, "usual") == [("drift", "resolved")]


def test_a_baseline_that_can_spare_the_events_keeps_nothing_of_them_and_takes_no_others():
    story = Story(0)
    story.play(660, "usual")
    story.erase([f"e{n}" for n in range(100, 250)])
    story.play(400, "usual")
    kept = story.events[:100] + story.events[250:BASELINE_MAX]
    assert memory.load(story.store).baseline.rows == b"".join(event.row for event in kept)


def test_a_learning_agent_loses_only_the_erased_event():
    story = Story(0)
    story.play(150, "usual")
    story.erase(["e7"])
    story.play(50, "usual")
    assert not story.detector.ready
    story.play(1, "usual")
    assert story.detector.ready


def forgotten(events):
    detector = DriftDetector.from_baseline(events, **KNOB)
    detector.forget({event.id for event in events})
    return detector


def test_stand_ins_are_no_nearer_to_the_erased_events_than_other_events_are():
    events = observed(answers("gpt4_0613")[:400])
    erased, others = (features.unpack(b"".join(event.row for event in half)) for half in (events[:200], events[200:]))
    left = features.unpack(rows_in(forgotten(events[:200]).dump()))
    for part in (features.TOPIC, features.SUBJECT, features.MEANING, features.AMOUNTS, features.WORDING):
        gaps = [np.linalg.norm(erased[:, None, part] - rows[:, part], axis=2).min(axis=1) for rows in (left, others)]
        assert np.quantile(gaps[0], 0.1) >= 0.9 * np.quantile(gaps[1], 0.1)


def test_a_request_that_was_sent_again_and_again_does_not_show_in_the_average():
    rows = shop(200, 1)
    events = observed([row | {"request": SECRET} for row in rows[:60]] + rows[60:])
    detector = forgotten(events)
    topics = features.unpack(rows_in(detector.dump()))[:, features.TOPIC] - 128
    topic = features.unpack(events[0].row)[0, features.TOPIC] - 128
    usual = features.unpack(b"".join(event.row for event in observed(rows)))[:, features.TOPIC] - 128
    assert abs((topics.mean(axis=0) - usual.mean(axis=0)) @ topic) < 0.05 * topic @ topic
    assert (topics == topic).mean() < 0.05


def test_a_baseline_of_one_request_loses_its_embedding_and_still_tells_steady_from_changed():
    rows = shop(500, 1) + shop(40, 2, chatty=True)
    events = observed([row | {"request": SECRET, "conversation_id": str(n)} for n, row in enumerate(rows)])
    detector = forgotten(events[:200])
    assert (features.unpack(rows_in(detector.dump()))[:, features.TOPIC] == features.NO_TOPIC).all()
    raised = [(n, signal.kind) for n, event in enumerate(events[200:], 200) for signal in detector.step(event).signals]
    assert raised[0][0] >= 500 and raised[0][1] == "drift"


def test_a_month_of_daily_retention_leaves_the_baselines_mean_where_it_was():
    events = observed(answers("claude-2")[:200])
    detector = DriftDetector.from_baseline(events, **KNOB)
    mean = detector.baseline_stats.mean
    for day in range(30):
        detector.blend({event.id for event in events[: 7 * day + 7]})
    assert np.abs(detector.baseline_stats.mean - mean)[: features.CHOICES.start].max() < 0.5


def test_the_draw_for_a_few_erased_events_cannot_be_repeated_to_test_a_guess(monkeypatch):
    monkeypatch.undo()
    dumps = []
    for _ in range(2):
        detector = DriftDetector.from_baseline(supply("usual")[:200], **KNOB)
        for n in range(73):
            detector.forget({f"e{n}"})
        dumps.append(detector.dump())
    assert rows_in(dumps[0]) != rows_in(dumps[1])
    assert forgotten(supply("usual")[:200]).dump() == forgotten(supply("usual")[:200]).dump()


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("erase", [DriftDetector.forget, DriftDetector.blend])
def test_real_conversations_are_not_blamed_once_their_baseline_is_erased(named, erase):
    events = observed([row if named else row | {"conversation_id": None} for row in airline()])
    detector = DriftDetector.from_baseline(events[:300], **KNOB)
    erase(detector, {event.id for event in events[:300]})
    assert not any(signal.kind == "drift" for event in events[300:] for signal in detector.step(event).signals)


def test_a_real_swap_is_caught_and_a_steady_model_is_not_once_the_baseline_is_erased():
    old, new = (observed(answers(model)[:500]) for model in ("gpt4_0613", "gpt4_1106_preview"))
    detector = forgotten(old[:200])
    assert not any(detector.step(event).signals for event in old[200:440])
    assert [signal.kind for event in new[440:480] for signal in detector.step(event).signals][:1] == ["drift"]


@pytest.mark.parametrize("row", [turn("", ""), turn(None, "OK"), turn("ping", "pong", conversation_id="c")])
def test_an_agent_that_always_says_the_same_is_still_watched(row):
    events = observed([row] * 300 + shop(100, 1, chatty=True))
    detector = forgotten(events[:200])
    assert {detector.step(event).score for event in events[200:300]} == {0}
    assert any(detector.step(event).signals for event in events[300:])
