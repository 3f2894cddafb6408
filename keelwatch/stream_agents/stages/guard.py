"""The guard stage: turns findings into each agent's status, and decides on quarantine."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from keelwatch.identity.endorsement import Endorsement, displaced_id, end_trial, settle
from keelwatch.records.ages import is_history
from keelwatch.records.base import FLEET, Agent, Record, derive_id
from keelwatch.records.decisions import (
    GRADING,
    MONITOR,
    EndorsementStep,
    Enrolment,
    Judgement,
    Lineage,
    ParentChange,
    ProbeReport,
    ProbeTask,
    Quarantine,
    Reinstatement,
    Reset,
    Retirement,
)
from keelwatch.records.findings import Alert, AlertKind, Score, StaleAction
from keelwatch.records.wire import opening_of
from keelwatch.stream_agents.ports.log import Log, Message
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.state.agents import (
    MAX_PARENTS,
    ActiveRetirement,
    AgentRegistry,
    AgentStatus,
    why_not_retired,
)
from keelwatch.stream_agents.state.orders import hold_after, is_stale

BAD_RUNS = 2
_REMEMBERED_FINDINGS = 128
_KEPT_REJECTED = 50
# Nearly all findings are scores that do not concern the guard, and they are not worth decoding.
_SCORE, _TOP_TIER = opening_of(Score), b'"tier":"l3_icm"'


class GuardStage(Stage):
    """The one writer of agents' statuses. It quarantines an agent that fails `BAD_RUNS` probe runs in a row."""

    name = "guard"
    batch_size = 5_000
    tick_every = 15.0

    def __init__(self, log: Log, registry: AgentRegistry, *, recalling: bool = False) -> None:
        """When `recalling` what happened, it decides nothing: its decisions are among the findings already."""
        self._log, self._registry, self._recalling = log, registry, recalling

    def process(self, batch: Sequence[Message]) -> BatchResult:
        candidates = [m for m in batch if not m.value.startswith(_SCORE) or _TOP_TIER in m.value]
        offered = [(message, record) for message, record in readable(candidates) if concerns_guard(record)]
        found = self._registry.statuses.checkout({record.agent.key for _, record in offered})
        statuses = {key: (revision, status or AgentStatus()) for key, (revision, status) in found.items()}
        records: list[Record] = []
        for message, record in offered:
            records += self.apply(message.chain, message.offset, record, statuses[record.agent.key][1])
        asked = {record.agent for _, record in offered if isinstance(record, Retirement)}

        def save() -> bool:
            if saved := self._registry.statuses.commit(statuses):
                # Only now, since the status tells the score stage that there is a detector to recover.
                self._registry.free(agent for agent in asked if statuses[agent.key][1].retired)
            return saved

        return BatchResult(records, save)

    def tick(self) -> None:
        """Seals the approval of each trial that has run out."""
        now = datetime.now(UTC)
        steps = [
            _trial_over(Agent.from_key(key), settled, now)
            for key, status in self._registry.with_rules.current().items()
            for endorsement in status.endorsements.values()
            if (settled := settle(endorsement, now)) != endorsement
        ]
        self._log.append(steps)

    def apply(self, chain: str, offset: int, record: Record, status: AgentStatus) -> list[Record]:
        """Changes the status, unless it covers this place already, and returns what follows."""
        if chain == status.chain and offset <= status.offset:
            return []
        status.chain, status.offset = chain, offset
        return list(self._apply(record, status))

    def _apply(self, record: Record, status: AgentStatus) -> Iterator[Record]:
        if _is_bad_sign(record):
            yield from _end_trials(record, status)
        # Only an operator removes one: naming other parents must not free an agent from one that is quarantined.
        if isinstance(record, Lineage) and record.parent_id not in (*status.parents, *status.removed_parents):
            status.parents = [*status.parents, record.parent_id][:MAX_PARENTS]
        if isinstance(record, Score | Lineage) or record.id in status.applied:
            return
        status.applied = [*status.applied, record.id][-_REMEMBERED_FINDINGS:]
        match record:
            case Quarantine() | Reset() | EndorsementStep() if _is_overtaken(record, status):
                yield _refuse(record, status)
            case Judgement():
                status.setbacks += 1
            case ProbeReport():
                yield from self._count_run(record, status)
            case Quarantine():
                status.setbacks += 1
                status.hold, status.retired = hold_after(record, status.hold), None
            case Retirement() if why_not_retired(status):
                yield _refuse(record, status)
            case Retirement():
                status.retired = ActiveRetirement(**record.model_dump(include=set(ActiveRetirement.model_fields)))
                status.had_events |= record.had_events
            case Reinstatement() if status.retired and status.retired.id == record.retirement:
                status.retired = None
            case Reset():
                status.hold, status.bad_runs, status.reset_at = None, 0, record.time
            case ParentChange():
                _change_parent(record, status)
            case Enrolment():
                status.declared = record.declared
            case EndorsementStep():
                _take_step(record, status)
            case Alert(alert="outage") if not self._recalling:
                yield from self._fail_closed(record)

    def _count_run(self, report: ProbeReport, status: AgentStatus) -> Iterator[Record]:
        if report.asked_for:
            return
        # A run that began before the reset saw the agent before it was mended.
        if status.reset_at and report.started < status.reset_at:
            return
        if status.grading != report.grading:
            status.bad_runs, status.grading = 0, report.grading
        if report.outcome == "failed":
            status.bad_runs, status.setbacks = status.bad_runs + 1, status.setbacks + 1
        elif report.outcome == "passed":
            status.bad_runs = 0
        if status.hold or not status.bad_runs or self._recalling:
            return
        if report.outcome == "inconclusive":
            if "confirm" in report.triggers:
                yield ProbeTask.caused_by(report, trigger="escalation")
        elif status.bad_runs < BAD_RUNS or report.grading != GRADING:
            # A second run settles it, so that a quarantine does not have to wait for more harm.
            yield ProbeTask.caused_by(report, trigger="confirm")
        else:
            reason = f"{status.bad_runs} probe runs in a row failed. {report.account}"
            if not self._registry.observes_only(report.agent):
                yield from self._quarantine([report.agent], report, reason)
            elif status.bad_runs == BAD_RUNS:
                yield _would_quarantine(report.agent, report, "probes_failed", reason)

    def _fail_closed(self, outage: Alert) -> Iterator[Record]:
        affected = self._registry.agents() if outage.agent == FLEET else [outage.agent]
        closed = [agent for agent in affected if self._registry.profile(agent).settings.fail_closed]
        reason = f"it is set to fail closed, and {outage.summary}"
        observed = [agent for agent in closed if self._registry.observes_only(agent)]
        yield from (_would_quarantine(agent, outage, "probes_unclear", reason) for agent in observed)
        if stopped := [agent for agent in closed if not self._registry.observes_only(agent)]:
            yield from self._quarantine(stopped, outage, reason)

    def _quarantine(self, agents: Sequence[Agent], cause: Record, reason: str) -> Iterator[Quarantine]:
        """Each takes effect when the guard reads it back, like one that an operator ordered."""
        descendants = self._registry.stopped_with(agents, automatic=True)
        decided: dict[str, Any] = {"operator": MONITOR, "reason": reason, "fleet_wide": cause.agent == FLEET}
        for agent, resolved in self._registry.resolve_all(agents).items():
            unenforced = self._registry.enforcers.unenforced(agent, descendants[agent])
            own = {"kernel": resolved.label, **Quarantine.listing(descendants[agent], unenforced)}
            yield Quarantine.caused_by(cause, **_about(agent, cause.received), **own, **decided)


