"""Each quiet agent's scheduled canaries, as live state. It follows from their reports, so the ledger can rebuild it."""

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Model
from keelwatch.records.decisions import CanaryBasis, CanaryReport
from keelwatch.stream_agents.ports.state import Stored

COLLECTION = "scheduled_canaries"


class CanaryPlan(Model):
    """What one scheduled run of the canaries is to do."""

    time: AwareDatetime
    basis: CanaryBasis
    against: tuple[str, ...] = ()
    """The fingerprints that it is compared with. With none, it records new ones."""
    unapproved: str | None = None
    """The open `unapproved_change` incident, of which a drift would be part."""


class ScheduledCanaries(Stored):
    """How an agent answered the canaries when it was last taken to be good, and when they were last asked."""

    fingerprints: tuple[str, ...] = ()
    """One for each round, in base64."""
    basis: CanaryBasis = Field(default_factory=CanaryBasis)
    recorded: AwareDatetime | None = None
    accepted: bool = False
    """An operator has accepted a baseline, which outdates any fingerprint from before."""
    attempted: AwareDatetime | None = None
    concluded: AwareDatetime | None = None
    """The starts of the last run, and of the last that came to a result."""
    skipped: AwareDatetime | None = None
    """When it was last reported that a run could not be made."""
    incident: str | None = None
    """The drift that they raised, while it is open."""

    def take(self, report: CanaryReport) -> None:
        if not report.task_ids:
            self.skipped = report.time
            return
        self.attempted = report.time
        if report.outcome != "inconclusive" or report.p_value is not None:
            self.concluded = report.time
        if report.fingerprints:
            self.fingerprints, self.recorded = report.fingerprints, report.time
        self.basis = report.basis or self.basis
        if report.outcome != "inconclusive":
            self.incident = report.incident if report.outcome in ("changed", "confirmed") else None
