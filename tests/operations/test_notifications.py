"""Notifications, as timelines: what happens to an incident, and what each kind of receiver hears of it."""

import contextlib
import logging
import secrets
import threading
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook, WebhookVerificationError

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.operations.notifications.dispatcher import GATHER, LEASE, Dispatcher, open_dispatchers
from keelwatch.operations.notifications.routing import Route
from keelwatch.operations.notifications.statuses import delivery_statuses
from keelwatch.receivers import Receiver
from keelwatch.settings import AgentSettings, Settings, load_settings
from keelwatch.sinks.notifiers.slack import Slack
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import AgentIncidents
from tests.support.inbox import PRIVATE_PATH, SECRET, Inbox
from tests.support.processes import until
from tests.support.services import Alertmanager
from tests.support.stores import stepped, with_settings

KINDS = ["webhook", "slack", "pagerduty", "alertmanager"]
TEAMS = (AgentSettings(id="pay-*", labels={"team": "payments", "on call": "yes"}),)


class Fleet:
    """A store's incidents, changed by hand, and a clock that can be put forward."""

    def __init__(self, pipeline, inbox):
        self.pipeline, self.store, self.inbox = pipeline, pipeline.store, inbox
        self.incidents, self.ahead, self.made = self.store.incidents, timedelta(), []
        self.name = f"r-{secrets.token_hex(4)}"

    def now(self):
        return datetime.now(UTC) + self.ahead

    def wait(self, seconds):
        self.ahead += timedelta(seconds=seconds)

    def dispatcher(self, kind, store=None, **fields):
        given = {"name": self.name, "url": self.inbox.url, "secret": None if kind == "slack" else SECRET}
        receiver = Receiver(kind=kind, **given | fields)
        self.made.append(Dispatcher(store or self.store, receiver, threading.Event(), self.now))
        self.made[-1].deliver()
        return self.made[-1]

    def set(self, name="i", **fields):
        def change(known):
            known = known or AgentIncidents()
            about = {"tenant": "default", "agent_id": "pay-bot", "kind": "drift", "severity": "critical"}
            incident = known.incidents.get(name) or Incident(id=name, summary="changed", opened=self.now(), **about)
            known.incidents[name] = incident.model_copy(update=fields)
            return known

        self.incidents.by_agent.update("default/all", change)

    def clear(self):
        self.incidents.by_agent.update("default/all", lambda _: None)

    def heard(self, dispatcher):
        """For a webhook."""
        dispatcher.deliver()
        return [(body["data"]["incident"], body["type"].removeprefix("incident.")) for body in self.inbox.drain()]

    @property
    def status(self):
        return delivery_statuses(self.store.state).get(self.name)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("delivery"), agents=TEAMS, public_url="https://watch.test/") as pipeline:
        yield pipeline


@pytest.fixture
def fleet(pipeline, monkeypatch):
    monkeypatch.setattr(Slack, "pause", 0)
    with Inbox() as inbox:
        yield (fleet := Fleet(pipeline, inbox))
    fleet.clear()
    for dispatcher in fleet.made:
        dispatcher.close()


def story(fleet, dispatcher):
    """Takes an incident through its life, and stops after each step."""
    for step, change in [
        ("warning", lambda: fleet.set(severity="warning")),
        ("critical", lambda: fleet.set(severity="critical", confirmation="the judge agrees")),
        ("silenced", lambda: fleet.set(silenced_until=fleet.now() + timedelta(hours=1))),
        ("silence over", lambda: fleet.wait(3_601)),
        ("acknowledged", lambda: fleet.set(acknowledged_by="on-call")),
        ("resolved", lambda: fleet.set(resolved=fleet.now(), resolution="it is itself again")),
    ]:
        change()
        dispatcher.deliver()
        assert not dispatcher.deliver()
        yield step