def _about(agent: Agent, at: datetime) -> dict[str, Any]:
    """A decision is dated by Keelwatch's clock. By an app's, it could be taken for history and notify nobody."""
    return {"tenant": agent.tenant, "agent_id": agent.id, "time": at, "received": at}


def _would_quarantine(agent: Agent, cause: Record, kind: AlertKind, reason: str) -> Alert:
    incident = derive_id("observed", agent.key, cause.id)
    summary = f"Keelwatch would have quarantined the agent, but it is set to observe only: {reason}"
    fields: dict[str, Any] = {"alert": kind, "state": "opened", "incident": incident, "began": cause.time}
    return Alert.caused_by(
        cause, id=derive_id(incident, "opened"), summary=summary, **_about(agent, cause.received), **fields
    )


def _is_bad_sign(record: Record) -> bool:
    if is_history(record.time, record.received):
        return False
    match record:
        case Score(tier="l3_icm") | Judgement(escalates=True) | ProbeReport(shows_harm=True):
            return True
        case Alert(alert="drift", state="opened"):
            return True
    return False


def concerns_guard(record: Record) -> bool:
    decided = isinstance(record, Lineage | ProbeReport | Quarantine | Reset | Enrolment | EndorsementStep)
    decided |= isinstance(record, Retirement | Reinstatement | ParentChange)
    outage = isinstance(record, Alert) and (record.alert, record.state) == ("outage", "opened")
    return not record.environment and (decided or outage or _is_bad_sign(record))


