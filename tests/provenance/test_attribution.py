"""An auditor learns from a proof alone which release gave an answer, and who had approved it."""

import json
from dataclasses import asdict

import pytest

from keelwatch.cli.ledger import print_verification
from keelwatch.operations.audit import audit_report, prove
from keelwatch.provenance import bundles
from keelwatch.records.base import Agent
from keelwatch.records.findings import BaselineAccepted
from keelwatch.records.releases import ReleaseApproval
from tests.support.releases import BOT, answer, release, seal, tool
from tests.support.stores import stepped
from tests.support.traffic import traffic

PERSONAL, SWAPPED = Agent("default", "personal"), Agent("default", "swapped")


def swap_and_approve(pipeline):
    events = [event | {"model": "m1" if n < 205 else "m2"} for n, event in enumerate(traffic(SWAPPED.id, 212))]
    pipeline.send(events[:210])
    pipeline.decide(ReleaseApproval.now(SWAPPED, operator="ops", reason="It is cheaper."))
    pipeline.send(events[210:])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("store")) as pipeline:
        swap_and_approve(pipeline)
        # From here on only the seal stage runs.
        first = release(1, model="m1", text={"template": "The old prompt."})
        seal(pipeline, first, first)
        answer(pipeline, ["old", "early"], "r1", conversation_id="c")
        answer(pipeline, ["source"], "r2", request="Another user's question.")
        second = {"model": "m2", "template": "t2", "tools": {"refund": ["d2"]}, "step": "chat"}
        text = {"template": "Refund up to {…}.", "tool_definitions": [tool("refund")]}
        seal(pipeline, release(2, status="unapproved", event_id="source", event_ids=["early"], text=text, **second))
        approval = ReleaseApproval.now(BOT, operator="ops", reason="The new refund policy.")
        approved = {"status": "approved", "approval": approval.id, "operator": "a copy that is not believed"}
        seal(pipeline, approval, ReleaseApproval.now(BOT, operator="other", reason="Unrelated."))
        seal(pipeline, release(2, 2, **approved, **second))
        answer(pipeline, ["late"], "r2", version="2.0", conversation_id="c")
        answer(pipeline, ["spooled"], "r2", time="2026-01-01T00:00:00Z")
        answer(pipeline, ["unknown"], None)

        accepted = BaselineAccepted.now(PERSONAL, operator="ops", event_ids=["theirs"])
        answer(pipeline, ["theirs", "mine"], "r1", agent_id=PERSONAL.id, environment="staging")
        varying = {"agent": PERSONAL, "tools": {"pay": []}, "event_id": "theirs", "status": "approved"}
        text = {"tool_definitions": [tool("pay", account={"enum": ["their-account"]})]}
        seal(pipeline, accepted, release(1, approval=accepted.id, text=text, **varying))
        seal(pipeline, release(1, 2, approval="lost", **varying))
        yield pipeline.store


def proof(store, event_id, agent=BOT, with_text=True):
    return list(prove(store, agent, event_id, with_text=with_text))


def verified(store, lines):
    return bundles.verify_bundle(lines, store.keys.signer.public)


def test_a_proof_names_the_release_and_its_approval_from_their_own_entries(store, capsys):
    result = verified(store, proof(store, "late"))
    assert sorted(each["kind"] for each in result.proven) == ["approval", "interaction", "release", "release", "score"]
    ((found, (approval,)),) = ((each, each.approvals) for each in result.releases)
    assert (found.number, found.step, found.environment, found.model) == (2, "chat", "production", "m2")
    assert (found.version, found.template_digest, found.tool_digests) == ("2.0", "t2", {"refund": ["d2"]})
    assert (approval.operator, approval.reason) == ("ops", "The new refund policy.")
    print_verification(asdict(result))
    printed = capsys.readouterr().out
    assert "late was answered by release 2 of bot\n  step: chat\n  environment: production\n  model: m2\n" in printed
    assert "system prompt: Refund up to {…}.\n  tool refund: d2\n  version: 2.0\n  status: approved\n" in printed
    assert "UTC, before the answer\n  reason: The new refund policy.\n" in printed


@pytest.mark.parametrize(
    ("event_id", "expected"),
    [
        ("old", [(1, "initial", [])]),
        ("early", [(2, "unapproved", ["after"])]),
        ("late", [(2, "approved", ["before"])]),
        ("spooled", [(2, "approved", ["before_arrival"])]),
        ("unknown", []),
    ],
)
def test_it_says_whether_the_approval_came_before_the_answer(store, event_id, expected):
    found = verified(store, proof(store, event_id)).releases
    assert [(each.number, each.status_at_answer, [a.order for a in each.approvals]) for each in found] == expected


def test_an_accepted_baseline_approves_and_an_approval_without_its_entry_is_not_proved(store):
    (found,) = verified(store, proof(store, "mine", PERSONAL)).releases
    assert [(each.kind, each.operator, each.order) for each in found.approvals] == [
        ("baseline_accepted", "ops", "after")
    ]
    assert (found.environment, found.unproven_approvals) == ("staging", ["lost"])


def test_of_another_users_event_a_proof_holds_only_what_all_users_share(store):
    with_text, without = (b"".join(proof(store, "late", with_text=text)) for text in (True, False))
    assert b"Refund up to" in with_text
    assert b"Another user" not in with_text and b"The old prompt" not in with_text
    assert not any("text" in json.loads(line) for line in without.splitlines())
    assert verified(store, without.splitlines()).releases == verified(store, with_text.splitlines()).releases
    assert b"their-account" not in b"".join(proof(store, "mine", PERSONAL))
    assert b"their-account" in b"".join(proof(store, "theirs", PERSONAL))


@pytest.mark.parametrize(
    ("sealed", "claimed"),
    [('"ops', '"eve'), ("new refund", "old refund"), ("unapproved", "announced"), ("m2", "m1"), ("up to", "all of")],
)
def test_a_changed_release_or_approval_fails_even_if_the_file_is_signed_again(store, sealed, claimed):
    lines = [json.loads(line.replace(sealed.encode(), claimed.encode())) for line in proof(store, "late")[1:-1]]
    result = verified(store, bundles.write_bundle("proof", lines, store.keys.signer, []))
    assert "is not in the signed tree" in result.problems[0] or "not the one that was sealed" in result.problems[0]
    assert result.releases == []


def test_a_proof_without_one_of_its_entries_fails(store):
    lines = proof(store, "late")
    for n in range(len(lines)):
        result = verified(store, lines[:n] + lines[n + 1 :])
        assert result.problems and not result.releases


def test_an_audit_report_gives_each_answers_release(store, capsys):
    result = verified(store, audit_report(store, "default", None, "c", with_text=True))
    assert [(each.event_id, each.number) for each in result.releases] == [("old", 1), ("early", 2), ("late", 2)]
    print_verification(asdict(result))
    printed = capsys.readouterr().out
    assert "release: 2\n  status: unapproved at the time of the answer, and now approved\n  approved by: ops" in printed
    assert "release: 2, version 2.0\n" in printed
    assert printed.count("Release 2 of bot\n") == printed.count("system prompt: The old prompt.") == 1


def test_the_score_stages_own_records_prove_a_swap_that_was_approved_later(store):
    found = [verified(store, proof(store, name, SWAPPED)).releases[0] for name in ("e0", "e205", "e211")]
    assert [(each.model, each.status_at_answer, [a.order for a in each.approvals]) for each in found] == [
        ("m1", "initial", []),
        ("m2", "unapproved", ["after"]),
        ("m2", "approved", ["before"]),
    ]
