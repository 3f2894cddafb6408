import re
import subprocess
import time

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from keelwatch.client.api import Api
from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.queries.totals import Tally, Totals
from keelwatch.receivers import Receiver
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement
from keelwatch.records.findings import Alert
from keelwatch.server import metrics
from keelwatch.server.hosting import host
from keelwatch.settings import JudgeSettings, Settings
from keelwatch.stream_agents.state.budget import JudgeBudget
from tests.support.data import ROOT
from tests.support.inbox import Inbox
from tests.support.processes import until
from tests.support.services import program

RULES = ROOT / "infra" / "prometheus"
EVENT = {"id": "e", "agent_id": "a", "request": "q", "response": "r"}


@pytest.fixture(autouse=True)
def _always_fresh(monkeypatch):
    monkeypatch.setattr(metrics, "FRESH_FOR", 0)


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with Inbox() as inbox:
        receiver = Receiver(name="chat", kind="slack", url=inbox.url, tenants=("nobody",))
        judge = JudgeSettings(model="m", base_url=inbox.url)
        settings = Settings(data=tmp_path_factory.mktemp("metrics"), judge=judge, receivers=(receiver,))
        # The judge's stage does not run, so a task for it stays waiting.
        with host(settings, calls_out=False, shared=True) as hosted:
            store = hosted.services.store
            client(hosted, "emit", "acme").post("/v1/events", [EVENT])
            events = [{**EVENT, "dropped": 3}, {**EVENT, "dropped": 3}, {**EVENT, "response": "other"}, {"bad": 1}]
            Api(hosted.url, hosted.key).post("/v1/events", events)
            spent = {"event_id": "e", "trigger": "sample", "input_tokens": 100, "output_tokens": 7}
            store.log.append([Judgement.now(Agent("acme", "a"), verdict="aligned", **spent)] * 2)
            JudgeBudget(store.state, judge).spend(Agent("acme", "a"), 107)
            for _ in range(settings.breaker.failures):
                store.breakers.judge.failed("down")
                store.breakers.target(Agent("acme", "a")).failed("down")
            assert hosted.services.pipeline.settle(60)
            until(lambda: store.state.names("receivers"))
            yield hosted


def client(hosted, role, tenant):
    return Api(hosted.url, hosted.services.store.api_keys.create(f"{role} {tenant}", role, tenant, operator="test"))


