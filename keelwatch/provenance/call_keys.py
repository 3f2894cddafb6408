"""What two reports of one call have in common, as keyed digests that can outlive the call's text."""

import contextlib
import json
from typing import NamedTuple, Self

from keelwatch import limits
from keelwatch.provenance.keys import Key
from keelwatch.records.base import Interaction
from keelwatch.records.marks import is_mark
from keelwatch.records.parts import Json
from keelwatch.records.plain import squeezed

LONG, _SHORT = 12, 6
_WIDTHS = (LONG, LONG, _SHORT, _SHORT, _SHORT)
_PLACES = [slice(sum(_WIDTHS[:n]), sum(_WIDTHS[: n + 1])) for n in range(len(_WIDTHS))]
_UNKNOWN = "-"
_OPENING_CHARS = 48
"""So much of a text is left by a tracer that cuts long ones."""


class CallKey(NamedTuple):
    """Digests of one call. Each is empty if its report does not tell."""

    response: str
    """Of the provider's id for the response."""
    whole: str
    """Of the request, the answer and the tools' names. For a tool's run, of its name and arguments."""
    request: str
    answer: str
    """These two are of the texts' openings."""
    tracer: str
    """Of the instrumentation that made the span."""

    @classmethod
    def of(cls, event: Interaction, metadata: Json, tracer: str, key: Key) -> Self:
        assert event.text
        tracer = tracer and _digest(key, "tracer", tracer)[:_SHORT]
        if event.tool_status:
            return cls("", _digest(key, "tool", *event.tools, _arguments(event.text.request))[:LONG], "", "", tracer)
        request, answer = _squeezed(event.text.request), _squeezed(event.text.response)
        whole = _digest(key, "call", request, answer, *event.tools)[:LONG] if request else ""
        if not (response_id := name_in(metadata, "response_id")):
            return cls("", whole, "", "", tracer)
        asked, answered = (each and _digest(key, "opens", each[:_OPENING_CHARS])[:_SHORT] for each in (request, answer))
        return cls(response_key(response_id, key), whole, asked, answered, tracer)

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*(text[place].strip(_UNKNOWN) for place in _PLACES))

    def __str__(self) -> str:
        """Each digest has its own place, where SQL finds it."""
        return "".join(part.ljust(width, _UNKNOWN) for part, width in zip(self, _WIDTHS, strict=True)).rstrip(_UNKNOWN)

    def contradicts(self, other: "CallKey") -> bool:
        """Whether they open with different words, as where a server gives all its replies one id."""
        pairs = (self.request, other.request), (self.answer, other.answer)
        return any(ours and theirs and ours != theirs for ours, theirs in pairs)


def response_key(response_id: str, key: Key) -> str:
    return _digest(key, "response", response_id)[:LONG]


def name_in(metadata: Json, field: str) -> str:
    """Empty unless it is a text of the app's own that fits in a name, and no mask's or other mark."""
    name = metadata.get(field)
    return name if isinstance(name, str) and len(name) <= limits.NAME_CHARS and not name.startswith("[") else ""


def _digest(key: Key, *parts: str) -> str:
    return key.sign("\0".join(parts).encode(errors="replace"))


def _squeezed(text: str) -> str:
    return "" if is_mark(text) else squeezed(text)


def _arguments(text: str) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(text), sort_keys=True)
    return text
