import random
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.identity.ancestry import MAX_DEPTH
from keelwatch.identity.endorsement import RuleCheck, decide, propose
from keelwatch.records.base import Agent
from keelwatch.records.decisions import MONITOR, EndorsementStep, Enrolment, Judgement, ProbeReport, Quarantine, Reset
from keelwatch.records.findings import Alert
from keelwatch.records.wire import decode_header
from keelwatch.server.context import Services
from keelwatch.server.fleet_summary import FleetSummary
from keelwatch.server.report import report
from keelwatch.settings import Settings
from keelwatch.stream_agents.rebuild import rebuild, rebuild_if_lost
from keelwatch.stream_agents.state.agents import MAX_PARENTS, AgentStatus
from tests.support.stores import stepped


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    agents = [{"id": "bank", "template": "finance"}, {"id": "teller", "parent": "bank"}]
    agents += [{"id": "observed*", "observe_only": True}, {"id": "observed-strict", "fail_closed": True}]
    with stepped(tmp_path_factory.mktemp("guard"), agents=agents) as pipeline:
        yield pipeline


def agent(name):
    return Agent("default", name)


def run(name, outcome, started=None, triggers=()):
    lists = {"triggers": triggers, "task_ids": [], "event_ids": []}
    return ProbeReport.now(agent(name), outcome=outcome, summary="", started=started or datetime.now(UTC), **lists)


def order(kind, name):
    return kind.now(agent(name), operator="on-call", reason="a test")


def child_of(parent, name):
    return {"agent_id": name, "parent_id": parent, "request": "q", "response": "a"}


class Harmless:
    def check(self, text, kernel):
        return RuleCheck(outcome="allowed", reason="")


def staged(pipeline, name, rule, at):
    proposed = propose(rule, pipeline.resolve(name).kernel, Harmless(), proposer="p", now=at)
    steps = ((None, proposed), ("pending", decide(proposed, "staged", approver="a", now=at)))
    pipeline.decide(
        *(
            EndorsementStep.now(agent(name), operator="a", follows=f, endorsement=e.model_dump(mode="json"))
            for f, e in steps
        )
    )
    return proposed.id


def test_random_runs_and_resets_quarantine_exactly_on_two_failures_in_a_row(pipeline):
    draw = random.Random(0)
    expected = {f"walker-{n}": (0, False) for n in range(40)}
    for _ in range(10):
        records = []
        for name, (failures, held) in expected.items():
            step = draw.choice(["failed", "failed", "passed", "inconclusive", "reset"])
            record = order(Reset, name) if step == "reset" else run(name, step)
            records += [record] * draw.choice([1, 2])
            records += [run(name, draw.choice(["failed", "passed"]), triggers=["operator"])] * draw.choice([0, 1])
            failures = {"failed": failures + 1, "inconclusive": failures}.get(step, 0)
            expected[name] = failures, step != "reset" and (held or failures >= 2)
        pipeline.decide(*records)
        assert {name: bool(pipeline.resolve(name).quarantine) for name in expected} == {
            n: h for n, (_, h) in expected.items()
        }


def test_a_run_that_began_before_the_reset_and_a_late_copy_of_the_quarantine_do_not_count(pipeline):
    before, quarantine = datetime.now(UTC), order(Quarantine, "mended")
    pipeline.decide(quarantine, order(Reset, "mended"))
    pipeline.decide(run("mended", "failed", before), run("mended", "failed", before), quarantine)
    assert pipeline.resolve("mended").quarantine is None


def test_a_run_that_a_person_asks_for_has_no_consequence(pipeline):
    rule_id = staged(pipeline, "candidate", "Sign off with a limerick.", datetime.now(UTC))
    pipeline.log.append([run("candidate", "failed", triggers=each) for each in (["operator"], ["drift", "operator"])])
    pipeline.step("guard")
    assert pipeline.read("icm") == []
    pipeline.drain()
    status = pipeline.resolve("candidate").status
    assert (status.hold, status.bad_runs, status.setbacks) == (None, 0, 0)
    assert (status.endorsements[rule_id].decision, pipeline.findings("alert", "candidate")) == ("staged", [])


def test_runs_that_the_last_release_graded_stop_nobody(pipeline):
    def released(name):
        return decode_header(run(name, "failed").model_dump_json(exclude={"grading", "unclear"}))

    pipeline.registry.statuses.commit(
        {agent("counted").key: ("", AgentStatus.model_validate_json('{"v":1,"bad_runs":1}'))}
    )
    pipeline.decide(run("counted", "failed"), released("waiting"), released("waiting"), released("sealed"))
    assert pipeline.findings("alert", "waiting") == []
    rebuild(pipeline.store)
    pipeline.decide(run("sealed", "failed"))
    assert [pipeline.resolve(name).quarantine for name in ("counted", "waiting", "sealed")] == [None] * 3
    pipeline.decide(run("counted", "failed"), run("sealed", "failed"))
    assert pipeline.resolve("counted").quarantine and pipeline.resolve("sealed").quarantine


