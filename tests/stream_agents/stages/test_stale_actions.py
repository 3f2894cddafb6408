"""Actions that pass the server's check together, and so are told apart only by their order in the log."""

from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.identity.endorsement import Endorsement, RuleCheck, decide, propose
from keelwatch.queries.decisions import SealedDecisions
from keelwatch.records.base import Agent
from keelwatch.records.decisions import MONITOR, EndorsementStep, Quarantine, Reset
from keelwatch.records.findings import Alert, BaselineAccepted, IncidentRequest, StaleAction
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.state_marks import mark_of
from keelwatch.stream_agents.rebuild import rebuild
from keelwatch.stream_agents.stages.triage.requests import aspects_of
from keelwatch.stream_agents.state.detectors import digest_of_releases, progress_of, standing_of
from tests.dashboard.deploys import EDITED, App
from tests.support.stores import stepped
from tests.support.traffic import traffic

BY = {"operator": "ann", "reason": "a test"}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("stale")) as pipeline:
        yield pipeline


def before_and_after_a_rebuild(pipeline):
    yield
    rebuild(pipeline.store)
    pipeline.drain()
    yield


def stale_ids(pipeline, agent):
    return [each["action_id"] for each in pipeline.findings("stale_action", agent.id)]


def open_ones(pipeline, agent):
    return [each for each in pipeline.store.incidents.of(agent) if not each.resolved]


def test_a_reset_that_a_newer_quarantine_overtook_does_nothing(pipeline):
    agent = Agent("default", "stopped")
    first, newer = (Quarantine.now(agent, by_person=True, replaces=True, **BY) for _ in range(2))
    reset, again = Reset.now(agent, seen=first.id, **BY), Quarantine.now(agent, replaces=True, seen="", **BY)
    pipeline.decide(first, newer, reset, again, first)
    for _ in before_and_after_a_rebuild(pipeline):
        assert pipeline.resolve(agent.id).quarantine.id == newer.id
        assert [each.kind for each in open_ones(pipeline, agent)] == ["quarantine"]
        assert stale_ids(pipeline, agent) == [reset.id, again.id]
    pipeline.decide(Reset.now(agent, seen=first.id, **BY))
    assert open_ones(pipeline, agent)
    pipeline.decide(Reset.now(agent, seen=newer.id, **BY))
    assert (pipeline.resolve(agent.id).quarantine, open_ones(pipeline, agent)) == (None, [])


@pytest.mark.parametrize("action", ["acknowledge", "silence", "resolve"])
@pytest.mark.parametrize("comes_first", [True, False])
def test_a_request_about_a_warning_holds_only_before_its_confirmation(pipeline, action, comes_first):
    agent = Agent("default", f"{action}-{comes_first}")
    about = {"alert": "hijacked", "incident": agent.id, "summary": "a test"}
    pipeline.decide(Alert.now(agent, state="opened", **about))
    seen, until = mark_of(aspects_of(*open_ones(pipeline, agent))), datetime.now(UTC) + timedelta(hours=1)
    request = IncidentRequest.now(agent, incident=agent.id, action=action, operator="ann", until=until, seen=seen)
    confirmed = Alert.now(agent, state="confirmed", **about)
    pipeline.decide(*((request, confirmed) if comes_first else (confirmed, request)))
    expected = {"silence": "silenced", "resolve": "resolved"}.get(action, "open") if comes_first else "open"
    for _ in before_and_after_a_rebuild(pipeline):
        assert [each.state(datetime.now(UTC)) for each in pipeline.store.incidents.of(agent)] == [expected]
    assert stale_ids(pipeline, agent) == ([] if comes_first else [request.id])


def test_a_baseline_does_not_take_in_a_drift_that_opened_before_it(pipeline):
    agent, events = Agent("default", "swapped"), traffic("swapped", 251, swap_at=210)
    pipeline.send(events[:210])
    seen = standing_of(pipeline.store.state, agent)
    pipeline.take(events[210:250])
    pipeline.decide(accepted := BaselineAccepted.now(agent, operator="ann", event_ids=["e1"], seen=seen))
    for _ in before_and_after_a_rebuild(pipeline):
        assert [each.kind for each in open_ones(pipeline, agent)] == ["drift"]
    pipeline.send(events[250:])
    assert progress_of(pipeline.store.state, agent).baseline_id == ""
    assert (stale_ids(pipeline, agent), pipeline.store.history.last_accepted()) == ([accepted.id], {})


def test_an_approval_does_not_cover_a_release_that_came_before_it(pipeline):
    agent, app = Agent("default", "edited"), App("edited")
    pipeline.send(app.events(210))
    pipeline.take(app.events(12, prompt=EDITED))
    pipeline.decide(approval := ReleaseApproval.now(agent, seen=digest_of_releases([]), **BY))
    assert [each.kind for each in open_ones(pipeline, agent)] == ["unapproved_change"]
    assert stale_ids(pipeline, agent) == [approval.id]
    assert pipeline.rows("SELECT id FROM approvals WHERE agent_id = 'edited'") == []
    decisions = SealedDecisions(pipeline.store.clickhouse, "default", [ReleaseApproval, StaleAction])
    listed = [each.record for each in decisions.at(decisions.places(None).rows) if each.record.agent == agent]
    assert [(each.kind, each.operator) for each in listed] == [("stale_action", "ann")]


class Harmless:
    def check(self, text, kernel):
        return RuleCheck(outcome="allowed", reason="")


def test_of_two_rules_for_one_commitment_only_the_first_is_approved(pipeline):
    agent, now = Agent("default", "ruled"), datetime.now(UTC)
    kernel = pipeline.resolve(agent.id).kernel
    about = {"proposer": "app", "now": now, "commitment_id": kernel.plastic_commitments[0].id}
    rules = [propose(text, kernel, Harmless(), **about) for text in ("Be brief.", "Be thorough.")]

    def step(rule, **more):
        return EndorsementStep.now(agent, operator="ann", endorsement=rule.model_dump(mode="json"), **more)

    pipeline.decide(*(step(rule, follows=None) for rule in rules))
    pipeline.decide(*(step(decide(r, "approved", approver="ann", now=now), follows="pending", seen="") for r in rules))
    for _ in before_and_after_a_rebuild(pipeline):
        decided = pipeline.resolve(agent.id).status.endorsements
        assert [decided[rule.id].decision for rule in rules] == ["approved", "pending"]


def test_a_trial_whose_end_was_sealed_under_the_operators_name_is_keelwatchs(pipeline):
    rule = propose("Be brief.", pipeline.resolve("old").kernel, Harmless(), proposer="app", now=datetime.now(UTC))
    sealed = decide(rule, "staged", approver="ann", now=rule.proposed_at).model_dump(exclude={"staged_by"})
    ended = Endorsement.model_validate(
        sealed | {"decision": "rejected", "reason": "The trial ended on a bad score (1)."}
    )
    assert (ended.approver, ended.staged_by) == (MONITOR, "ann")
    assert Endorsement.model_validate(sealed | {"decision": "rejected", "reason": "No."}).approver == "ann"
