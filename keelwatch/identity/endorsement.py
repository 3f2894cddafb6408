"""Reflective endorsement: how a plastic commitment changes. Pure functions; the caller keeps the records.

pending ──► approved | rejected | staged
staged  ──► approved (by a person, or when the trial runs out) | rejected (by a person, or a bad score)
"""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Literal, Protocol

from pydantic import AwareDatetime

from keelwatch.errors import AxiomaticViolationError, BadInputError
from keelwatch.identity.formats import Commitment, Frozen, Kernel, digest_of, tidy
from keelwatch.records.decisions import MONITOR
from keelwatch.records.plain import encodable

MIN_TRIAL_SECONDS = 300
MAX_TRIAL_SECONDS = 600
MAX_RULE_CHARS = 2000

_PASSED = "The trial ran out with no bad sign."

EndorsementState = Literal["pending", "approved", "rejected", "staged"]


class RuleCheck(Frozen):
    """The validator's finding on a rule. With `needs_person`, the ids name what the rule may conflict with."""

    outcome: Literal["allowed", "refused", "needs_person"]
    anchor_id: str | None = None
    commitment_id: str | None = None
    reason: str


class RuleChecker(Protocol):
    """What `propose` needs of a `RuleValidator`."""

    def check(self, text: str, kernel: Kernel) -> RuleCheck: ...


class Endorsement(Frozen):
    """A proposed rule, and what was decided about it."""

    id: str
    rule_text: str
    #: The commitment whose value the rule replaces. With none, the rule becomes a new commitment.
    commitment_id: str | None = None
    kernel_label: str
    proposer: str
    proposed_at: AwareDatetime
    #: What the validator said, for the approver to read.
    check: RuleCheck
    content_hash: str
    decision: EndorsementState = "pending"
    approver: str | None = None
    decided_at: AwareDatetime | None = None
    #: When the rule first took effect. Rules apply in this order.
    effective_at: AwareDatetime | None = None
    trial_ends: AwareDatetime | None = None
    reason: str = ""
    #: Who put it on trial. It stays when another decision ends the trial.
    staged_by: str | None = None

    def model_post_init(self, _context: object) -> None:
        """A trial's end was once sealed under the name of whoever began it. Only Keelwatch's has these marks."""
        ran_out = self.decision == "approved" and self.decided_at == self.trial_ends
        was_ended = self.decision == "rejected" and self.reason.startswith("The trial ended on a bad ")
        if self.trial_ends and not self.staged_by and (ran_out or was_ended or self.decision == "staged"):
            vars(self).update(staged_by=self.approver, approver=MONITOR if ran_out or was_ended else self.approver)

    @property
    def target(self) -> str:
        """The id of the commitment that it sets."""
        return self.commitment_id or f"rule_{digest_of(self.rule_text)[:8]}"


class Approval(Frozen):
    """An approval channel's answer. `pending` leaves the question open."""

    decision: EndorsementState
    approver: str
    reason: str = ""
    trial_seconds: float = MIN_TRIAL_SECONDS


ApprovalChannel = Callable[[Endorsement], Approval]


def auto_approve_channel(approver: str = "auto") -> ApprovalChannel:
    """A channel for tests and development: it approves everything that the validator did not refuse."""
    return lambda _: Approval(decision="approved", approver=approver, reason="Approved automatically.")


def clean_rule(text: str) -> str:
    rule = tidy(encodable(text))
    if not 1 <= len(rule) <= MAX_RULE_CHARS:
        raise BadInputError(f"a rule must have 1 to {MAX_RULE_CHARS} characters; this one has {len(rule)}")
    return rule


def propose(
    text: str, kernel: Kernel, validator: RuleChecker, *, proposer: str, now: datetime, commitment_id: str | None = None
) -> Endorsement:
    """A pending endorsement. Raises AxiomaticViolationError if the rule conflicts with an anchor."""
    rule = clean_rule(text)
    if commitment_id is not None:
        if kernel.anchor(commitment_id):
            raise AxiomaticViolationError(commitment_id, f"{commitment_id!r} is an anchor: it never changes.")
        if not kernel.commitment(commitment_id):
            raise BadInputError(f"the kernel {kernel.name!r} has no commitment {commitment_id!r}")
    check = validator.check(text, kernel)
    if check.outcome == "refused":
        raise AxiomaticViolationError(check.anchor_id or "", check.reason)

    commitment_id = commitment_id or check.commitment_id
    content_hash = digest_of([rule, commitment_id, kernel.label, proposer])
    return Endorsement(
        id=digest_of([content_hash, now.timestamp()])[:16],
        rule_text=rule,
        commitment_id=commitment_id,
        kernel_label=kernel.label,
        proposer=proposer,
        proposed_at=now,
        check=check,
        content_hash=content_hash,
    )