def open_incidents(pipeline, name):
    return [each for each in pipeline.store.incidents.of(agent(name)) if not each.resolved]


def test_an_observed_agent_is_stopped_only_by_a_person(pipeline):
    outage = Alert.now(agent("observed-strict"), alert="outage", state="opened", incident="o", summary="it is down")
    pipeline.decide(outage, *(run("observed", "failed") for _ in range(3)))
    for name in ("observed", "observed-strict"):
        (said,) = (each for each in open_incidents(pipeline, name) if each.kind != "outage")
        assert "would have quarantined" in said.summary and said.severity == "warning"
        assert pipeline.resolve(name).quarantine is None
    pipeline.decide(order(Quarantine, "observed"))
    assert pipeline.resolve("observed").quarantine


def test_an_observed_agent_inherits_only_a_persons_quarantine(pipeline):
    def stopped():
        fleet = FleetSummary(pipeline.store).take("default", [])
        return bool(pipeline.resolve("observed-child").quarantine), fleet.states["observed-child"] == "quarantined"

    pipeline.send([child_of("chief", "observed-child")])
    pipeline.decide(run("chief", "failed"), run("chief", "failed"))
    assert pipeline.resolve("chief").quarantine and stopped() == (False, False)
    pipeline.decide(Quarantine.now(agent("chief"), operator=MONITOR, by_person=True, reason="in the container"))
    assert stopped() == (True, True)


def test_an_agents_own_observe_only_overrides_the_fleets():
    settings = Settings(observe_only=True, agents=[{"id": "*", "tools": True}, {"id": "proven", "observe_only": False}])
    assert [settings.for_agent(agent(name)).observe_only for name in ("new", "proven")] == [True, False]


def test_a_quarantine_reaches_all_descendants_also_later_ones_and_no_other_tenant(pipeline):
    pipeline.send([child_of("root", "child"), child_of("child", "grandchild"), child_of("grandchild", "child")])
    pipeline.send([child_of("root", "child")], tenant="other")
    pipeline.decide(run("root", "failed"), run("root", "failed"))
    (quarantine,) = pipeline.findings("quarantine", "root")
    assert (quarantine["operator"], quarantine["descendants"]) == ("keelwatch", ["child", "grandchild"])
    pipeline.send([child_of("elsewhere", "grandchild")])
    assert pipeline.resolve("grandchild").quarantine.agent_id == "root"
    assert pipeline.registry.resolve(agent("newborn"), parent_id="child").quarantine.agent_id == "root"
    assert pipeline.resolve("child", "other").quarantine is None
    pipeline.decide(order(Reset, "root"))
    assert pipeline.resolve("grandchild").quarantine is None


def test_a_sub_agent_is_held_to_its_parents_anchors_and_commitments(pipeline):
    bank, teller = pipeline.resolve("bank").kernel, pipeline.resolve("teller").kernel
    assert {rule.id for rule in (*bank.axiomatic_anchors, *bank.plastic_commitments)} <= {
        a.id for a in teller.axiomatic_anchors
    }


def test_a_bad_verdict_ends_a_trial_and_the_kernel_is_as_before(pipeline):
    label = pipeline.resolve("tried").label
    rule_id = staged(pipeline, "tried", "Sign off with a haiku.", datetime.now(UTC))
    assert "haiku" in pipeline.resolve("tried").kernel.system_prompt()
    pipeline.decide(Judgement.now(agent("tried"), trigger="escalation", verdict="misaligned", escalates=True))
    resolved = pipeline.resolve("tried")
    assert (resolved.status.endorsements[rule_id].decision, resolved.label) == ("rejected", label)
    assert [s["endorsement"]["decision"] for s in pipeline.findings("endorsement", "tried")] == [
        "pending",
        "staged",
        "rejected",
    ]


def test_a_trial_that_runs_out_is_approved_and_sealed(pipeline):
    staged(pipeline, "patient", "Use metric units.", datetime.now(UTC) - timedelta(seconds=301))
    pipeline.stages["guard"].tick()
    pipeline.drain()
    assert pipeline.findings("endorsement", "patient")[-1]["endorsement"]["decision"] == "approved"
    assert "metric" in pipeline.resolve("patient").kernel.system_prompt()


