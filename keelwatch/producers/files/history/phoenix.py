"""Phoenix's spans, as its dataframe and its API have them. Their attributes are OpenInference's, partly nested."""

from collections.abc import Iterator
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.producers.files.history.cells import ExportRow, is_empty, name_in
from keelwatch.producers.files.history.observations import MODEL, Observation
from keelwatch.producers.files.history.spill import Piece
from keelwatch.producers.otlp.event_fields import written_time
from keelwatch.producers.otlp.wire import LogRecord, read_export
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.parts import Json
from keelwatch.records.plain import uncut

_PREFIX = "attributes."
_DEEPEST = 12
_NESTED = (
    *("llm.input_messages", "llm.output_messages", "llm.tools", "llm.prompts", "llm.choices", "llm.token_count"),
    *("llm", "gen_ai", "input", "output", "tool", "session", "user", "agent", "openinference", "ai", "error"),
)
"""What a table may hold as one cell."""
_WHOLE = (".value", ".json_schema", "parameters", ".arguments", ".content", ".result", ".messages", "definitions")
"""How the names end whose value is one, even if Phoenix has parsed it."""


def fits(row: ExportRow) -> bool:
    if _is_otlp(row):
        return True
    has_ids = row.has_any("context", "context.span_id", "context.trace_id", "span_id")
    return has_ids and row.has("start_time") and row.has_any("span_kind", "attributes.openinference.span.kind")


def pieces(row: ExportRow) -> Iterator[Piece | str]:
    row = _from_otlp(row) if _is_otlp(row) else row
    context = row.within(row.object("context"))
    # A spreadsheet may have changed the case of the header. Phoenix's own names have small letters there.
    cells = {name if name.startswith(_PREFIX) else name.lower(): cell for name, cell in row.fields.items()}
    columns = {name.removeprefix(_PREFIX): cell for name, cell in cells.items() if name.startswith(_PREFIX)}
    given = row.object("attributes") | columns
    metadata = decoded_object(given.pop("metadata", None))
    attributes: Json = {}
    for name, value in given.items():
        if name.startswith("metadata."):
            metadata[name.removeprefix("metadata.")] = value
        elif not (is_empty(value) and value != "None"):
            attributes |= _flat(name, decoded(value) if name in _NESTED else value, 0)
    kind = (row.name("span_kind") or name_in(attributes.get("openinference.span.kind")) or "unknown").lower()
    trace_id = row.name("context.trace_id", "trace_id") or context.name("trace_id") or ""
    span_id = row.name("context.span_id", "span_id") or context.name("span_id") or ""
    counts = row.within(attributes)
    tokens = {"input_tokens": "llm.token_count.prompt", "output_tokens": "llm.token_count.completion"}
    has_failed = (row.name("status_code") or "").upper().endswith("ERROR")
    yield Observation(
        trace_id=trace_id,
        id=span_id,
        parent_id=row.name("parent_id"),
        name=row.name("name") or "",
        kind={"llm": MODEL, "unknown": "span"}.get(kind, kind),
        start=row.time("start_time"),
        end=row.time("end_time"),
        input=attributes.get("input.value"),
        output=attributes.get("output.value"),
        error=(row.name("status_message") or "") if has_failed else None,
        facts={name: count for name, key in tokens.items() if (count := counts.count(key))},
        attributes=attributes,
        logs=[_log(event) for event in row.items("events") if isinstance(event, dict)],
        metadata=metadata,
        # The same as over OTLP, so that a span which came that way too counts once.
        event_id=f"{trace_id}-{span_id}",
    ).piece()


def _is_otlp(row: ExportRow) -> bool:
    return row.has("span_id", "trace_id", "start_time_unix_nano", "attributes")


def _from_otlp(row: ExportRow) -> ExportRow:
    """The API has spans in OTLP's form too, with a null for each field that is not set."""
    export = read_export({"resourceSpans": [{"scopeSpans": [{"spans": [_without_nulls(uncut(row.fields))]}]}]})
    if export.faults:
        raise BadInputError(export.faults[0][1])
    (span,) = export.spans
    fields = {name: getattr(span, name) for name in ("trace_id", "span_id", "parent_id", "status_message")}
    fields |= {"name": row.get("name"), "attributes": span.attributes, "status_code": "ERROR" * span.failed}
    fields |= {"start_time": written_time(span.start), "end_time": written_time(span.end)}
    return row.within(fields | {"events": [{"name": log.name, "attributes": log.attributes} for log in span.logs]})


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _flat(name: str, value: Any, depth: int) -> Json:
    """From "a" and [{"b": 1}]: {"a.0.b": 1}."""
    is_nested = isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value))
    if not is_nested or name.endswith(_WHOLE) or depth > _DEEPEST:
        return {} if value is None else {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {flat: leaf for key, item in items for flat, leaf in _flat(f"{name}.{key}", item, depth + 1).items()}


def _log(event: Json) -> LogRecord:
    attributes = _flat("", decoded_object(event.get("attributes")), 0)
    return LogRecord(str(event.get("name")), 0, {name[1:]: value for name, value in attributes.items()})
