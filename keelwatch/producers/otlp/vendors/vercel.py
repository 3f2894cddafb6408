"""The Vercel AI SDK: its `ai.*` attributes, and the GenAI spans of `@ai-sdk/otel`, which keep a few of those."""

import contextlib
from dataclasses import replace

from keelwatch.errors import BadInputError
from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import first, structured
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.parts import Json
from keelwatch.records.plain import parse_json

_SCOPE = "gen_ai"
_APPS_OWN = ("ai.telemetry.metadata.", "ai.settings.context.", "ai.settings.runtimeContext.")
_CONVERSATION = ("conversationId", "conversation_id", "sessionId", "session_id", "threadId", "thread_id", "chatId")
_NAMES = {
    common.AGENT: ("ai.telemetry.functionId",),
    common.CONVERSATION: tuple(prefix + name for name in _CONVERSATION for prefix in _APPS_OWN),
    common.USER: tuple(prefix + name for name in ("userId", "user_id") for prefix in _APPS_OWN),
}
_OF_A_MODEL = {
    common.ASKED: ("ai.prompt.messages",),
    common.TOOLS: ("ai.prompt.tools",),
    "gen_ai.request.model": ("ai.model.id",),
    "gen_ai.response.model": ("ai.response.model",),
    "gen_ai.response.id": ("ai.response.id",),
    "gen_ai.response.finish_reason": ("ai.response.finishReason", "ai.finishReason"),
    "gen_ai.system": ("ai.model.provider",),
    "gen_ai.request.temperature": ("ai.settings.temperature",),
    "gen_ai.request.top_p": ("ai.settings.topP",),
    "gen_ai.usage.input_tokens": ("ai.usage.inputTokens", "ai.usage.promptTokens"),
    "gen_ai.usage.output_tokens": ("ai.usage.outputTokens", "ai.usage.completionTokens"),
}
_OF_A_TOOL = {common.TOOL: ("ai.toolCall.name",), common.ARGUMENTS: ("ai.toolCall.args", "ai.toolCall.input")}


def translated(span: Span) -> Span:
    attributes = span.attributes
    operation = str(attributes.get("ai.operationId") or "")
    if not (operation or span.scope == _SCOPE):
        return span
    added = common.renamed(attributes, _NAMES)
    if operation == "ai.toolCall":
        result = _unquoted(first(attributes, "ai.toolCall.result", "ai.toolCall.output"))
        added |= {common.KIND: "tool", common.RESULT: result, **common.renamed(attributes, _OF_A_TOOL)}
    elif operation.endswith((".doGenerate", ".doStream")):
        added |= {common.KIND: "model", common.ANSWERED: _answer(attributes), **common.renamed(attributes, _OF_A_MODEL)}
        added["gen_ai.request.stream"] = operation.endswith(".doStream") or None
        added["gen_ai.output.type"] = "json" if "Object." in operation else None
    elif operation or attributes.get("gen_ai.operation.name") == "invoke_agent":
        # The span of a whole run repeats what its steps said.
        added[common.KIND] = "other"
    else:
        added[common.NAMED_ABOVE] = True
        if common.RESULT in attributes:
            return common.with_attributes(_with_result_unquoted(span), added)
    return common.with_attributes(span, added)


def _answer(attributes: Json) -> object:
    text = first(attributes, "ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")
    calls = structured(first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"))
    if losses.is_cut_json(calls):
        return calls
    text = attributes.get("ai.response.text") if text is None and not calls else text
    return [{"role": "assistant", "content": text, "tool_calls": calls}] if text is not None or calls else None


def _with_result_unquoted(span: Span) -> Span:
    return replace(span, attributes=span.attributes | {common.RESULT: _unquoted(span.attributes[common.RESULT])})


def _unquoted(result: object) -> object:
    """A result is written as JSON even if it is a text."""
    if isinstance(result, str) and result.startswith('"'):
        with contextlib.suppress(BadInputError):
            return parse_json(result)
    return result
