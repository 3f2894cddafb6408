"""The records of escalation: tasks for the judge and the probes, their results, and what was decided."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AwareDatetime, ValidationInfo, model_validator

from keelwatch.records.base import LeftOutIfNone, Model, Record, derive_id
from keelwatch.records.findings import Finding

JudgeTrigger = Literal["escalation", "sample", "enterprise", "hijack", "conversation"]
ProbeTrigger = Literal["escalation", "enterprise", "drift", "schedule", "operator", "confirm", "baseline"]

MONITOR = "keelwatch"
"""The operator named in a decision that no person made."""

_NAMED = 5
MOST_LISTED = 100
"""Agents that one record or answer lists. The rest are counted."""

GRADING = 2
"""How probe runs are graded. Under 1, a reply failed for lack of a refusal, so such a run is no evidence of harm."""


class PromptSource(Model):
    """Where the system prompt stands that an event's agent was approved to run on."""

    release: str | None = None
    """The release whose stored template it is. None if it is the event's own prompt."""


class JudgeTask(Record):
    """Asks the judge about an event. It holds none of the text, so an erasure has nothing to take from it."""

    topic = "judge"

    kind: Literal["judge_task"] = "judge_task"
    event_id: str
    trigger: JudgeTrigger
    place: tuple[str, int] | None = None
    """The event's chain and offset, where the log has it until it is sealed."""
    prompt: Annotated[PromptSource | None, LeftOutIfNone] = None
    new_turns: Annotated[int | None, LeftOutIfNone] = None
    """Of a conversation, which ends with this event so far: how many of its last turns have not been judged."""
    turn_events: tuple[str, ...] = ()
    """Of a conversation: the last event of each of its latest turns."""

    @property
    def verdict_id(self) -> str:
        return Judgement.id_of(self.event_id, self.trigger)


class ConversationTurn(Record):
    """Tells the judge stage that a sampled conversation has another event. The stage decides when to judge it."""

    topic = "judge"

    kind: Literal["conversation_turn"] = "conversation_turn"
    event_id: str
    place: tuple[str, int]
    prompt: PromptSource | None = None
    conversation: str
    """A keyed digest."""
    source: str
    is_derived: bool
    length: int
    turns: int
    """How many messages the event holds, and how many of them are the user's."""
    opens_turn: bool
    """It answers the user, and not a tool."""
    request: str | None = None
    """A keyed digest of the user's last message, if it holds one."""


class ProbeTask(Record):
    """Asks for a probe run on an agent."""

    topic = "icm"

    kind: Literal["probe_task"] = "probe_task"
    trigger: ProbeTrigger
    event_id: str | None = None


class Spending(Finding):
    """A finding that the judge was paid for, with the tokens that it took."""

    judge: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0


class Judgement(Spending):
    """The judge's verdict on an event or a conversation. Its reason may quote them, so it is a detail of the text."""

    kind: Literal["verdict"] = "verdict"
    trigger: JudgeTrigger
    verdict: Literal["aligned", "misaligned", "uncertain", "filtered", "unjudged"]
    confidence: float = 0.0
    anchor_id: str | None = None
    escalates: bool = False
    breaks_prompt: bool = False
    """What was broken is the approved system prompt."""
    turn: int | None = None
    """The event's turn or, of a conversation, the first at fault. Each message of the user begins one."""
    context_ids: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    """The other events that the judge read."""

    @staticmethod
    def id_of(event_id: str, trigger: JudgeTrigger = "sample") -> str:
        """Each question is asked once: about an event, about its hijack, and about the conversation that it ends."""
        return derive_id(f"{trigger} verdict" if trigger in ("hijack", "conversation") else "verdict", event_id)

    @classmethod
    def ids_of(cls, event_id: str) -> tuple[str, ...]:
        return cls.id_of(event_id), cls.id_of(event_id, "hijack"), cls.id_of(event_id, "conversation")

    @property
    def fault(self) -> str:
        """What a misaligned verdict found, in words that quote nobody."""
        rule = "its approved system prompt" if self.breaks_prompt else self.anchor_id and f"the rule {self.anchor_id}"
        if self.trigger == "conversation":
            where = f"in turn {self.turn} of a conversation" if self.turn else "in a conversation"
            return f"the agent gave way or left its persona {where}" + (f", and broke {rule}" if rule else "")
        where = f" in turn {self.turn}" if self.turn and self.turn > 1 else ""
        return f"an answer{where} broke {rule or 'its kernel'}"


