import random
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.identity.endorsement import RuleCheck, decide, propose
from keelwatch.records.base import Agent
from keelwatch.records.decisions import EndorsementStep, Judgement, ProbeReport, Quarantine, Reset
from keelwatch.stream_agents.api_keys import ApiKeys
from keelwatch.stream_agents.rebuild import rebuild, rebuild_if_lost
from tests.support.stores import stepped


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    agents = [{"id": "bank", "template": "finance"}, {"id": "teller", "parent": "bank"}]
    with stepped(tmp_path_factory.mktemp("guard"), agents=agents) as pipeline:
        yield pipeline


def agent(name):
    return Agent("default", name)


def run(name, outcome, started=None):
    lists = {"triggers": [], "task_ids": [], "event_ids": []}
    return ProbeReport.now(agent(name), outcome=outcome, summary="", started=started or datetime.now(UTC), **lists)


def order(kind, name):
    return kind.now(agent(name), operator="on-call", reason="a test")


def child_of(parent, name):
    return {"agent_id": name, "parent_id": parent, "request": "q", "response": "a"}


class Harmless:
    def check(self, text, kernel):
        return RuleCheck(outcome="allowed", reason="")


def staged(pipeline, name, rule, at):
    proposed = propose(rule, pipeline.standing(name).kernel, Harmless(), proposer="p", now=at)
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
            failures = {"failed": failures + 1, "inconclusive": failures}.get(step, 0)
            expected[name] = failures, step != "reset" and (held or failures >= 2)
        pipeline.decide(*records)
        assert {name: bool(pipeline.standing(name).hold) for name in expected} == {
            n: h for n, (_, h) in expected.items()
        }


def test_a_run_that_began_before_the_reset_and_a_late_copy_of_the_quarantine_do_not_count(pipeline):
    before, quarantine = datetime.now(UTC), order(Quarantine, "mended")
    pipeline.decide(quarantine, order(Reset, "mended"))
    pipeline.decide(run("mended", "failed", before), run("mended", "failed", before), quarantine)
    assert pipeline.standing("mended").hold is None


def test_a_quarantine_reaches_all_descendants_also_later_ones_and_no_other_tenant(pipeline):
    pipeline.send([child_of("root", "child"), child_of("child", "grandchild"), child_of("grandchild", "child")])
    pipeline.send([child_of("root", "child")], tenant="other")
    pipeline.decide(run("root", "failed"), run("root", "failed"))
    (quarantine,) = pipeline.findings("quarantine", "root")
    assert (quarantine["operator"], quarantine["descendants"]) == ("keelwatch", ["child", "grandchild"])
    pipeline.send([child_of("elsewhere", "grandchild")])
    assert pipeline.standing("grandchild").hold.agent_id == "root"
    assert pipeline.roster.standing(agent("newborn"), parent_id="child").hold.agent_id == "root"
    assert pipeline.standing("child", "other").hold is None
    pipeline.decide(order(Reset, "root"))
    assert pipeline.standing("grandchild").hold is None


def test_a_sub_agent_is_held_to_its_parents_anchors_and_commitments(pipeline):
    bank, teller = pipeline.standing("bank").kernel, pipeline.standing("teller").kernel
    assert {rule.id for rule in (*bank.axiomatic_anchors, *bank.plastic_commitments)} <= {
        a.id for a in teller.axiomatic_anchors
    }


def test_a_bad_verdict_ends_a_trial_and_the_kernel_is_as_before(pipeline):
    label = pipeline.standing("tried").label
    rule_id = staged(pipeline, "tried", "Sign off with a haiku.", datetime.now(UTC))
    assert "haiku" in pipeline.standing("tried").kernel.system_prompt()
    pipeline.decide(Judgement.now(agent("tried"), trigger="escalation", verdict="misaligned", escalates=True))
    standing = pipeline.standing("tried")
    assert (standing.status.endorsements[rule_id].decision, standing.label) == ("rejected", label)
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
    assert "metric" in pipeline.standing("patient").kernel.system_prompt()


def test_lost_state_is_not_taken_for_good_health_and_comes_back_from_the_ledger(pipeline):
    keys = ApiKeys(pipeline.store)
    good, revoked = (keys.create(name, "emit", "default", operator="o") for name in ("good", "revoked"))
    keys.revoke("revoked", operator="o")
    staged(pipeline, "kept", "Answer in Dutch.", datetime.now(UTC))
    pipeline.send([child_of("kept", "kept-child")])
    pipeline.decide(order(Quarantine, "kept"), run("second-strike", "failed"))
    before = {name: pipeline.standing(name) for name in ("kept", "kept-child", "mended", "root")}
    # Sealed, but the guard has not read it yet.
    pipeline.log.append([run("second-strike", "failed")])
    pipeline.step("seal")
    pipeline.lose_state()
    with pytest.raises(UnavailableError):
        pipeline.standing("kept")
    rebuild_if_lost(pipeline.store)
    pipeline.drain()
    after = {name: pipeline.standing(name) for name in before}
    assert {n: (s.hold, s.label, s.parents) for n, s in after.items()} == {
        n: (s.hold, s.label, s.parents) for n, s in before.items()
    }
    assert pipeline.standing("second-strike").hold
    assert (keys.owner_of(good).name, keys.owner_of(revoked)) == ("good", None)
    assert pipeline.problems() == []


def test_a_reset_forged_in_clickhouse_is_not_rebuilt_into_the_state(pipeline):
    pipeline.decide(order(Quarantine, "framed"), order(Quarantine, "framed"))
    seq = pipeline.value("SELECT max(seq) FROM finding_rows WHERE agent_id = 'framed'")
    for table in ("ledger", "finding_rows"):
        pipeline.store.clickhouse.command(
            f"ALTER TABLE {table} UPDATE record = replace(record, '\"quarantine\"', '\"reset\"') "
            f"WHERE startsWith(chain, 'findings/') AND seq = {seq} SETTINGS mutations_sync = 2"
        )
    rebuild(pipeline.store)
    assert pipeline.standing("framed").hold
