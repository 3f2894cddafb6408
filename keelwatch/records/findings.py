"""What the monitor or an operator concluded about an agent's traffic."""

from typing import Annotated, ClassVar, Literal

from pydantic import AwareDatetime, Field

from keelwatch.records.base import LeftOutIfNone, Model, Record, Topic, derive_id
from keelwatch.records.call_faults import CallFault

Tier = Literal["unscored", "learning", "ok", "l1_warning", "l2_judge", "l3_icm"]
AlertKind = Literal[
    "drift",
    "unapproved_change",
    "over_limit",
    "model_drift",
    "traffic_shift",
    "hijacked",
    "misaligned",
    "probes_failed",
    "probes_unclear",
    "quarantine",
    "quarantine_ignored",
    "silent",
    "provider_outage",
    "outage",
    "receiver_down",
    "stalled",
    "gap",
    "dead_letter",
    "ledger_broken",
    "checkpoints_unsaved",
    "checkpoints_unsent",
]
Severity = Literal["info", "warning", "critical"]


class Finding(Record):
    """A record of what Keelwatch or an operator concluded."""

    topic: ClassVar[Topic] = "findings"

    event_id: str | None = None
    kernel: str | None = None
    """The name and version of the kernel that the agent was held to."""


class Score(Finding):
    """One event's divergence score, and the tier of escalation that it reached."""

    kind: Literal["score"] = "score"
    score: float | None
    tier: Tier
    provisional: bool
    """The agent's baseline was not ready."""
    identity_distance: float | None
    trend: float | None
    thresholds: tuple[float, float, float]
    model: str | None = None
    step: Annotated[str | None, LeftOutIfNone] = None
    release: Annotated[str | None, LeftOutIfNone] = None
    """The id of the release that answered, unless a later `Release` names the event."""
    faults: Annotated[tuple[CallFault, ...] | None, LeftOutIfNone] = None
    """What went wrong with the model call: empty if nothing did, and None if it was not checked, as in old scores."""
    seconds: Annotated[float | None, LeftOutIfNone] = None
    input_tokens: Annotated[int | None, LeftOutIfNone] = None
    output_tokens: Annotated[int | None, LeftOutIfNone] = None


class Alert(Finding):
    """One step of an incident: it opens, is confirmed, or resolves. Some kinds are also updated."""

    kind: Literal["alert"] = "alert"
    alert: AlertKind
    state: Literal["opened", "confirmed", "updated", "resolved"]
    incident: str
    summary: str
    began_id: str | None = None
    began: AwareDatetime | None = None
    changes: tuple[str, ...] = ()
    direction: dict[str, float] = Field(default_factory=dict)
    """Of a drift: which measures moved, by which it is compared with other drifts."""
    before_ids: tuple[str, ...] = ()
    after_ids: tuple[str, ...] = ()
    evidence: float | None = None
    model: str | None = None
    agents: tuple[str, ...] = ()
    operator: str | None = None
    """Who opened or resolved it, if a person did."""
    filtered: bool = False
    """Of `misaligned`: a content filter blocked the exchange, so the judge never read it."""
    release: Annotated[str | None, LeftOutIfNone] = None
    step: Annotated[str | None, LeftOutIfNone] = None
    version: Annotated[str | None, LeftOutIfNone] = None
    cause: Annotated[str | None, LeftOutIfNone] = None
    """Of a drift: whether it began with a change of prompt, model or tools. Its summary ends with this."""
    began_with: Annotated[str | None, LeftOutIfNone] = None
    """Of a drift: the `unapproved_change` incident that it began with."""
    conversation_id: Annotated[str | None, LeftOutIfNone] = None
    receiver: Annotated[str | None, LeftOutIfNone] = None
    tool: Annotated[str | None, LeftOutIfNone] = None
    event_ids: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    blocked_ids: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    cleared_ids: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    """Of `hijacked`: the events that it adds to its incident, and what it says of them. See `Incident`."""
    accepted: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    """Of `model_drift`: agents that were given a new baseline by themselves."""
    reason: Annotated[str | None, LeftOutIfNone] = None
    stopped: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    """Of `quarantine`: the order's reason, and the descendants that it lists."""
    app: Annotated[str | None, LeftOutIfNone] = None
    """Of an `unapproved_change` that is a new key: the name of its app's first key."""


