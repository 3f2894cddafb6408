"""Agents that do nothing cost no reads and make no record grow, and can be retired."""

from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.operations.erasure import erase
from keelwatch.operations.watchdog import Watchdog
from keelwatch.records.base import Agent
from keelwatch.records.decisions import MOST_LISTED, Quarantine, Reset, Retirement
from keelwatch.server.fleet_summary import FleetSummary
from keelwatch.server.metrics import Metrics
from keelwatch.stream_agents.rebuild import rebuild
from keelwatch.stream_agents.state.detectors import releases_of
from tests.support.idle_agents import copy_agent
from tests.support.stores import stepped
from tests.support.traffic import traffic

WHO = {"operator": "ann", "reason": "Done."}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    endpoint = {"base_url": "http://127.0.0.1:9/v1", "model": "agent"}
    agents = [{"id": "nightly", "silent_after": 60}, {"id": "probed-*", "endpoint": endpoint}]
    with stepped(tmp_path_factory.mktemp("store"), agents=agents) as pipeline:
        yield pipeline


def event(name, **more):
    return {"agent_id": name, "request": "Hello?", "response": "Hello.", **more}


def retire(pipeline, name):
    pipeline.decide(Retirement.now(Agent("default", name), had_events=True, **WHO))


def fleet(pipeline):
    return FleetSummary(pipeline.store).take("default", pipeline.store.incidents.all()).states


def documents(pipeline, name):
    state = pipeline.store.state.ungated
    return {collection for collection in state.collections() if f"default/{name}" in state.names(collection)}


def test_no_periodic_job_reads_or_lists_an_idle_agent_again(pipeline, monkeypatch):
    store, state = pipeline.store, pipeline.store.state.ungated
    pipeline.send([event("task", parent_id="planner")])
    pipeline.decide(Reset.now(Agent("default", "task"), **WHO))
    store.probes.remember(Agent("default", "task"), handler_seen=datetime.now(UTC) - timedelta(hours=1))
    copy_agent(state, "task", 300)
    monkeypatch.setattr("keelwatch.server.metrics.FRESH_FOR", -1)
    monkeypatch.setattr(pipeline.stages["icm"], "_schedule_every", 0)
    metrics = Metrics(store)
    jobs = [Watchdog(store), store.incidents.all, lambda: metrics.exposition(None)]
    jobs += [stage.tick for stage in pipeline.stages.values()]
    for job in jobs:
        job()
    touched = []
    for method in ("read", "revisions"):
        real = getattr(state, method)
        monkeypatch.setattr(state, method, lambda c, names, real=real: touched.extend(names) or real(c, names))
    monkeypatch.setattr(state, "names", lambda c, real=state.names: touched.extend(found := real(c)) or found)
    pipeline.send([event("busy")])
    for job in jobs:
        job()
    assert "default/busy" in touched and not [name for name in touched if "task" in name]


def test_the_agents_that_a_pattern_gives_an_endpoint_are_followed_as_they_come_and_go(pipeline):
    def with_endpoints():
        found = pipeline.registry.with_endpoints()
        assert found == [agent for agent in pipeline.registry.agents() if agent.id.startswith("probed-")]
        return [agent.id for agent in found]

    assert with_endpoints() == []
    pipeline.send([event("probed-live"), event("probed-staged", environment="staging")])
    pipeline.send([event("child", parent_id="probed-named")])
    assert with_endpoints() == ["probed-live", "probed-named", "probed-staged"]
    for name in ("probed-live", "probed-staged", "child"):
        retire(pipeline, name)
    assert with_endpoints() == []


def test_a_quarantine_stops_every_descendant_and_lists_only_the_first(pipeline):
    pipeline.send([event("part", parent_id="whole")])
    copy_agent(pipeline.store.state.ungated, "part", 249)
    outage = Reset.now(whole := Agent("default", "whole"), **WHO)
    pipeline.decide(*pipeline.stages["guard"]._quarantine([whole], outage, "It leaked."))
    (order,), (incident,) = pipeline.findings("quarantine", "whole"), pipeline.store.incidents.of(whole)
    assert (len(order["descendants"]), order["more_descendants"], order["more_unenforced"]) == (MOST_LISTED, 150, 150)
    assert len(incident.stopped) == MOST_LISTED and incident.summary.count("and 245 more") == 2
    assert all(pipeline.resolve(f"part-{n}").quarantine for n in range(249))


def test_a_retired_agent_is_freed_stays_retired_through_a_rebuild_and_comes_back_with_its_baseline(pipeline):
    events = traffic("old", 300, swap_at=220)
    pipeline.send(events[:220])
    retire(pipeline, "old")
    assert documents(pipeline, "old") == {"statuses", "probed"} and "old" not in fleet(pipeline)
    pipeline.lose_state()
    rebuild(pipeline.store)
    assert pipeline.resolve("old").status.retired.operator == "ann" and "old" not in fleet(pipeline)
    pipeline.send(events[220:])
    assert fleet(pipeline)["old"] == "drifting" and len(pipeline.findings("reinstatement", "old")) == 1
    assert not pipeline.problems()


def test_an_erasure_reaches_a_retired_agent_and_does_not_bring_it_back(pipeline):
    pipeline.send([event("gone", id="secret")])
    retire(pipeline, "gone")
    assert erase(pipeline, "default", "gone", "event", "secret", **WHO) == 1
    assert pipeline.resolve("gone").status.retired and not releases_of(pipeline.store.state, Agent("default", "gone"))


def test_retiring_sheds_no_quarantine(pipeline):
    pipeline.send([event("boss"), event("clerk", parent_id="boss")])
    pipeline.decide(Quarantine.now(Agent("default", "boss"), **WHO))
    retire(pipeline, "boss")
    retire(pipeline, "clerk")
    assert pipeline.findings("stale_action", "boss") and "watches" in documents(pipeline, "boss")
    assert fleet(pipeline)["boss"] == "quarantined" and "clerk" not in fleet(pipeline)
    assert pipeline.resolve("clerk").quarantine.agent_id == "boss"
    pipeline.send([event("clerk")])
    assert fleet(pipeline)["clerk"] == "quarantined"


def test_retiring_ends_an_agents_silence_for_good(pipeline):
    pipeline.send([event("nightly")])
    now = [datetime.now(UTC)]
    watchdog = Watchdog(pipeline.store, lambda: now[0])
    for is_retired in (False, True, True):
        if is_retired:
            retire(pipeline, "nightly")
        now[0] += timedelta(hours=1)
        watchdog()
        pipeline.drain()
        (incident,) = pipeline.store.incidents.of(Agent("default", "nightly"))
        assert (incident.kind, incident.resolution) == ("silent", "ann retired the agent" if is_retired else None)
