"""Checks and reports the Agents SDK's model calls.

The SDK's hooks tell of no failure, stream, tool or setting, and it treats a model by its class. So the methods of each
class are hooked in place. Outside a watched run they do what they did.
"""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from agents import FunctionTool, Model, ModelResponse
from agents.models.chatcmpl_stream_handler import ChatCmplStreamHandler
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.models.openai_responses import Converter

from keelwatch.producers.integrations.hooked_call import HookedCall
from keelwatch.producers.integrations.openai_agents.run import WatchedRun, running
from keelwatch.producers.integrations.patching import hook
from keelwatch.producers.integrations.providers import ModelReply, chat_completions, responses
from keelwatch.records.parts import Json
from keelwatch.scope import at_work, holding

_ARGUMENTS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_SETTINGS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "extra_body")
_WHAT = "an Agents SDK model call"

_calling: contextvars.ContextVar["_Call | None"] = contextvars.ContextVar("keelwatch_agents_call", default=None)
_hooking = threading.Lock()


class _Call:
    """One attempt at a model call. A model that calls its base class, or another model, still makes one."""

    def __init__(self, run: WatchedRun, model: Model, args: tuple[Any, ...], kwargs: Json, *, streamed: bool) -> None:
        self.run, self._scope, self._model = run, run.scope, model
        self._given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
        self._client = getattr(model, "_client", None)
        self._provider = ModelReply()
        """What the provider's own reply says. The SDK drops the model that served it, and the finish reason."""
        with at_work(run.scope):
            self._call = HookedCall(run.reporter, "openai_agents", self._request, streamed=streamed)
        with run.reporter.reading(_WHAT):
            run.note_request(self._call.request.get("input"))

    async def admit(self) -> None:
        if self.run.stop:
            raise self.run.stop
        with at_work(self._scope):
            await self._call.admit([self._client])
        self._call.claim.open()

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Around each step of the model, which the SDK may take in another task than the last."""
        with holding(_calling, self), at_work(self._scope):
            yield

    def hear_provider(self, part: object) -> None:
        with self.run.reporter.reading(_WHAT):
            if dump := getattr(part, "model_dump", None):
                fields = dump(warnings=False)
                (chat_completions if "choices" in fields else responses)(self._provider, fields)

    def hear_event(self, event: Any) -> None:
        with self.run.reporter.reading(_WHAT):
            fields, whole = event.model_dump(warnings=False), getattr(event, "response", None)
            if whole is not None and whole.id == FAKE_RESPONSES_ID:
                # The SDK has made it up, with the name of the model that was asked for.
                fields["response"] |= {"id": None, "model": None}
            responses(reply := self._call.reply, fields)
            if whole is not None and event.type == "response.completed":
                reply.finish_reason = reply.finish_reason or "completed"
                self.run.note_reply(reply.id, whole.output)

    def hear_response(self, response: ModelResponse) -> None:
        with self.run.reporter.reading(_WHAT):
            usage = {
                name: count for name in ("input_tokens", "output_tokens") if (count := getattr(response.usage, name))
            }
            output = [item if isinstance(item, dict) else item.model_dump(warnings=False) for item in response.output]
            responses(self._call.reply, {"id": response.response_id, "status": "completed", "output": output})
            self._call.reply.usage = usage
            self.run.note_reply(response.response_id, response.output)

    def end(self, error: BaseException | None) -> None:
        reply, provider = self._call.reply, self._provider
        if not (reply.finish_reason or reply.has_begun) and (provider.finish_reason or provider.failure):
            reply = self._call.reply = provider
        reply.note({"model": provider.model, "system_fingerprint": provider.system_fingerprint}, provider.finish_reason)
        is_azure = reply.id and "Azure" in type(self._client).__name__
        reply.id = reply.id or provider.id
        if is_azure and reply.model == self._call.request.get("model"):
            # Its Responses API gives the deployment's name.
            reply.model = None
        timeout = getattr(self._given.get("model_settings"), "timeout", None)
        if isinstance(error, asyncio.CancelledError) and timeout and self._call.seconds > 0.9 * timeout:
            # The SDK's own timeout reaches the model as a cancellation.
            error = TimeoutError(f"The model did not answer in {timeout} seconds.")
        with at_work(self._scope):
            self._call.end(error)

    def _request(self) -> Json:
        given, settings = self._given, self._given["model_settings"]
        schema, name = given.get("output_schema"), getattr(self._model, "model", None)
        return {
            **(settings.extra_args or {}),
            **{setting: value for setting in _SETTINGS if (value := getattr(settings, setting)) is not None},
            "reasoning": {"effort": getattr(settings.reasoning, "effort", None)},
            "model": name if isinstance(name, str) else None,
            "instructions": given["system_instructions"],
            "input": given["input"],
            "tools": _definitions(given["tools"], given["handoffs"]),
            "response_format": "json_schema" if schema and not schema.is_plain_text() else None,
            "previous_response_id": given.get("previous_response_id"),
            "conversation": given.get("conversation_id"),
            "prompt": given.get("prompt"),
        }


def _definitions(tools: list[Any], handoffs: list[Any]) -> list[Any]:
    """As the Responses API gets them. Another model may take tools that it would refuse."""
    try:
        return list(Converter.convert_tools(tools, handoffs, allow_opaque_tool_search_surface=True).tools)
    except Exception:
        return [
            {"name": tool.name, "description": tool.description, "parameters": tool.params_json_schema}
            if isinstance(tool, FunctionTool)
            else {"type": tool.name}
            for tool in tools
        ] + list(Converter.convert_tools([], handoffs).tools)


def _run_to_report_in() -> WatchedRun | None:
    run, call = running.get(), _calling.get()
    return None if call and call.run is run else run


def _whole(get_response: Callable[..., Any]) -> Callable[..., Any]:
    async def hooked(model: Model, *args: Any, **kwargs: Any) -> Any:
        if not (run := _run_to_report_in()):
            return await get_response(model, *args, **kwargs)
        call = _Call(run, model, args, kwargs, streamed=False)
        await call.admit()
        try:
            with call.inside():
                call.hear_response(response := await get_response(model, *args, **kwargs))
        except BaseException as error:
            call.end(error)
            raise
        call.end(None)
        return response

    return hooked


def _streamed(stream_response: Callable[..., Any]) -> Callable[..., Any]:
    async def events(run: WatchedRun, model: Model, args: tuple[Any, ...], kwargs: Json) -> AsyncIterator[Any]:
        call, stream, raised = _Call(run, model, args, kwargs, streamed=True), None, None
        await call.admit()
        try:
            with call.inside():
                stream = aiter(stream_response(model, *args, **kwargs))
            while True:
                with call.inside():
                    if (event := await anext(stream, None)) is None:
                        return
                call.hear_event(event)
                yield event
        except BaseException as error:
            raised = error
            raise
        finally:
            try:
                if close := getattr(stream, "aclose", None):
                    await close()
            finally:
                call.end(raised)
                raised = None

    def hooked(model: Model, *args: Any, **kwargs: Any) -> Any:
        run = _run_to_report_in()
        return events(run, model, args, kwargs) if run else stream_response(model, *args, **kwargs)

    return hooked


def _fetching(fetch: Callable[..., Any]) -> Callable[..., Any]:
    async def hooked(*args: Any, **kwargs: Any) -> Any:
        reply = await fetch(*args, **kwargs)
        if call := _calling.get():
            call.hear_provider(reply)
        return reply

    return hooked if inspect.iscoroutinefunction(fetch) else fetch


def _reading_chunks(handle_stream: Callable[..., Any]) -> Callable[..., Any]:
    async def chunks(call: _Call, stream: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for chunk in stream:
            call.hear_provider(chunk)
            yield chunk

    def hooked(kind: type, response: Any, stream: Any, *args: Any, **kwargs: Any) -> Any:
        call = _calling.get()
        return handle_stream(kind, response, chunks(call, stream) if call else stream, *args, **kwargs)

    return hooked


def hook_all() -> None:
    """Every class of model that there is by now."""
    with _hooking:
        hook(ChatCmplStreamHandler, "handle_stream", _reading_chunks)
        kinds: list[type] = Model.__subclasses__()
        for kind in kinds:
            kinds += kind.__subclasses__()
            for name, wrap in (
                ("get_response", _whole),
                ("stream_response", _streamed),
                ("_fetch_response", _fetching),
            ):
                # Where it is defined, since the SDK asks whether a class has overridden it.
                owner = next((each for each in kind.__mro__ if name in vars(each)), Model)
                if owner is not Model:
                    hook(owner, name, wrap)
