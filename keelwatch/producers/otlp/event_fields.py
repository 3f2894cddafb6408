"""The fields that a call's own span gives its event."""

from datetime import UTC, datetime, timedelta

from keelwatch.producers.otlp.exchange import LOST, Exchange, first
from keelwatch.producers.otlp.names import name_in
from keelwatch.producers.otlp.outcomes import TOKENS
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.messages import without_answer
from keelwatch.records.parts import Json

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_METADATA = {
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
    "response_id": ("gen_ai.response.id",),
    **TOKENS,
    "error": ("error.type",),
}


def exchange_fields(span: Span, exchange: Exchange) -> Json:
    messages = [message for message in exchange.asked if message is not LOST]
    if exchange.answer and exchange.response is not None:
        messages.append(exchange.answer)
    else:
        messages = without_answer(messages)
    return {
        "request": exchange.request,
        "response": exchange.response,
        "messages": messages if exchange.request is not None and len(exchange.asked) > 1 else None,
        "model": name_in(span.attributes, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
        "tool_calls": exchange.tool_calls or None,
        **time_and_metadata(span, exchange.cut_by),
    }


def time_and_metadata(span: Span, cut_by: str | None = None) -> Json:
    metadata = {name: first(span.attributes, *names) for name, names in _METADATA.items()}
    metadata |= {"trace_id": span.trace_id, "service": span.resource.get("service.name"), "cut_by": cut_by}
    return {
        "time": written_time(span.start),
        "metadata": {name: value for name, value in metadata.items() if value not in (None, "")},
    }


def written_time(nanoseconds: int) -> str | None:
    """A span's time, as an event has it. 0 stands for none."""
    return (EPOCH + timedelta(microseconds=nanoseconds // 1000)).isoformat() if nanoseconds else None
