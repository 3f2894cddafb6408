"""What an answer chose among a few options: a router's label, a tool, or a label in one of its fields."""

import re
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from keelwatch.divergence.features.fields import FilledField

MOST = 6
"""Choices that are kept of one answer."""
CODE_BYTES, NONE = 4, 0
# From its highest bits down, a code holds the kind, a hash of the field's name, and a hash of the label.
KIND_SHIFT, SLOT_SHIFT = 30, 20

_LONGEST, _MOST_WORDS, _GREATEST_NUMBER = 40, 4, 99
_AROUND = " \t\r\n.。\"'`*[]"
_CONTENT = re.compile(r"[@`]|://|\d{4}")  # An address or a long number is no label.
_WORD = re.compile(r"[^\W_]+")


class ChoiceKind(IntEnum):
    """Where a choice was made."""

    ANSWER = 1
    """The label is the whole answer."""
    TOOL = 2
    FIELD = 3
    """An argument of a tool, or a field of a JSON answer."""


class Choice(NamedTuple):
    """One option that an answer took. Choices of one kind and field are options for the same *slot*."""

    kind: ChoiceKind
    label: str
    field: str = ""

    @property
    def code(self) -> int:
        """The number that stands for it in a row."""
        field, label = (zlib.crc32(each.casefold().encode(errors="replace")) for each in (self.field, self.label))
        slot = self.kind << KIND_SHIFT - SLOT_SHIFT | field % (1 << KIND_SHIFT - SLOT_SHIFT)
        return slot << SLOT_SHIFT | label % (1 << SLOT_SHIFT)


class OfferedName(NamedTuple):
    """A choice that an alert might name."""

    choice: Choice
    is_copied: bool
    """A word of its label is in the model's input, which lists the options, or else is where it was taken from."""


def choices_in(response: str, tools: Sequence[str], fields: Sequence[FilledField]) -> tuple[Choice, ...]:
    found = (each for each in _candidates(response, tools, fields) if _is_label(each.label, each.kind))
    return tuple(islice(dict.fromkeys(found), MOST))


def offered_names(chosen: Sequence[Choice], conversation: str, instructions: str) -> tuple[OfferedName, ...]:
    """A field's value that came from the conversation, and is written as names are, is never offered."""
    offered = []
    conversation, instructions = conversation.casefold(), instructions.casefold()
    for choice in chosen:
        label = choice.label
        words = [] if choice.kind == ChoiceKind.TOOL else _WORD.findall(label.casefold())
        was_said = any(word in conversation for word in words)
        may_be_a_name = choice.kind == ChoiceKind.FIELD and (" " in label or not (label.islower() or label.isupper()))
        if not (was_said and may_be_a_name and not label.isdecimal()):
            offered.append(OfferedName(choice, was_said or any(word in instructions for word in words)))
    return tuple(offered)


def _candidates(response: str, tools: Sequence[str], fields: Sequence[FilledField]) -> Iterator[Choice]:
    if tools or not fields:
        yield Choice(ChoiceKind.ANSWER, response.strip(_AROUND))
    for tool in tools:
        yield Choice(ChoiceKind.TOOL, tool)
    # In an order of their own, so that the model's does not decide which are kept.
    for field in sorted(fields, key=lambda field: (not isinstance(field.value, str), field.is_nested, field.name)):
        value = field.value
        label = str(value).lower() if isinstance(value, int) and 0 <= value <= _GREATEST_NUMBER else value
        if isinstance(label, str) and not (field.owner or field.name):
            yield Choice(ChoiceKind.ANSWER, label)
        elif isinstance(label, str) and _is_label(field.name, ChoiceKind.FIELD):
            yield Choice(ChoiceKind.FIELD, label, field.name)


def _is_label(text: str, kind: ChoiceKind) -> bool:
    longest = 2 * _LONGEST if kind == ChoiceKind.TOOL else _LONGEST
    is_short = 0 < len(text) <= longest and text.count(" ") < _MOST_WORDS
    return is_short and text.isprintable() and not text.isspace() and not _CONTENT.search(text)