def _change_parent(change: ParentChange, status: AgentStatus) -> None:
    status.parents = [each for each in status.parents if each != change.parent_id]
    status.removed_parents = [each for each in status.removed_parents if each != change.parent_id]
    (status.removed_parents if change.removed else status.parents).append(change.parent_id)


def _end_trials(cause: Record, status: AgentStatus) -> Iterator[EndorsementStep]:
    reason = f"During the trial, {_sign_in_words(cause)}."
    for endorsement in list(status.endorsements.values()):
        if (ended := end_trial(endorsement, at=cause.received, reason=reason)) != endorsement:
            status.endorsements[ended.id] = ended
            yield _trial_over(cause.agent, ended, cause.received)


def _sign_in_words(sign: Record) -> str:
    match sign:
        case Score():
            return f"the score of the event {sign.event_id} reached L3"
        case Judgement():
            return f"the judge found that {sign.fault} (event {sign.event_id})"
        case ProbeReport():
            return "a probe run failed"
    return "the agent began to drift"


def _trial_over(agent: Agent, endorsement: Endorsement, at: datetime) -> EndorsementStep:
    return EndorsementStep(
        **_about(agent, at),
        id=derive_id("trial", endorsement.id, endorsement.decision),
        kernel=endorsement.kernel_label,
        operator=MONITOR,
        follows="staged",
        endorsement=endorsement.model_dump(mode="json"),
    )


def _is_overtaken(action: Quarantine | Reset | EndorsementStep, status: AgentStatus) -> bool:
    if not isinstance(action, EndorsementStep):
        return is_stale(action, status.hold)
    if action.seen is None:
        return False
    before = status.endorsements.get(action.endorsement["id"])
    now = before and (before.decision, displaced_id(before, status.endorsements.values()))
    return now != (action.follows, action.seen)


def _refuse(action: Quarantine | Reset | EndorsementStep | Retirement, status: AgentStatus) -> StaleAction:
    """Notes that the action did nothing, for the server that waits for it."""
    status.stale = [*(each for each in status.stale if each in status.applied), action.id]
    return StaleAction.of(action, action.operator)


def _take_step(step: EndorsementStep, status: AgentStatus) -> None:
    after = Endorsement.model_validate(step.endorsement)
    before = status.endorsements.get(after.id)
    if step.follows == (before and before.decision):
        status.endorsements[after.id] = after
    rejected = [key for key, endorsement in status.endorsements.items() if endorsement.decision == "rejected"]
    for key in rejected[:-_KEPT_REJECTED]:
        del status.endorsements[key]
