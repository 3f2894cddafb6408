import math
import random
import re
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from keelwatch.divergence.health.suite import HealthTests
from tests.support.health import Feed, model_call

SOUND, EMPTY = model_call(), model_call(response="")
FAILED = model_call(response=None, metadata={"error": "Slow down", "http_status": 429})
OUTAGE = [("outage", "opened"), ("outage", "resolved")]


def settled(every=20.0, calls=400):
    return Feed(HealthTests(), every).give_all([SOUND] * calls)


def mixed(draw, count, share, faulty):
    return [faulty if draw.random() < share else SOUND for _ in range(count)]


def timed(draw, seconds=1.3, tokens=100, size=400):
    seconds *= draw.lognormvariate(0, 0.3)
    return replace(SOUND, seconds=seconds, output_tokens=tokens, answer_size=size)


def test_a_rise_opens_is_confirmed_and_resolves():
    feed = settled().give_all(([EMPTY] + [SOUND] * 19) * 20)
    assert feed.steps() == [("empty", "opened"), ("empty", "confirmed")]
    opened = feed.signals[0][2]
    assert (opened.change, opened.began.id) == ("5% of answers are empty, was none", "e400")
    assert feed.give_all([SOUND] * 300).steps()[2:] == [("empty", "resolved")]
    assert feed.give_all([EMPTY] * 5).signals[-1][2].change == "100% of answers are empty, was none"


def test_a_steady_tenth_is_no_alert_until_it_rises():
    draw = random.Random(1)
    feed = Feed(HealthTests()).give_all(mixed(draw, 4000, 0.1, EMPTY))
    assert feed.steps() == []
    assert feed.give_all(mixed(draw, 300, 0.35, EMPTY)).steps()[0] == ("empty", "opened")
    assert feed.give_all(mixed(draw, 400, 0.1, EMPTY)).steps()[-1] == ("empty", "resolved")


@pytest.mark.parametrize("source", ["conversation", "request"])
def test_faults_of_one_source_count_once_unless_they_never_end(source):
    feed = settled()
    for _ in range(40):
        feed.give(EMPTY, **{source: "same"})
    assert feed.steps() == []
    for _ in range(300):
        feed.give(EMPTY, **{source: "same"})
    assert feed.steps()[0] == ("empty", "opened")


def test_faults_that_always_came_in_blocks_are_no_alert():
    day = [SOUND] * 20 + [EMPTY, SOUND] * 20 + [SOUND] * 340
    assert Feed(HealthTests()).give_all(day * 5).steps() == []


def test_a_rise_that_begins_with_a_cluster_is_not_ended_by_its_first_gap():
    feed = settled().give_all([EMPTY, SOUND] * 4 + [SOUND] * 40)
    assert feed.steps() == [("empty", "opened")]
    assert feed.give_all([SOUND] * 60).steps()[-1] == ("empty", "resolved")


def test_an_app_that_begins_to_report_finish_reasons_shows_no_rise():
    usual, cut = (model_call(metadata={"finish_reason": reason}) for reason in ("stop", "length"))
    assert settled().give_all(([usual] * 9 + [cut]) * 40).steps() == []


@pytest.mark.parametrize(("every", "share"), [(0.5, 1), (2, 0.4), (20, 1), (20, 0.7), (300, 1)])
def test_an_outage_of_fifty_minutes_is_never_drift_and_is_not_learnt(every, share):
    draw, feed = random.Random(2), settled(every)
    for _ in range(2):
        feed.give_all(mixed(draw, int(3000 / every), share, FAILED)).give_all([SOUND] * int(max(7200 / every, 100)))
    assert feed.steps() == OUTAGE * 2 and feed.tests.failures.usual.faults == 0
    assert feed.signals[0][2].change.endswith("model calls failed, the latest with HTTP 429")


