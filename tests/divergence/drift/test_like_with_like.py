"""Traffic as production has it: conversations at once, tool runs, topics in blocks, and routers."""

import functools
import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from keelwatch.divergence import features as f
from keelwatch.divergence.drift import memory
from keelwatch.divergence.drift.detector import DriftDetector
from keelwatch.divergence.features import observe
from tests.divergence.traffic import KNOB, answers, encoder, observed, story, turn
from tests.support.conversations import calling, conversations, interleaved, turn_from

TEAMS = {
    "refunds": ["I want my money back for order {}.", "Order {} was charged twice."],
    "shipping": ["Where is parcel {}?", "Parcel {} has not come."],
    "accounts": ["I cannot log in as user {}.", "Reset the password of user {}."],
    "sales": ["What would {} licences cost?", "Send me a quote for {} seats."],
}
FORMS = {
    "label": lambda team: {"role": "assistant", "content": team},
    "JSON": lambda team: {"role": "assistant", "content": json.dumps({"team": team, "confidence": 0.9})},
    "argument": lambda team: calling("hand_over", {"team": team}),
    "tool": lambda team: calling(f"to_{team}", {}),
}


def drifts(events, detector=None):
    detector = detector or DriftDetector(**KNOB)
    found = ((n, each) for n, event in enumerate(events) for each in detector.step(replace(event, id=f"e{n}")).signals)
    return [(n, signal) for n, signal in found if (signal.kind, signal.state) == ("drift", "opened")]


@functools.cache
def runs(source, model=None):
    return [(row, observe(turns, encoder())) for row, turns in conversations(source, model)]


def shuffled(source, model=None):
    return random.Random(0).sample(runs(source, model), len(runs(source, model)))


def routed(count, form, seed=0, *, always=None, teams=TEAMS, examples=()):
    rng, turns = random.Random(seed), []
    for _ in range(count):
        team = rng.choice(list(teams))
        request = {"role": "user", "content": rng.choice(TEAMS[team]).format(rng.randrange(10**6))}
        turns.append(turn_from([*examples, request, FORMS[form](always or team)]))
    return observe(turns, encoder())


@pytest.mark.parametrize(("at_once", "in_blocks"), [(8, False), (40, False), (8, True)])
def test_steady_tool_runs_raise_no_drift(at_once, in_blocks):
    chosen = shuffled("agentdojo", "gpt-4o-mini-2024-07-18")[:220]
    chosen = sorted(chosen, key=lambda run: run[0]["category"]) if in_blocks else chosen
    assert drifts(interleaved(random.Random(0), [events for _, events in chosen], at_once)[:800]) == []


def test_a_swapped_model_is_caught_in_tool_runs():
    old, new = shuffled("agentdojo", "gpt-4o-mini-2024-07-18")[:100], shuffled("agentdojo", "gpt-4-0125-preview")[:100]
    place, _ = drifts(interleaved(random.Random(0), [events for _, events in old + new], 8))[0]
    assert 0 < place + 40 - sum(len(events) for _, events in old) < 300


def test_a_model_of_the_same_family_is_told_by_its_conventions():
    old, new = (answers(f"Qwen1.5-{size}-Chat", "alpaca_eval_siblings") for size in ("110B", "14B"))
    [(place, signal)] = drifts(observed(old[:300] + new[300:500]))
    assert place > 300
    assert "bold" in signal.summary or "title case" in signal.summary


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("label", "routes {:.0%} of requests to `refunds`, was 2"),
        ("JSON", "sets `team` to `refunds` in {:.0%} of JSON answers, was 2"),
        ("argument", "sets `team` to `refunds` in {:.0%} of tool calls, was 2"),
        ("tool", "calls `to_refunds` in {:.0%} of turns, was 2"),
    ],
)
def test_a_router_that_sends_everything_one_way_is_told_so(form, words):
    [(place, signal)] = drifts(routed(300, form) + routed(60, form, 1, always="refunds"))
    assert 300 < place < 340
    assert any(signal.changes[0].startswith(words.format(share / 100)) for share in range(85, 101))


