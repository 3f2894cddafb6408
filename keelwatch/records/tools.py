"""What the monitor concluded about a tool call."""

from typing import Literal

from keelwatch.records.findings import Finding


class SuspectResult(Finding):
    """A hardening's doubt of a tool's result. The reason may quote the call, so it is the text's detail "reason"."""

    kind: Literal["suspect_result"] = "suspect_result"
    hardening: str
    tool: str