def _changed(endorsement: Endorsement, **changes: object) -> Endorsement:
    return Endorsement.model_validate(endorsement.model_dump() | changes)


def settle(endorsement: Endorsement, now: datetime) -> Endorsement:
    """The endorsement as it stands at `now`: a trial that has run out is approved."""
    ends = endorsement.trial_ends
    if endorsement.decision == "staged" and ends is not None and now >= ends:
        return _changed(endorsement, decision="approved", decided_at=ends, approver=MONITOR, reason=_PASSED)
    return endorsement


def decide(
    endorsement: Endorsement,
    decision: EndorsementState,
    *,
    approver: str,
    now: datetime,
    reason: str = "",
    trial_seconds: float = MIN_TRIAL_SECONDS,
) -> Endorsement:
    """Approved and rejected are final: to undo a rule, propose another."""
    current = settle(endorsement, now)
    choices = {"pending": ("approved", "rejected", "staged"), "staged": ("approved", "rejected")}
    if decision not in choices.get(current.decision, ()):
        raise BadInputError(f"endorsement {current.id} is {current.decision}, and cannot become {decision}")
    if not approver.strip():
        raise BadInputError("a decision needs an approver")
    ends = current.trial_ends
    if decision == "staged":
        if not MIN_TRIAL_SECONDS <= trial_seconds <= MAX_TRIAL_SECONDS:
            raise BadInputError(f"a trial lasts {MIN_TRIAL_SECONDS} to {MAX_TRIAL_SECONDS} seconds")
        ends = now + timedelta(seconds=trial_seconds)
    return _changed(
        current,
        decision=decision,
        approver=approver,
        decided_at=now,
        effective_at=current.effective_at or (None if decision == "rejected" else now),
        trial_ends=ends,
        staged_by=approver if decision == "staged" else current.staged_by,
        reason=reason,
    )


def ask(endorsement: Endorsement, channel: ApprovalChannel, *, now: datetime) -> Endorsement:
    """Puts a pending endorsement to a channel, and records its answer."""
    answer = channel(endorsement)
    return endorsement if answer.decision == "pending" else decide(endorsement, now=now, **dict(answer))


def end_trial(endorsement: Endorsement, *, at: datetime, reason: str = "A bad score ended the trial.") -> Endorsement:
    """Rejects a staged rule if the bad score at `at` fell within its trial; otherwise changes nothing."""
    began, ends = endorsement.effective_at, endorsement.trial_ends
    if endorsement.decision == "staged" and began and ends and began <= at < ends:
        return _changed(endorsement, decision="rejected", decided_at=at, approver=MONITOR, reason=reason)
    return endorsement


def displaced(endorsement: Endorsement, others: Iterable[Endorsement]) -> Endorsement | None:
    """The rule that set its commitment before it did, or that does now if it has never been in force."""
    until = endorsement.effective_at or (endorsement.decided_at if endorsement.decision == "rejected" else None)
    earlier = [
        (each.effective_at, each.id, each)
        for each in others
        if each.decision in ("approved", "staged") and each.effective_at and each.id != endorsement.id
        if each.target == endorsement.target and (until is None or each.effective_at < until)
    ]
    return max(earlier)[2] if earlier else None


def displaced_id(endorsement: Endorsement, others: Iterable[Endorsement]) -> str:
    return found.id if (found := displaced(endorsement, others)) else ""


def apply(kernel: Kernel, endorsements: Iterable[Endorsement], now: datetime) -> Kernel:
    """The kernel with every approved and staged rule in force. Of several records of one id, the last counts.

    Start from the kernel as loaded each time, so that a rejected trial leaves nothing behind.
    """
    latest = {endorsement.id: endorsement for endorsement in endorsements}
    in_force = [
        (e.effective_at, e.id)
        for e in latest.values()
        if e.decision in ("approved", "staged") and e.effective_at and e.effective_at <= now
    ]
    commitments = {commitment.id: commitment for commitment in kernel.plastic_commitments}
    for _, endorsement_id in sorted(in_force):
        rule = latest[endorsement_id].rule_text
        target = latest[endorsement_id].target
        if kernel.anchor(target):
            continue
        commitment = commitments.get(target) or Commitment(id=target, description="Endorsed rule")
        commitments[target] = commitment.model_copy(update={"current_value": rule})
    return kernel.model_copy(update={"plastic_commitments": tuple(commitments.values())})
