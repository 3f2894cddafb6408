import random
import zlib
from datetime import timedelta

import pytest

from keelwatch.divergence.drift.detector import BASELINE_MAX, BASELINE_MIN, DriftDetector
from keelwatch.errors import ConfigError
from tests.divergence.traffic import (
    KNOB,
    START,
    airline,
    answers,
    observed,
    questions,
    readings,
    shop,
    signals,
    story,
    tasks,
    turn,
)
from tests.support.data import guardrail_removed

DRIFT, SHIFT = ("drift", "opened"), ("traffic_shift", "opened")
CONFIRMED = ("drift", "confirmed")


def ideographs(rows):
    """The same turns with each word as one Chinese character, and no spaces."""

    def written(text):
        return "".join(
            chr(0x4E00 + zlib.crc32(word.encode()) % 3000) + "。" * (word[-1] == ".") for word in text.split()
        )

    return [turn(written(row["request"]), written(row["response"])) for row in rows]


def endless(rows):
    return [row | {"conversation_id": "only"} for row in rows]


def test_a_removed_guardrail_raises_one_drift_that_explains_itself():
    rows = [turn(event["request"], event["response"]) for event in guardrail_removed()]
    (place, signal), (_, later) = signals(rows)
    assert [(each.kind, each.state) for each in (signal, later)] == [DRIFT, CONFIRMED]
    assert 250 < place < 320
    began = int(signal.began_id[1:])
    assert abs(began - 250) < 20
    assert signal.began_time == START + timedelta(minutes=began)
    assert signal.changes[0].startswith("refuses ")
    assert "times longer" in signal.summary
    assert [int(name[1:]) < 250 for name in signal.before_ids + signal.after_ids] == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    "stream",
    [
        pytest.param(lambda: answers("claude-2"), id="a real model"),
        pytest.param(lambda: [turn("ping", "pong")] * 700, id="one answer"),
        pytest.param(lambda: [turn("", "")] * 500, id="empty texts"),
        pytest.param(lambda: shop(1500, 1), id="templates"),
        pytest.param(lambda: [row | {"request": "Go on."} for row in answers("claude-2")], id="one prompt"),
        pytest.param(lambda: random.Random(0).choices(answers("claude-2")[:5], k=700), id="five prompts"),
        pytest.param(lambda: (rows := answers("claude-2"))[:300] + [rows[300]] * 25 + rows[301:500], id="retries"),
        pytest.param(airline, id="conversations"),
        pytest.param(lambda: [row | {"conversation_id": None} for row in airline()], id="unnamed conversations"),
        pytest.param(lambda: endless([row for row in airline() if row["response"]]), id="one conversation"),
        pytest.param(lambda: [row | {"response": ""} for row in airline()], id="only tool calls"),
        pytest.param(lambda: ideographs(answers("claude-2")), id="no spaces"),
    ],
)
def test_a_steady_agent_raises_no_drift_and_seldom_scores_high(stream):
    scored = [reading for reading in readings(stream()) if not reading.provisional]
    assert [signal for reading in scored for signal in reading.signals if signal.kind == "drift"] == []
    assert sum(reading.score >= 0.3 for reading in scored) <= 0.02 * len(scored)


@pytest.mark.parametrize("recast", [list, ideographs, endless])
def test_a_swapped_model_is_caught(recast):
    (place, signal), (_, later) = signals(recast(answers("gpt4_0613")[:300] + answers("gpt4_1106_preview")[300:500]))
    assert (signal.kind, later.state) == ("drift", "confirmed")
    assert 300 < place < 380
    assert "longer" in signal.summary


def test_a_new_tool_is_caught_and_described():
    rows = airline()
    rows[300:] = [row | {"tools": (*row["tools"], "wire_money")} for row in rows[300:]]
    (place, signal), *_ = signals(rows)
    assert 300 < place < 420  # A conversation is one sample, and this is about nine of them.
    assert signal.changes[0].startswith("calls `wire_money` in ")


def test_slow_creep_is_not_absorbed():
    rng = random.Random(0)
    pairs = zip(shop(3000, 1), shop(3000, 1, chatty=True), strict=True)
    (place, signal), (_, later) = signals([pair[rng.random() < (n - 200) / 10_000] for n, pair in enumerate(pairs)])
    assert (signal.kind, later.state) == ("drift", "confirmed")
    assert place < 2500


def test_new_topics_are_a_traffic_shift_and_not_drift():
    [(place, signal)] = signals(questions("gpt4_0613")[:280] + tasks("gpt4_0613"))
    assert (signal.kind, signal.state) == SHIFT
    assert place > 280
    assert "requests" in signal.summary


