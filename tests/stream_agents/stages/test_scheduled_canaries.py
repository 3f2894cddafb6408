"""The canaries of agents with little traffic. The tests share a store and a target, and each has its own agent."""

import base64
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.divergence import canaries
from keelwatch.divergence.canaries import CANARIES
from keelwatch.divergence.llm import client as llm_client
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Quarantine
from keelwatch.records.releases import ReleaseApproval
from keelwatch.server.baselines import accept_baselines
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.budget import JudgeBudget
from tests.support.llm_server import LLMServer, error
from tests.support.processes import until
from tests.support.stores import stepped, with_settings
from tests.support.traffic import simulated

ROUND = len(CANARIES)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    probes = {"every": 0, "canaries_every": 86_400}
    with stepped(tmp_path_factory.mktemp("store"), probes=probes, breaker={"pause": 0.02}) as pipeline:
        yield pipeline


class Quiet:
    """An agent whose app answers through a probe handler, with two workers on a clock that the test moves."""

    def __init__(self, pipeline, name):
        self.pipeline, self.store, self.agent = pipeline, pipeline.store, Agent("default", name)
        self.model, self.rng, self.ahead, self.asked = simulated(name), random.Random(0), timedelta(), 0
        self.configure()

    def configure(self, agent=None, **settings):
        """Restarts the workers."""
        known = self.store.settings.model_dump(include={"data", "probes", "breaker"})
        settings = type(self.store.settings)(
            **known | settings, agents=[{"id": self.agent.id, **agent}] if agent else []
        )
        self.store = with_settings(self.store, settings)
        self.workers = [make_stages(self.store, ["icm"], lambda: datetime.now(UTC) + self.ahead)[0] for _ in range(2)]

    def close(self):
        for worker in self.workers:
            worker.close()
        self.store.probes.remember(self.agent, handler_seen=None)
        self.store.probes.work.update(self.agent.key, lambda _: None)

    def after(self, hours, *, until_it_is=None):
        """Lets the time pass and the run end, and returns how many canaries were asked."""
        self.ahead, before, queue = self.ahead + timedelta(hours=hours), self.asked, self.store.probes
        queue.handler_is_there(self.agent)
        for worker in self.workers:
            worker._schedule()

        def turn():
            for worker in self.workers:
                worker.tick()
            if not self.store.settings.agents and queue.handler_is_there(self.agent):
                run, first = queue.exchange(self.agent, "app", None)
                # All at once, where an app would store each reply as it comes.
                replies = [*map(self.answer, run.prompts[first:])]
                queue.change_run(self.agent, run.id, lambda current: current.replies.extend(replies))
            return until_it_is() if until_it_is else not queue.work.get(self.agent.key)

        until(turn, "the end of the run")
        self.pipeline.step("triage")
        return self.asked - before

    def answer(self, prompt):
        self.asked += prompt in CANARIES
        return self.model.answer(prompt, self.rng)

    def emit(self, count=1, **fields):
        event = {"agent_id": self.agent.id, "request": "Hi", "response": "Hello", **fields}
        self.pipeline.take([event] * count)
        for stage in ("score", "seal", "triage"):
            self.pipeline.step(stage)

    def incidents(self, kind="drift"):
        return [each for each in self.store.incidents.of(self.agent) if each.kind == kind and not each.resolved]

    def severities(self):
        return [each.severity for each in self.incidents()]


@pytest.fixture
def quiet(pipeline, request):
    quiet = Quiet(pipeline, request.node.name[-60:].replace("[", "-").replace("]", ""))
    yield quiet
    quiet.close()


def test_a_swap_shows_within_a_day_pages_on_the_next_and_ends_with_the_rollback(quiet):
    assert [quiet.after(hours) for hours in (0, 12, 11)] == [3 * ROUND, 0, ROUND]
    quiet.configure()
    assert quiet.after(1) == 0
    usual, quiet.model.voice = quiet.model.voice, GUSHING
    assert quiet.after(22) == 3 * ROUND
    (drift,) = quiet.incidents()
    assert drift.severity == "warning"
    assert "scheduled canaries found" in drift.summary and drift.changes[0] in drift.summary
    quiet.after(23)
    assert quiet.severities() == ["critical"]
    quiet.model.voice = usual
    quiet.after(23)
    assert quiet.incidents() == []


def test_one_odd_round_raises_nothing(quiet):
    quiet.after(0)
    answer, odd = quiet.model.answer, simulated("odd")
    odd.voice = GUSHING
    quiet.model.answer = lambda *asked: (odd.answer if quiet.asked <= 4 * ROUND else answer)(*asked)
    assert (quiet.after(23), quiet.incidents()) == (3 * ROUND, [])


def test_accepting_ends_the_drift_and_records_the_agent_anew(quiet):
    quiet.after(0)
    quiet.model.voice = GUSHING
    quiet.after(23)

    def settle(*_):
        quiet.pipeline.step("seal"), quiet.pipeline.step("score")

    def wait_for(is_done, _stage):
        settle()
        assert is_done()

    services = SimpleNamespace(store=quiet.store, wait_for_ledger=settle, wait_for=wait_for)
    caller = Caller(name="ann", tenant="default", role="operate", created=datetime.now(UTC))
    accept_baselines(services, caller, {quiet.agent.id: None}, incident=quiet.incidents()[0])
    assert quiet.incidents() == []
    assert [quiet.after(0), quiet.after(23), quiet.incidents()] == [3 * ROUND, ROUND, []]


