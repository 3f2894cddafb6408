"""The dialects that spend attributes on each message: `gen_ai.prompt.N` and OpenInference's `llm.input_messages.N`."""

import re
from collections import defaultdict

from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import LOST, Exchange, first, flat_answer, flat_messages, structured
from keelwatch.producers.otlp.wire import Span
from keelwatch.records import marks
from keelwatch.records.bodies import messages_answered, messages_asked
from keelwatch.records.parts import HIDDEN, Json
from keelwatch.records.request_settings import system_messages_of

_INDEXED = re.compile(r"([0-9]{1,9})\.(.+)", re.DOTALL)
_OPEN_INFERENCE_FUNCTION = ("message.function_call_name", "message.function_call_arguments_json")
_TEXTS = ("content", "text")
_CUT = marks.not_captured(f"the rest, cut by {losses.VALUE_LENGTH}")


def indexed_exchange(attributes: Json, span: Span, *, is_model_call: bool) -> Exchange:
    """The dialects with attributes for each message, mended from the bodies where the SDK's limits cut them."""
    # Not every export keeps the count of what was dropped.
    is_full = len(span.attributes) >= losses.USUAL_LIMIT
    if not (losses.is_indexed(attributes) or "llm.prompts" in attributes):
        return _bodies(attributes) if is_model_call and (span.dropped_attributes or is_full) else Exchange()
    length = losses.length_limit(attributes)
    cut = {name for name, value in attributes.items() if isinstance(value, str) and len(value) == length}
    kept = attributes | {name: _marked_cut(attributes[name]) for name in cut if name.endswith(_TEXTS)}
    exchange, other = _indexed(kept), _open_inference(kept)
    exchange.asked = exchange.asked if exchange.request is not None else other.asked or exchange.asked
    exchange.answer = exchange.answer if exchange.answered else other.answer or exchange.answer

    has_lost = bool(span.dropped_attributes) or (is_full and not exchange.answered and not span.failed)
    if has_lost and not losses.kept_the_last_message(span.attributes):
        exchange.asked.append(LOST)
    # What the app hid in its messages is not fetched from elsewhere.
    is_hidden = any(value == HIDDEN and name.endswith(_TEXTS) for name, value in attributes.items())
    if span.dropped_attributes or (exchange.asked and exchange.asked[0] is LOST):
        exchange.prompt_cut_by = losses.ATTRIBUTE_COUNT
    if (has_lost or is_full or exchange.request is None) and not is_hidden:
        bodies = _bodies(attributes, as_text=not exchange.answered and length is None)
        if bodies.request is not None and (exchange.asked or has_lost):
            exchange.asked, exchange.prompt_cut_by = bodies.asked, None
        if bodies.answered and (has_lost or is_full):
            exchange.answer, has_lost = bodies.answer, has_lost and exchange.request is None
    if any(str(message["content"]).endswith(_CUT) for message in exchange.asked if message["role"] == "system"):
        exchange.prompt_cut_by = losses.VALUE_LENGTH
    has_cut_text = any(text and text.endswith(_CUT) for text in (exchange.request, exchange.response))
    if has_lost or exchange.lost_the_question:
        exchange.cut_by = losses.ATTRIBUTE_COUNT
    elif has_cut_text or any(name.endswith("arguments") and "output_messages" in name for name in cut):
        exchange.cut_by = losses.VALUE_LENGTH
    return exchange


def _marked_cut(text: str) -> str:
    return _CUT if losses.LISTED_PARTS.match(text) else f"{text}\n{_CUT}"


def _bodies(attributes: Json, *, as_text: bool = True) -> Exchange:
    """OpenInference sets the bodies of the request and the response first, so they outlive its messages."""
    asked = messages_asked(request := structured(attributes.get("input.value")))
    if asked and isinstance(request, dict):
        asked = [*system_messages_of(request), *asked]
    answers = messages_answered(structured(attributes.get("output.value")))
    is_text = attributes.get("output.mime_type") == "text/plain" and first(attributes, "output.value")
    if not answers and is_text and as_text:
        answers = [{"content": attributes["output.value"]}]
    return Exchange(flat_messages(asked or [], "user"), flat_answer(answers[-1]) if answers else None)


