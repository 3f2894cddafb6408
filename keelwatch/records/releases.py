"""The records of releases: what a step runs on, who approved it, and how it differs from the one before."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from keelwatch.records.base import LeftOutIfNone
from keelwatch.records.findings import Finding

ReleaseStatus = Literal["initial", "announced", "approved", "unapproved"]
"""Shown in the agent's first day; announced by a new `version`; approved by an operator; or none of these."""


class Release(Finding):
    """A release as it stands. It is sealed again whenever more is known of it, and the highest `revision` counts.

    Its text has the details "template" and "tool_definitions", both drawn from the event `event_id` and erased with
    it. Each is stored once: a revision holds only what no earlier one of its release still holds, and may have no
    text. So the template is the latest one stored, and the tools are those of all the revisions.
    """

    kind: Literal["release"] = "release"
    release: str
    """Its id."""
    number: int
    """What people call it: the agent's releases count from 1."""
    revision: int
    step: str
    """The name that the app gave, or else "step 1", "step 2" and so on."""
    predecessor: str | None = None
    status: ReleaseStatus
    began: AwareDatetime
    began_id: str
    version: str | None = None
    """The label that it first ran under."""
    model: str | None = None
    template: str | None = None
    """A digest of the fixed parts of its system prompt."""
    tools: dict[str, tuple[str, ...]] | None = None
    """The digests of each tool's definitions, and none for one that is different every time. None if not reported."""
    sampling: tuple[str, ...] = ()
    """Each choice of settings that it uses, such as "temperature 0.2, top_p 1"."""
    fingerprints: tuple[str, ...] = ()
    """The provider's latest values of `system_fingerprint`, oldest first. They are only a hint."""
    changes: tuple[str, ...] = ()
    """From its predecessor, in words that quote no prompt."""
    event_ids: tuple[str, ...] = ()
    """Events that were scored before it was told apart. Their scores name another release, or none."""
    approval: str | None = None
    """The id of the `ReleaseApproval`, or of the accepted baseline, that covers it."""
    operator: str | None = None
    reason: str | None = None
    approved: AwareDatetime | None = None
    incident: str | None = None
    """The `unapproved_change` that it raised last."""


class ReleaseApproval(Finding):
    """An operator's approval of releases: the one named, those that run unapproved, or the next to come."""

    # It travels with the agent's events, so that it takes effect at one exact place among them.
    topic = "events"

    kind: Literal["approval"] = "approval"
    operator: str
    reason: str
    scope: Literal["running", "next", "either"] = "either"
    """With "either", it covers the next release only if none that runs lacks an operator's approval."""
    release: str | None = None
    """A release's id or number."""
    version: str | None = None
    step: str | None = None
    """If these are given, it covers no release with another."""
    minutes: float = Field(default=60, gt=0)
    """How long it waits for the next release, from the agent's next event on."""
    seen: Annotated[str | None, LeftOutIfNone] = None
    """A digest of the releases that it meant for the operator. If it means others by now, it does nothing."""


class ReleaseReport(Finding):
    """How a planned release's answers differ from its predecessor's. The one on the most events counts."""

    kind: Literal["release_report"] = "release_report"
    release: str
    predecessor: str
    events: int
    final: bool
    """If not, a difference showed early, and another report follows."""
    outcome: Literal["changed", "no_change_shown"]
    summary: str
    changes: tuple[str, ...] = ()
    before_ids: tuple[str, ...] = ()
    after_ids: tuple[str, ...] = ()
    evidence: float