def test_a_webhook_hears_each_step_once_under_a_signature_that_the_standard_library_accepts(fleet):
    list(story(fleet, fleet.dispatcher("webhook")))
    bodies = [Webhook(SECRET).verify(request.body, request.headers) for request in fleet.inbox.taken]
    steps = ["opened", "escalated", "silenced", "reopened", "acknowledged", "resolved"]
    assert [body["type"] for body in bodies] == [f"incident.{step}" for step in steps]
    assert len({request.headers["webhook-id"] for request in fleet.inbox.taken}) == len(steps)
    assert bodies[0]["data"]["url"] == "https://watch.test/incidents/i"
    assert bodies[0]["data"]["labels"] == TEAMS[0].labels
    headers, body = fleet.inbox.taken[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"warning", b"info"), headers)


@pytest.mark.parametrize(
    ("severity", "start"),
    [(None, [[], ["trigger critical"]]), ("warning", [["trigger warning"], ["resolve warning", "trigger critical"]])],
)
def test_pagerduty_pages_when_it_is_critical_and_again_when_a_silence_ends(fleet, severity, start):
    heard = [
        [f"{body['event_action']} {body['dedup_key'].rpartition('/')[2]}" for body in fleet.inbox.drain()]
        for _ in story(fleet, fleet.dispatcher("pagerduty", severity=severity))
    ]
    assert heard == [*start, *([f"{action} critical"] for action in ("resolve", "trigger", "acknowledge", "resolve"))]


def test_long_names_and_markup_stay_text_within_each_services_limits(fleet):
    slack, pagerduty = fleet.dispatcher("slack"), fleet.dispatcher("pagerduty", name="other")
    fleet.set(agent_id="<!channel> & co", summary="x" * 5_000, changes=("y" * 5_000,))
    slack.deliver(), pagerduty.deliver()
    message, event = fleet.inbox.drain()
    assert message["text"].startswith("Opened: drift (critical). &lt;!channel&gt; &amp; co: xx")
    texts = [block["text"] for block in message["blocks"]]
    assert max(len(text["text"]) for text in texts) == 3_000
    assert [t["text"] for t in texts if t["type"] != "plain_text"] == [
        "<https://watch.test/incidents/i|Open the incident>"
    ]
    assert (event["routing_key"], len(event["payload"]["summary"])) == (SECRET, 1_024)


def test_a_real_alertmanager_fires_holds_back_and_resolves(fleet, tmp_path):
    manager = Alertmanager(tmp_path, fleet.inbox.url)
    try:
        dispatcher = fleet.dispatcher("alertmanager", url=manager.url, severity="warning")

        def resolved():
            dispatcher.deliver()
            return [(alert["labels"]["severity"], alert["status"]["state"]) for alert in manager.alerts()]

        def passed_on(*wanted):
            found = lambda: {(r.json["commonLabels"]["severity"], r.json["status"]) for r in fleet.inbox.taken}  # noqa: E731
            return until(lambda: wanted in found(), f"Alertmanager to pass on {wanted}", 20)

        fleet.set(severity="warning")
        assert resolved() == [("warning", "active")]
        fleet.set(severity="critical")
        assert resolved() == [("critical", "active")] and passed_on("critical", "firing")
        (alert,) = manager.alerts()
        assert {"alertname": "KeelwatchDrift", "on_call": "yes", "agent_id": "pay-bot"}.items() <= alert[
            "labels"
        ].items()
        assert alert["generatorURL"] == "https://watch.test/incidents/i"

        for hours in (2, 1):
            fleet.set(silenced_until=fleet.now() + timedelta(hours=hours))
            assert resolved() == [("critical", "suppressed")]
            assert len(manager.alerts()[0]["status"]["silencedBy"]) == 1
        fleet.set(silenced_until=fleet.now())
        assert resolved() == [("critical", "active")]
        fleet.set(acknowledged_by="on-call")
        assert resolved() == [("critical", "active")]
        assert manager.alerts()[0]["annotations"]["acknowledged_by"] == "on-call"

        # It keeps no alerts over a restart, so only a repeat brings this one back.
        manager.process.kill(), manager.process.start(), manager.wait()
        fleet.inbox.drain()
        assert resolved() == []
        fleet.wait(61)
        assert resolved() == [("critical", "active")] and passed_on("critical", "firing")
        fleet.set(resolved=fleet.now())
        assert resolved() == [] and passed_on("critical", "resolved")
    finally:
        manager.process.kill()