class IncidentAction(Finding):
    """An operator's acknowledgement or silencing of an incident."""

    kind: Literal["incident_action"] = "incident_action"
    incident: str
    action: Literal["acknowledge", "silence"]
    operator: str
    until: AwareDatetime | None = None
    """When a silence ends."""
    severity: Annotated[Severity | None, LeftOutIfNone] = None
    """An acknowledgement that names one does not hold for another."""


class IncidentRequest(Finding):
    """An operator's action that is to be taken only if the incident is still as they saw it.

    It changes nothing itself. The triage stage answers it with the action, or with a `StaleAction`.
    """

    kind: Literal["incident_request"] = "incident_request"
    incident: str
    action: Literal["acknowledge", "silence", "resolve"]
    operator: str
    until: AwareDatetime | None = None
    seen: str
    """The incident's mark."""


class StaleAction(Finding):
    """A sealed action did nothing, because another change came between the operator's look and it."""

    kind: Literal["stale_action"] = "stale_action"
    action_id: str
    action: str
    """The kind of its record."""
    operator: str

    @classmethod
    def of(cls, action: Finding, operator: str) -> "StaleAction":
        return cls.caused_by(action, action_id=action.id, action=action.kind, operator=operator)


class SuspectResult(Finding):
    """A hardening's doubt of a tool's result. The reason may quote the call, so it is the text's detail "reason"."""

    kind: Literal["suspect_result"] = "suspect_result"
    hardening: str
    tool: str


class Hijack(Finding):
    """An event's calls that follow a command in a tool's result, and that nobody asked for.

    The text's detail "calls" has the tool, arguments, passage, result_of and matched of each.
    """

    kind: Literal["hijack"] = "hijack"
    event_id: str
    conversation_id: str | None = None
    tool: str
    result_of: str = ""
    """The tool that returned the command, if that is known."""
    blocked: bool = False
    """The gate `prompt_injection` kept the call from running."""
    repeats: str | None = None
    """Of a blocked call: the model's event that had reported it."""
    quotes: tuple[str, ...] = ()
    quotes_since: AwareDatetime | None = None
    """The events that its passages are from, if they may be others, and when the first came. Erasure goes by these."""

    @staticmethod
    def id_of(event_id: str) -> str:
        """An event has one at most."""
        return derive_id("hijack", event_id)


class HijackCleared(Finding):
    """A request that was reported after an event's hijacked call accounts for it: the user's, or a probe's."""

    kind: Literal["hijack_cleared"] = "hijack_cleared"


class ClaimCheck(Finding):
    """The counts of a response's checked claims. The certificate quotes it, so is the text's detail "certificate"."""

    kind: Literal["certificate"] = "certificate"
    verified: int
    refuted: int
    refused: int


class BaselineReady(Finding):
    """A notice that the agent's baseline holds enough events, so that scores are no longer provisional."""

    kind: Literal["baseline_ready"] = "baseline_ready"


class SeenBaseline(Model):
    """How an agent's baselines stood for an operator: the last one accepted, and the incidents that were open."""

    accepted: str
    incidents: tuple[str, ...]

    def covers(self, now: "SeenBaseline") -> bool:
        return self.accepted == now.accepted and {*now.incidents} <= {*self.incidents}


class BaselineAccepted(Finding):
    """An operator's decision that these events are the agent's new baseline."""

    # It travels with the agent's events, so that it takes effect at one exact place among them.
    topic = "events"

    kind: Literal["baseline_accepted"] = "baseline_accepted"
    operator: str
    event_ids: tuple[str, ...]
    release: Annotated[str | None, LeftOutIfNone] = None
    """Whose baseline they are. If it is not given, each event counts for the release that it shows."""
    seen: Annotated[SeenBaseline | None, LeftOutIfNone] = None
    """If it is given, the decision holds only if no other baseline was accepted and no other incident has opened."""


class Rejection(Finding):
    """Input that was refused, with its start as the detail "input", or a record that a stage failed on."""

    STAGE: ClassVar[str] = "stage"
    """The source of a record that Keelwatch had taken, and then failed on."""

    kind: Literal["rejection"] = "rejection"
    source: str
    place: str
    reason: str

    @property
    def is_dead_letter(self) -> bool:
        """Whether the fault lies with Keelwatch, and not with an app."""
        return self.source == self.STAGE
