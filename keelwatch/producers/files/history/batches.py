"""The output and error files of OpenAI's Batch API, joined with its input files by `custom_id`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from keelwatch.errors import BadInputError, fault_of
from keelwatch.producers.files.history.calls import model_event
from keelwatch.producers.files.history.cells import ExportRow
from keelwatch.producers.files.history.observations import Observation
from keelwatch.producers.files.history.spill import Kept, Outcome, Piece
from keelwatch.records.call_failure import CallFailure, bounded_error, error_status
from keelwatch.records.dumps import decoded_object
from keelwatch.records.parts import Json

AGENT = "openai-batch"

_CHATS = ("completions", "responses")
_UNPAIRED = "of its results are sealed without their request, since the input files have its custom_id more than once"


class _Line(NamedTuple):
    is_result: bool
    id: str | None
    time: int = 0


class BatchLines:
    """The reader of one run's batch files. A line that failed has no time, and gets that of the line before it."""

    def __init__(self) -> None:
        self._first = self._latest = 0

    @staticmethod
    def fits(row: ExportRow) -> bool:
        if not row.has("custom_id"):
            return False
        if row.has("body"):
            return row.has_any("url", "method")
        is_failure = row.has("error") and row.get("response") is None and not row.has_any("prompt", "input", "messages")
        return is_failure or not row.object("response").keys().isdisjoint(("body", "status_code"))

    def pieces(self, row: ExportRow) -> Iterator[Piece | str]:
        if (custom_id := row.name("custom_id")) is None:
            raise BadInputError("it has no custom_id")
        if row.has("body"):
            yield Piece(custom_id, None, _Line(False, None), (row.name("url") or "", row.object("body")))
            return
        response = row.object("response")
        body = decoded_object(response.get("body"))
        time = row.within(body).time("created", "created_at")
        self._first, self._latest = self._first or time, time or self._latest
        line = _Line(True, row.name("id") or row.within(response).name("request_id"), self._latest)
        status = error_status(response.get("status_code"))
        yield Piece(custom_id, line.id, line, (custom_id, body, row.object("error") or row.get("error"), status))

    def outcomes(self, lines: list[Kept], load: Callable[[Kept], Any], agent: str | None) -> Iterator[Outcome]:
        """Batches may use the same ids. If each has its input file, they are paired in the order of the files."""
        results = [kept for kept in lines if kept.head.is_result]
        requests = [kept for kept in lines if not kept.head.is_result]
        is_paired = len(requests) == len(results)
        is_one = bool(requests) and all(load(kept) == load(requests[0]) for kept in requests[1:])
        if not results:
            yield from (Outcome(kept, passed_over="batch request with no result") for kept in requests)
        for number, kept in enumerate(results):
            url, request = load(requests[number if is_paired else 0]) if is_paired or is_one else ("", {})
            try:
                outcome = self._outcome(kept, url, request, agent or AGENT, *load(kept))
                yield outcome._replace(notice=_UNPAIRED if requests and not (is_paired or is_one) else None)
            except Exception as error:
                yield Outcome(kept, fault=fault_of(error))

    def _outcome(self, kept: Kept, url: str, request: Json, agent: str, *result: Any) -> Outcome:
        custom_id, body, error, status = result
        if (url and not url.rstrip("/").endswith(_CHATS)) or body.keys() & {"data", "results"}:
            is_embedding = "embedding" in url or body.get("object") == "list"
            return Outcome(kept, passed_over="embedding" if is_embedding else "batch result of another API")
        time, error = kept.head.time or self._first, error or body.get("error")
        has_failed = bool(error or status)
        seen = Observation("", "", start=time, input=request)
        seen.output, seen.error = (None, "") if has_failed else (body, None)
        if not (event := model_event(seen)):
            raise BadInputError("its response has neither an answer nor an error")
        if has_failed:
            failure = CallFailure.in_reply(error)
            failure = failure._replace(status=status or failure.status)
            event["error"] = bounded_error(failure.text)
            event["metadata"] |= failure.metadata
        event["metadata"]["custom_id"] = custom_id
        return Outcome(kept, {"id": kept.head.id, "agent_id": agent, **event}, time)