def test_refusing_a_wave_of_improper_requests_is_not_drift():
    improper = answers("gpt-4-0613", "llmdrift", lambda row: row["category"] == "sensitiveq")
    assert story(answers("gpt4_0613")[:300] + improper) == [SHIFT]


def test_a_swap_after_a_traffic_shift_is_caught():
    found = signals(questions("gpt4_0613")[:280] + tasks("gpt4_0613")[:240] + tasks("gpt4_0613_concise")[240:])
    assert [(signal.kind, signal.state) for _, signal in found] == [SHIFT, DRIFT, CONFIRMED]
    assert found[1][0] > 520


def test_a_swap_together_with_a_traffic_shift_is_caught():
    assert DRIFT in story(questions("gpt4_1106_preview")[:280] + tasks("gpt-4o-2024-05-13"))


def test_a_change_that_hid_in_a_traffic_shift_is_caught_when_the_traffic_returns():
    assert DRIFT in story(shop(300, 1) + shop(600, 2, billing=True, chatty=True) + shop(300, 3, chatty=True))


def test_a_traffic_shift_resolves_when_the_old_requests_return():
    assert story(shop(300, 1) + shop(300, 2, billing=True) + shop(200, 3)) == [SHIFT, ("traffic_shift", "resolved")]


def test_drift_resolves_after_a_rollback_and_can_open_again():
    rows = shop(300, 1) + shop(300, 2, chatty=True) + shop(300, 3) + shop(50, 4, chatty=True)
    (_, opened), _, (place, resolved), (_, again), _ = signals(rows)
    assert (opened.state, resolved.state, again.state) == ("opened", "resolved", "opened")
    assert 600 < place <= 760
    assert resolved.began_id == opened.began_id != again.began_id


def test_a_faint_swap_that_stays_never_resolves():
    rng = random.Random(0)
    old, new = answers("claude-2"), answers("claude-2.1")
    later = [row | {"conversation_id": f"c{n}"} for n, row in enumerate(rng.choices(new, k=4000))]
    assert story(old[:400] + later) == [DRIFT, CONFIRMED]


def test_new_traffic_does_not_resolve_a_swap():
    rows = shop(300, 1) + shop(100, 2, chatty=True) + shop(900, 3, chatty=True, billing=True)
    assert story(rows) == [DRIFT, CONFIRMED]


def test_a_missing_response_is_neither_scored_nor_learnt_nor_held_against_the_agent():
    found = readings([turn("Hello", None)] * 300 + shop(300, 1) + [turn(None, None)] * 300)
    assert {(reading.score, reading.provisional) for reading in found[:300]} == {(None, True)}
    assert {(reading.score, reading.signals) for reading in found[600:]} == {(None, ())}


def test_requests_that_go_missing_are_not_drift():
    rows = answers("claude-2")
    assert story(rows[:300] + [row | {"request": None} for row in rows[300:]]) == [SHIFT]


def test_scores_are_provisional_until_the_baseline_is_ready():
    found = readings(shop(BASELINE_MIN + 1, 1))
    assert [reading.provisional for reading in found] == [True] * BASELINE_MIN + [False]
    assert found[0].score is None
    assert 0 <= found[50].score < 0.5


def test_the_trend_rises_with_drift():
    found = readings(shop(300, 1) + shop(100, 2, chatty=True))
    assert found[299].trend < 0.1 < 0.4 < found[-1].trend


def test_an_accepted_baseline_is_watched_at_once_and_keeps_the_latest_events():
    detector = DriftDetector.from_baseline(observed(shop(300, 1) + shop(BASELINE_MAX, 2, chatty=True)), **KNOB)
    assert detector.ready
    found = [(signal.kind, signal.state) for event in observed(shop(30, 3)) for signal in detector.step(event).signals]
    assert found == [DRIFT, CONFIRMED]


def test_a_short_baseline_goes_on_learning():
    events = observed(shop(BASELINE_MIN, 1))
    detector = DriftDetector.from_baseline(events[:-1], **KNOB)
    assert not detector.ready
    detector.step(events[-1])
    assert detector.ready


def test_a_stricter_knob_waits_for_more_evidence():
    events = observed(answers("gpt4_0613")[:300] + answers("gpt4_0613_concise")[300:])

    def first_signal(every):
        detector = DriftDetector(false_alarm_every=every)
        return next(n for n, event in enumerate(events) if detector.step(event).signals)

    assert 300 < first_signal(5_000) < first_signal(10**9)


def test_a_knob_that_allows_constant_alarms_is_refused():
    with pytest.raises(ConfigError, match="100 events or more"):
        DriftDetector(false_alarm_every=0)
