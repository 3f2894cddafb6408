"""A record's bytes on the log: its header on one line and, if it has any, its text on a second."""

from typing import Annotated

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from keelwatch.errors import BadInputError
from keelwatch.records import decisions, findings, incidents, tools, upkeep
from keelwatch.records.base import Interaction, Record, Text
from keelwatch.records.event import explain

_ANY_RECORD: TypeAdapter[Record] = TypeAdapter(
    Annotated[
        Interaction
        | findings.Score
        | findings.Alert
        | findings.ClaimCheck
        | incidents.IncidentAction
        | tools.SuspectResult
        | findings.BaselineReady
        | findings.BaselineAccepted
        | findings.Rejection
        | decisions.JudgeTask
        | decisions.ProbeTask
        | decisions.Judgement
        | decisions.ProbeReport
        | decisions.CanaryReport
        | decisions.Lineage
        | decisions.Quarantine
        | decisions.Reset
        | decisions.EndorsementStep
        | decisions.RuleRefused
        | decisions.CompressionReport
        | decisions.Enrolment
        | upkeep.Snapshot
        | upkeep.Erasure
        | upkeep.Redaction
        | upkeep.Gap
        | upkeep.KeyRotation
        | upkeep.ApiKeyChange
        | upkeep.Restoration,
        Field(discriminator="kind"),
    ],
    config=ConfigDict(hide_input_in_errors=True),
)


def encode(record: Record) -> bytes:
    header = record.model_dump_json().encode()
    return header if record.text is None else b"%b\n%b" % (header, record.text.model_dump_json().encode())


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
    header, _, text = value.partition(b"\n")
    record = decode_header(header)
    try:
        record.text = Text.model_validate_json(text) if text else None
    except ValidationError as error:
        raise BadInputError(explain(error)) from None
    if record.commitment != (record.text and record.text.commitment()):
        raise BadInputError("its text does not match its commitment")
    return record
