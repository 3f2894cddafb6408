"""LangSmith's runs, as its client lists them and its bulk export writes them."""

from collections.abc import Iterator

from keelwatch.producers.files.history.cells import ExportRow
from keelwatch.producers.files.history.observations import MODEL, Observation
from keelwatch.producers.files.history.spill import Piece
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.parts import Json

_ID_CHARS = 36


def fits(row: ExportRow) -> bool:
    return row.has("run_type") and row.has_any("inputs", "outputs", "dotted_order", "parent_run_id", "child_runs")


def parts(row: ExportRow) -> tuple[ExportRow | None, list[object]]:
    """A run that is nested in another need not say so itself."""
    place = {"parent_run_id": row.name("id"), "trace_id": _trace_of(row)}
    return row, [
        child | {name: value for name, value in place.items() if not row.within(child).name(name)}
        if isinstance(child, dict)
        else child
        for child in row.items("child_runs")
    ]


def pieces(row: ExportRow) -> Iterator[Piece | str]:
    extra, kind = row.object("extra"), (row.name("run_type") or "run").lower()
    metadata = decoded_object(extra.get("metadata")) or row.object("metadata")
    told, usage = row.within(metadata), row.within(decoded_object(metadata.get("usage_metadata")))
    stated = {"temperature": metadata.get("ls_temperature")} | decoded_object(metadata.get("ls_invocation_params"))
    settings = _without_nulls(stated) | decoded_object(extra.get("invocation_params"))
    model = told.name("ls_model_name") or row.within(settings).name("model", "model_name", "model_id")
    tokens = {
        "input_tokens": row.count("prompt_tokens") or usage.count("input_tokens"),
        "output_tokens": row.count("completion_tokens") or usage.count("output_tokens"),
    }
    error = row.name("error")
    yield Observation(
        trace_id=_trace_of(row) or "",
        id=row.name("id", "run_id") or "",
        parent_id=row.name("parent_run_id"),
        name=row.name("name") or "",
        kind=MODEL if kind in ("llm", "chat_model") else kind,
        start=row.time("start_time"),
        end=row.time("end_time"),
        input=_said(row, "inputs"),
        output=_said(row, "outputs"),
        error=error or ("" if row.name("status") == "error" else None),
        settings=settings,
        facts=_without_nulls(tokens),
        attributes=_without_nulls({"llm.model_name": model, "llm.provider": told.name("ls_provider")}),
        metadata=metadata,
        # A run's own session is its project, and no conversation.
        names={"conversation_id": row.name("thread_id")},
    ).piece()


def _trace_of(row: ExportRow) -> str | None:
    """The dotted order begins with the time and the id of the root."""
    root = (row.name("dotted_order") or "").partition(".")[0][-_ID_CHARS:]
    return row.name("trace_id") or root or row.name("parent_run_id", "id", "run_id")


def _said(row: ExportRow, name: str) -> object:
    """Parquet gives every run the fields that any run has."""
    value = decoded(row.said(name))
    return (_without_nulls(value) if isinstance(value, dict) else value) or None


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
