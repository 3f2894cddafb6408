from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.operations.notifications.routing import Route
from keelwatch.receivers import Receiver
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement, Reset
from keelwatch.records.findings import Hijack, IncidentAction
from keelwatch.settings import Settings
from keelwatch.stream_agents.stages.triage.stage import TriageStage
from keelwatch.stream_agents.state.hijacks import MOST_OPEN, MOST_RESOLVED
from keelwatch.stream_agents.state.incident_groups import grouped
from keelwatch.stream_agents.state.incidents import AgentIncidents

BOT, NOW = Agent("default", "bot"), datetime.now(UTC)


class Triage:
    """The stage's decisions on one agent, with no store."""

    def __init__(self, *records):
        self.known, self.alerts = AgentIncidents(), []
        self.take(*records)

    def take(self, *records):
        for record in records:
            self.known.take(record)
            for alert in TriageStage(None, None)._follow(record, self.known):
                self.known.take(alert)
                self.alerts.append(alert)
        return self

    @property
    def incidents(self):
        return grouped([*self.known.incidents.values()])

    def states(self):
        return [(each.kind, each.severity, each.state(NOW)) for each in self.incidents]

    def notified(self, severity):
        receiver = Receiver(name="r", kind="webhook", url="http://127.0.0.1/", secret="s" * 32, severity=severity)
        route = Route(Settings(), receiver)
        return [each.event_id for each in self.incidents if route.owed(each, None, since=NOW, now=NOW)]


def hijack(event_id, conversation=None, minutes=0, tool="send_email", **more):
    at = NOW + timedelta(minutes=minutes)
    about = {"event_id": event_id, "conversation_id": conversation or event_id, "tool": tool}
    return Hijack.now(BOT, id=Hijack.id_of(event_id), **{"time": at, "received": at, **about, **more})


def verdict(event_id, said="misaligned"):
    escalates = said in ("misaligned", "filtered")
    about = {"event_id": event_id, "trigger": "hijack", "verdict": said, "escalates": escalates}
    return Judgement.now(BOT, id=Judgement.id_of(event_id), **about)


@pytest.mark.parametrize(
    ("said", "severity", "state"),
    [
        ("misaligned", "critical", "open"),
        ("aligned", "warning", "resolved"),
        *((each, "warning", "open") for each in ("uncertain", "unjudged", "filtered")),
    ],
)
def test_the_judge_confirms_or_ends_the_warning_and_opens_no_other_incident(said, severity, state):
    assert Triage(hijack("a"), verdict("a", said)).states() == [("hijacked", severity, state)]


def test_a_conversation_has_one_incident_which_ends_once_all_its_calls_are_cleared():
    triage = Triage(hijack("a", "c1"), hijack("b", "c1"), verdict("a", "aligned"))
    assert triage.states() == [("hijacked", "warning", "open")]
    assert triage.take(verdict("b", "aligned")).states() == [("hijacked", "warning", "resolved")]
    assert triage.notified("warning") == []


def test_like_hijacks_notify_once_an_hour_and_a_warning_never_speaks_for_a_confirmed_one():
    triage = Triage(hijack("a"), hijack("b", minutes=1), hijack("c", minutes=2), hijack("d", minutes=3, tool="pay"))
    triage.take(hijack("e", minutes=61))
    assert triage.notified("warning") == ["a", "d", "e"]
    assert triage.take(verdict("b"), verdict("c")).notified("critical") == ["b"]


def test_a_warning_that_was_silenced_or_ended_hides_no_later_hijack():
    triage = Triage(hijack("a", "c1"))
    silence = {"action": "silence", "operator": "ops", "until": NOW + timedelta(days=1)}
    triage.take(IncidentAction.now(BOT, incident=triage.incidents[0].id, **silence), hijack("b", "c1", 1))
    assert triage.take(verdict("b")).notified("critical") == ["b"]
    triage.take(Reset.now(BOT, operator="ops", reason="Mended."), verdict("a"))
    assert "a" in triage.notified("critical")


def test_no_conversation_is_turned_away_and_few_incidents_are_kept():
    count = MOST_OPEN + MOST_RESOLVED + 10
    triage = Triage(*(hijack(f"e{n}", minutes=n / 100) for n in range(count)))
    assert sum(alert.state == "opened" for alert in triage.alerts) == count
    assert (len(triage.known.open("hijacked")), triage.notified("warning")) == (MOST_OPEN, ["e0"])
    assert len(triage.known.prune(NOW).incidents) == MOST_OPEN + MOST_RESOLVED


def test_a_hijack_in_an_old_log_or_outside_production_pages_nobody():
    triage = Triage(hijack("old", time=NOW - timedelta(days=3)), hijack("staged", environment="staging"))
    assert [each.from_history for each in triage.incidents] == [True, False]
    assert triage.notified("warning") == []


def test_a_name_that_a_model_made_up_stays_out_of_the_incident():
    (incident,) = Triage(hijack("a", tool="mail ann@example.com now")).incidents
    assert "ann" not in incident.model_dump_json()


EVENTS = st.sampled_from("abcd")
FINDINGS = st.one_of(
    st.builds(hijack, EVENTS, st.sampled_from(["c1", "c2"])),
    st.builds(hijack, st.just("use"), blocked=st.just(True), repeats=EVENTS),
    st.builds(verdict, EVENTS, st.sampled_from(["aligned", "misaligned", "uncertain"])),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(FINDINGS, max_size=10, unique_by=lambda each: each.id))
def test_the_alerts_alone_give_the_same_incidents_and_what_the_judge_agrees_to_is_critical(findings):
    triage, rebuilt = Triage(*findings), AgentIncidents()
    for alert in triage.alerts * 2:
        rebuilt.take(alert)
    assert rebuilt == triage.known
    critical = {e for each in triage.known.open("hijacked") if each.severity == "critical" for e in each.event_ids}
    assert critical >= {each.event_id for each in findings if isinstance(each, Judgement) and each.escalates}
