"""An agent's releases as the API shows them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self

from keelwatch.queries.releases import ReleaseHistory, ReleaseSummary
from keelwatch.records.base import PRODUCTION, Agent, Model
from keelwatch.records.releases import ReleaseStatus
from keelwatch.releases.release import KnownRelease
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.state.detectors import releases_of

_VERSIONS = 5


class ShownReport(Model):
    """How a planned release's answers differ from its predecessor's."""

    outcome: Literal["changed", "no_change_shown"]
    summary: str
    changes: tuple[str, ...]
    events: int
    final: bool
    before_ids: tuple[str, ...]
    after_ids: tuple[str, ...]


class BriefRelease(Model):
    """A release in the few facts that the live state has too, so that it can be shown while ClickHouse is down."""

    id: str
    number: int
    environment: str
    step: str
    status: ReleaseStatus
    runs: bool
    """It has not been replaced, or not for long enough to tell."""
    changes: tuple[str, ...]
    model: str | None
    versions: tuple[str, ...]
    """The latest few labels that it ran under, oldest first."""
    began: datetime
    last_event: datetime | None
    operator: str | None
    approval: str | None
    """The id of the first approval of it, which is the one that counts."""

    @classmethod
    def from_live(cls, release: KnownRelease) -> Self:
        approver = release.approver
        return cls(
            **release.model_dump(include={"id", "number", "step", "status", "runs", "changes", "model", "began"}),
            environment=release.environment or PRODUCTION,
            versions=tuple(release.versions[-_VERSIONS:]),
            last_event=release.seen,
            operator=approver.operator if approver else None,
            approval=approver.id if approver else None,
        )


class ShownRelease(BriefRelease):
    """What a step ran on, who approved it and why, and how it differs from its predecessor."""

    agent_id: str
    predecessor: str | None
    began_id: str
    events: int
    sampling: tuple[str, ...]
    fingerprints: tuple[str, ...]
    """The provider's latest values of `system_fingerprint`. They are only a hint."""
    reason: str | None
    approved: datetime | None
    incident: str | None
    report: ShownReport | None
    template: str | None = None
    """Its system prompt, with "{…}" for what varies."""
    tool_definitions: list[dict[str, Any]] | None = None
    diff: str | None = None
    erased: bool = False
    """Whether any of its text was erased."""

    @classmethod
    def from_sealed(cls, summary: ReleaseSummary, *, runs: bool) -> Self:
        """Without its text."""
        release = summary.release
        return cls(
            **release.model_dump(include=cls.model_fields.keys() - {"id", "environment", "template"}),
            id=release.release,
            runs=runs,
            environment=release.environment or PRODUCTION,
            last_event=summary.last_event,
            events=summary.events,
            versions=summary.versions or ((release.version,) if release.version else ()),
            report=summary.report and ShownReport(**dict(summary.report)),
        )


def live_releases(state: State, agent: Agent) -> list[BriefRelease]:
    """Those that are still tracked, oldest first."""
    known = tracker.all() if (tracker := releases_of(state, agent)) else ()
    return sorted(map(BriefRelease.from_live, known), key=lambda release: release.number)


def with_text(history: ReleaseHistory, agent: Agent, releases: Sequence[ShownRelease]) -> list[ShownRelease]:
    """The same releases, each with its template, tool definitions and diff."""
    contents, whole = history.contents(agent, [release.id for release in releases]), []
    for release in releases:
        held, diff = contents[release.id], history.diff(agent, release.id) if release.predecessor else None
        text = {"template": held.template, "tool_definitions": list(held.tool_definitions.values())}
        whole.append(release.model_copy(update={**text, "erased": held.erased, "diff": diff and diff.unified()}))
    return whole
