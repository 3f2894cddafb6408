"""Reports the model and tool calls of LangChain and LangGraph. Importing this module needs langchain-core."""

import time
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from keelwatch.producers.integrations import langchain_tools
from keelwatch.producers.integrations.langchain_tools import ReportedTool, StartedTool
from keelwatch.producers.integrations.langchain_waiting import AwaitingStatus
from keelwatch.producers.integrations.pending import Pending
from keelwatch.producers.integrations.providers import (
    AzureReply,
    ModelReply,
    call_fields,
    chat_completions,
    event_fields,
    responses,
)
from keelwatch.producers.integrations.streamed_calls import StreamedCalls
from keelwatch.producers.sdk.framework_call import FrameworkCall
from keelwatch.producers.sdk.offered_tools import OfferedTools
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.records import marks
from keelwatch.records.call_failure import CallFailure
from keelwatch.records.call_outcome import finish_reason_in, outcome_in
from keelwatch.records.messages import read_message, role_of
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import CONTINUED, tools_offered

_CONVERSATION_KEYS = ("conversation_id", "thread_id", "session_id")
_NAME_THEIR_MODEL = ("openai", "azure", "anthropic")
"""Providers whose replies say which model served them. Of some others, the name that was asked for is all there is."""


class _Started(NamedTuple):
    """A model call between its start and its end."""

    who: Json
    asked: list[BaseMessage] | str
    parameters: Json
    metadata: Json
    tools: OfferedTools | None
    model_version: object
    pieces: list[Json]
    """Of the tool calls in its stream."""
    words: list[str]
    """Its stream's text. LangChain drops it if a stream breaks inside `invoke`."""
    at: float

    @property
    def more(self) -> Json:
        """What the event's metadata gains."""
        return {"langgraph_node": node} if (node := self.metadata.get("langgraph_node")) else {}


