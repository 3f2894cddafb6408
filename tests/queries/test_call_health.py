import json
from datetime import timedelta

import pytest

from keelwatch.errors import BadInputError
from keelwatch.operations.audit import verify
from keelwatch.queries import call_health
from keelwatch.queries.call_health import CallHealth, CallScope
from keelwatch.queries.reports import Health
from keelwatch.queries.totals import Tally, Totals
from keelwatch.records.base import Agent
from keelwatch.sinks.ledger import Ledger
from keelwatch.sinks.tables import check_storable
from tests.support.model_calls import NOON, seal_calls
from tests.support.releases import answer, release, seal
from tests.support.stores import stepped

BOT = CallScope(Agent("default", "bot"))
CALLS = [
    *[{"faults": None}] * 10,
    *({"seconds": n / 10, "input_tokens": 100, "output_tokens": n, "step": "answer"} for n in range(1, 41)),
    *[{"faults": ("error",), "seconds": 600.0, "error": "Timed out", "response": None, "step": "router"}] * 3,
    {"faults": ("cut", "broken_json"), "step": "router"},
    {"faults": ("empty",), "seconds": 99.0, "input_tokens": 7, "environment": "staging"},
]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """Every row is stored twice, and one agent's scores are sealed twice as well."""
    with stepped(tmp_path_factory.mktemp("calls")) as pipeline:
        pipeline.store.clickhouse.command("SYSTEM STOP MERGES score_rows")
        seal(pipeline, *seal_calls(pipeline, "bot", CALLS))
        seal_calls(pipeline, "old", [{"faults": None}] * 2)
        seal_calls(pipeline, "bare", [{}] * 2)
        seal_calls(pipeline, "bot", CALLS[-6:], tenant="other")
        seal(pipeline, release(2, step="router", event_ids=["e49"]))
        pipeline.store.clickhouse.command("INSERT INTO score_rows SELECT * FROM score_rows")
        yield pipeline


@pytest.fixture
def health(pipeline):
    return CallHealth(pipeline.store.clickhouse)


def found(figures):
    return {fault: count for fault, count in figures.faults.items() if count}


def test_each_call_counts_once_and_neither_failed_nor_unchecked_ones_bend_the_figures(health):
    total, groups = health.latest(BOT)
    assert (total.calls, total.unchecked, total.faulty, total.timed) == (44, 10, 4, 40)
    assert found(total) == {"error": 3, "cut": 1, "broken_json": 1}
    assert (total.median_seconds, total.p95_seconds) == (2.0, 3.9)
    assert (total.mean_input_tokens, total.mean_output_tokens, total.total_output_tokens) == (100, 20.5, 820)
    assert [each.figures.calls + each.figures.unchecked for each in groups] == [*[5] * 10, 4]
    assert (groups[0].figures.calls, groups[-1].figures.faulty) == (0, 4)
    assert health.latest_by_agent("default", None)["bot"] == health.latest_by_agent("default", "bot")["bot"] == total


def test_the_latest_calls_are_the_newest(health, monkeypatch):
    monkeypatch.setattr(call_health, "LATEST", 6)
    total = health.latest(BOT).total
    assert (total.calls, total.faulty) == (6, 4) and health.latest_by_agent("default", None)["bot"] == total


def test_what_nobody_reported_or_checked_is_not_zero(health):
    bare = health.latest(CallScope(Agent("default", "bare"))).total
    assert (bare.calls, bare.faulty) == (2, 0)
    assert {bare.median_seconds, bare.p95_seconds, bare.mean_input_tokens, bare.total_output_tokens} == {None}
    assert health.latest_by_agent("default", None).keys() == {"bot", "bare"}
    assert health.latest(CallScope(Agent("default", "nobody"))) is None


def test_a_span_is_cut_into_stretches_of_time(health):
    total, groups = health.stretches(BOT, NOON + timedelta(minutes=52), timedelta(minutes=40), timedelta(minutes=30))
    starts = [(each.millis / 1000 - NOON.timestamp()) / 60 for each in groups]
    assert (starts, [each.figures.calls for each in groups]) == ([0, 30], [18, 23])
    assert (total.calls, found(total)) == (41, {"error": 3})


