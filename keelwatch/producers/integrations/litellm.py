"""Reports the model calls that go through LiteLLM. Importing this module needs litellm."""

import base64
import contextlib
import json
import traceback
import weakref
from datetime import datetime
from typing import Any

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.streaming_handler import CustomStreamWrapper

from keelwatch.producers.integrations import providers
from keelwatch.producers.integrations.pending import Pending
from keelwatch.producers.integrations.providers import (
    SERVED_MODEL_HEADER,
    AzureReply,
    Dialect,
    ModelReply,
    event_fields,
)
from keelwatch.producers.integrations.streamed_calls import StreamedCalls
from keelwatch.producers.sdk.framework_call import FrameworkCall, as_framework
from keelwatch.producers.sdk.offered_tools import OfferedTools
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.turns import Turn
from keelwatch.records import marks
from keelwatch.records.call_failure import CallFailure
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import asks_for_json, sampling_of, tools_offered

_CALL_TYPES: dict[str, Dialect] = {
    **dict.fromkeys(("completion", "acompletion", "text_completion", "atext_completion"), providers.chat_completions),
    **dict.fromkeys(("responses", "aresponses"), providers.responses),
    "anthropic_messages": providers.anthropic_messages,
}
_NAME_LOST = marks.not_captured("a name that LiteLLM dropped")
_PROMPT = ("system", "instructions", "prompt", "previous_response_id", "conversation")
_SHOWN = ("messages", "input", *_PROMPT)


class LiteLLMCallback(CustomLogger):  # type: ignore[misc, unused-ignore]
    """A LiteLLM callback that reports each call of a model, answered or failed.

    LiteLLM swallows what a callback raises before a sync call, so a rule of LiteLLM's stops those in a quarantine.
    """

    def __init__(self, reporter: Reporter) -> None:
        super().__init__()
        self._reporter = reporter
        self._pending: Pending[tuple[FrameworkCall, Json, OfferedTools | None]] = Pending()
        self._may_fail: Pending[tuple[FrameworkCall, Json, OfferedTools | None]] = Pending()
        """The same calls. A fallback has the id of the call before it, whose failure may be logged after its start."""
        self._checked: Pending[OfferedTools | None] = Pending()
        """The tools as they were checked. LiteLLM may go on to respell them, and they would then never be approved."""
        self._turns: Pending[weakref.ref[Turn]] = Pending()
        if _obey_quarantines not in litellm.pre_call_rules:
            litellm.pre_call_rules.append(_obey_quarantines)

    def check(self) -> None:
        with as_framework(self._reporter):
            self._reporter.check_without_blocking_a_loop()

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> None:
        if getattr(call_type, "value", call_type) not in _CALL_TYPES:
            return
        with as_framework(self._reporter):
            await self._reporter.check_async()
            # A call that LiteLLM turns into one of another API comes here twice.
            if (call_id := kwargs.get("litellm_call_id")) is None or call_id not in self._checked:
                self._reporter.check_tools(lambda: _without_reply(kwargs))
                with self._reporter.reading("a LiteLLM call"):
                    self._checked[call_id] = OfferedTools.of(tools_offered(kwargs))
                    if call_id is not None and self._reporter.tracer.wants(self._reporter.who()):
                        self._keep(
                            self._reporter.who(), call_id, *snapshot({name: kwargs.get(name) for name in _SHOWN})
                        )

    def log_pre_api_call(self, model: str, messages: Any, kwargs: Any) -> None:
        """The outcome comes later and on another thread, when the context is gone and the app has moved on."""
        if kwargs.get("call_type") in _CALL_TYPES:
            with self._reporter.reading("a LiteLLM call"):
                call_id, options = kwargs.get("litellm_call_id"), kwargs.get("optional_params") or {}
                prompt = {name: options[name] for name in _PROMPT if options.get(name)}
                request, size = snapshot({"model": model, "input": messages, **prompt, **sampling_of(options)})
                if isinstance(previous := request.get("previous_response_id"), str):
                    request["previous_response_id"] = _providers_id(previous)
                request["format"] = "json" if asks_for_json(options) else None
                tools = self._checked.get(call_id) or OfferedTools.of(tools_offered(options))
                if (before := self._pending.get(call_id)) is not None:
                    before[0].close()
                call = FrameworkCall(self._reporter, self._reporter.who(), "litellm", package="litellm").open()
                self._pending[call_id] = self._may_fail[call_id] = call, request, tools
                if call_id not in self._turns and self._reporter.tracer.wants(call.who):
                    self._keep(call.who, call_id, request, size)

    def log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._checked.pop(kwargs.get("litellm_call_id"), None)
        self._may_fail.pop(kwargs.get("litellm_call_id"), None)
        if (started := self._pending.pop(kwargs.get("litellm_call_id"), None)) is None:
            return
        call, request, tools = started
        with self._reporter.reading("a LiteLLM call"):
            reply = ModelReply()
            whole = response_obj if isinstance(response_obj, dict) else response_obj.model_dump(warnings=False)
            # LiteLLM hands some replies over as chat completions, whichever API was called.
            (providers.chat_completions if "choices" in whole else _CALL_TYPES[kwargs["call_type"]])(reply, whole)
            if kwargs.get("stream"):
                reply.calls = _as_streamed(kwargs.get("original_response")) or _split(reply.calls)
            reply.model = _served_model(reply.model, request["model"], kwargs, response_obj, "choices" in whole)
            reply.id = reply.id and _providers_id(reply.id)
            self._answer(kwargs, reply)
            if call.end():
                fields = event_fields(request, reply, seconds=_seconds(start_time, end_time))
                self._reporter.report(call.who, call.with_metadata(fields), tools)

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self.log_success_event(kwargs, response_obj, start_time, end_time)

    def log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self._checked.pop(kwargs.get("litellm_call_id"), None)
        self._answer(kwargs, ModelReply())
        if (started := self._may_fail.pop(kwargs.get("litellm_call_id"), None)) is None:
            return
        call, request, tools = started
        with self._reporter.reading("a LiteLLM call"):
            reply, error = ModelReply(), kwargs["exception"]
            for chunk in _chunks_before(error, kwargs.get("original_response")):
                providers.chat_completions(reply, chunk.model_dump(warnings=False) | {"model": None})
            reply.failure = CallFailure.of(error)
            if call.end() and (reply.failure or reply.has_begun):
                fields = event_fields(request, reply, streamed=True, seconds=_seconds(start_time, end_time))
                self._reporter.report(call.who, call.with_metadata(fields), tools)

    async def async_log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self.log_failure_event(kwargs, response_obj, start_time, end_time)

    def _keep(self, who: Json, call_id: object, request: Json, size: int) -> None:
        """In the caller's own context, and before the reply, since the app may run a tool before we hear of that."""
        self._turns[call_id] = weakref.ref(self._reporter.tracer.add(who, size, lambda: request, None))

    def _answer(self, call: Json, reply: ModelReply) -> None:
        if (kept := self._turns.pop(call.get("litellm_call_id"), None)) and (turn := kept()):
            answer = reply.as_answer()
            turn.answer, turn.size = lambda: answer, turn.size + snapshot(answer[:2])[1]
            self._reporter.tracer.turns.has_grown(kept)


