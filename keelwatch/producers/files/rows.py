"""What the readers of each format yield, and what the user may tell them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from keelwatch import limits
from keelwatch.records.plain import plain_text

NULLS = {"", "null", "none", "nan", "nat", "n/a", "#n/a", "<na>", "\\n"}
"""How tables spell an empty cell, in lower case."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user says of a file that cannot be told from its content."""

    agent: str | None = None
    """For rows that name none."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """For a field of the event, the column that holds it. Dots lead into nested objects."""
    encoding: str = "utf-8-sig"
    time_format: str | None = None
    with_times: bool = True
    """If not, times are left out, and one that cannot be read is no fault."""
    tell: Callable[[str], None] = lambda _: None
    """Called with what the user should know, and that is no fault."""


class RawRow(NamedTuple):
    """A value as a format's reader yields it, or the reason why it could not be read."""

    at: str
    """What follows the file's name in its place, such as ":12"."""
    value: object
    size: int
    fault: str | None = None
    inherited: tuple[str, ...] = ()
    """The fields that it has from the object around it."""
    exchange: dict[str, object] | None = None
    """The event without what its call ran on."""


def bare_name(column: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", column.lower())


def as_name(value: object) -> object:
    """pandas makes floats of a column of numbers that has gaps, and NaN of the gaps."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | int) and not isinstance(value, bool):
        return None if value == "nan" else str(value).strip() or None
    return value


def bad(at: str, text: str, fault: str) -> RawRow:
    kept = plain_text(text[: 4 * limits.KEPT_CHARS].strip())
    return RawRow(at, kept, len(kept), plain_text(fault))


def too_large(limit: int) -> str:
    return f"larger than {limit // limits.MIB} MiB"


_UNDECODED = re.compile("[\udc80-\udcff]")


def encoding_fault(text: str, options: ReadOptions) -> str | None:
    """Bytes that the encoding does not allow arrive as lone surrogates, so that they cost one row and not the file."""
    return wrong_encoding(options) if not text.isascii() and _UNDECODED.search(text) else None


def wrong_encoding(options: ReadOptions) -> str:
    name = options.encoding.removesuffix("-sig").upper()
    return f"not {name} text; name the file's encoding with --encoding, such as cp1252 or utf-16"
