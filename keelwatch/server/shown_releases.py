"""An agent's releases as the API shows them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self

from keelwatch.queries.releases import ReleaseHistory, ReleaseSummary
from keelwatch.records.base import PRODUCTION, Agent, Model
from keelwatch.records.releases import ReleaseStatus


class ShownReport(Model):
    """How a planned release's answers differ from its predecessor's."""

    outcome: Literal["changed", "no_change_shown"]
    summary: str
    changes: tuple[str, ...]
    events: int
    final: bool
    before_ids: tuple[str, ...]
    after_ids: tuple[str, ...]


class ShownRelease(Model):
    """What a step ran on, who approved it and why, and how it differs from its predecessor."""

    id: str
    number: int
    agent_id: str
    environment: str
    step: str
    status: ReleaseStatus
    predecessor: str | None
    changes: tuple[str, ...]
    began: datetime
    began_id: str
    last_event: datetime | None
    events: int
    versions: tuple[str, ...]
    """The latest few labels that it ran under, oldest first."""
    model: str | None
    sampling: tuple[str, ...]
    fingerprints: tuple[str, ...]
    """The provider's latest values of `system_fingerprint`. They are only a hint."""
    operator: str | None
    reason: str | None
    approved: datetime | None
    approval: str | None
    incident: str | None
    report: ShownReport | None
    template: str | None = None
    """Its system prompt, with "{…}" for what varies."""
    tool_definitions: list[dict[str, Any]] | None = None
    diff: str | None = None
    erased: bool = False
    """Whether any of its text was erased."""

    @classmethod
    def of(cls, summary: ReleaseSummary) -> Self:
        """Without its text."""
        release = summary.release
        return cls(
            **release.model_dump(include=cls.model_fields.keys() - {"id", "environment", "template"}),
            id=release.release,
            environment=release.environment or PRODUCTION,
            last_event=summary.last_event,
            events=summary.events,
            versions=summary.versions or ((release.version,) if release.version else ()),
            report=summary.report and ShownReport(**dict(summary.report)),
        )


def with_text(history: ReleaseHistory, agent: Agent, releases: Sequence[ShownRelease]) -> list[ShownRelease]:
    """The same releases, each with its template, tool definitions and diff."""
    contents, whole = history.contents(agent, [release.id for release in releases]), []
    for release in releases:
        held, diff = contents[release.id], history.diff(agent, release.id) if release.predecessor else None
        text = {"template": held.template, "tool_definitions": list(held.tool_definitions.values())}
        whole.append(release.model_copy(update={**text, "erased": held.erased, "diff": diff and diff.unified()}))
    return whole
