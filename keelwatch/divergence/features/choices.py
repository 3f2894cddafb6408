"""What an answer chose among a few options: a router's label, a tool, or a label in one of its fields."""

import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from keelwatch.divergence.features.fields import Field

SLOTS = 4
"""The most choices that are kept of one answer."""
NONE = 0

# Up to three words. A number, an address or a sentence is content, and no label.
_LABEL = re.compile(r"[^\W\d][\w/-]{0,39}(?: [^\W\d][\w/-]{0,19}){0,2}")
_TOOL = re.compile(r"[\w./:-]{1,64}")
_AROUND = " \t\r\n.\"'`*"


class Choice(NamedTuple):
    """One option that an answer took. `field` is the name of the argument or JSON field that holds it."""

    kind: Literal["answer", "tool", "field"]
    label: str
    field: str = ""

    @property
    def code(self) -> int:
        """The two bytes that stand for it in a row."""
        return 1 + zlib.crc32("\0".join(self).casefold().encode(errors="replace")) % 0xFFFF


def choices_in(response: str, tools: Sequence[str], fields: Sequence[Field]) -> tuple[Choice, ...]:
    return tuple(islice(dict.fromkeys(_candidates(response, tools, fields)), SLOTS))


def _candidates(response: str, tools: Sequence[str], fields: Sequence[Field]) -> Iterator[Choice]:
    if _LABEL.fullmatch(answer := response.strip(_AROUND)):
        yield Choice("answer", answer)
    for tool in filter(_TOOL.fullmatch, tools):
        yield Choice("tool", tool)
    # By name, so that the order in which a model writes them does not decide which are kept.
    for field in sorted(fields, key=lambda field: (field.is_nested, field.name)):
        label = str(field.value).lower() if isinstance(field.value, bool) else field.value
        if isinstance(label, str) and _LABEL.fullmatch(label) and _LABEL.fullmatch(field.name):
            yield Choice("field", label, field.name)
