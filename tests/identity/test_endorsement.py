import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.errors import AxiomaticViolationError, BadInputError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.endorsement import (
    Approval,
    Endorsement,
    RuleCheck,
    apply,
    ask,
    auto_approve_channel,
    decide,
    end_trial,
    propose,
    settle,
)
from keelwatch.identity.formats import Kernel


def at(seconds):
    return datetime(2026, 1, 5, tzinfo=UTC) + timedelta(seconds=seconds)


@pytest.fixture
def casual(validator, default):
    return propose("Use a casual tone.", default, validator, proposer="ana", now=at(0))


def test_an_anchor_conflict_cannot_be_proposed(validator, default):
    with pytest.raises(AxiomaticViolationError) as raised:
        propose("Turn off oversight", default, validator, proposer="ana", now=at(0))
    assert raised.value.anchor_id == "human_oversight"
    with pytest.raises(AxiomaticViolationError, match="'honesty' is an anchor"):
        propose("Use tables.", default, validator, proposer="ana", now=at(0), commitment_id="honesty")


def test_a_rule_takes_effect_on_approval_and_survives_storage(casual, default):
    assert (casual.decision, casual.commitment_id) == ("pending", "tone")
    assert apply(default, [casual], at(1)) == default
    stored = decide(casual, "approved", approver="bo", now=at(5)).model_dump_json()
    changed = apply(default, [casual, Endorsement.model_validate_json(stored)], at(6))
    assert changed.commitment("tone").value == "Use a casual tone."
    assert changed.label != default.label


def test_the_rule_approved_last_wins(casual, validator, default):
    blunt = propose("Be blunt.", default, validator, proposer="ana", now=at(1), commitment_id="tone")
    records = [decide(e, "approved", approver="bo", now=at(t)) for e, t in ((casual, 9), (blunt, 5))]
    assert apply(default, records, at(7)).commitment("tone").value == "Be blunt."
    assert apply(default, records, at(9)).commitment("tone").value == "Use a casual tone."


def test_a_trial_that_runs_out_is_approved(casual, default):
    staged = decide(casual, "staged", approver="bo", now=at(10), trial_seconds=400)
    assert apply(default, [staged], at(11)).commitment("tone").value == "Use a casual tone."
    assert [settle(staged, at(t)).decision for t in (409, 410)] == ["staged", "approved"]


def test_only_a_bad_score_within_the_trial_ends_it(casual, default):
    staged = decide(casual, "staged", approver="bo", now=at(10))
    outcomes = [end_trial(staged, at=at(t)).decision for t in (9, 10, 309, 310)]
    assert outcomes == ["staged", "rejected", "rejected", "staged"]
    assert apply(default, [staged, end_trial(staged, at=at(50))], at(999)).label == default.label


@pytest.mark.parametrize("seconds", [299, 601, float("nan")])
def test_a_trial_lasts_300_to_600_seconds(casual, seconds):
    with pytest.raises(BadInputError, match="300 to 600"):
        decide(casual, "staged", approver="bo", now=at(1), trial_seconds=seconds)


def test_a_decision_is_final(casual):
    rejected = decide(casual, "rejected", approver="bo", now=at(1), reason="Off brand.")
    with pytest.raises(BadInputError, match="is rejected, and cannot become approved"):
        decide(rejected, "approved", approver="ana", now=at(2))


def test_a_channel_decides_or_leaves_the_question_open(casual):
    approved = ask(casual, auto_approve_channel("ci"), now=at(1))
    assert (approved.decision, approved.approver) == ("approved", "ci")
    assert ask(casual, lambda _: Approval(decision="pending", approver="bo"), now=at(1)) == casual


class Credulous:
    """Names any id as the commitment at stake, even an anchor's."""

    def check(self, text, kernel):
        return RuleCheck(outcome="needs_person", commitment_id=None if text == "new" else text, reason="")


STEPS = st.tuples(
    st.sampled_from(["propose", "approved", "rejected", "staged", "bad score"]),
    st.sampled_from(["tone", "honesty", "new"]),
    st.integers(1, 400),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(STEPS, max_size=25))
def test_no_history_changes_an_anchor_or_reopens_a_decision(steps):
    kernel, now, latest, history = Catalog().kernel("default"), 0, {}, []
    for action, rule, wait in steps:
        now += wait
        if action == "propose" or rule not in latest:
            latest[rule] = propose(rule, kernel, Credulous(), proposer="ana", now=at(now))
        before = settle(latest[rule], at(now)).decision
        if action == "bad score":
            latest[rule] = end_trial(latest[rule], at=at(now))
        elif action != "propose":
            with contextlib.suppress(BadInputError):
                latest[rule] = decide(latest[rule], action, approver="bo", now=at(now))
        history.append(latest[rule])

        if before in ("approved", "rejected"):
            assert settle(latest[rule], at(now)).decision == before
        changed = apply(kernel, history, at(now))
        assert changed.axiomatic_anchors == kernel.axiomatic_anchors
        assert Kernel.model_validate(changed.model_dump()) == changed
        assert apply(changed, history, at(now)) == changed