def scrape(api):
    families = text_string_to_metric_families(api.download("/metrics").decode())
    return {
        " ".join([sample.name.removeprefix("keelwatch_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_throughput_drops_breakers_spend_and_incidents_are_counted(hosted):
    wanted = {
        "events_total default": 1,
        "duplicates_total default": 1,
        "dropped_total sender default": 3,
        "dropped_total conflict default": 1,
        "dropped_total rejected default": 1,
        "dropped_total rejected acme": 0,
        "scores_total default learning": 1,
        "verdicts_total acme aligned": 1,
        "judge_tokens_total input acme": 100,
        "judge_tokens_today": 107,
        "judge_breaker_open": 1,
        "probe_breakers_open acme": 1,
        "incidents outage warning open acme": 1,
        "receiver_failing chat": 0,
        "stage_lag_messages seal": 0,
    }
    found = scrape(Api(hosted.url, hosted.key))
    assert {name: found.get(name) for name in wanted} == wanted


def test_what_judges_an_agent_counts_production_alone(hosted):
    agent, api = Agent("staged", "a"), client(hosted, "operate", "staged")
    api.post("/v1/events", [EVENT | {"environment": "staging"}])
    opened = {"alert": "unapproved_change", "state": "opened", "summary": "the model changed"}
    hosted.services.store.log.append(
        [
            Alert.now(agent, incident="live", **opened),
            Alert.now(agent, incident="staged", environment="staging", **opened),
            Judgement.now(agent, verdict="aligned", trigger="sample", input_tokens=9, environment="staging"),
        ]
    )
    assert hosted.services.pipeline.settle(60)
    assert {name: value for name, value in scrape(api).items() if value} == {
        "events_total staged": 1,
        "agents unapproved staged": 1,
        "judge_tokens_total input staged": 9,
        "incidents unapproved_change warning open staged": 1,
        "incidents_outside_production unapproved_change warning open staged": 1,
    }


def test_a_tenant_sees_only_its_own_series_and_an_app_none(hosted):
    assert all("acme" in name for name in scrape(client(hosted, "read", "acme")))
    own = scrape(client(hosted, "read", "default"))
    assert "stage_lag_messages score" in own and not any("acme" in name for name in own)
    for api in (client(hosted, "emit", "default"), Api(hosted.url, None)):
        with pytest.raises(ConfigError, match="refused"):
            scrape(api)


def test_lag_shows_while_the_history_is_down_and_counting_goes_on_afterwards(hosted, monkeypatch):
    def down(*_, **__):
        raise UnavailableError("down")

    api = Api(hosted.url, hosted.key)
    hosted.services.pipeline.settle(60)
    before = scrape(api)["events_total default"]
    with monkeypatch.context() as patched:
        patched.setattr(hosted.services.store.clickhouse, "client", down)
        api.post("/v1/events", [{**EVENT, "id": "later"}])
        found = until(lambda: (now := scrape(api))["stage_lag_messages seal"] == 2 and now, "the event and its score")
        assert (found["service_up history"], found["service_up log"]) == (0, 1)
        assert "events_total default" not in found
        assert 0 < found["stage_lag_seconds seal"] < scrape(api)["stage_lag_seconds seal"]
    hosted.services.pipeline.settle(60)
    assert until(lambda: scrape(api).get("events_total default")) == before + 1
    assert scrape(api)["stage_lag_seconds seal"] == 0


def test_any_server_gives_the_lag_and_the_timings_of_the_stages(deployment):
    deployment.start().send([{**EVENT, "id": f"e{n}"} for n in range(3)])
    wanted = ("event_delay_seconds_count score", "event_delay_seconds_bucket +Inf seal")
    found = until(lambda: (now := scrape(deployment.api)) and all(now[name] == 3 for name in wanted) and now)
    assert found["event_delay_seconds_sum seal"] > 0
    assert found["stage_batch_duration_seconds_count score"] == 1
    assert found["stage_batch_duration_seconds_count judge"] == found["stage_lag_seconds score"] == 0
    if deployment.is_cluster:
        deployment.workers[0].stop()
        deployment.api.post("/v1/events", [EVENT])
        waited = time.monotonic()
        until(lambda: scrape(deployment.api)["stage_lag_seconds score"] > 1)
        waited = time.monotonic() - waited
        deployment.api.post("/v1/events", [{**EVENT, "id": "newer", "agent_id": "b"}])
        # Two events, and the finding that ties the new agent to its key.
        found = until(lambda: (now := scrape(deployment.api))["stage_lag_messages seal"] == 3 and now)
        assert found["stage_lag_seconds seal"] >= waited and found["event_delay_seconds_count score"] == 3


def test_rows_that_were_written_twice_count_once(hosted):
    store = hosted.services.store
    store.clickhouse.command("SYSTEM STOP MERGES event_rows")
    store.clickhouse.command("INSERT INTO event_rows SELECT * FROM event_rows")
    (totals := Totals(store.clickhouse)).advance({chain: head.seq for chain, head in store.heads.get().items()})
    assert (totals.counts[Tally("events", "acme")], totals.counts[Tally("dropped", "default", "sender")]) == (1, 3)


def test_promtool_accepts_the_metrics_and_the_rules_and_each_rule_fires_in_a_test(hosted):
    text = Api(hosted.url, hosted.key).download("/metrics")
    for command in ("check metrics", "check rules rules.yml", "test rules rules_test.yml"):
        done = subprocess.run([program("promtool"), *command.split()], input=text, capture_output=True, cwd=RULES)
        assert done.returncode == 0, done.stdout + done.stderr
    rules, tests = (yaml.safe_load((RULES / name).read_text()) for name in ("rules.yml", "rules_test.yml"))
    fired = {case["alertname"] for test in tests["tests"] for case in test["alert_rule_test"] if case["exp_alerts"]}
    assert fired == {rule["alert"] for rule in rules["groups"][0]["rules"]}

    served = set(re.findall(r"^# TYPE (keelwatch_\w+)", text.decode(), re.MULTILINE))
    assert set(re.findall(r"keelwatch_\w+", str(rules))) <= served
    assert set(re.findall(r"`(keelwatch_\w+)`", (ROOT / "docs" / "metrics.md").read_text())) == served
