import hashlib
import itertools
from datetime import UTC, datetime, timedelta

from keelwatch.provenance.chain import Entry
from keelwatch.queries.listings import Listings
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.records.findings import Alert
from keelwatch.sinks.clickhouse.rules import RULES
from keelwatch.sinks.clickhouse.schema import changed_view
from keelwatch.sinks.tables import COLUMNS, row_of
from tests.support.stores import stepped
from tests.support.traffic import traffic


def test_the_rules_are_those_that_existing_stores_have_in_their_views():
    digest = hashlib.sha256(repr(RULES).encode()).hexdigest()[:12]
    assert digest == "7e102a38f1cc", "a rule changed: add a migration that makes its view again"


def test_the_view_and_the_dashboard_give_an_event_the_same_effective_tier(tmp_path):
    cases = list(itertools.product((None, False, True), ((), ("passed",), ("inconclusive", "failed"))))
    bot, events = Agent("default", "bot"), traffic("bot", len(cases))
    with stepped(tmp_path) as pipeline:
        pipeline.send(events)
        findings = []
        for event, (escalates, outcomes) in zip(events, cases, strict=True):
            if escalates is not None:
                verdict = {"trigger": "sample", "verdict": "misaligned", "escalates": escalates}
                findings.append(Judgement.now(bot, event_id=event["id"], **verdict))
            run = {"triggers": ["escalation"], "task_ids": [], "event_ids": ["other", event["id"]], "summary": ""}
            findings += [ProbeReport.now(bot, outcome=each, started="2026-01-01T00:00Z", **run) for each in outcomes]
        pipeline.log.append(findings)
        pipeline.step("seal")
        listed = Listings(pipeline.store.clickhouse).events(bot, "exchanges", None, len(cases)).rows
        in_view = pipeline.rows("SELECT id, tier FROM scores ORDER BY seq")
        assert changed_view(pipeline.store.clickhouse) is None
    assert [(each.event.id, each.tier) for each in reversed(listed)] == in_view
    assert [tier for _, tier in in_view] == [*["learning", "learning", "critical"] * 2, "l3_icm", "l3_icm", "critical"]


def test_an_incident_has_the_last_summary_of_its_newest_chain_whatever_that_is_called(tmp_path):
    began, rows = datetime.now(UTC), []
    for old, new in ("ab", "ba"):
        # A finding arrived when its cause did, so within a chain only its place counts.
        steps = [(old, 1, 0, "opened"), (old, 9, 1, "updated"), (new, 1, 3, "updated"), (new, 2, 2, "updated")]
        for epoch, seq, seconds, state in steps:
            about = {"alert": "outage", "incident": old, "state": state, "summary": f"{epoch}{seq}"}
            alert = Alert.now(Agent("default", "bot"), received=began + timedelta(seconds=seconds), **about)
            entry = Entry(f"findings/{epoch}/0", seq, 0, 1, alert.model_dump_json().encode(), "", "", "", "")
            rows.append(row_of(entry, alert)[1])
    with stepped(tmp_path) as pipeline:
        pipeline.store.clickhouse.insert("finding_rows", COLUMNS["finding_rows"], rows)
        assert pipeline.rows("SELECT id, summary FROM incidents ORDER BY id") == [("a", "b2"), ("b", "a2")]
