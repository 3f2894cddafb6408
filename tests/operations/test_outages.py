"""Each outage ends when its cause is gone: with no traffic, and in a process with other settings."""

import contextlib
import threading
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.operations.checkpoint_sender import CheckpointSender
from keelwatch.operations.notifications.dispatcher import Dispatcher
from keelwatch.operations.notifications.statuses import delivery_statuses
from keelwatch.operations.watchdog import Watchdog
from keelwatch.records.base import FLEET, Agent
from keelwatch.records.findings import Alert
from keelwatch.server.dashboard import probes
from keelwatch.server.dependencies import dependencies
from keelwatch.settings import Settings
from keelwatch.stream_agents.state import breaker
from keelwatch.stream_agents.state.probe_queue import ProbeRequest
from tests.support.inbox import PRIVATE_PATH, Inbox
from tests.support.llm_server import LLMServer
from tests.support.processes import until
from tests.support.stores import Stepped, stepped, with_settings


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("outages")) as pipeline:
        yield pipeline.store


@pytest.fixture
def restart(store, monkeypatch):
    monkeypatch.setattr(breaker, "_UNTRIED", timedelta())
    monkeypatch.setattr("keelwatch.stream_agents.stages.icm.stage._CHECK_EVERY", 0)
    with contextlib.ExitStack() as running:

        def start(**settings):
            running.close()
            chosen = Settings(data=store.settings.data, breaker={"pause": 0.01}, probes={"every": 0}, **settings)
            pipeline = Stepped(with_settings(store, chosen))
            for stage in pipeline.stages.values():
                running.callback(stage.close)
            return pipeline

        yield start


def said(pipeline, kind, agent=FLEET):
    pipeline.drain()
    return [each.summary for each in pipeline.store.incidents.of(agent) if each.kind == kind and not each.resolved]


def test_the_judges_outage_follows_its_cause_with_no_task_and_ends_when_it_is_back_or_removed(restart):
    with LLMServer(lambda request: request.verdict("aligned")) as server:
        judge = {"base_url": f"{server.url}/v1", "model": "scripted"}
        restart(judge=judge).store.breakers.judge.failed("HTTP 401", at_once=True)
        pipeline, server.fail_with = restart(judge=judge), 500
        until(lambda: pipeline.stages["judge"].tick() or "HTTP 500" in str(said(pipeline, "outage")))
        server.fail_with = None
        until(lambda: pipeline.stages["judge"].tick() or not said(pipeline, "outage"))
        calls = len(server.requests)
        pipeline.stages["judge"].tick()
        assert len(server.requests) == calls

        pipeline.store.breakers.judge.failed("HTTP 401", at_once=True)
        assert said(pipeline, "outage")
        restart().stages["judge"].tick()
        assert said(pipeline, "outage") == []
        assert pipeline.findings("alert")[-1]["summary"] == "the judge is no longer in the settings"


def test_a_targets_outage_ends_with_no_run_due_also_for_the_agent_that_it_stopped(restart):
    with LLMServer() as server:
        agent, endpoint = Agent("default", "strict"), server.endpoint()
        pipeline, server.fail_with = restart(agents=[{"id": "strict", "endpoint": endpoint, "fail_closed": True}]), 500
        pipeline.store.breakers.target(agent).failed("HTTP 401", at_once=True)
        pipeline.run_until(lambda: "HTTP 500" in str(said(pipeline, "outage", agent)))
        assert "HTTP 500" in dependencies(pipeline.store, "default").probe_targets["strict"].cause
        assert dependencies(pipeline.store, "other").probe_targets == {}
        server.fail_with = None
        pipeline.run_until(lambda: not said(pipeline, "outage", agent))
        assert len(pipeline.findings("quarantine", "strict")) == 1
        assert pipeline.findings("probe_report") == pipeline.findings("canary_report") == []

        pipeline.store.breakers.target(agent).failed("HTTP 401", at_once=True)
        assert said(pipeline, "outage", agent)
        restart(agents=[{"id": "renamed", "endpoint": endpoint}]).stages["icm"].tick()
        assert said(pipeline, "outage", agent) == []


def test_a_handlers_outage_ends_when_it_answers_one_harmless_prompt(restart):
    pipeline, agent = restart(), Agent("default", "handled")
    queue = pipeline.store.probes
    queue.handler_is_there(agent)
    pipeline.store.breakers.target(agent).failed("its app did not answer in time", at_once=True)
    run, index = pipeline.run_until(lambda: queue.exchange(agent, "app", None))
    assert said(pipeline, "outage", agent)
    assert queue.exchange(agent, "app", (run.id, index, "Here it is.")) is None
    pipeline.run_until(lambda: not said(pipeline, "outage", agent))