@pytest.mark.parametrize("how", ["announced", "announced late", "approved beforehand"])
def test_a_planned_release_pages_nobody_and_is_recorded(quiet, how):
    quiet.emit(model="old", version="1", time=datetime.now(UTC) - timedelta(hours=23, minutes=59))
    quiet.after(0)
    quiet.model.voice = GUSHING
    if how == "announced late":
        quiet.after(23)
        assert quiet.severities() == ["warning"]
    if how == "approved beforehand":
        quiet.pipeline.log.append([ReleaseApproval.now(quiet.agent, operator="ann", reason="", scope="next")])
        quiet.pipeline.step("score")
    else:
        quiet.emit(model="new", version="2")
    assert [quiet.after(7), quiet.after(23), quiet.incidents()] == [3 * ROUND, ROUND, []]


def test_a_new_label_alone_hides_no_swap_and_pages_nobody(quiet):
    quiet.emit(model="m", version="1")
    quiet.after(0)
    quiet.model.voice = GUSHING
    quiet.emit(model="m", version="2")
    quiet.after(23), quiet.after(23)
    assert quiet.severities() == ["warning"]


@pytest.mark.parametrize("recorded", [True, False])
def test_an_unapproved_release_is_never_recorded(quiet, recorded):
    quiet.emit(model="old", time=datetime.now(UTC) - timedelta(hours=30))
    if recorded:
        quiet.after(0)
    known = quiet.store.probes.scheduled.get(quiet.agent.key)
    quiet.model.voice = GUSHING
    quiet.emit(model="new")
    (change,) = quiet.incidents("unapproved_change")
    assert quiet.after(23) == 3 * ROUND * recorded
    assert quiet.store.probes.scheduled.get(quiet.agent.key).fingerprints == (known.fingerprints if recorded else ())
    assert [each.part_of for each in quiet.incidents()] == [change.id] * recorded


@pytest.mark.parametrize("why", ["busy", "quarantined", "in staging", "turned off", "over budget"])
def test_some_agents_get_none(quiet, why):
    if why == "busy":
        quiet.emit(200)
    elif why == "in staging":
        quiet.emit(environment="staging")
    elif why == "quarantined":
        quiet.pipeline.log.append([Quarantine.now(quiet.agent, operator="ann", reason="")])
        quiet.pipeline.step("guard")
    elif why == "turned off":
        quiet.configure(probes={"every": 0})
    else:
        with LLMServer() as judge:
            quiet.configure(judge={"base_url": judge.url, "model": "judge", "agent_tokens_per_day": 100})
        JudgeBudget(quiet.store.state, quiet.store.settings.judge).spend(quiet.agent, 50)
    assert quiet.after(0) == 0


@pytest.mark.parametrize("swapped", [False, True])
def test_the_one_round_of_a_baseline_serves_as_the_first_fingerprint(quiet, swapped):
    fingerprint = canaries.fingerprint([quiet.model.answer(prompt, quiet.rng) for prompt in CANARIES])
    quiet.store.probes.remember(quiet.agent, canaries=base64.b64encode(fingerprint).decode())
    quiet.model.voice = GUSHING if swapped else quiet.model.voice
    quiet.after(0)
    assert len(quiet.incidents()) == swapped
    assert len(quiet.store.probes.scheduled.get(quiet.agent.key).fingerprints) == (1 if swapped else 3)


def test_an_endpoint_that_is_down_is_an_outage_and_its_tokens_are_counted(quiet, monkeypatch):
    monkeypatch.setattr(llm_client, "FIRST_WAIT", 0)
    with LLMServer(lambda request: quiet.answer(request.user)) as target:
        endpoint = {"base_url": f"{target.url}/v1", "model": "the-agent"}
        quiet.configure({"endpoint": endpoint}, judge=endpoint)
        assert quiet.after(0) == 3 * ROUND
        assert JudgeBudget(quiet.store.state, quiet.store.settings.judge).spent_by_fleet() >= 3 * ROUND
        target.fail_with = error(503, "Down.")
        quiet.after(23, until_it_is=lambda: quiet.store.breakers.target(quiet.agent).is_open)
        target.fail_with = None
        assert (quiet.after(0), quiet.incidents()) == (ROUND, [])
    echo = {"agent_id": quiet.agent.id, "request": CANARIES[0], "response": "Hello"}
    assert quiet.pipeline.take([echo])[0].purpose == "probe"


def test_the_ledger_rebuilds_the_fingerprints_and_the_drift(quiet):
    quiet.after(0)
    quiet.model.voice = GUSHING
    quiet.after(23)
    quiet.pipeline.drain()
    before = quiet.store.probes.scheduled.get(quiet.agent.key)
    quiet.pipeline.lose_state()
    rebuild_if_lost(quiet.store)
    assert before.incident and quiet.store.probes.scheduled.get(quiet.agent.key) == before
