"""How one event's model call went, for the pages that show the event."""

from dataclasses import dataclass
from typing import Self

from keelwatch.records.base import Interaction
from keelwatch.records.call_faults import CallFault
from keelwatch.records.call_outcome import has_failed, is_error
from keelwatch.records.plain import canonical
from keelwatch.sinks.clickhouse.connection import Row

CALL_COLUMNS = "faults_checked, faults, seconds, input_tokens, output_tokens"
"""Those of `score_rows` that `CallOutcome.of` takes."""


@dataclass(frozen=True)
class CallOutcome:
    """One model call's faults, duration and tokens, which outlast an erasure, and its error, which does not."""

    is_checked: bool = False
    faults: tuple[CallFault, ...] = ()
    error: str | None = None
    """A call that was filtered, or that Keelwatch refused to send, may have one though it did not fail."""
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    @property
    def has_failed(self) -> bool:
        return "error" in self.faults

    @classmethod
    def of(cls, event: Interaction, scored: Row | None = None) -> Self:
        """An event that was not checked, such as a backfill, still says by itself that it failed and after how long."""
        if event.tool_status:
            return cls()
        metadata = (event.text and event.text.detail("metadata")) or {}
        error, seconds = metadata.get("error"), metadata.get("seconds")
        text = (error if isinstance(error, str) else canonical(error)) if is_error(error) else None
        if scored and scored[0]:
            return cls(True, tuple(scored[1]), text, *scored[2:])
        is_duration = isinstance(seconds, int | float) and not isinstance(seconds, bool) and 0 <= seconds < 2**31
        return cls(False, ("error",) if has_failed(metadata) else (), text, seconds if is_duration else None)
