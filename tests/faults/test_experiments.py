import asyncio
import runpy

import pytest

from benchmarks.semantic_faults import conversations, measure
from keelwatch import Monitor
from keelwatch.errors import ConfigError, RejectedResultError
from keelwatch.faults import Consistency, Plausibility, ToolCall, inject, run_agent, run_chain
from keelwatch.faults.reports import Rate
from keelwatch.testing import capture
from tests.support.data import ROOT

TRUE = {"company": "Apple", "period": "Q3 2024", "revenue": 85.78}
ASKED = {"company": "Apple", "period": "Q3 2024"}


def get_revenue(company, period):
    return dict(TRUE)


@pytest.fixture
def monitored():
    with capture() as captured:
        yield Monitor(agent_id="analyst"), captured


def test_the_chain_runs_the_real_checks():
    # Nothing establishes what the first call is about, and the second says it itself.
    recorded = [ToolCall("headline", {}, TRUE), ToolCall("get_revenue", ASKED, TRUE | {"a": "b", "c": "d"})]
    report = run_chain([recorded], trials=400)
    low, high = report.propagation("none").interval
    assert low < 0.92**5 < high
    assert report.detection("H3", "wrong_period", step=1) == (0, 200)
    assert report.detection("H3", "wrong_period", step=2) == (200, 200)
    assert report.detection("H2+H3", "numeric_noise") == (0, 400)
    assert report.propagation("H1+H2+H3") == (0, 1_200)


def test_false_alarms_and_results_with_nothing_to_perturb_are_reported_beside():
    recorded = [[ToolCall("get_revenue", ASKED, TRUE)], [ToolCall("ping", {}, "pong")]]
    report = run_chain(recorded, hardenings=[Plausibility(ranges={"revenue": (0, 10)})], trials=10)
    assert report.false_alarms == {"none": (0, 2), "H2": (1, 2)}
    assert set(report.skipped.values()) == {5}
    assert report == run_chain(recorded, hardenings=[Plausibility(ranges={"revenue": (0, 10)})], trials=10)


def test_few_trials_are_spread_over_all_steps():
    report = run_chain([[ToolCall("get_revenue", ASKED, TRUE)] * 2] * 20, faults=["wrong_period"], trials=20)
    assert all(report.detection("H3", step=step).trials >= 5 for step in (1, 2))
    assert report.detection("H3").trials == 20


def test_intervals_are_wilsons():
    assert Rate(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert Rate(0, 20).interval == pytest.approx((0, 0.1611), abs=1e-4)
    assert (Rate(0, 0).value, Rate(0, 0).interval) == (None, (0, 1))


def test_injection_is_off_unless_asked_for_and_its_events_are_marked(monitored):
    monitor, captured = monitored
    tool = monitor.tool(get_revenue)
    assert tool(**ASKED) == TRUE
    with inject("wrong_period", step=2) as injection:
        results = [tool(**ASKED) for _ in range(3)]
        monitor.emit("How did Apple do?", "Well.")
    assert tool(**ASKED) == TRUE
    assert results == [TRUE, injection.perturbed.payload, TRUE] and results[1] != TRUE
    assert [event.injected for event in captured.events] == [False, True, True, True, True, False]
    assert [event.tool_use.fault for event in captured.events[1:4]] == [None, "wrong_period", None]


def test_a_hardening_rejects_the_fault_in_an_async_tool(monitored):
    @monitored[0].tool(post=[Consistency()])
    async def revenue(company, period):
        return dict(TRUE)

    with inject("wrong_entity", tools=["revenue"]), pytest.raises(RejectedResultError, match="company is not"):
        asyncio.run(revenue(**ASKED))


def test_an_injection_that_found_nothing_says_so(monitored):
    with inject("wrong_period") as injection:
        assert monitored[0].tool(lambda: "pong", name="ping")() == "pong"
    assert injection.perturbed is None and "no period" in injection.skipped


def test_the_users_own_agent(monitored):
    monitor, captured = monitored

    def agent(gate):
        return monitor.tool(get_revenue, post=[gate])(**ASKED)

    report = run_agent(agent, is_wrong=lambda answer: answer != TRUE, steps=(1, 2), trials=3)
    assert report.propagation("none") == report.propagation("H2") == (9, 9)
    assert report.detection("H3", "wrong_entity") == report.propagation("H3", "numeric_noise") == (3, 3)
    assert report.propagation("H2+H3", "wrong_period") == (0, 3)
    assert report.false_alarms["H2+H3"] == (0, 3)
    assert report.skipped["wrong_period"] == 3
    assert all(event.injected for event in captured.events)


def test_an_agent_that_is_broken_or_ungated_is_not_counted_as_safe():
    with pytest.raises(ZeroDivisionError):
        run_agent(lambda gate: 1 / 0, is_wrong=bool)
    with pytest.raises(ConfigError, match="called no tool that has the gate"):
        run_agent(lambda gate: None, is_wrong=bool)


def test_h2_and_h3_catch_established_faults_in_held_out_airline_conversations():
    outcomes, clean = measure(conversations([1]), seeds=1)
    assert sum(alarm for _, alarm in clean) <= 0.02 * len(clean)
    for fault in ("wrong_entity", "wrong_period"):
        caught = [
            one.detected for one in outcomes if (one.fault, one.reach) == (fault, "everywhere") and one.established
        ]
        assert sum(caught) >= 0.8 * len(caught) > 100


def test_the_example_shows_each_fault_stopped(capsys):
    report = runpy.run_path(ROOT / "examples" / "fault_experiment.py")["report"]
    assert report.table() in capsys.readouterr().out
    assert all(report.propagation("none", fault).hits for fault in report.skipped)
    assert report.propagation("H2+H3").hits == report.false_alarms["H2+H3"].hits == 0
