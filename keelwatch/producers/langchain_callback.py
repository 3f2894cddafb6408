"""Reports the model calls of LangChain and LangGraph. Importing this module needs langchain-core."""

from typing import TYPE_CHECKING, Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from keelwatch.producers.calls import Pending
from keelwatch.producers.dialects import Json, Reply, fields_of, text_of
from keelwatch.producers.notices import cause_of

if TYPE_CHECKING:
    from keelwatch.producers.monitor import Monitor

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_CONVERSATION_KEYS = ("conversation_id", "thread_id", "session_id")


class LangChainCallback(BaseCallbackHandler):
    """One event for each model call. A quarantined agent can call neither a model nor a tool."""

    # Only a quarantine is ever raised. Inline, the handler sees the caller's context and needs no thread.
    raise_error = True
    run_inline = True

    def __init__(self, monitor: "Monitor") -> None:
        self._monitor = monitor
        self._pending: Pending[tuple[Json, list[BaseMessage] | str, Json]] = Pending()

    def on_chat_model_start(self, serialized: Json, messages: list[list[BaseMessage]], **run: Any) -> None:
        self._start(list(messages[0]) if messages else [], run)

    def on_llm_start(self, serialized: Json, prompts: list[str], **run: Any) -> None:
        self._start(prompts[0] if prompts else "", run)

    def on_tool_start(self, serialized: Json, input_str: str, **run: Any) -> None:
        self._monitor._guard()

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **run: Any) -> None:
        self._end(run_id, response, whole=True)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        """A stream that is left early ends here too, with the text so far."""
        self._end(run_id, run.get("response"), whole=False)

    def _start(self, asked: list[BaseMessage] | str, run: Json) -> None:
        self._monitor._guard()
        who, metadata = self._monitor._who(), run.get("metadata") or {}
        named = (metadata.get(key) for key in _CONVERSATION_KEYS)
        who["conversation_id"] = who["conversation_id"] or next((name for name in named if name is not None), None)
        self._pending.put(run.get("run_id"), (who, asked, metadata))

    def _end(self, run_id: UUID, result: LLMResult | None, *, whole: bool) -> None:
        if (started := self._pending.take(run_id)) is None:
            return
        who, asked, metadata = started
        try:
            reply = _reply(result, whole)
            if whole or any(reply.text) or reply.calls:
                messages = asked if isinstance(asked, str) else [_message(message) for message in asked]
                fields = fields_of(
                    {"input": messages, "model": metadata.get("ls_model_name")}, reply, streamed=not whole
                )
                if node := metadata.get("langgraph_node"):
                    fields["metadata"] = {**(fields["metadata"] or {}), "langgraph_node": node}
                self._monitor._report(who, fields)
        except Exception as error:
            self._monitor._lose(f"a LangChain call could not be read ({cause_of(error)})")


def _message(message: BaseMessage) -> Json:
    role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
    extras = {name: value for name in ("tool_calls", "tool_call_id") if (value := getattr(message, name, None))}
    return {"role": role, "content": message.content, **extras}


def _reply(result: LLMResult | None, whole: bool) -> Reply:
    reply = Reply(finish_reason="stop" if whole else None)
    if not (result and result.generations and result.generations[0]):
        return reply
    generation = result.generations[0][0]
    message = getattr(generation, "message", None)
    about = {**(generation.generation_info or {}), **getattr(message, "response_metadata", {})}
    reply.note(
        {"model": about.get("model_name") or about.get("model"), "usage": getattr(message, "usage_metadata", None)},
        about.get("finish_reason") or about.get("stop_reason") or about.get("done_reason"),
    )
    reply.say(text_of(message.content, "") if message else generation.text)
    reply.say(getattr(message, "additional_kwargs", {}).get("refusal"))
    for place, call in enumerate([*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]):
        reply.call(place, call.get("id"), call.get("name"), call.get("args"))
    return reply