def test_environments_and_steps_are_kept_apart_and_a_release_moves_the_events_that_it_names(health):
    assert found(health.latest(BOT._replace(environment="staging")).total) == {"empty": 1}
    router, reply = (health.latest(BOT._replace(step=step)).total for step in ("router", "answer"))
    assert (router.calls, router.faulty, router.median_seconds, reply.calls, reply.faulty) == (5, 4, 4.0, 39, 0)


def test_a_step_has_the_calls_that_the_view_gives_it(pipeline, health):
    answer(pipeline, ["a", "b", "c"], "r1", step_scored="scored", step="named", agent_id="steps")
    answer(pipeline, ["d", "e"], None, step_scored=None, step="named", agent_id="steps")
    agent = Agent("default", "steps")
    seal(pipeline, release(2, agent=agent, step="named", event_ids=["a", "d"]))
    seal(pipeline, release(3, agent=agent, step="moved", event_ids=["d"]))
    in_view = dict(pipeline.rows("SELECT step, count() FROM scores WHERE agent_id = 'steps' GROUP BY step"))
    assert in_view == {"scored": 2, "named": 2, "moved": 1}
    assert {step: health.latest_total(CallScope(agent, step=step)).unchecked for step in in_view} == in_view


def test_a_fault_leads_to_its_events(health):
    def listed(fault, scope=BOT, until=None, cursor=None):
        return health.with_fault(scope, fault, until=until, cursor=cursor, size=3).rows

    second = health.with_fault(BOT, None, until=None, cursor=None, size=3).next
    assert listed(None) + listed(None, cursor=second) == ["e53", "e52", "e51", "e50"]
    assert listed("cut") == listed("cut", BOT._replace(step="router")) == ["e53"]
    assert listed("error", until=NOON + timedelta(minutes=51)) == ["e51", "e50"]
    assert listed("empty") == [] and listed("empty", BOT._replace(environment="staging")) == ["e54"]


def test_the_views_and_the_ready_question_say_the_same(pipeline, health):
    columns = "faults, faults_checked, seconds, input_tokens, error"
    sql = f"SELECT {columns} FROM interactions WHERE tenant = 'default' AND id IN ('e9', 'e10', 'e50') ORDER BY seq"
    assert pipeline.rows(sql) == [
        ([], False, None, None, None),
        ([], True, 0.1, 100, None),
        (["error"], True, 600.0, None, "Timed out"),
    ]
    given = json.loads(Health(agent_id="bot").answer(pipeline.store.clickhouse, "default"))
    (row,) = (dict(zip(given["columns"], row, strict=True)) for row in given["rows"])
    assert call_health.CallFigures.of_row(row | {"unchecked": 10, "timed": 40}) == health.latest(BOT).total
    assert json.loads(Health(agent_id="old").answer(pipeline.store.clickhouse, "default"))["rows"] == []


def test_the_totals_count_productions_faults_and_every_environments_tokens(pipeline):
    totals = Totals(pipeline.store.clickhouse)
    totals.advance(Ledger(pipeline.store.clickhouse).ends())
    asked = [("calls", ""), ("faults", "error"), ("faults", "cut"), ("faults", "empty"), ("call_tokens", "input")]
    assert [totals.counts[Tally(what, "other", sort)] for what, sort in asked] == [5, 3, 1, 0, 107]


@pytest.mark.parametrize("found", [{"seconds": float("inf")}, {"input_tokens": -1}, {"output_tokens": 2**64}])
def test_a_number_that_no_column_holds_is_refused_before_the_insert(pipeline, found):
    (score,) = seal_calls(pipeline, "extreme", [{"seconds": 1e-7, "input_tokens": 2**63 - 1}], tenant="limits")
    with pytest.raises(BadInputError):
        check_storable(score.model_copy(update=found))


def test_all_of_it_verifies(pipeline):
    *_, result = verify(pipeline.store)
    assert result.problems == []