def _indexed(attributes: Json) -> Exchange:
    def message(fields: Json) -> Json:
        own = {name: fields.get(name) for name in ("role", "content", "refusal", "tool_call_id")}
        return own | {"tool_calls": _calls(fields, "tool_calls.", "function_call.name", "function_call.arguments")}

    asked = {number: message(fields) for number, fields in numbered(attributes, "gen_ai.prompt.").items()}
    answers = [message(fields) for fields in numbered(attributes, "gen_ai.completion.").values()]
    return Exchange(_history(asked), flat_answer(answers[0]) if answers else None)


def _open_inference(attributes: Json) -> Exchange:
    def message(fields: Json) -> Json:
        parts = [
            {"type": part.get("message_content.type"), "text": part.get("message_content.text")}
            for part in numbered(fields, "message.contents.").values()
        ]
        calls = _calls(fields, "message.tool_calls.", *_OPEN_INFERENCE_FUNCTION)
        own = {name: fields.get(f"message.{name}") for name in ("role", "content", "tool_call_id")}
        return {**own, "parts": [part for part in parts if any(part.values())], "tool_calls": calls}

    asked = _history({n: message(fields) for n, fields in numbered(attributes, "llm.input_messages.").items()})
    answers = [message(fields) for fields in numbered(attributes, "llm.output_messages.").values()]
    # A completion that is not a chat has prompts and choices.
    prompts = [fields.get("prompt.text") for fields in numbered(attributes, "llm.prompts.").values()]
    if not asked and (prompt := prompts or attributes.get("llm.prompts")):
        asked = flat_messages([{"content": prompt}], "user")
    answers += [{"content": fields.get("completion.text")} for fields in numbered(attributes, "llm.choices.").values()]
    if len(answers) > 1 and _has_choices(attributes):
        answers = answers[:1]
    if not answers:
        return Exchange(asked)
    # The Responses API's reasoning, text and tool calls are each a message of their own.
    read = [flat_answer(answer) for answer in answers]
    texts = [answer["content"] for answer in read if answer["content"] is not None]
    calls = [call for answer in read for call in answer.get("tool_calls", ())]
    return Exchange(asked, flat_answer({"content": next(filter(None, texts), texts[:1]), "tool_calls": calls}))


def _calls(fields: Json, prefix: str, name: str, arguments: str) -> list[Json]:
    """A message's numbered tool calls, or else its one function call of the older API."""
    calls = [{key.rpartition(".")[2]: value for key, value in c.items()} for c in numbered(fields, prefix).values()]
    return calls or [{"name": fields.get(name), "arguments": fields.get(arguments)}] * bool(fields.get(name))


def _has_choices(attributes: Json) -> bool:
    settings, body = (structured(attributes.get(name)) for name in ("llm.invocation_parameters", "output.value"))
    return (isinstance(settings, dict) and first(settings, "n", "candidate_count") not in (None, 1)) or (
        isinstance(body, dict) and first(body, "choices", "candidates") is not None
    )


def numbered(attributes: Json, prefix: str) -> dict[int, Json]:
    """From {"a.10.x": 1, "a.9.x": 2}, for the prefix "a.": {9: {"x": 2}, 10: {"x": 1}}."""
    items: dict[int, Json] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(prefix) and (found := _INDEXED.fullmatch(name, len(prefix))):
            items[int(found[1])][found[2]] = value
    return dict(sorted(items.items()))


def _history(by_number: dict[int, Json]) -> list[Json]:
    """A hole in the numbers is lost messages, and so is one that lost its role."""
    have_roles = any(fields["role"] for fields in by_number.values())
    history: list[Json] = []
    for number, fields in by_number.items():
        if (history or number > 1) and number - 1 not in by_number:
            history.append(LOST)
        history += flat_messages([fields], "user") if fields["role"] or not have_roles else [LOST]
    return history