def _obey_quarantines(_prompt: str) -> bool:
    """LiteLLM asks its rules before each chat completion, and passes on what they raise."""
    for callback in litellm.callbacks:
        if isinstance(callback, LiteLLMCallback):
            callback.check()
    return True


def _providers_id(given: str) -> str:
    """LiteLLM packs a response's id together with its route, and unpacks it for the request that continues it."""
    with contextlib.suppress(ValueError):
        if (packed := base64.b64decode(given.removeprefix("resp_")).decode()).startswith("litellm:"):
            return packed.partition(";response_id:")[2] or given
    return given


def _seconds(start: object, end: object) -> float | None:
    if isinstance(start, datetime) and isinstance(end, datetime):
        return max(end.timestamp() - start.timestamp(), 0)
    return None


def _chunks_before(error: BaseException, response: object) -> list[Any]:
    """Of a chat stream that broke. An async call's callback is not handed the stream, but the error went through it."""
    readers = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((list(each.chunks) for each in (response, *readers) if isinstance(each, CustomStreamWrapper)), [])


def _without_reply(arguments: Json) -> Json:
    """The event of a call that is not made. Its messages may be LiteLLM's own objects."""
    return event_fields(arguments | snapshot({name: arguments.get(name) for name in ("messages", "input")})[0], None)


def _served_model(named: str | None, asked_for: object, call: Json, response: object, is_chat: bool) -> str | None:
    """LiteLLM writes the name that was asked for over a chat stream's own, and may put the provider's before it."""
    hidden, provider = getattr(response, "_hidden_params", None) or {}, call.get("custom_llm_provider")
    kept = hidden.get("provider_response_model")
    served = str(kept or named or "").removeprefix(f"{provider}/") or None
    if provider == "azure" and not is_chat:
        header = (hidden.get("additional_headers") or {}).get(f"llm_provider-{SERVED_MODEL_HEADER}")
        return AzureReply.of({SERVED_MODEL_HEADER: header}).served_model(served, asked_for)
    return None if not kept and is_chat and call.get("stream") and served == asked_for else served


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
