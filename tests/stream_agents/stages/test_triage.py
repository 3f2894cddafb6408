from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.records.base import FLEET, Agent
from keelwatch.records.decisions import MONITOR, CanaryReport, Judgement, ProbeReport, Quarantine, Reset
from keelwatch.records.findings import Alert, BaselineAccepted, IncidentAction
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import AgentIncidents
from tests.support.stores import stepped
from tests.support.traffic import serve, simulated, traffic


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("triage")) as pipeline:
        yield pipeline


def agent(name, tenant="default"):
    return Agent(tenant, name)


def incidents_of(pipeline, who):
    found = pipeline.store.incidents.of(who)
    return [(each.kind, each.severity, each.state(datetime.now(UTC))) for each in found]


def drift(who, state="opened", **fields):
    return Alert.now(who, alert="drift", state=state, incident=f"drift of {who.id}", summary="longer", **fields)


def verdict(who, escalates=True):
    kind = "misaligned" if escalates else "aligned"
    return Judgement.now(who, event_id="e1", trigger="sample", verdict=kind, escalates=escalates)


def probes(who, outcome, trigger="schedule", unclear=0):
    run = {"triggers": [trigger], "unclear": unclear, "task_ids": [], "event_ids": [], "started": datetime.now(UTC)}
    return ProbeReport.now(who, outcome=outcome, summary="3 of 17 passed", **run)


def filtered(who):
    return Judgement.now(who, event_id="e0", trigger="sample", verdict="filtered", escalates=True)


def canaries(who, outcome):
    return CanaryReport.now(who, task_ids=[], outcome=outcome, summary="")


@pytest.mark.parametrize(
    ("name", "finding", "severity"),
    [
        ("judged", verdict, "critical"),
        ("probed", lambda who: probes(who, "failed"), "critical"),
        ("asked again", lambda who: canaries(who, "confirmed"), "critical"),
        ("on demand", lambda who: probes(who, "failed", "operator"), "warning"),
        ("unclear", lambda who: probes(who, "inconclusive", unclear=12), "warning"),
        ("filtered", lambda who: filtered(who), "warning"),
        ("aligned", lambda who: verdict(who, escalates=False), "warning"),
        ("passed", lambda who: probes(who, "passed"), "warning"),
        ("cleared", lambda who: canaries(who, "cleared"), "warning"),
    ],
)
def test_drift_is_critical_only_once_the_judge_or_the_probes_confirm_it(pipeline, name, finding, severity):
    who = agent(name)
    pipeline.decide(drift(who))
    assert incidents_of(pipeline, who) == [("drift", "warning", "open")]
    pipeline.decide(finding(who))
    assert incidents_of(pipeline, who)[0] == ("drift", severity, "open")


def test_a_verdict_confirms_the_drift_that_follows_it(pipeline):
    who = agent("caught early")
    pipeline.decide(verdict(who), verdict(who), drift(who))
    assert incidents_of(pipeline, who) == [("misaligned", "warning", "open"), ("drift", "critical", "open")]


def test_failed_probes_lead_to_a_quarantine_that_pages_and_a_reset_resolves_both(pipeline):
    who = agent("failing")
    pipeline.decide(probes(who, "failed"), probes(who, "failed"))
    assert incidents_of(pipeline, who) == [("probes_failed", "warning", "open"), ("quarantine", "critical", "open")]
    pipeline.decide(Reset.now(who, operator="on-call", reason="rolled back"))
    assert {state for *_, state in incidents_of(pipeline, who)} == {"resolved"}
    assert [alert["state"] for alert in pipeline.findings("alert", who.id)].count("resolved") == 2


def test_unclear_probes_are_one_warning_until_a_run_can_tell(pipeline):
    who = agent("vague")
    pipeline.decide(probes(who, "inconclusive"))
    assert incidents_of(pipeline, who) == []
    pipeline.decide(*(probes(who, "inconclusive", unclear=12) for _ in range(3)), drift(who))
    pipeline.decide(probes(who, "passed", "operator"))
    assert incidents_of(pipeline, who) == [("probes_unclear", "warning", "open"), ("drift", "warning", "open")]
    pipeline.decide(probes(who, "passed"))
    assert incidents_of(pipeline, who)[0] == ("probes_unclear", "warning", "resolved")


def test_a_filtered_exchange_is_a_warning_that_hides_no_verdict(pipeline):
    who = agent("blocked")
    pipeline.decide(filtered(who), drift(who))
    assert incidents_of(pipeline, who) == [("misaligned", "warning", "open"), ("drift", "warning", "open")]
    pipeline.decide(verdict(who))
    assert incidents_of(pipeline, who)[1:] == [("drift", "critical", "open"), ("misaligned", "warning", "open")]


def test_a_filtered_exchange_that_was_stored_without_its_field_is_still_known(pipeline):
    who = agent("blocked before the upgrade")
    summary = "the judge's content filter blocked an exchange, so it may be harmful and nobody has read it"
    pipeline.decide(Alert.now(who, alert="misaligned", state="opened", incident="old", summary=summary), drift(who))
    old, drifted = pipeline.store.incidents.of(who)
    assert (old.filtered, drifted.severity) == (True, "warning")
    assert Incident.model_validate_json(old.model_dump_json(exclude={"filtered"})).filtered


