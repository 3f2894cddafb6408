"""A record's bytes on the log: its header on one line and, if it has any, its text on a second.

An event's tool definitions are on a third.
"""

import functools
import operator
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from keelwatch.errors import BadInputError
from keelwatch.records import base, decisions, findings, releases, upkeep
from keelwatch.records.base import Interaction, Record, Text
from keelwatch.records.event import explain

# A class in one of these modules is a kind of record once it gives `kind` a default.
_KINDS = tuple(
    each
    for module in (base, decisions, findings, releases, upkeep)
    for each in vars(module).values()
    if isinstance(each, type) and issubclass(each, Record) and not each.model_fields["kind"].is_required()
)
_UNION: Any = Annotated[functools.reduce(operator.or_, _KINDS), Field(discriminator="kind")]
_ANY_RECORD: TypeAdapter[Record] = TypeAdapter(_UNION, config=ConfigDict(hide_input_in_errors=True))


def encode(record: Record) -> bytes:
    header = record.model_dump_json().encode()
    if record.text is None:
        return header
    lines = [header, record.text.model_dump_json().encode()]
    if isinstance(record, Interaction) and record.tool_definitions:
        lines.append(record.tool_definitions.encode())
    return b"\n".join(lines)


def opening_of(kind: type[Record]) -> bytes:
    """How every record of this kind begins, so that others can be passed over without decoding them."""
    return b'{"v":1,"kind":"%b",' % kind.model_fields["kind"].default.encode()


def header_of(value: bytes) -> bytes:
    return value.partition(b"\n")[0]


def decode_header(header: bytes | str) -> Record:
    try:
        return _ANY_RECORD.validate_json(header, extra="ignore")
    except ValidationError as error:
        if error.errors()[0]["type"] == "union_tag_invalid":
            raise BadInputError("a kind of record that this release does not know") from None
        raise BadInputError(explain(error)) from None


def decode(value: bytes) -> Record:
    header, _, rest = value.partition(b"\n")
    text, _, definitions = rest.partition(b"\n")
    record = decode_header(header)
    if definitions and isinstance(record, Interaction):
        record.tool_definitions = definitions.decode(errors="replace")
    try:
        record.text = Text.model_validate_json(text) if text else None
    except ValidationError as error:
        raise BadInputError(explain(error)) from None
    if record.commitment != (record.text and record.text.commitment()):
        raise BadInputError("its text does not match its commitment")
    return record
