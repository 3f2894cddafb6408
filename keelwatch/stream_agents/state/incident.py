"""One incident: what it holds, and how it stands to evidence and to other incidents."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, get_args

from pydantic import AwareDatetime, Field

from keelwatch.divergence.drift.direction import LOST_REFUSALS, accounts_for
from keelwatch.divergence.health.failures import FAILURES
from keelwatch.divergence.health.suite import ANSWER_FAULTS, MEASURES
from keelwatch.records.ages import happened, is_history
from keelwatch.records.base import Agent, Model, Record, derive_id
from keelwatch.records.findings import Alert, AlertKind, Severity
from keelwatch.records.severity import ONCE_CONFIRMED

# An agent's drift began with its model's unless it was raised this long before, or began this long after. The
# second is the longer, since a provider rolls a change out slowly and an agent may work once a day.
_BEFORE, _AFTER = timedelta(hours=1), timedelta(hours=24)

IncidentState = Literal["open", "acknowledged", "silenced", "resolved"]

# Alerts and incidents that were stored without the field `filtered` say it in these words alone.
_FILTERED = "the judge's content filter blocked an exchange, so it may be harmful and nobody has read it"


class Incident(Model):
    """Something that a person may have to act on. It holds nothing that a user or an agent wrote."""

    id: str
    tenant: str
    agent_id: str
    """Empty if it is about a model, or about Keelwatch itself."""
    kind: AlertKind
    severity: Severity
    """Only a critical incident is worth waking someone."""
    summary: str
    opened: AwareDatetime
    """When Keelwatch opened it."""
    time: AwareDatetime = Field(default_factory=lambda fields: fields["opened"])
    """The same by the app's clock, which is the one that `began` goes by."""
    from_history: bool = Field(default_factory=lambda fields: is_history(fields["time"], fields["opened"]))
    """Only events that were long past when they arrived show it. It notifies nobody."""
    version: int = 1
    """It rises with each change."""
    event_id: str | None = None
    began: AwareDatetime | None = None
    began_id: str | None = None
    changes: tuple[str, ...] = ()
    direction: dict[str, float] = Field(default_factory=dict)
    """Of a drift: which measures of the answers moved."""
    before_ids: tuple[str, ...] = ()
    after_ids: tuple[str, ...] = ()
    model: str | None = None
    agents: tuple[str, ...] = ()
    """For `model_drift`, those that drift together. Accepting it gives these, and no others, a new baseline.

    Only those that it opened with are stored. The others are added when it is read, from their own drifts.
    """
    accepted: tuple[str, ...] = ()
    """For `model_drift`, those that were given a new baseline by themselves. They leave `agents` while it lasts."""
    reason: str | None = None
    stopped: tuple[str, ...] = ()
    """Of `quarantine`: the reason of the order that opened it, and the descendants that this lists.

    Receivers get the reason only if Keelwatch gave it, as part of the summary.
    """
    filtered: bool = False
    """For `misaligned`: a content filter blocked the exchange, so the judge never read it."""
    environment: str | None = None
    """None is production. An incident of any other is never critical."""
    release: str | None = None
    step: str | None = None
    version_label: str | None = None
    """The `version` of the event that raised it."""
    cause: str | None = None
    """Of a drift: whether it began with a change of prompt, model or tools. Its summary ends with this."""
    began_with: str | None = None
    """Of a drift: the `unapproved_change` incident that it began with, and is part of while that is open."""
    conversation_id: str | None = None
    receiver: str | None = None
    """Of `receiver_down`: its name."""
    tool: str | None = None
    """Of `hijacked`: the tool of its first call."""
    event_ids: tuple[str, ...] = ()
    """Of `hijacked`: the events that report its calls."""
    cleared_ids: tuple[str, ...] = ()
    """Those of them that are no longer in doubt, or that only repeat another."""
    blocked_ids: tuple[str, ...] = ()
    """Those of them whose call a gate blocked."""
    app: str | None = None
    """Of an `unapproved_change` that is a new key, and no release: the name of its app's first key."""
    part_of: str | None = None
    """The incident that speaks for this one, so that this one notifies nobody."""
    confirmation: str | None = None
    """Why it became critical, if it did not open so."""
    acknowledged_by: str | None = None
    silenced_until: AwareDatetime | None = None
    acted: AwareDatetime | None = None
    """When an operator last acknowledged or silenced it."""
    resolved: AwareDatetime | None = None
    resolution: str | None = None

    def model_post_init(self, _context: object) -> None:
        self.filtered |= self.summary == _FILTERED

    @property
    def agent(self) -> Agent:
        return Agent(self.tenant, self.agent_id)

    @property
    def account(self) -> str:
        """Its summary, and after that an operator's reason."""
        is_told = not self.reason or self.reason.rstrip(".") in self.summary
        return self.summary if is_told else f"{self.summary}. The reason: {self.reason}"

    @property
    def is_of_a_release(self) -> bool:
        return self.kind == "unapproved_change" and not self.app

    @property
    def is_of_usage(self) -> bool:
        """Whether it is a drift of latency or tokens alone, which nothing confirms."""
        return bool(self.direction) and self.direction.keys() <= set(MEASURES)

    @property
    def faults(self) -> set[str]:
        """The tests of faults and of failed calls that have raised it."""
        return self.direction.keys() & {FAILURES, *ANSWER_FAULTS}

    @property
    def doubted_ids(self) -> set[str]:
        return {*self.event_ids} - {*self.cleared_ids}

    def state(self, now: datetime) -> IncidentState:
        if self.resolved:
            return "resolved"
        if self.silenced_until and now < self.silenced_until:
            return "silenced"
        return "acknowledged" if self.acknowledged_by else "open"

    def urgency(self) -> tuple[bool, int, bool, float]:
        """The most urgent sorts first."""
        rank = -get_args(Severity).index(self.severity)
        return bool(self.resolved), rank, bool(self.part_of), -self.opened.timestamp()

    def is_confirmed_by(self, evidence: Record) -> bool:
        """Whether this makes it more urgent. History confirms only itself, and the present brings it up to date."""
        if self.environment or evidence.environment or self.is_of_usage:
            return False
        if self.app and not (isinstance(evidence, Alert) and evidence.app == self.app):
            return False
        if is_history(evidence.time, evidence.received):
            return self.from_history and self.severity != ONCE_CONFIRMED
        return self.from_history or self.severity != ONCE_CONFIRMED

    def accounts_for(self, drift: "Incident") -> bool:
        """Whether that is an agent's drift on the same model, which began with this one and looks like it."""
        same = (drift.tenant, drift.model, drift.from_history) == (self.tenant, self.model, self.from_history)
        if drift.kind != "drift" or drift.environment or not same:
            return False
        (began, raised), (our_began, our_raised) = drift._span(), self._span()
        if raised < our_began - _BEFORE or began > our_raised + _AFTER:
            return False
        # The measures that a fault moves are in standard errors, and would outweigh the fault itself.
        if self.faults & drift.faults and LOST_REFUSALS not in drift.direction:
            return True
        if self.direction and drift.direction:
            return accounts_for(self.direction, drift.direction)
        # Incidents stored by version 0.1.0 have only words for it.
        ours, theirs = ({re.sub(r"[\d.,]+", "", change) for change in each.changes} for each in (self, drift))
        return theirs <= ours

    def has_outlived_its_parts(self, incidents: Iterable["Incident"]) -> bool:
        """Whether it is a model's drift of faults or failed calls, which none of these incidents shows any more.

        Only its agents' own tests see those, so it need not wait for the model's pool to settle.
        """
        if self.kind != "model_drift" or not self.faults:
            return False
        return not any(self.accounts_for(each) for each in incidents if not each.resolved)

    def _span(self) -> tuple[datetime, datetime]:
        """When its change began, and when it was raised."""
        return happened(self.began or self.time, self.opened), happened(self.time, self.opened)

    def resolving(self, why: str, operator: str | None = None) -> Alert:
        fields = {"alert": self.kind, "incident": self.id, "summary": why, "operator": operator, "model": self.model}
        fields |= {"environment": self.environment, "release": self.release, "app": self.app}
        return Alert.now(self.agent, id=derive_id(self.id, "resolved"), state="resolved", **fields)
