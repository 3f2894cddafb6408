"""What the monitor concluded about a tool call."""

from typing import Literal

from keelwatch.records.findings import Finding


class SuspectResult(Finding):
    """A hardening doubts a tool's result. Its reason may quote the call, so it is the text's detail "reason"."""

    kind: Literal["suspect_result"] = "suspect_result"
    hardening: str
    tool: str