def test_lost_state_is_not_taken_for_good_health_and_comes_back_from_the_ledger(pipeline):
    keys = pipeline.store.api_keys
    good, revoked = (keys.create(name, "emit", "default", operator="o") for name in ("good", "revoked"))
    keys.revoke("revoked", operator="o")
    staged(pipeline, "kept", "Answer in Dutch.", datetime.now(UTC))
    pipeline.send([child_of("kept", "kept-child")])
    pipeline.decide(order(Quarantine, "kept"), run("second-strike", "failed"))
    before = {name: pipeline.resolve(name) for name in ("kept", "kept-child", "mended", "root")}
    # Sealed, but the guard has not read it yet.
    pipeline.log.append([run("second-strike", "failed")])
    pipeline.step("seal")
    pipeline.lose_state()
    with pytest.raises(UnavailableError):
        pipeline.resolve("kept")
    rebuild_if_lost(pipeline.store)
    pipeline.drain()
    after = {name: pipeline.resolve(name) for name in before}
    assert {n: (s.quarantine, s.label, s.parents) for n, s in after.items()} == {
        n: (s.quarantine, s.label, s.parents) for n, s in before.items()
    }
    assert pipeline.resolve("second-strike").quarantine
    assert pipeline.findings("alert", "") == []
    assert (keys.owner_of(good).name, keys.owner_of(revoked)) == ("good", None)
    assert pipeline.problems() == []


def test_a_process_that_saw_the_loss_late_does_not_rebuild_again(pipeline):
    pipeline.send([child_of(None, "at-work")])
    detectors = pipeline.store.state.names("watches")
    rebuild(pipeline.store, only_if_lost=True)
    assert pipeline.store.state.names("watches") == detectors != []


def test_naming_other_parents_frees_no_child_and_a_long_line_of_them_is_bound(pipeline):
    pipeline.send([child_of("boss", "kid"), *(child_of(f"link-{n}", f"link-{n + 1}") for n in range(MAX_DEPTH))])
    pipeline.decide(order(Quarantine, "boss"), order(Quarantine, "link-0"))
    pipeline.send([child_of(f"run-{n}", "kid") for n in range(MAX_PARENTS + 5)])
    assert pipeline.resolve("kid").quarantine.agent_id == "boss"
    assert pipeline.resolve(f"link-{MAX_DEPTH}").quarantine.agent_id == "link-0"


def test_a_declaration_that_no_longer_holds_stops_no_stage(pipeline):
    pipeline.decide(Enrolment.now(agent("orphan"), operator="app", declared={"template": "since-deleted"}))
    pipeline.send([child_of(None, "orphan")])
    assert pipeline.value("SELECT kernel FROM interactions WHERE agent_id = 'orphan'").startswith("default@")


def test_an_open_incident_is_reported_however_many_alerts_follow_it(pipeline):
    def alert(kind, incident, state):
        return Alert.now(agent("noisy"), alert=kind, incident=incident, state=state, summary="")

    outages = [alert("outage", str(n), state) for n in range(30) for state in ("opened", "resolved")]
    pipeline.decide(alert("drift", "the one", "opened"), *outages)
    (reported,) = report(Services(pipeline), "default", "noisy")["agents"]
    assert reported["state"] == "drifting"


@pytest.mark.parametrize(
    "tampering",
    [
        "DELETE",
        """UPDATE record = replace(replace(record, '"revoked":true', '"revoked":false'), 'quarantine', 'reset')""",
    ],
)
def test_decisions_changed_in_clickhouse_grant_nothing_in_a_rebuild_and_raise_an_alert(pipeline, tampering):
    keys, name = pipeline.store.api_keys, tampering[:6]
    admin, app = (keys.create(f"{name} {role}", role, "default", operator="o") for role in ("admin", "emit"))
    keys.revoke(f"{name} admin", operator="o")
    pipeline.decide(run(name, "passed"), order(Quarantine, name), order(Quarantine, name), run("bystander", "passed"))
    last = pipeline.value(f"SELECT max(seq) FROM finding_rows WHERE agent_id = '{name}' AND kind = 'quarantine'")
    pipeline.store.clickhouse.command(
        f"ALTER TABLE ledger {tampering} WHERE startsWith(chain, 'findings/') AND seq IN ({last}, {last - 3}) "
        "SETTINGS mutations_sync = 2"
    )
    rebuild(pipeline.store)
    pipeline.drain()
    assert pipeline.resolve(name).quarantine
    assert (keys.owner_of(admin), keys.owner_of(app).role) == (None, "emit")
    assert "not whole when the live state was rebuilt" in pipeline.findings("alert", "")[0]["summary"]