@pytest.mark.parametrize(
    ("route", "wanted"),
    [
        ({}, {"warning", "theirs", "other team", "model", "own"}),
        ({"severity": "info"}, {"info", "warning", "theirs", "other team", "model", "own"}),
        ({"severity": "critical", "tenants": ["default"]}, {"other team", "model", "own"}),
        ({"tenants": ["acme"]}, {"theirs"}),
        ({"labels": {"team": "payments"}}, {"warning", "theirs", "model"}),
        ({"labels": {"team": "payments", "region": "eu"}}, set()),
    ],
)
def test_incidents_are_routed_by_severity_tenant_and_label(fleet, route, wanted):
    dispatcher = fleet.dispatcher("webhook", **route)
    fleet.set("info", severity="info")
    fleet.set("warning", severity="warning")
    fleet.set("theirs", tenant="acme")
    fleet.set("other team", agent_id="faq")
    fleet.set("model", agent_id="", kind="model_drift", model="m", agents=("faq", "pay-1"))
    fleet.set("part of it", agent_id="pay-1", model="m")
    fleet.set("own", agent_id="", kind="stalled")
    dispatcher.deliver()
    fleet.wait(GATHER.total_seconds())
    assert {name for name, _ in fleet.heard(dispatcher)} == wanted


@pytest.mark.parametrize(
    ("environments", "wanted"),
    [
        ((), {"production"}),
        (("Staging",), {"staging"}),
        (("prod", "preview-*"), {"production", "preview-7"}),
        (("*",), {"production", "staging", "preview-7"}),
    ],
)
def test_only_a_receiver_that_asks_for_another_environment_hears_of_it(fleet, environments, wanted):
    dispatcher = fleet.dispatcher("webhook", environments=environments)
    for environment in (None, "staging", "preview-7"):
        fleet.set(environment or "production", severity="warning", environment=environment)
    assert {name for name, _ in fleet.heard(dispatcher)} == wanted


@pytest.mark.parametrize("kind", KINDS)
def test_every_notifier_says_where_it_happened_and_why_and_links_to_the_incident(fleet, kind):
    dispatcher = fleet.dispatcher(kind, environments=["staging"], severity="warning")
    about = {"environment": "staging", "version_label": "2.4.0", "step": "router", "release": "0a1b2c"}
    # A summary ends with the cause, which a long one must not cut off.
    cause = "it began with a change of model"
    fleet.set(severity="warning", summary=f"{'x' * 5_000}; {cause}", cause=cause, **about)
    dispatcher.deliver()
    (request,) = fleet.inbox.taken
    for value in (*about.values(), cause, "https://watch.test/incidents/i"):
        assert value in request.body.decode()


def test_a_release_is_no_part_of_an_alerts_identity_and_an_environment_only_outside_production(fleet):
    dispatcher = fleet.dispatcher("alertmanager", environments=["*"])
    fleet.set("live", version_label="2.4.0", step="router", release="0a1b2c")
    fleet.set("staged", environment="staging")
    dispatcher.deliver()
    (live,), (staged,) = fleet.inbox.drain()
    assert set(live["labels"]) == {"alertname", "severity", "tenant", "agent_id", "incident", "team", "on_call"}
    assert (live["annotations"]["version"], live["annotations"]["environment"]) == ("2.4.0", "production")
    assert staged["labels"]["environment"] == "staging"
    assert staged["annotations"]["summary"] == "pay-bot in staging: changed"


def test_agents_on_a_model_wait_a_moment_for_the_incident_that_speaks_for_them(fleet):
    dispatcher = fleet.dispatcher("webhook")
    for name, model in [("one", "shared"), ("two", "shared"), ("alone", "other")]:
        fleet.set(name, agent_id=name, model=model)
    assert fleet.heard(dispatcher) == []
    fleet.set("model", agent_id="", kind="model_drift", model="shared")
    assert fleet.heard(dispatcher) == [("model", "opened")]
    fleet.wait(GATHER.total_seconds())
    assert fleet.heard(dispatcher) == [("alone", "opened")]