class LangChainCallback(BaseCallbackHandler):
    """A LangChain handler that reports each call of a model or a tool, and stops both in a quarantine."""

    # Only those are ever raised. Inline, the handler sees the caller's context and needs no thread.
    raise_error = True
    run_inline = True

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self._pending: Pending[tuple[_Started, FrameworkCall]] = Pending()

    async def wait_for_status(self, run: Json, *, is_tool: bool) -> None:
        await self.reporter.wait_async(self.reporter.lineage())

    @AwaitingStatus
    def on_chat_model_start(self, serialized: Json, messages: list[list[BaseMessage]], **run: Any) -> None:
        self._start(list(messages[0]) if messages else [], serialized, run)

    @AwaitingStatus
    def on_llm_start(self, serialized: Json, prompts: list[str], **run: Any) -> None:
        self._start(prompts[0] if prompts else "", serialized, run)

    @AwaitingStatus
    def on_tool_start(self, serialized: Json, input_str: str, **run: Any) -> None:
        name = str((serialized or {}).get("name") or run.get("name") or "unnamed")
        self._start_tool(name, input_str if run.get("inputs") is None else run["inputs"], run)

    def on_tool_end(self, output: Any, *, run_id: UUID, **run: Any) -> None:
        if tool := self._tools.pop(run_id, None):
            with self.reporter.reading("a LangChain tool's result"):
                langchain_tools.returned(tool, output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        if tool := self._tools.pop(run_id, None):
            with self.reporter.reading("a LangChain tool's result"):
                langchain_tools.raised(tool, error)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **run: Any) -> None:
        if (pending := self._pending.get(run_id)) is None:
            return
        started, call = pending
        call.close()
        if isinstance(text := getattr(chunk, "text", token), str):
            started.words.append(text)
        pieces = getattr(getattr(chunk, "message", None), "tool_call_chunks", None)
        if pieces and isinstance(pieces, list):
            started.pieces.extend(snapshot(pieces)[0])

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **run: Any) -> None:
        self._end(run_id, response, None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        """A stream that is left early ends here too, with the text so far."""
        self._end(run_id, run.get("response"), error)

    def _start(self, asked: list[BaseMessage] | str, serialized: Json | None, run: Json) -> None:
        self.reporter.check()
        started = None
        with self.reporter.reading("a LangChain call"):
            metadata = run.get("metadata") or {}
            parameters = _parameters(run.get("invocation_params") or {}, metadata)
            tools = OfferedTools.of(tools_offered(parameters))
            version = ((serialized or {}).get("kwargs") or {}).get("model_version")
            started = _Started(self._who(run), asked, parameters, metadata, tools, version, [], [], time.monotonic())
        if started:
            self.reporter.check_tools(lambda: _fields(started, None), started.who)
            with self.reporter.reading("a LangChain call"):
                last = asked if isinstance(asked, str) else asked and read_message(_message(asked[-1])).text()
                known: Json = {"metadata": started.more, "asked": last or None, "run_id": run.get("run_id")}
                call = FrameworkCall(self.reporter, started.who, "langchain", **known)
                self._pending[run.get("run_id")] = started, call.open()

    @property
    def _tools(self) -> Pending[StartedTool]:
        return langchain_tools.started_under(self.reporter)

    def _start_tool(self, name: str, arguments: object, run: Json) -> None:
        if run.get("run_id") not in self._tools:
            tool = ReportedTool(self.reporter, self._who(run), name, arguments, run.get("tool_call_id"))
            self._tools[run.get("run_id")] = tool

    def _who(self, run: Json) -> Json:
        who = self.reporter.who()
        return who | {"conversation_id": who["conversation_id"] or conversation_of(run)}

    def _end(self, run_id: UUID, result: LLMResult | None, error: BaseException | None) -> None:
        if (pending := self._pending.pop(run_id, None)) is None:
            return
        started, call = pending
        if not call.end(left_early=error is not None and not isinstance(error, Exception)):
            return
        with self.reporter.reading("a LangChain call"):
            seconds = time.monotonic() - started.at
            reply = _reply(started, result, True) if error is None else _reply_before(error, started, result)
            reply.calls = _kept_apart(reply.calls, started.pieces)
            if error is None or reply.finish_reason or reply.has_begun or reply.failure:
                fields = _fields(started, reply, streamed=error is not None, seconds=seconds)
                event = self.reporter.report(call.who, call.with_metadata(fields), started.tools)
                if (tracer := self.reporter.tracer).wants(call.who):
                    more = snapshot({name: started.parameters.get(name) for name in CONTINUED})[0]
                    tracer.add_event(event.fields, event.size, more, reply.id)


def conversation_of(run: Json) -> Any:
    named = map((run.get("metadata") or {}).get, _CONVERSATION_KEYS)
    return next((name for name in named if name is not None), None)


def _parameters(given: Json, metadata: Json) -> Json:
    """The request's body as far as LangChain tells it, without the messages."""
    more = given.get("model_kwargs")
    parameters = {"temperature": metadata.get("ls_temperature"), **(more if isinstance(more, dict) else {})}
    parameters |= {name: value for name, value in given.items() if value is not None and name != "messages"}
    return parameters | {"model": metadata.get("ls_model_name")}


def _fields(
    started: _Started, reply: ModelReply | None, *, streamed: bool = False, seconds: float | None = None
) -> Json:
    asked = started.asked
    messages = asked if isinstance(asked, str) else [_message(message) for message in asked]
    fields = event_fields(started.parameters | {"input": messages}, reply, streamed=streamed, seconds=seconds)
    return fields | {"metadata": (fields["metadata"] or {}) | started.more or None}


def _message(message: BaseMessage) -> Json:
    role = getattr(message, "role", None) or role_of({"type": message.type, "content": None}) or message.type
    extras = {name: value for name in ("tool_calls", "tool_call_id") if (value := getattr(message, name, None))}
    if isinstance(audio := message.additional_kwargs.get("audio"), dict):
        extras["audio"] = {"transcript": audio.get("transcript")}
    return {"role": role, "content": message.content, **extras}


def _reply(started: _Started, result: LLMResult | None, whole: bool) -> ModelReply:
    reply = ModelReply(finish_reason="stop" if whole else None)
    if not (result and result.generations and result.generations[0]):
        return reply
    generation = result.generations[0][0]
    message = getattr(generation, "message", None)
    about = {**(generation.generation_info or {}), **getattr(message, "response_metadata", {})}
    served = {"model": _served_model(started, about, result.llm_output or {}, whole)}
    usage = getattr(message, "usage_metadata", None) or (result.llm_output or {}).get("token_usage")
    reply.note(about | served | {"usage": usage}, _said_once(finish_reason_in(about) or ""))
    reply.id = about["id"] if isinstance(about.get("id"), str) else None
    if message:
        reply.hear({**message.additional_kwargs, "role": "assistant", "content": message.content})
    else:
        reply.say(generation.text)
    for call in [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]:
        reply.calls.start(*call_fields(call))
    if whole and not reply.has_begun and "audio" in str(started.parameters.get("modalities")):
        # LangChain drops the sound and the transcript of OpenAI's streams. The answer was not empty.
        reply.marks.append(marks.media("audio"))
    return reply


def _reply_before(error: BaseException, started: _Started, result: LLMResult | None) -> ModelReply:
    """What there was of a reply when its call raised. It may be whole, and only the app's schema did not fit it."""
    if body := _unparsed_body(error, result):
        reply = ModelReply()
        (chat_completions if "choices" in body else responses)(reply, body)
        return reply
    reply = _reply(started, result, False)
    if not reply.has_begun:
        reply.say(*started.words)
    reply.failure = CallFailure.of(error)
    return reply


def _unparsed_body(error: BaseException, result: LLMResult | None) -> Json | None:
    """OpenAI's client raises on a cut, filtered or broken answer, if it is to parse one."""
    if dump := getattr(getattr(error, "completion", None), "model_dump", None):
        body = dump(warnings=False)
    else:
        first = next((each for batch in (result.generations if result else ()) for each in batch), None)
        body = getattr(getattr(first, "message", None), "response_metadata", {}).get("body")
    return body if isinstance(body, dict) and "finish_reason" in outcome_in(body) else None


def _served_model(started: _Started, about: Json, output: Json, whole: bool) -> object:
    provider, asked_for = started.metadata.get("ls_provider"), started.metadata.get("ls_model_name")
    named = about.get("model_name") or about.get("model")
    if not (named and isinstance(named, str)):
        return asked_for if whole and provider not in _NAME_THEIR_MODEL else None
    if provider == "azure" and about.get("object") == "response":
        deployment = started.parameters.get("azure_deployment") or asked_for
        return AzureReply.of(about.get("headers") or {}).served_model(named, deployment)
    if provider == "azure" and output and started.model_version:
        # LangChain appends the app's own setting, unless the reply is streamed.
        return named.removesuffix(f"-{started.model_version}")
    return _said_once(named)


def _said_once(word: str) -> str:
    """LangChain joins what a stream's chunks say of the reply, if two of them have a finish reason."""
    half = word[: len(word) // 2]
    return half if word == 2 * half else word


def _kept_apart(merged: StreamedCalls, pieces: list[Json]) -> StreamedCalls:
    """LangChain joins a stream's calls that share an index and have no ids, and splits one that has no index."""
    if not pieces:
        return merged
    streamed = StreamedCalls()
    for piece in pieces:
        streamed.add(piece.get("index"), *call_fields(piece))
    ours, theirs = streamed.as_json(), merged.as_json()
    differs = [call.get("name") for call in ours] != [call.get("name") for call in theirs]
    return streamed if differs and all(isinstance(call["arguments"], dict) for call in ours) else merged
