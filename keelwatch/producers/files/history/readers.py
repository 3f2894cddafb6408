"""Tells whose export a row is."""

import functools
from collections.abc import Callable

from keelwatch.producers.files.columns import names_an_exchange
from keelwatch.producers.files.history import claude_code, langfuse, langsmith, phoenix
from keelwatch.producers.files.history.batches import BatchLines
from keelwatch.producers.files.history.cells import ExportRow
from keelwatch.producers.files.history.sharegpt import Conversations
from keelwatch.producers.files.rows import ReadOptions, bare_name

_FITS: dict[str, Callable[[ExportRow], bool]] = {
    "langsmith": langsmith.fits,
    "phoenix": phoenix.fits,
    "langfuse": langfuse.fits,
    "batch": BatchLines.fits,
    "sharegpt": Conversations.fits,
    "claude-code": claude_code.fits,
}
_SIGNS = {
    *("runtype", "spankind", "attributesopeninferencespankind", "type", "bookmarked", "htmlpath", "observations"),
    *("datatype", "customid", "conversations", "conversation", "items", "messages", "starttimeunixnano"),
}


def reader_of(value: object, options: ReadOptions) -> str | None:
    """None for any other row, and where the user has said which columns hold the texts."""
    if not (isinstance(value, dict) and _may_fit(tuple(value))) or options.columns.keys() & {"request", "response"}:
        return None
    row = ExportRow(value, options)
    name = next((name for name, fits in _FITS.items() if fits(row)), None)
    # An app's own log may have such fields as `type` or `observations` too.
    if names_an_exchange(tuple(value)) and not (name == "batch" or Conversations.has_said_turns(row)):
        return None
    return name if name == "sharegpt" or "messages" not in options.columns else None


@functools.lru_cache(maxsize=256)
def _may_fit(names: tuple[str, ...]) -> bool:
    """Most rows are events, and are told by their columns alone."""
    return not {"request", "tool_use"} & {*names} and not _SIGNS.isdisjoint(map(bare_name, names))