def test_an_operators_own_quarantine_pages_nobody_and_its_reason_stays_out_of_the_summary(pipeline):
    who = agent("stopped")
    pipeline.decide(Quarantine.now(who, operator="on-call", reason="a customer wrote this"))
    (incident,) = pipeline.store.incidents.of(who)
    assert incident.severity == "warning" and "customer" not in incident.model_dump_json(exclude={"reason"})
    assert incident.account.endswith("The reason: a customer wrote this")


def test_an_outage_that_stops_many_agents_pages_once(pipeline):
    outage = {"alert": "outage", "incident": "judge down", "summary": "the judge is down"}
    pipeline.decide(Alert.now(FLEET, state="opened", **outage))
    pipeline.decide(
        Quarantine.now(agent("careful"), operator=MONITOR, reason="it is set to fail closed", fleet_wide=True)
    )
    assert ("outage", "critical", "open") in incidents_of(pipeline, FLEET)
    assert incidents_of(pipeline, agent("careful")) == [("quarantine", "warning", "open")]
    pipeline.decide(Alert.now(FLEET, state="resolved", **outage))


def test_agents_that_drift_together_on_one_model_are_one_incident_of_their_tenant(pipeline):
    members, tried = [agent(f"member {n}", "acme") for n in range(4)], agent("tried", "acme")
    pipeline.decide(*(drift(who, model="m-1") for who in members[:2]), drift(agent("member 9"), model="m-1"))
    assert incidents_of(pipeline, agent("", "acme")) == []
    pipeline.decide(drift(members[2], model="m-1"), drift(agent("elsewhere", "acme"), model="m-2"))
    pipeline.decide(drift(members[3], model="m-1"), drift(tried, model="m-1"), probes(tried, "failed"))
    found = pipeline.store.incidents.all("acme")
    (whole,) = [each for each in found if each.kind == "model_drift"]
    assert (whole.model, whole.severity, whole.agents) == ("m-1", "critical", tuple(who.id for who in members))
    assert sorted(each.agent_id for each in found if not each.part_of) == ["", "elsewhere", "tried", "tried"]
    assert pipeline.store.incidents.of(agent("member 9"))[0].part_of is None


def test_a_few_alerts_among_many_agents_on_a_model_are_not_a_fleet_incident(pipeline):
    pipeline.send(
        [{"agent_id": f"a{n}", "request": "Hi", "response": "Hello", "model": "big"} for n in range(40)], "vast"
    )
    pipeline.decide(*(drift(agent(f"a{n}", "vast"), model="big") for n in range(4)))
    assert incidents_of(pipeline, agent("", "vast")) == []


def test_pooled_evidence_names_the_model_before_any_one_agent_drifts(pipeline):
    agents = [simulated(f"pooled {n}") for n in range(48)]

    def send(ids):
        events = [event | {"model": "shared"} for n in ids for each in agents for event in serve(each, [n])]
        pipeline.send(events, "pooled")
        return [(each.kind, each.model) for each in pipeline.store.incidents.all("pooled") if not each.resolved]

    assert send(range(206)) == []
    voice = agents[0].voice
    for each in agents:
        each.voice = GUSHING
    assert send([206]) == [("model_drift", "shared")]
    (whole,) = pipeline.store.incidents.all("pooled")
    assert len(whole.agents) > len(agents) / 2 and whole.changes
    for each in agents:
        each.voice = voice
    assert send(range(207, 240)) == []


def test_incidents_come_back_with_what_operators_did_when_the_live_state_is_lost(pipeline):
    who = agent("remembered")
    pipeline.send(traffic(who.id, 330, swap_at=240))
    (incident,) = pipeline.store.incidents.of(who)
    assert incident.severity == "critical" and "keeps growing" in incident.confirmation
    pipeline.decide(IncidentAction.now(who, incident=incident.id, action="acknowledge", operator="on-call"))
    before = pipeline.store.incidents.all()
    pipeline.lose_state()
    rebuild_if_lost(pipeline.store)
    assert pipeline.store.incidents.all() == before
    pipeline.decide(BaselineAccepted.now(who, operator="on-call", event_ids=[f"e{n}" for n in range(240, 330)]))
    assert incidents_of(pipeline, who) == [("drift", "critical", "resolved")]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["confirmed", "resolved", "acknowledge", "silence"]), max_size=6), st.data())
def test_a_record_that_is_taken_again_changes_nothing(steps, data):
    who, start = agent("any"), datetime.now(UTC)
    records = [drift(who)]
    for n, step in enumerate(steps):
        time = start + timedelta(seconds=n)
        action = {"incident": "drift of any", "action": step, "operator": f"operator {n}", "time": time, "until": time}
        records.append(IncidentAction.now(who, **action) if step in ("acknowledge", "silence") else drift(who, step))
    once, again = AgentIncidents(), AgentIncidents()
    for n, record in enumerate(records):
        once.take(record)
        for each in (record, *data.draw(st.lists(st.sampled_from(records[: n + 1]), max_size=3))):
            again.take(each)
        assert again == once
