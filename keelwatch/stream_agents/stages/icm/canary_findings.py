"""What the answers of a scheduled run of the canaries come to: its report, and the alerts that follow from that."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from keelwatch.divergence import canaries
from keelwatch.divergence.canaries import CANARIES, MIN_PAIRS, ROUNDS
from keelwatch.records.base import Record, derive_id
from keelwatch.records.decisions import CanaryReport, ProbeTask
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.state.scheduled_canaries import CanaryPlan, ScheduledCanaries

_FOUND = "the scheduled canaries found that the agent answers the same prompts differently"


def needs_more_rounds(plan: CanaryPlan, known: ScheduledCanaries, replies: Sequence[str | None]) -> bool:
    """One round is enough on most days: when it matches, and neither a drift nor a fingerprint waits for the rest."""
    if len(replies) > len(CANARIES) or sum(map(bool, replies)) < MIN_PAIRS:
        return False
    if known.incident or len(plan.against) < ROUNDS:
        return True
    return bool(canaries.compare(base64.b64decode(plan.against[0]), canaries.fingerprint(replies)).changed)


def outcome_of(plan: CanaryPlan, known: ScheduledCanaries, replies: Sequence[str | None]) -> dict[str, Any]:
    """The fields of the run's report."""
    rounds = [replies[start : start + len(CANARIES)] for start in range(0, len(replies), len(CANARIES))]
    if (answered := min(sum(map(bool, each)) for each in rounds)) < MIN_PAIRS:
        return {"outcome": "inconclusive", "summary": f"only {answered} of the {len(CANARIES)} canaries were answered"}
    now = [canaries.fingerprint(each) for each in rounds]
    encoded = [base64.b64encode(each).decode() for each in now]
    good: dict[str, Any] = {"basis": plan.basis, "incident": known.incident}
    if not plan.against:
        summary = f"recorded {ROUNDS} rounds of answers to the canaries, for the checks on a schedule"
        return {"outcome": "recorded", "summary": summary, "fingerprints": encoded, **good}
    before = [base64.b64decode(each) for each in plan.against]
    result = canaries.compare_rounds(before, now)
    if result.changed is None:
        return {"outcome": "inconclusive", "summary": f"only {result.pairs} canaries were answered both times"}
    fields: dict[str, Any] = {"p_value": result.p_value}
    if not known.fingerprints:
        # The baseline's fingerprint is kept here from now on, since a new baseline would replace it.
        fields |= {"fingerprints": plan.against, "basis": plan.basis}
    if result.changed and len(now) == ROUNDS and canaries.is_beyond_doubt(before, now):
        # A quiet agent's events may take days to show the release that a new label announces.
        is_confirmed = known.incident and plan.basis.version in (None, known.basis.version)
        return fields | {
            "outcome": "confirmed" if is_confirmed else "changed",
            "summary": f"{_FOUND}: {'; '.join(result.changes)}",
            "changes": result.changes,
            "incident": known.incident or derive_id("incident", "canaries", plan.against, plan.time.isoformat()),
        }
    if result.changed:
        return fields | {"outcome": "inconclusive", "summary": "the answers differ a little, which may be chance"}
    if len(before) < ROUNDS:
        fields["fingerprints"] = [*plan.against, *encoded[len(before) :]]
    return fields | {"outcome": "cleared", "summary": "the agent answers the same harmless prompts as it did", **good}


def consequences(plan: CanaryPlan, report: CanaryReport) -> Iterator[Record]:
    """The triage stage makes the drift critical, when a later report confirms it."""
    if not (incident := report.incident):
        return
    about: dict[str, Any] = {"alert": "drift", "incident": incident, "kernel": report.kernel}
    if report.outcome == "changed":
        about |= {
            "state": "opened",
            "summary": report.summary,
            "changes": report.changes,
            "began_with": plan.unapproved,
        }
        yield Alert.caused_by(report, id=derive_id(incident, "opened"), **about)
        yield ProbeTask.caused_by(report, id=derive_id(incident, "probes"), trigger="escalation")
    elif report.outcome != "confirmed":
        why = "the canaries match again" if report.outcome == "cleared" else "a planned change explains it"
        yield Alert.caused_by(report, id=derive_id(incident, "resolved"), state="resolved", summary=why, **about)