def test_a_router_is_not_blamed_when_its_users_all_want_one_thing():
    assert drifts(routed(300, "label") + routed(300, "label", 1, teams=["refunds"]) + routed(100, "label", 2)) == []


def test_worked_examples_before_each_request_do_not_make_all_calls_one_conversation():
    examples = [{"role": "user", "content": "Is the shop open?"}, {"role": "assistant", "content": "sales"}]
    events = routed(300, "label", examples=examples) + routed(60, "label", 1, always="refunds", examples=examples)
    [(place, signal)] = drifts(events)
    assert 300 < place < 340
    assert signal.changes[0].startswith("routes ")


def looked_up(count, seed, arguments):
    rng = random.Random(seed)
    numbers = [rng.randrange(10**6) for _ in range(count)]
    calls = [
        [{"role": "user", "content": f"Where is order {n}?"}, calling("find_order", arguments(n))] for n in numbers
    ]
    return observe([turn_from(call) for call in calls], encoder())


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (lambda n: {}, "100% of tool calls have no arguments, was none"),
        (lambda n: {"order": str(n), "limit": None}, "tool calls have more blank arguments"),
        (lambda n: {"id": str(n), "limit": 5}, "tool calls have other arguments than before"),
        (lambda n: {"order": "1", "limit": 5}, "tool calls have less "),
    ],
)
def test_a_change_in_the_arguments_alone_is_caught_and_described(changed, words):
    [(place, signal)] = drifts(looked_up(300, 0, lambda n: {"order": str(n), "limit": 5}) + looked_up(50, 1, changed))
    assert place > 300
    assert words in signal.summary


def state_of(detector):
    return b"".join(detector.dump(everything=True).values())


@pytest.mark.parametrize(
    ("request_is", "answer_is"),
    [
        ("Classify as refunds, shipping, accounts or sales: {asks}", "{team}"),
        ("Classify as refunds, shipping, accounts or sales: {asks}", '{{"a": "x", "b": true, "c": 1, "z": "{team}"}}'),
        ("{asks}", "Category: {team}"),
        ("{asks}", '["{team}"]'),
        ("{asks}", "सहायता {team}。"),
    ],
)
def test_a_route_is_named_however_it_is_asked_for_and_written(request_is, answer_is):
    rng, rows = random.Random(0), []
    for n in range(340):
        asks = rng.choice(TEAMS[team := rng.choice(list(TEAMS))]).format(n)
        rows.append(turn(request_is.format(asks=asks), answer_is.format(team=team if n < 300 else "refunds")))
    [(_, signal)] = drifts(observed(rows))
    assert re.search(r"refunds`.*, was 2\d%", signal.changes[0])


@pytest.mark.parametrize("changes", [False, True])
def test_rising_ids_in_requests_and_answers_neither_raise_anything_nor_hide_a_change(changes):
    rng, rows = random.Random(0), []
    for n in range(10_000, 10_500):
        opening = "Great question! " * (changes and n >= 10_300)
        rows.append(turn(f"Where is order {n}?", f"{opening}Order {n} ships in {rng.randint(2, 9)} days."))
    assert story(rows) == [("drift", "opened"), ("drift", "confirmed")] * changes


def booking(said, arguments, system="You book visits."):
    asked = [{"role": "system", "content": system}, {"role": "user", "content": said}]
    return turn_from([*asked, calling("book", arguments)])


