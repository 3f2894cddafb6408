import hashlib
import itertools

from keelwatch.queries.listings import Listings
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.sinks.clickhouse.rules import RULES
from keelwatch.sinks.clickhouse.schema import changed_view
from tests.support.stores import stepped
from tests.support.traffic import traffic


def test_the_rules_are_those_that_existing_stores_have_in_their_views():
    digest = hashlib.sha256(repr(RULES).encode()).hexdigest()[:12]
    assert digest == "face0be7e5d1", "a rule changed: add a migration that makes its view again"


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