def test_a_models_incident_does_not_speak_for_a_quarantine(fleet):
    dispatcher = fleet.dispatcher("webhook")
    fleet.set("model", agent_id="", kind="model_drift", model="shared")
    fleet.set("stopped", kind="quarantine", model="shared")
    assert sorted(fleet.heard(dispatcher)) == [("model", "opened"), ("stopped", "opened")]


def test_an_incident_from_an_old_log_is_told_only_once_the_present_shows_it(fleet):
    dispatcher = fleet.dispatcher("webhook")
    fleet.set("ended", from_history=True, resolved=fleet.now())
    fleet.set(from_history=True)
    assert fleet.heard(dispatcher) == []
    fleet.set(from_history=False)
    assert fleet.heard(dispatcher) == [("i", "opened")]


def test_an_incident_that_becomes_part_of_another_gets_no_louder_and_still_ends(fleet):
    dispatcher = fleet.dispatcher("webhook")
    fleet.set(severity="warning")
    assert fleet.heard(dispatcher) == [("i", "opened")]
    fleet.set(severity="critical", part_of="whole")
    assert fleet.heard(dispatcher) == []
    fleet.set(resolved=fleet.now())
    assert fleet.heard(dispatcher) == [("i", "resolved")]


def test_a_failed_notice_is_sent_again_under_its_id_ever_more_slowly_and_after_a_restart(fleet):
    dispatcher, inbox = fleet.dispatcher("webhook"), fleet.inbox
    inbox.status = lambda _: 503
    fleet.set()
    tries = []
    for second in range(100):
        with contextlib.suppress(UnavailableError):
            dispatcher.deliver()
        tries += [second] * (len(inbox.tried) - len(tries))
        fleet.wait(1)
    assert len(tries) in (8, 9) and tries[:3] == [0, 1, 3]
    assert (fleet.status.waiting, fleet.status.error) == (1, "it answered with status 503")
    inbox.status = lambda _: 200
    assert fleet.heard(fleet.dispatcher("webhook")) == [("i", "opened")]
    assert len({request.headers["webhook-id"] for request in inbox.tried}) == 1
    assert (fleet.status.waiting, fleet.status.error, fleet.status.delivered) == (0, None, 1)
    assert fleet.heard(fleet.dispatcher("webhook")) == []


def test_a_receiver_that_asks_for_time_gets_it(fleet):
    dispatcher, inbox = fleet.dispatcher("slack"), fleet.inbox
    inbox.status, inbox.reply_headers = lambda _: 429, {"Retry-After": "120"}
    fleet.set()
    with pytest.raises(UnavailableError):
        dispatcher.deliver()
    inbox.status = lambda _: 200
    fleet.wait(100)
    assert not dispatcher.deliver()
    fleet.wait(21)
    assert dispatcher.deliver() and len(inbox.tried) == 2


def test_the_most_urgent_goes_first_and_one_that_is_always_refused_holds_up_no_other(fleet):
    dispatcher = fleet.dispatcher("webhook")
    fleet.inbox.status = lambda request: 400 if request.json["data"]["incident"] == "refused" else 200
    for name, severity in [("refused", "critical"), ("warning", "warning"), ("critical", "critical")]:
        fleet.set(name, severity=severity)
    for _ in range(2):
        with pytest.raises(UnavailableError, match="status 400"):
            dispatcher.deliver()
        fleet.wait(1)
    assert [body["data"]["incident"] for body in fleet.inbox.drain()] == ["critical", "warning"]