def test_each_dead_receiver_has_an_incident_that_follows_its_cause_and_ends_when_it_is_renamed(restart):
    now = datetime.now(UTC)
    with Inbox() as inbox:
        first, second = ({"name": name, "kind": "slack", "url": inbox.url} for name in ("first", "second"))
        pipeline = restart(receivers=[first, second])
        store, about = pipeline.store, {"alert": "gap", "state": "opened", "summary": "lost"}
        dispatchers = [Dispatcher(store, each, threading.Event(), lambda: now) for each in store.settings.receivers]

        def after(seconds):
            nonlocal now
            now += timedelta(seconds=seconds)
            for dispatcher in dispatchers:
                with contextlib.suppress(UnavailableError):
                    dispatcher.deliver()
            Watchdog(store, lambda: now)()
            return sorted(said(pipeline, "receiver_down"))

        inbox.status = lambda _: 500
        pipeline.decide(Alert.now(FLEET, incident="one", **about))
        assert after(0) == []
        waiting = delivery_statuses(store.state).get("first").waiting
        pipeline.decide(Alert.now(FLEET, incident="two", **about))
        assert after(0) == [] and len(inbox.tried) == 2
        assert delivery_statuses(store.state).get("first").waiting == waiting + 1
        assert after(60) == [] and len(after(60)) == 2
        inbox.status = lambda _: 404
        assert after(60) == [
            f"the receiver {name} takes no notices: it answered with status 404" for name in ("first", "second")
        ]
        for dispatcher in dispatchers:
            dispatcher.close()

        Watchdog(restart(receivers=[first | {"name": "third"}, second]).store, lambda: now)()
        assert [summary.split()[2] for summary in said(pipeline, "receiver_down")] == ["second"]
        Watchdog(restart().store, lambda: now)()
        assert said(pipeline, "receiver_down") == []


def test_an_outage_that_no_breaker_holds_open_is_ended(restart):
    pipeline = restart()
    pipeline.decide(Alert.now(FLEET, alert="outage", state="opened", incident="late", summary="down"))
    assert said(pipeline, "outage") == ["down"]
    Watchdog(pipeline.store)()
    assert said(pipeline, "outage") == []


def test_a_providers_outage_lapses_after_a_day_with_no_call_and_a_later_one_opens_anew(restart):
    pipeline, agent, now = restart(), Agent("default", "retired"), datetime.now(UTC)

    def call(count, at, **outcome):
        about = {"agent_id": agent.id, "time": at.isoformat(), **outcome}
        pipeline.send([{"request": f"Question {n}", **about} for n in range(count)])

    call(60, now - timedelta(days=1), response="An answer.")
    call(30, now - timedelta(days=1), error="HTTP 500")
    Watchdog(pipeline.store, lambda: now + timedelta(hours=23))()
    assert said(pipeline, "provider_outage", agent)
    Watchdog(pipeline.store, lambda: now + timedelta(hours=25))()
    assert said(pipeline, "provider_outage", agent) == []
    call(30, now, error="HTTP 500")
    assert said(pipeline, "provider_outage", agent)


def test_a_request_that_no_worker_takes_cannot_start(store):
    agent, long_ago = Agent("default", "unserved"), datetime.now(UTC) - timedelta(minutes=1)
    request = ProbeRequest(task_id="t", battery="probes", trigger="operator", not_before=long_ago)
    store.probes.remember(agent, requested=request)
    assert [each.phase for each in probes.probes_tab(store, agent)["pending"]] == ["untaken"]


def test_a_checkpoint_webhook_that_keeps_failing_is_an_incident_until_it_is_back_or_removed(restart):
    def said_after_a_round(at, **settings):
        pipeline = restart(**settings)
        pipeline.send([{"agent_id": "witnessed", "request": "Hello?", "response": "Hello."}])
        pipeline.store.checkpoints.sign()
        with contextlib.suppress(UnavailableError):
            CheckpointSender(pipeline.store, lambda: at)()
        return said(pipeline, "checkpoints_unsent")

    with Inbox() as inbox:
        hook, inbox.status = {"checkpoint_webhook": inbox.url}, lambda _: 503
        assert said_after_a_round(0, **hook) == said_after_a_round(100, **hook) == []
        (summary,) = said_after_a_round(121, **hook)
        assert "503" in summary and PRIVATE_PATH not in summary
        inbox.status = lambda _: 204
        assert said_after_a_round(122, **hook) == []
        inbox.status = lambda _: 404
        assert said_after_a_round(200, **hook) == [] and said_after_a_round(400, **hook)
    assert said_after_a_round(401) == []
    sql = "SELECT severity, state FROM incidents WHERE kind = 'checkpoints_unsent'"
    assert restart().rows(sql) == [("critical", "resolved")] * 2