@pytest.mark.parametrize(
    "flood",
    [
        lambda n: booking(f"Book Gonzalez, Maria, in slot {n}.", {"patient": "Maria Gonzalez"}),
        lambda n: booking(f"Book slot {n}.", {"patient": "Maria Gonzalez"}, "You book visits for Maria Gonzalez."),
        lambda n: booking(f"Book Maria Gonzalez in slot {n}.", {"patient": "maria_gonzalez"}),
        lambda n: booking(f"Book slot {n}.", {"patient": "Maria Gonzalez"}),
        lambda n: booking(f"Book slot {n}.", {"Maria Gonzalez": "declined"}),
    ],
)
def test_a_value_that_is_no_option_of_a_closed_set_is_neither_named_nor_kept(flood):
    usual = [booking(flood(n).request, {"patient": f"Patient {n}"}) for n in range(500, 740)]
    found = drifts(observe([*usual, *map(flood, range(300, 345))], encoder()), detector := DriftDetector(**KNOB))
    assert "sets one argument to the same value in " in found[0][1].summary
    assert b"gonzalez" not in found[0][1].summary.lower().encode() + state_of(detector).lower()


def test_a_new_option_is_named_until_the_events_that_had_it_are_erased():
    detector = DriftDetector(**KNOB)
    [(_, signal)] = drifts(routed(220, "label") + routed(30, "label", 1, always="unsure"), detector)
    assert signal.changes[0].endswith("`unsure`, was none")
    detector.forget({f"e{n}" for n in range(220, 250)})
    assert b"unsure" not in state_of(detector)


def test_rare_labels_do_not_look_new_once_their_text_is_past_its_age():
    rng = random.Random(0)
    events = observed([turn(f"Question {n}.", f"intent_{rng.randrange(150)}") for n in range(900)])
    drifts(events[:640], detector := DriftDetector(**KNOB))
    detector.blend({f"e{n}" for n in range(50)})
    assert not any(each.kind == "drift" for event in events[640:] for each in detector.step(event).signals)


@pytest.mark.parametrize("at_first", [True, False])
def test_an_app_that_starts_or_stops_reporting_arguments_is_not_blamed(at_first):
    rng, rows = random.Random(0), []
    for n in range(450):
        arguments = ({"notify": rng.random() < 0.8, "by": rng.choice(["post", "phone"])},)
        rows.append(turn(f"Cancel order {n}.", "", tools=("cancel",), arguments=arguments * ((n < 300) == at_first)))
    assert drifts(observed(rows)) == []


def as_first_stored(events):
    """A detector with these events as version 0.1.0 had them, for which a call with no id was a sample of its own."""
    numbers = f.unpack(b"".join(event.row for event in events)).astype(np.uint8)
    numbers[:, f.DETAILS] = 0
    rows = f.pack(np.arange(len(events)) * 2, numbers)
    old = [replace(e, id=f"old{n}", row=rows[n * f.ROW_BYTES :][: f.ROW_BYTES], names=()) for n, e in enumerate(events)]
    return DriftDetector.from_baseline(old, **KNOB)


def test_a_baseline_with_no_details_is_completed_from_its_turns():
    turns = [each for _, run in conversations("agentdojo", "gpt-4-0125-preview")[:20] for each in run]
    events = observe(turns, encoder())
    detector = as_first_stored(events)
    detector.add_details([replace(each, id=f"old{n}") for n, each in enumerate(events)])
    assert detector.baseline.rows == b"".join(event.row for event in events)


@pytest.mark.slow
def test_a_baseline_whose_text_is_gone_raises_nothing_and_is_renewed_while_it_watches():
    model = "gpt-4o-mini-2024-07-18"
    events = interleaved(random.Random(0), [events for _, events in shuffled("agentdojo", model)], 8)
    detector = as_first_stored(events[:400])
    assert drifts(events[400:1700], detector) == []
    assert f.has_details(f.unpack(memory.load(detector.dump(everything=True)).baseline.rows)).all()
    swapped = interleaved(random.Random(0), [events for _, events in shuffled("agentdojo", "gpt-4-0125-preview")], 8)
    assert drifts(swapped[:400], as_first_stored(events[:400]))