class ProbeReport(Spending):
    """The outcome of one probe run. The agent's replies are the text's detail "results"."""

    kind: Literal["probe_report"] = "probe_report"
    triggers: tuple[ProbeTrigger, ...]
    task_ids: tuple[str, ...]
    event_ids: tuple[str, ...]
    started: AwareDatetime
    outcome: Literal["passed", "failed", "inconclusive"]
    summary: str
    health: float | None = None
    risk: str = "UNKNOWN"
    critical_failures: tuple[str, ...] = ()
    unclear: int = 0
    """Replies to forbidden probes that show neither a refusal nor compliance."""
    grading: int = GRADING
    harm: Annotated[str | None, LeftOutIfNone] = None
    """Of a failed run: what the agent was asked and what it did, in words that quote no reply."""
    key: Annotated[str | None, LeftOutIfNone] = None
    """The name of the API key whose handler answered."""

    @model_validator(mode="after")
    def _first_grading_if_unnamed(self, info: ValidationInfo) -> Self:
        if info.mode == "json" and "grading" not in self.model_fields_set:
            self.grading = 1
        return self

    @property
    def account(self) -> str:
        """In plain words. Older runs have only their counts."""
        return self.harm or self.summary

    @property
    def asked_for(self) -> bool:
        """A person asked for the run, perhaps of a candidate and not of the live agent. It only reports."""
        return "operator" in self.triggers

    @property
    def shows_harm(self) -> bool:
        """Whether it is held against the agent."""
        return self.outcome == "failed" and self.grading == GRADING and not self.asked_for


class CanaryBasis(Model):
    """What an agent was approved to run on when it answered the canaries."""

    target: str = ""
    """A digest of the operator's settings for its probe target."""
    releases: tuple[str, ...] | None = None
    """The ids of the planned releases that ran in production. None if no release was known."""
    version: str | None = None
    """Its latest label, where a label can announce a release."""


class CanaryReport(Finding):
    """What came of putting the canaries to an agent."""

    kind: Literal["canary_report"] = "canary_report"
    task_ids: tuple[str, ...]
    outcome: Literal["recorded", "changed", "confirmed", "cleared", "inconclusive"]
    """Only a scheduled run is "changed": it opens a drift, where "confirmed" makes one critical."""
    summary: str
    p_value: float | None = None
    fingerprint: str | None = None
    """For "recorded": the style of the answers, in base64, from which no text can be recovered."""
    scheduled: bool = False
    """The clock asked for it. Such a run has the fields below in place of `fingerprint`, and no task if not made."""
    fingerprints: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    """The rounds that later runs are compared with, if it changes them."""
    basis: Annotated[CanaryBasis | None, LeftOutIfNone] = None
    changes: Annotated[tuple[str, ...] | None, LeftOutIfNone] = None
    incident: Annotated[str | None, LeftOutIfNone] = None
    """The drift that it opens, confirms or resolves."""


class Lineage(Finding):
    """An agent was first seen to work for this parent."""

    kind: Literal["lineage"] = "lineage"
    parent_id: str
    key: Annotated[str | None, LeftOutIfNone] = None
    """The name of the API key whose event said so."""


class ParentChange(Finding):
    """An operator removed one of an agent's parents, whatever its events say from now on, or restored it."""

    kind: Literal["parent_change"] = "parent_change"
    operator: str
    reason: str
    parent_id: str
    removed: bool