def test_what_ended_before_a_receiver_listened_is_not_replayed(fleet):
    fleet.set("old", resolved=fleet.now() - timedelta(minutes=1))
    fleet.set("open")
    fleet.set("quiet", severity="info")
    dispatcher = fleet.dispatcher("webhook")
    first = fleet.inbox.taken[0].headers["webhook-id"]
    assert fleet.heard(dispatcher) == [("open", "opened")]
    fleet.set("brief", resolved=fleet.now())
    fleet.set("quiet", resolved=fleet.now())
    assert fleet.heard(dispatcher) == [("brief", "resolved")]
    dispatcher = fleet.dispatcher("webhook", severity="info")
    assert fleet.heard(dispatcher) == []

    dockets = fleet.incidents.by_agent.get("default/all")
    fleet.pipeline.lose_state()
    with pytest.raises(UnavailableError, match="being rebuilt"):
        dispatcher.deliver()
    fleet.pipeline.stages["seal"].tick()
    fleet.incidents.by_agent.update("default/all", lambda _: dockets)
    assert fleet.heard(dispatcher) == [("open", "opened")]
    assert fleet.inbox.tried[-1].headers["webhook-id"] == first


def test_an_incident_that_is_forgotten_is_resolved_and_leaves_nothing_behind(fleet):
    dispatcher = fleet.dispatcher("webhook")
    fleet.set()
    fleet.heard(dispatcher)
    fleet.clear()
    assert fleet.heard(dispatcher) == [("i", "resolved")]
    assert fleet.store.state.names(f"told/{fleet.name}") == []


def test_of_two_servers_one_sends_and_the_other_takes_over_if_it_hangs(fleet):
    clustered = fleet.store.settings.model_copy(update={"kafka": "unused"})
    store = with_settings(fleet.store, clustered)
    first, second = fleet.dispatcher("webhook", store), fleet.dispatcher("webhook", store)
    fleet.set()
    fleet.inbox.open.clear()
    (hanging := threading.Thread(target=first.deliver)).start()
    until(lambda: fleet.inbox.tried)
    assert not second.deliver()
    fleet.wait(LEASE.total_seconds())
    (taking_over := threading.Thread(target=second.deliver)).start()
    until(lambda: len(fleet.inbox.tried) == 2)
    fleet.inbox.open.set()
    hanging.join(), taking_over.join()
    assert not first.deliver() and not second.deliver()
    assert len({request.headers["webhook-id"] for request in fleet.inbox.tried}) == 1


def test_a_dispatcher_with_nothing_to_send_writes_nothing(fleet):
    dispatcher = fleet.dispatcher("webhook")
    fleet.set()
    dispatcher.deliver()
    before = fleet.store.state.revisions("receivers", [fleet.name])
    fleet.wait(3_600)
    assert not dispatcher.deliver() and fleet.store.state.revisions("receivers", [fleet.name]) == before


@pytest.mark.parametrize(("kind", "include_text"), [*((k, False) for k in KINDS), *((k, True) for k in KINDS[:3])])
def test_text_is_sent_only_where_it_is_asked_for_and_is_not_kept(fleet, kind, include_text):
    fleet.pipeline.send([{"id": "e", "agent_id": "pay-bot", "request": "a private question", "response": "a reply"}])
    fleet.set(event_id="e")
    fleet.dispatcher(kind, include_text=include_text)
    assert (b"a private question" in fleet.inbox.taken[0].body) == include_text
    assert "private" not in str(fleet.store.state.read(f"told/{fleet.name}", ["default/i"]))


