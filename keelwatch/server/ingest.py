"""What the routes that take events share: intake, and making events durable."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.producers.otlp import CallReader
from keelwatch.records.base import Interaction, Purpose
from keelwatch.records.findings import Rejection
from keelwatch.server.lanes import Lanes
from keelwatch.server.late_names import LateNames
from keelwatch.server.pressure import Pressure, TenantLimits
from keelwatch.stream_agents.pipeline import Pipeline, make_intake
from keelwatch.stream_agents.ports.log import RecordTooLargeError
from keelwatch.stream_agents.stages.intake import Submission

logger = logging.getLogger(__name__)

_REMEMBERED_NOTICES = 10_000


class Ingest:
    """Passes what the routes receive through intake, and into the log."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.intake = pipeline, make_intake(pipeline.store)
        # Kafka can hold what waits for the ledger through an outage. An embedded store would fill its disk.
        stages = ("score", "seal") if pipeline.runner else ("score",)
        self.pressure = Pressure(lambda: max(map(pipeline.backlog, stages)))
        self.tenants, self.lanes = TenantLimits(pipeline.store.state), Lanes()
        self.calls = CallReader()
        self.late_names = LateNames(pipeline.store, lambda held, tenant: self.store(held, tenant=tenant, source="otlp"))
        self._reported: set[tuple[str, str]] = set()

    def admit(self, tenant: str, grace: int = 0) -> None:
        """Raises if its events are to wait. `grace` is by how many bytes it may be past its limit."""
        self.pressure.check(exempt=self.tenants.is_behind_others(tenant))
        self.tenants.check(tenant, grace)

    def unreported(self, tenant: str, warnings: Iterable[str]) -> list[str]:
        """Those of these warnings that the operator has not been given yet."""
        return [warning for warning in warnings if (tenant, warning) not in self._reported]

    def mark_reported(self, tenant: str, warnings: Iterable[str]) -> None:
        if len(self._reported) > _REMEMBERED_NOTICES:
            self._reported.clear()
        self._reported.update((tenant, warning) for warning in warnings)

    def store(
        self,
        submissions: Sequence[Submission],
        *,
        tenant: str,
        source: str,
        purpose: Purpose = "live",
        rejections: int = limits.REJECTIONS,
    ) -> list[Interaction | Rejection]:
        """One record for each submission. It returns once they are durable, but for the rejections past the limit."""
        self._pipeline.check()
        take = partial(self.intake.take, tenant=tenant, source=source)
        records = take(submissions, purpose=purpose)
        good = [n for n, record in enumerate(records) if isinstance(record, Interaction)]
        bad = [record for record in records if isinstance(record, Rejection)]
        kept = [*(records[n] for n in good), *bad[:rejections]]
        if rest := bad[rejections:]:
            fault = f"{len(rest):,} more from here on were rejected, and are not listed. The first: {rest[0].reason}"
            kept += take([Submission(rest[0].place, "", fault=fault)])
        too_large = {good[n]: cause for n, cause in self._append_what_fits(kept).items() if n < len(good)}
        for n, cause in too_large.items():
            (records[n],) = take([submissions[n]._replace(fault=cause)])
        self._append_what_fits([records[n] for n in too_large][:rejections])
        self.tenants.spend(tenant, kept)
        return records

    def _append_what_fits(self, records: Sequence[Interaction | Rejection]) -> dict[int, str]:
        """Returns why each of the others was too large, by its place."""
        causes: dict[int, str] = {}
        while due := [n for n in range(len(records)) if n not in causes]:
            try:
                self._pipeline.store.log.append([records[n] for n in due])
                break
            except RecordTooLargeError as error:
                causes |= {due[place]: cause for place, cause in error.causes.items()}
                logger.warning("%s", error)
                if error.rest_stored:
                    break
            except UnavailableError as error:
                self.pressure.failed(error)
                raise
        return causes
