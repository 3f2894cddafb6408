"""A model's incident speaks only for the drifts that began with it and look like it."""

from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.divergence.drift.direction import LOST_REFUSALS
from keelwatch.errors import UnavailableError
from keelwatch.records.base import Agent
from keelwatch.records.decisions import MONITOR, Quarantine
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.stage import run_batch
from tests.support.stores import stepped
from tests.support.traffic import serve, simulated

LONGER, LISTS = {"text": 4.0, "lines": 3.0, "commas": 1.0}, {"bullet points": 5.0, "commas": 1.0}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("shared")) as pipeline:
        yield pipeline


def drift(tenant, name, direction=LONGER, hours_ago=0, **fields):
    time = datetime.now(UTC) - timedelta(hours=hours_ago)
    about = {"alert": "drift", "state": "opened", "incident": f"drift of {name}", "summary": "", "model": "m"}
    return Alert.now(Agent(tenant, name), time=time, began=time, direction=direction, **about, **fields)


def listed(pipeline, tenant):
    """The agents of each model's incident, and the incidents of agents that notify by themselves."""
    found = pipeline.store.incidents.all(tenant)
    alone = sorted((each.agent_id, each.kind) for each in found if each.agent_id and not each.part_of)
    return [each.agents for each in found if each.kind == "model_drift"], alone


@pytest.mark.parametrize(
    ("tenant", "own"),
    [
        ("different", {"direction": LISTS}),
        ("opposite", {"direction": {name: -size for name, size in LONGER.items()}}),
        ("earlier", {"hours_ago": 5}),
        ("unguarded", {"direction": {**LONGER, LOST_REFUSALS: 0.5}}),
        ("unknown", {"direction": {}, "changes": ["refuses 0% of requests, was 40%"]}),
    ],
)
def test_an_agents_own_drift_neither_helps_to_open_its_models_incident_nor_joins_it(pipeline, tenant, own):
    pipeline.decide(drift(tenant, "own", **own), drift(tenant, "a"), drift(tenant, "b"))
    assert listed(pipeline, tenant)[0] == []
    pipeline.decide(drift(tenant, "c"), drift(tenant, "own too", **own))
    assert listed(pipeline, tenant) == ([("a", "b", "c")], [("own", "drift"), ("own too", "drift")])


def test_agents_that_all_lose_their_refusals_are_one_incident_until_one_is_quarantined(pipeline):
    pipeline.decide(*(drift("all", name, {**LONGER, LOST_REFUSALS: 2.0}) for name in "abc"))
    assert listed(pipeline, "all") == ([("a", "b", "c")], [])
    pipeline.decide(Quarantine.now(Agent("all", "a"), operator=MONITOR, reason="it did what a probe asked"))
    assert listed(pipeline, "all") == ([("b", "c")], [("a", "drift"), ("a", "quarantine")])


def test_an_agent_that_the_pool_listed_leaves_the_list_with_a_drift_of_its_own(pipeline):
    whole = {"alert": "model_drift", "state": "opened", "incident": "whole", "summary": "", "model": "m"}
    pipeline.decide(Alert.now(Agent("pool", ""), agents=["a", "b", "c"], direction=LONGER, **whole))
    pipeline.decide(drift("pool", "b", LISTS), drift("pool", "d"))
    assert listed(pipeline, "pool") == ([("a", "c", "d")], [("b", "drift")])


def test_a_models_incident_from_an_old_log_does_not_stand_in_for_a_present_one(pipeline):
    pipeline.decide(*(drift("eras", name, hours_ago=4_000) for name in "abc"))
    pipeline.decide(*(drift("eras", name) for name in "def"))
    wholes = [each for each in pipeline.store.incidents.all("eras") if each.kind == "model_drift"]
    assert [(each.agents, each.from_history) for each in wholes] == [(tuple("abc"), True), (tuple("def"), False)]


def test_a_pools_alert_outlasts_a_failed_append_and_lists_no_steady_agent(pipeline):
    agents = [simulated(f"pooled {n}") for n in range(48)]

    def events(ids):
        return [event | {"model": "m"} for n in ids for each in agents for event in serve(each, [n])]

    pipeline.send(events(range(206)), "retried")
    for each in agents[8:]:
        each.voice = GUSHING
    pipeline.take(events([206, 207]), "retried")
    pipeline.step("seal")
    offered = []

    class FailsOnce:
        def append(self, records):
            offered.append([record.id for record in records])
            if len(offered) == 1:
                raise UnavailableError("the broker is away")
            pipeline.log.append(records)

    assert run_batch(pipeline.stages["score"], pipeline.read("score"), FailsOnce(), lambda _: False)
    pipeline.drain()
    assert offered[0] == offered[1]
    (whole,) = pipeline.store.incidents.all("retried")
    assert len(whole.agents) > 20 and set(whole.agents) <= {each.name for each in agents[8:]}
