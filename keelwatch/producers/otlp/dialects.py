"""What was said in a model call, out of any dialect's attributes, as OpenAI-style messages."""

from typing import Any, Literal, cast, get_args

from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import LOST, Exchange, first, flat_answer, flat_messages, structured
from keelwatch.producers.otlp.indexed import indexed_exchange
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import LogRecord, Span
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import opening

DETAILS = "gen_ai.client.inference.operation.details"
CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}

SpanKind = Literal["model", "agent", "tool", "opening", "other"]
"""An opening is the start of a model call that another span tells whole."""

_KINDS = get_args(SpanKind)
_OPERATIONS: dict[str, SpanKind] = {
    **dict.fromkeys(("chat", "completion", "text_completion", "generate_content", "llm"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent"), "agent"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
}
_NOT_EXCHANGES = {"embedding", "embeddings", "rerank", "reranker", "retrieval", "retriever", "create_agent"}
_ARGUMENTS = ("gen_ai.tool.call.arguments", "input.value", "gcp.vertex.agent.tool_call_args")
_RESULT = ("gen_ai.tool.call.result", "output.value", "gcp.vertex.agent.tool_response")


def span_kind(attributes: Json) -> SpanKind | None:
    """None where the attributes do not say."""
    if (stated := attributes.get(common.KIND)) in _KINDS:
        return cast(SpanKind, stated)
    operation = str(first(attributes, "gen_ai.operation.name", "openinference.span.kind", "llm.request.type")).lower()
    if operation in _NOT_EXCHANGES:
        return "other"
    if operation in _OPERATIONS:
        return _OPERATIONS[operation]
    if "gen_ai.tool.name" in attributes:
        return "tool"
    return "model" if "gen_ai.request.model" in attributes else None


def has_messages(span: Span) -> bool:
    """Whether it has attributes or events for them. They are not read, which costs far more."""
    has_events = any(log.name in (DETAILS, CHOICE) for log in span.logs)
    return (
        bool(first(span.attributes, common.ASKED, common.ANSWERED)) or has_events or losses.is_indexed(span.attributes)
    )


def exchange_of(span: Span) -> Exchange:
    """Each half comes from the first dialect that has it."""
    attributes = attributes_of(span)
    exchange, cut_by = Exchange(), dict[str, str | None]()
    indexed = indexed_exchange(attributes, span, is_model_call=span_kind(attributes) == "model")
    for found in (_gen_ai(attributes, span), indexed, _older(span)):
        if exchange.request is None and (found.asked or found.cut_by):
            exchange.asked, exchange.prompt_cut_by = found.asked, found.prompt_cut_by
            cut_by["request"] = found.cut_by or (None if found.request is not None else cut_by.get("request"))
        if not exchange.answered and (found.answer or found.cut_by):
            exchange.answer = found.answer
            cut_by["answer"] = found.cut_by or (None if found.answered else cut_by.get("answer"))
    exchange.cut_by = next(filter(None, cut_by.values()), None)
    if not opening(exchange.asked):
        # Whichever dialect has the messages, the prompt may stand beside them.
        instructions = _instructions(attributes)
        exchange.asked[:0] = instructions or []
        exchange.prompt_cut_by = exchange.prompt_cut_by or (losses.VALUE_LENGTH if instructions is None else None)
    has_one_half = (exchange.request is not None) != exchange.answered
    if has_one_half and span.dropped_attributes and not span.failed:
        exchange.cut_by = exchange.cut_by or losses.ATTRIBUTE_COUNT
    return exchange


def attributes_of(span: Span) -> Json:
    """Its own, with those of its event that has the call's details."""
    attributes = span.attributes
    for log in span.logs:
        if log.name == DETAILS:
            attributes = details_of(log) | attributes
    return attributes


def details_of(log: LogRecord) -> Json:
    return (log.body if isinstance(log.body, dict) else {}) | log.attributes


def tool_use_of(span: Span) -> Json:
    attributes = span.attributes
    raised = (first(log.attributes, "exception.type") for log in span.logs if log.name == "exception")
    error = first(attributes, "error.type") or next(raised, None) if span.failed else None
    return {
        "name": str(first(attributes, "gen_ai.tool.name", "tool.name") or "").strip() or "unnamed",
        "arguments": structured(first(attributes, *_ARGUMENTS)),
        "result": structured(first(attributes, *_RESULT)),
        "status": "failed" if span.failed else "validated",
        "error": None if error is None else str(error),
        "seconds": (span.end - span.start) / 1e9 if 0 < span.start <= span.end else None,
    }


def messages_of(log: LogRecord) -> list[Json]:
    """The message in one of the older events. One that holds several tool results gives a message for each."""
    fields = _fields(log)
    if log.name == CHOICE:
        inner = structured(fields.get("message"))
        return [flat_answer(inner if isinstance(inner, dict) else {"content": inner, **fields})]
    return flat_messages([fields], ROLES[log.name])


def is_first_choice(log: LogRecord) -> bool:
    return log.name == CHOICE and _fields(log).get("index") in (None, 0, "0")


def finish_reason_of(span: Span) -> object:
    """The one in its answer's message, for a span that has no attribute of that name."""
    answers = _listed(attributes_of(span).get("gen_ai.output.messages")) or []
    answers += [_fields(log) for log in span.logs if is_first_choice(log)]
    return first(answers[0], "finish_reason") if answers else None


def _fields(log: LogRecord) -> Json:
    body = structured(log.attributes.get("gen_ai.event.content") if log.body is None else log.body)
    if body is None:
        return log.attributes
    return body if isinstance(body, dict) else {"content": log.body}


def _older(span: Span) -> Exchange:
    asked = [message for log in span.logs if log.name in ROLES for message in messages_of(log)]
    answer = next((messages_of(log)[0] for log in span.logs if is_first_choice(log)), None)
    if asked and span.dropped_events and not answer:
        # The answer is the last event. Without it, nothing shows that the last message is there.
        return Exchange([*asked, LOST], cut_by=losses.EVENT_COUNT)
    exchange = Exchange(asked, answer, prompt_cut_by=losses.EVENT_COUNT if span.dropped_events else None)
    exchange.cut_by = losses.EVENT_COUNT if span.dropped_events and answer and exchange.request is None else None
    return exchange


def _gen_ai(attributes: Json, span: Span) -> Exchange:
    asked, answers = (_listed(attributes.get(f"gen_ai.{side}.messages")) for side in ("input", "output"))
    exchange = Exchange([LOST] if asked is None else flat_messages(asked, "user"))
    exchange.answer = flat_answer(answers[0]) if answers else None
    exchange.cut_by = losses.VALUE_LENGTH if asked is None or answers is None else None
    if (instructions := _instructions(attributes)) is None:
        exchange.prompt_cut_by = losses.VALUE_LENGTH
    exchange.asked[:0] = instructions or []
    if span.dropped_attributes and not opening(exchange.asked):
        exchange.prompt_cut_by = losses.ATTRIBUTE_COUNT
    return exchange


def _instructions(attributes: Json) -> list[Json] | None:
    """None if they were cut."""
    if not (instructions := attributes.get("gen_ai.system_instructions")):
        return []
    is_cut = losses.is_cut_json(instructions) or (
        isinstance(instructions, str) and len(instructions) == losses.length_limit(attributes)
    )
    return None if is_cut else flat_messages([{"parts": structured(instructions)}], "system")


def _listed(given: object) -> list[Any] | None:
    """None if the list was cut."""
    value = structured(given)
    if losses.is_cut_json(value):
        return None
    items = [structured(item) for item in (value if isinstance(value, list) else [value] if value else [])]
    if any(map(losses.is_cut_json, items)):
        return None
    return [item if isinstance(item, dict) else {"content": item} for item in items]
