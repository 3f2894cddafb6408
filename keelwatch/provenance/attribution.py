"""Which release gave an answer, and who had approved it, as proven entries say. It asks nothing of a store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from keelwatch.records.base import PRODUCTION

APPROVING_KINDS = ("approval", "baseline_accepted")

ProvenRecords = Mapping[tuple[str, int], Mapping[str, Any]]
"""By chain and number."""

ApprovalOrder = Literal["before", "after", "before_arrival"]
"""An approval against an answer. The last: it was sealed first, but by the app's clock the answer is older."""


@dataclass(frozen=True)
class ProvenApproval:
    """An approval or an accepted baseline, from its own entry."""

    id: str
    kind: str
    operator: str
    reason: str | None
    time: str
    order: ApprovalOrder


@dataclass(frozen=True)
class Attribution:
    """The release behind one event, from the latest of its revisions in the file."""

    agent_id: str
    event_id: str
    version: str | None
    """The event's own."""
    release: str
    number: int
    step: str
    environment: str
    model: str | None
    template_digest: str | None
    tool_digests: dict[str, list[str]] | None
    sampling: list[str]
    status: str
    status_at_answer: str
    approvals: list[ProvenApproval]
    """Oldest first."""
    unproven_approvals: list[str]
    """The ids of those that a revision names and the file lacks."""


class _Placed(NamedTuple):
    received: datetime
    seq: int
    chain: str
    record: Mapping[str, Any]


def attributions(proven: ProvenRecords) -> list[Attribution]:
    """One for each event whose release is among the records."""
    firsts: dict[tuple[str, str, str], _Placed] = {}
    for placed in _in_order(proven):
        firsts.setdefault((placed.record["agent_id"], placed.record["kind"], placed.record["id"]), placed)
    scored: dict[tuple[str, str], str | None] = {}
    named: dict[tuple[str, str], str] = {}
    revisions: dict[tuple[str, str | None], list[_Placed]] = defaultdict(list)
    for (agent_id, kind, _), placed in firsts.items():
        if kind == "score":
            scored.setdefault((agent_id, placed.record["event_id"]), placed.record.get("release"))
        elif kind == "release":
            revisions[agent_id, placed.record["release"]].append(placed)
            named.update({(agent_id, each): placed.record["release"] for each in placed.record["event_ids"]})
    answered = scored | named
    return [
        _attribution(event, sorted(its_own, key=lambda each: each.record["revision"]), firsts)
        for (agent_id, kind, event_id), event in firsts.items()
        if kind == "interaction" and (its_own := revisions.get((agent_id, answered.get((agent_id, event_id)))))
    ]


def _in_order(proven: ProvenRecords) -> Iterable[_Placed]:
    placed = (_Placed(datetime.fromisoformat(r["received"]), seq, chain, r) for (chain, seq), r in proven.items())
    return sorted(placed, key=lambda each: each[:3])


def _attribution(
    event: _Placed, revisions: Sequence[_Placed], firsts: Mapping[tuple[str, str, str], _Placed]
) -> Attribution:
    agent_id, latest = event.record["agent_id"], revisions[-1].record
    then = next((each for each in reversed(revisions) if each.received <= event.received), revisions[0])
    cited = dict.fromkeys(each.record["approval"] for each in revisions if each.record["approval"])
    keys = ((agent_id, kind, name) for name in cited for kind in APPROVING_KINDS)
    approvals = [_approval(firsts[key], event) for key in keys if key in firsts]
    return Attribution(
        agent_id=agent_id,
        event_id=event.record["id"],
        version=event.record.get("version"),
        environment=event.record.get("environment") or PRODUCTION,
        **{name: latest[name] for name in ("release", "number", "step", "model", "sampling", "status")},
        template_digest=latest["template"],
        tool_digests=latest["tools"],
        status_at_answer=then.record["status"],
        approvals=approvals,
        unproven_approvals=sorted(cited.keys() - {each.id for each in approvals}),
    )


def _approval(approval: _Placed, event: _Placed) -> ProvenApproval:
    record = approval.record
    # They share a chain, unless the log was begun again between them. Its order depends on no clock.
    is_first = approval.seq < event.seq if approval.chain == event.chain else approval.received < event.received
    order: ApprovalOrder = "after"
    if is_first:
        order = "before" if approval.received <= datetime.fromisoformat(event.record["time"]) else "before_arrival"
    return ProvenApproval(record["id"], record["kind"], record["operator"], record.get("reason"), record["time"], order)
