"""What the routes that take events share: unpacking a body, telling senders to wait, and making events durable."""

import gzip
import io
import logging
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from fastapi import HTTPException, Request

from keelwatch import limits
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.producers.otlp import CallReader
from keelwatch.records.base import Interaction, Purpose
from keelwatch.records.findings import Rejection
from keelwatch.server.late_names import LateNames
from keelwatch.stream_agents.pipeline import Pipeline, make_intake
from keelwatch.stream_agents.ports.log import RecordTooLargeError
from keelwatch.stream_agents.stages.intake import Submission

logger = logging.getLogger(__name__)

LOOK_EVERY = 1.0
RETRY_AFTER = 2
_REMEMBERED_NOTICES = 10_000


class Pressure:
    """Whether the log is up and the stages keep pace. One request a second finds out, and the others take its word."""

    def __init__(self, backlog: Callable[[], int], clock: Callable[[], float] = time.monotonic) -> None:
        self._backlog, self._clock = backlog, clock
        self._looking = threading.Lock()
        self._due = 0.0
        self._waiting = 0
        self._outage: str | None = None

    def check(self) -> None:
        if self._clock() >= self._due and self._looking.acquire(blocking=False):
            try:
                self._waiting, self._outage = self._backlog(), None
            except UnavailableError as error:
                self._outage = str(error)
            finally:
                self._due = self._clock() + LOOK_EVERY
                self._looking.release()
        if self._outage:
            raise UnavailableError(self._outage)
        if self._waiting > limits.BEHIND_MESSAGES:
            detail = f"the stages are {self._waiting:,} messages behind; nothing was stored, so send it again later"
            raise HTTPException(429, detail, {"Retry-After": str(RETRY_AFTER)})

    def failed(self, error: UnavailableError) -> None:
        self._outage, self._due = str(error), self._clock() + LOOK_EVERY


class Ingest:
    """Passes what the routes receive through intake, and into the log."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.intake = pipeline, make_intake(pipeline.store)
        # Kafka can hold what waits for the ledger through an outage. An embedded store would fill its disk.
        stages = ("score", "seal") if pipeline.runner else ("score",)
        self.pressure = Pressure(lambda: max(map(pipeline.backlog, stages)))
        self.calls = CallReader()
        self.late_names = LateNames(pipeline.store, lambda held, tenant: self.store(held, tenant=tenant, source="otlp"))
        self._reported: set[tuple[str, str]] = set()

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


def unpacked(body: bytes, request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise HTTPException(415, "the Content-Encoding must be gzip or deflate, or absent")
    try:
        if encoding == "deflate":
            inflating = zlib.decompressobj()
            body = inflating.decompress(body, limits.BODY_BYTES + 1)
            if not inflating.eof and len(body) <= limits.BODY_BYTES:
                raise EOFError
        else:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise BadInputError(f"the body is not whole, valid {encoding}, which its Content-Encoding says it is") from None
    if len(body) > limits.BODY_BYTES:
        raise HTTPException(413, f"a request may have {limits.BODY_BYTES // limits.MIB} MiB at most, once decompressed")
    return body