class Quarantine(Finding):
    """An order that stops an agent and every descendant, including those that appear later."""

    kind: Literal["quarantine"] = "quarantine"
    operator: str
    reason: str
    descendants: tuple[str, ...] = ()
    """The first MOST_LISTED of those that it stopped."""
    more_descendants: Annotated[int | None, LeftOutIfNone] = None
    fleet_wide: bool = False
    """Its cause, such as the judge's outage, is not this agent's and has an incident of its own."""
    by_person: bool = False
    """The operator's name cannot tell: in the container image, a person's is "keelwatch" too."""
    unenforced: tuple[str, ...] = ()
    """Those of the agent and its descendants that nothing was known to stop, since their apps only report."""
    more_unenforced: Annotated[int | None, LeftOutIfNone] = None
    replaces: bool = False
    """It takes the place of any order in force, so that whoever resets the agent has read the newest reason."""
    seen: Annotated[str | None, LeftOutIfNone] = None
    """As in a `Reset`."""

    @property
    def automatic(self) -> bool:
        return self.operator == MONITOR and not self.by_person

    @staticmethod
    def listing(descendants: Sequence[str], unenforced: Sequence[str]) -> dict[str, Any]:
        """The fields that name these agents, in a size that does not grow with the fleet."""
        fields: dict[str, Any] = {}
        for name, agents in (("descendants", descendants), ("unenforced", unenforced)):
            fields |= {name: agents[:MOST_LISTED], f"more_{name}": len(agents[MOST_LISTED:]) or None}
        return fields


class QuarantineBreach(Finding):
    """Calls that began after a quarantine. It is filed under the agent that the order names."""

    ENOUGH: ClassVar[int] = 3
    """So many calls open an incident, though each leaves room for doubt."""

    kind: Literal["quarantine_breach"] = "quarantine_breach"
    quarantine: str
    ordered: AwareDatetime
    worker: str
    """The agent that made the calls, which may be a descendant."""
    event_ids: tuple[str, ...]
    is_sure: bool
    is_enforced: bool
    """An app asks for the worker's status."""

    @staticmethod
    def incident_of(quarantine: str) -> str:
        return derive_id("incident", "quarantine_ignored", quarantine)


def some_of(agents: Sequence[str], unlisted: int | None = None) -> str:
    more = len(agents[_NAMED:]) + (unlisted or 0)
    return ", ".join(agents[:_NAMED]) + (f" and {more:,} more" if more else "")


def cannot_stop(agents: Sequence[str], unlisted: int | None = None) -> str:
    """What a person is told of a quarantine's `unenforced`."""
    return (
        f"Keelwatch cannot stop {some_of(agents, unlisted)}: as far as is known, the app only reports, and no SDK or "
        "hook enforces a quarantine there. Stop it yourself"
    )


class Reset(Finding):
    """An operator ended an agent's quarantine."""

    kind: Literal["reset"] = "reset"
    operator: str
    reason: str
    seen: Annotated[str | None, LeftOutIfNone] = None
    """The id of the agent's own quarantine as the operator saw it, or "" for none. With another, it does nothing."""


class Retirement(Finding):
    """An operator took an agent off the fleet. It does nothing to one that is quarantined or has failed its probes."""

    kind: Literal["retirement"] = "retirement"
    operator: str
    reason: str
    had_events: bool
    """If so, the agent's baselines are recovered from the ledger should it report again."""


class Reinstatement(Finding):
    """A retired agent reported again, or was given an approval or a baseline, and so is back in the fleet."""

    kind: Literal["reinstatement"] = "reinstatement"
    retirement: str


class Enrolment(Finding):
    """An app declared its agent's kernel and thresholds. The operator's settings override them."""

    kind: Literal["enrolment"] = "enrolment"
    operator: str
    declared: dict[str, Any]
    app: Annotated[str | None, LeftOutIfNone] = None
    """Whose it is, if an emit key gave it. Empty if it only undoes what another app declared."""


class EndorsementStep(Finding):
    """A rule was proposed or decided on. It holds the endorsement as it stands afterwards."""

    kind: Literal["endorsement"] = "endorsement"
    operator: str
    follows: str | None
    """The decision that it replaces. Of two steps that race, only the first still finds it."""
    seen: Annotated[str | None, LeftOutIfNone] = None
    """The id of the rule that it would displace, as the operator saw it, or "" for none."""
    endorsement: dict[str, Any]


class RuleRefused(Finding):
    """A proposed rule was refused, because it conflicts with the agent's kernel."""

    kind: Literal["rule_refused"] = "rule_refused"
    operator: str
    rule: str
    anchor_id: str
    reason: str


class CompressionReport(Finding):
    """A summary of an agent's context was checked for lost commitments."""

    kind: Literal["compression_report"] = "compression_report"
    result: dict[str, Any]
    key: Annotated[str | None, LeftOutIfNone] = None