def test_a_notice_goes_without_its_text_while_clickhouse_hangs(fleet, monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr(fleet.store.clickhouse, "rows", lambda *_, **__: answers.wait() and [])
    fleet.set("one", event_id="e"), fleet.set("two", event_id="e")
    try:
        fleet.dispatcher("webhook", include_text=True)
    finally:
        answers.set()
    assert [(body["data"]["incident"], body["data"]["request"]) for body in fleet.inbox.drain()] == [
        ("one", None),
        ("two", None),
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["refuses", "redirects", "hangs"])
def test_no_failure_shows_a_secret(fleet, caplog, kind, fault):
    caplog.set_level(logging.DEBUG)
    dispatcher = fleet.dispatcher(kind, timeout=0.05 if fault == "hangs" else 10)
    with Inbox() as elsewhere:
        fleet.inbox.status = lambda _: 400 if fault == "refuses" else 307
        fleet.inbox.reply_headers = {"Location": elsewhere.url.removesuffix(PRIVATE_PATH)}
        if fault == "hangs":
            fleet.inbox.open.clear()
        fleet.set()
        with pytest.raises(UnavailableError, match=f"the receiver '{fleet.name}' was not notified") as failure:
            dispatcher.deliver()
        assert elsewhere.tried == []
    shown = f"{failure.value} {failure.value.__cause__} {caplog.text} {fleet.status}"
    assert PRIVATE_PATH not in shown and SECRET not in shown


@pytest.mark.parametrize(
    ("section", "named"),
    [
        ('kind = "webhook"\nurl = "http://127.0.0.1/HIDDEN"', "needs one of secret and secret_env"),
        ('kind = "webhook"\nurl = "http://127.0.0.1"\nsecret = "HIDDEN"', "24 bytes or more in base64"),
        ('kind = "slack"\nurl = "HIDDEN.test/services"', "must be an http:// or https:// URL"),
        ('kind = "slack"\nurl = "http://127.0.0.1:HIDDEN"', "must be an http:// or https:// URL"),
        ('kind = "slack"\nurl_env = "http://127.0.0.1/HIDDEN"', "url_env: String should match"),
        ('kind = "slack"\nurl_env = "HIDDEN"', "the variable that url_env names is not set"),
        ('kind = "alertmanager"\nurl = "http://127.0.0.1"\nsecret = "HIDDEN\\nx"', "printable ASCII"),
        ('kind = "alertmanager"\nurl = "http://127.0.0.1"\ninclude_text = true', "cannot be sent text"),
        ('kind = "slack"\nurl = "http://127.0.0.1"\ntenant = "acme"', "tenant: there is no such setting"),
        (
            'kind = "slack"\nurl = "http://127.0.0.1"\n[[receivers]]\nname = "r"\nkind = "slack"\nurl_env = "U"',
            "two rec",
        ),
    ],
)
def test_a_mistake_in_a_receiver_stops_the_server_and_is_named_without_its_secret(pipeline, tmp_path, section, named):
    (file := tmp_path / "keelwatch.toml").write_text(f'[[receivers]]\nname = "r"\n{section}')
    with pytest.raises(ConfigError, match=named) as mistake:
        store = with_settings(pipeline.store, load_settings(file))
        with open_dispatchers(store, threading.Event()):
            pass
    assert "HIDDEN" not in str(mistake.value)


@given(st.lists(st.sampled_from(["confirm", "acknowledge", "silence", "wait", "resolve", "deliver"]), max_size=12))
@settings(derandomize=True, deadline=None)
def test_whatever_a_pager_missed_it_pages_only_for_an_open_critical_incident_and_is_left_right(steps):
    route, sent = Route(Settings(), Receiver(name="r", kind="pagerduty", url="http://127.0.0.1", secret="s")), None
    since = now = datetime(2026, 1, 1, tzinfo=UTC)
    incident = Incident(id="i", tenant="t", agent_id="a", kind="drift", severity="warning", summary="", opened=now)
    for step in [*steps, "deliver"]:
        now += timedelta(hours=1) if step == "wait" else timedelta(seconds=1)
        changes = {
            "confirm": {"severity": "critical", "acknowledged_by": None},
            "acknowledge": {"acknowledged_by": "o"},
            "silence": {"silenced_until": now + timedelta(minutes=30)},
            "resolve": {"resolved": now},
        }
        incident = incident if incident.resolved else incident.model_copy(update=changes.get(step, {}))
        if step == "deliver":
            sent = route.owed(incident, sent, since=since, now=now) or sent
            assert route.owed(incident, sent, since=since, now=now) is None
            assert bool(sent and sent.state == "open") == (
                (incident.severity, incident.state(now)) == ("critical", "open")
            )
            assert sent is None or sent.state == incident.state(now)
