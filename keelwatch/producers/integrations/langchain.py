"""Reports the model and tool calls of LangChain and LangGraph. Importing this module needs langchain-core."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult

from keelwatch import limits
from keelwatch.producers.integrations.langchain_waiting import AwaitingStatus
from keelwatch.producers.integrations.pending import Pending
from keelwatch.producers.integrations.providers import ModelReply, call_fields, event_fields
from keelwatch.producers.integrations.streamed_calls import StreamedCalls
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.tool_run import ToolRun
from keelwatch.records.messages import role_of
from keelwatch.records.parts import Json
from keelwatch.scope import reported_tools

_CONVERSATION_KEYS = ("conversation_id", "thread_id", "session_id")


class LangChainCallback(BaseCallbackHandler):
    """A LangChain handler that reports each call of a model or a tool, and stops both in a quarantine."""

    # Only those are ever raised. Inline, the handler sees the caller's context and needs no thread.
    raise_error = True
    run_inline = True

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self._pending: Pending[tuple[Json, list[BaseMessage] | str, Json, list[Any]]] = Pending()
        self._tools: Pending[tuple[ToolRun, set[str]]] = Pending()

    @AwaitingStatus
    def on_chat_model_start(self, serialized: Json, messages: list[list[BaseMessage]], **run: Any) -> None:
        self._start(list(messages[0]) if messages else [], run)

    @AwaitingStatus
    def on_llm_start(self, serialized: Json, prompts: list[str], **run: Any) -> None:
        self._start(prompts[0] if prompts else "", run)

    @AwaitingStatus
    def on_tool_start(self, serialized: Json, input_str: str, **run: Any) -> None:
        name = str((serialized or {}).get("name") or run.get("name") or "unnamed")[: limits.NAME_CHARS]
        given = input_str if run.get("inputs") is None else run["inputs"]
        tool = ToolRun(self.reporter, self._who(run), name, given)
        tool.admit(self.reporter.check)
        reported_tools.set(reported := set[str]())
        self._tools[run.get("run_id")] = tool, reported

    def on_tool_end(self, output: Any, *, run_id: UUID, **run: Any) -> None:
        status, result = (output.status, output.content) if isinstance(output, ToolMessage) else (None, output)
        self._finish(run_id, "failed" if status == "error" else "validated", result)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        self._finish(run_id, "failed", None, type(error).__name__)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **run: Any) -> None:
        pieces = getattr(getattr(chunk, "message", None), "tool_call_chunks", None)
        if pieces and isinstance(pieces, list) and (started := self._pending.get(run_id)):
            started[3].extend(snapshot(pieces)[0])

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **run: Any) -> None:
        self._end(run_id, response, whole=True)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        """A stream that is left early ends here too, with the text so far."""
        self._end(run_id, run.get("response"), whole=False)

    def _start(self, asked: list[BaseMessage] | str, run: Json) -> None:
        self.reporter.check()
        self._pending[run.get("run_id")] = self._who(run), asked, run.get("metadata") or {}, []

    def _who(self, run: Json) -> Json:
        who, metadata = self.reporter.who(), run.get("metadata") or {}
        named = (metadata.get(key) for key in _CONVERSATION_KEYS)
        who["conversation_id"] = who["conversation_id"] or next((name for name in named if name is not None), None)
        return who

    def _finish(self, run_id: UUID, status: str, result: object, error: str | None = None) -> None:
        tool, reported = self._tools.pop(run_id, (None, ()))
        if tool and tool.name not in reported:
            tool.report(status, result, error=error)

    def _end(self, run_id: UUID, result: LLMResult | None, *, whole: bool) -> None:
        if (started := self._pending.pop(run_id, None)) is None:
            return
        who, asked, metadata, pieces = started
        with self.reporter.reading("a LangChain call"):
            reply = _reply(result, whole)
            reply.calls = _kept_apart(reply.calls, pieces)
            if whole or any(reply.text) or reply.calls:
                messages = asked if isinstance(asked, str) else [_message(message) for message in asked]
                request = {"input": messages, "model": metadata.get("ls_model_name")}
                fields = event_fields(request, reply, streamed=not whole)
                if node := metadata.get("langgraph_node"):
                    fields["metadata"] = {**(fields["metadata"] or {}), "langgraph_node": node}
                self.reporter.report(who, fields)


def _message(message: BaseMessage) -> Json:
    role = getattr(message, "role", None) or role_of({"type": message.type, "content": None}) or message.type
    extras = {name: value for name in ("tool_calls", "tool_call_id") if (value := getattr(message, name, None))}
    return {"role": role, "content": message.content, **extras}


def _reply(result: LLMResult | None, whole: bool) -> ModelReply:
    reply = ModelReply(finish_reason="stop" if whole else None)
    if not (result and result.generations and result.generations[0]):
        return reply
    generation = result.generations[0][0]
    message = getattr(generation, "message", None)
    about = {**(generation.generation_info or {}), **getattr(message, "response_metadata", {})}
    reply.note(
        {"model": about.get("model_name") or about.get("model"), "usage": getattr(message, "usage_metadata", None)},
        about.get("finish_reason") or about.get("stop_reason") or about.get("done_reason"),
    )
    if message:
        reply.hear({**message.additional_kwargs, "role": "assistant", "content": message.content})
    else:
        reply.say(generation.text)
    for call in [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]:
        reply.calls.start(*call_fields(call))
    return reply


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