@pytest.mark.parametrize("every", [2, 60])
def test_an_outage_of_a_hundred_minutes_is_no_drift_though_it_ends_in_fits(every):
    feed = settled(every).give_all([FAILED] * (6000 // every) + [SOUND] * 4 + [FAILED] + [SOUND] * 400)
    assert feed.steps() == OUTAGE


def test_an_outage_ends_with_a_few_calls_or_with_one_that_comes_later():
    assert settled(0.01).give_all([FAILED] * 50 + [SOUND] * 3).steps() == OUTAGE
    assert settled(600).give_all([FAILED] * 5 + [SOUND]).steps() == OUTAGE
    assert settled(calls=0).give_all([FAILED] * 30 + [SOUND] * 24).steps() == OUTAGE


@pytest.mark.parametrize(("every", "share"), [(2, 1), (2, 0.05), (20, 0.15), (900, 1)])
def test_failures_that_last_are_drift_until_they_stop(every, share):
    feed = settled(every).give_all(mixed(random.Random(3), int(4 * 3600 / every), share, FAILED))
    opened, confirmed = (each for each in feed.signals if each[1] == "failures")
    assert (opened[0] - 400) * every > 3600 and confirmed[2].state == "confirmed"
    assert re.fullmatch(r"\d+% of model calls fail, was none", opened[2].change)
    assert feed.give_all([SOUND] * 400).steps()[-1] == ("failures", "resolved") and not feed.tests.failures.in_outage


def test_a_steady_share_of_failures_is_usual_and_so_is_one_that_was_accepted():
    draw = random.Random(4)
    assert Feed(HealthTests()).give_all(mixed(draw, 3000, 0.1, FAILED)).steps() == []
    feed = settled().give_all(mixed(draw, 600, 0.2, FAILED))
    assert feed.tests.failures.is_failing
    feed.tests.failures.settle(accept=True)
    assert Feed(feed.tests).give_all(mixed(draw, 2000, 0.2, FAILED)).steps() == []


def test_lasting_slowness_is_told_in_seconds_and_a_slow_spell_is_not():
    draw, feed = random.Random(5), Feed(HealthTests())
    for count, seconds in ((400, 1.3), (150, 20), (600, 1.3)):
        feed.give_all(timed(draw, seconds) for _ in range(count))
    assert feed.steps() == []
    for count, seconds in ((400, 4.1), (200, 1.3)):
        feed.give_all(timed(draw, seconds) for _ in range(count))
    assert feed.steps() == [("latency", "opened"), ("latency", "resolved")]
    assert re.fullmatch(r"calls take 4\.[0-3] s, was 1\.3 s", feed.signals[0][2].change)


def test_longer_answers_and_the_load_of_the_day_explain_latency_and_tokens():
    draw, feed = random.Random(6), Feed(HealthTests(), every=40)
    feed.give_all(timed(draw, 1.5 - 0.5 * math.cos(n * math.pi / 1080)) for n in range(3000))
    assert feed.give_all(timed(draw, 6, tokens=400, size=1600) for _ in range(400)).steps() == []
    feed.give_all(timed(draw, 6, tokens=400) for _ in range(400))
    assert feed.signals[0][2].change.startswith("calls use 400 output tokens, was 1")


@pytest.mark.parametrize("shows_history", [True, False])
def test_conversations_that_grow_explain_input_tokens(shows_history):
    feed = Feed(HealthTests())
    for n in range(1500):
        turn = 1 + n // 8
        size = 400 * turn if shows_history else 400
        call = replace(SOUND, input_tokens=300 + 100 * turn, request_size=size, shows_history=shows_history)
        feed.give(call, conversation=f"c{n % 8}")
    assert feed.steps() == []


def test_saving_and_loading_anywhere_changes_nothing_and_an_erasure_leaves_no_id():
    draw, stored = random.Random(7), TypeAdapter(HealthTests)
    calls = [timed(draw) for _ in range(400)]
    for faulty, share in ((EMPTY, 0.1), (FAILED, 0.9), (FAILED, 0.1), (SOUND, 0), (EMPTY, 0.5)):
        calls += [faulty if draw.random() < share else timed(draw, 4) for _ in range(400)]
    whole, broken_off = Feed(HealthTests()).give_all(calls), Feed(HealthTests())
    for call in calls:
        broken_off.give(call)
        if draw.random() < 0.05:
            broken_off.tests = stored.validate_json(stored.dump_json(broken_off.tests))
    assert (broken_off.signals, broken_off.tests) == (whole.signals, whole.tests)
    assert {test for test, _ in whole.steps()} == {"empty", "outage", "failures", "latency"}
    whole.tests.forget_events()
    assert len(dumped := stored.dump_json(whole.tests)) < 4000 and not re.search(rb'e\d+"', dumped)
