"""Reports the model calls that go through LiteLLM. Importing this module needs litellm."""

import contextlib
import json
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from keelwatch.producers.integrations import providers
from keelwatch.producers.integrations.pending import Pending
from keelwatch.producers.integrations.providers import Dialect, ModelReply, event_fields
from keelwatch.producers.integrations.streamed_calls import StreamedCalls
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.records import marks
from keelwatch.records.parts import Json

_CALL_TYPES: dict[str, Dialect] = {
    **dict.fromkeys(("completion", "acompletion", "text_completion", "atext_completion"), providers.chat_completions),
    **dict.fromkeys(("responses", "aresponses"), providers.responses),
    "anthropic_messages": providers.anthropic_messages,
}
_NAME_LOST = marks.not_captured("a name that LiteLLM dropped")


class LiteLLMCallback(CustomLogger):  # type: ignore[misc, unused-ignore]
    """A LiteLLM callback that reports each call which a model answered.

    A quarantine stops async calls only: LiteLLM swallows what a callback raises before a sync one.
    """

    def __init__(self, reporter: Reporter) -> None:
        super().__init__()
        self._reporter = reporter
        self._pending: Pending[tuple[Json, Any]] = Pending()

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> None:
        if getattr(call_type, "value", call_type) in _CALL_TYPES:
            await self._reporter.check_async()

    def log_pre_api_call(self, model: str, messages: Any, kwargs: Any) -> None:
        """The outcome comes later and on another thread, when the context is gone and the app has moved on."""
        if kwargs.get("call_type") in _CALL_TYPES:
            with self._reporter.reading("a LiteLLM call"):
                request, _ = snapshot({"model": model, "input": messages})
                self._pending[kwargs.get("litellm_call_id")] = self._reporter.who(), request

    def log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        if (started := self._pending.pop(kwargs.get("litellm_call_id"), None)) is None:
            return
        who, request = started
        with self._reporter.reading("a LiteLLM call"):
            reply = ModelReply()
            whole = response_obj if isinstance(response_obj, dict) else response_obj.model_dump(warnings=False)
            # LiteLLM hands some replies over as chat completions, whichever API was called.
            (providers.chat_completions if "choices" in whole else _CALL_TYPES[kwargs["call_type"]])(reply, whole)
            if kwargs.get("stream"):
                reply.calls = _as_streamed(kwargs.get("original_response")) or _split(reply.calls)
            self._reporter.report(who, event_fields(request, reply))

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self.log_success_event(kwargs, response_obj, start_time, end_time)


def _as_streamed(stream: object) -> StreamedCalls:
    """LiteLLM merges the calls that share an index. Only a sync call's callback is handed the chunks."""
    reply, chunks = ModelReply(), getattr(stream, "chunks", None)
    for chunk in chunks if isinstance(chunks, list) else ():
        if any(getattr(getattr(choice, "delta", None), "tool_calls", None) for choice in getattr(chunk, "choices", ())):
            providers.chat_completions(reply, chunk.model_dump(warnings=False))
    return reply.calls


def _split(merged: StreamedCalls) -> StreamedCalls:
    """Merged calls have their arguments one after another, under the id and the name of the last."""
    calls = StreamedCalls()
    for call in merged.as_json():
        *earlier, last = _objects_in(call["arguments"]) or [call["arguments"]]
        for arguments in earlier:
            calls.start(None, _NAME_LOST, arguments)
        calls.start(call.get("id"), call.get("name"), last)
    return calls


def _objects_in(text: object) -> list[Any]:
    """Empty unless it is a text of nothing but JSON objects."""
    objects, decoder = [], json.JSONDecoder()
    with contextlib.suppress(ValueError):
        while isinstance(text, str) and text.startswith("{"):
            found, end = decoder.raw_decode(text)
            objects.append(found)
            text = text[end:].lstrip()
    return [] if text else objects
