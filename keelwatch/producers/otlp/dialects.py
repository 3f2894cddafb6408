"""What was said in a model call, out of any dialect's attributes, as OpenAI-style messages."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from keelwatch.errors import BadInputError
from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.wire import Note, Span
from keelwatch.records import marks
from keelwatch.records.bodies import messages_answered, messages_asked
from keelwatch.records.event import Json
from keelwatch.records.messages import latest_first, question_in, read_message
from keelwatch.records.parts import HIDDEN, Content, are_parts, flat_call
from keelwatch.records.plain import canonical, parse_json, uncut

DETAILS = "gen_ai.client.inference.operation.details"
CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}

Kind = Literal["model", "agent", "tool", "other"]

_OPERATIONS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "completion", "text_completion", "generate_content", "llm"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent"), "agent"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
}
_NOT_EXCHANGES = {"embedding", "embeddings", "rerank", "reranker", "retrieval", "retriever"}
_ARGUMENTS = ("gen_ai.tool.call.arguments", "input.value", "gcp.vertex.agent.tool_call_args")
_RESULT = ("gen_ai.tool.call.result", "output.value", "gcp.vertex.agent.tool_response")
_INDEXED = re.compile(r"([0-9]{1,9})\.(.+)", re.DOTALL)
_TEXTS = ("content", "text")
_CUT = marks.not_captured(f"the rest, cut by {losses.VALUE_LENGTH}")
_CUT_PARTS = re.compile(r'\[\{\s*"(type|text)"')
LOST = {"role": "user", "content": None}
"""Stands where messages are missing, any of which may have been the question."""


@dataclass
class Exchange:
    """A message's content is None if it was not captured."""

    asked: list[Json] = field(default_factory=list)
    answer: Json | None = None
    cut_by: str | None = None
    """The limit of the app's SDK that cost it its question or its answer, or a part of them."""

    @property
    def request(self) -> str | None:
        return question_in(latest_first(self.asked))

    @property
    def lost_the_question(self) -> bool:
        return next((message for message in reversed(self.asked) if message["role"] == "user"), None) is LOST

    @property
    def response(self) -> str | None:
        return self.answer["content"] if self.answer else None

    @property
    def tool_calls(self) -> list[Json]:
        return self.answer.get("tool_calls", []) if self.answer else []

    @property
    def answered(self) -> bool:
        return self.response is not None or bool(self.tool_calls)

    @property
    def has_content(self) -> bool:
        return self.answered or self.request is not None or self.cut_by is not None


def first(attributes: Json, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) not in (None, "", HIDDEN)), None)


def kind_of(attributes: Json) -> Kind | None:
    """None where the attributes do not say."""
    operation = str(first(attributes, "gen_ai.operation.name", "openinference.span.kind", "llm.request.type")).lower()
    if operation in _NOT_EXCHANGES:
        return "other"
    if operation in _OPERATIONS:
        return _OPERATIONS[operation]
    if "gen_ai.tool.name" in attributes:
        return "tool"
    return "model" if "gen_ai.request.model" in attributes else None


def exchange_of(span: Span) -> Exchange:
    """Each half comes from the first dialect that has it."""
    attributes = span.attributes
    for note in span.notes:
        if note.name == DETAILS:
            attributes = details_of(note) | attributes
    exchange, cut_by = Exchange(), {}
    for found in (_gen_ai(attributes), _numbered_dialects(attributes, span), _older(span)):
        if exchange.request is None and (found.asked or found.cut_by):
            exchange.asked = found.asked
            cut_by["request"] = found.cut_by or (None if found.request is not None else cut_by.get("request"))
        if not exchange.answered and (found.answer or found.cut_by):
            exchange.answer = found.answer
            cut_by["answer"] = found.cut_by or (None if found.answered else cut_by.get("answer"))
    exchange.cut_by = next(filter(None, cut_by.values()), None)
    has_one_half = (exchange.request is not None) != exchange.answered
    if has_one_half and span.dropped.attributes and not span.failed:
        exchange.cut_by = exchange.cut_by or losses.ATTRIBUTE_COUNT
    return exchange


def details_of(note: Note) -> Json:
    return (note.body if isinstance(note.body, dict) else {}) | note.attributes


def tool_use_of(span: Span) -> Json:
    attributes = span.attributes
    raised = (first(note.attributes, "exception.type") for note in span.notes if note.name == "exception")
    error = first(attributes, "error.type") or next(raised, None) if span.failed else None
    return {
        "name": str(first(attributes, "gen_ai.tool.name", "tool.name") or "").strip() or "unnamed",
        "arguments": _structured(first(attributes, *_ARGUMENTS)),
        "result": _structured(first(attributes, *_RESULT)),
        "status": "failed" if span.failed else "validated",
        "error": None if error is None else str(error),
        "seconds": (span.end - span.start) / 1e9 if 0 < span.start <= span.end else None,
    }


def messages_of(note: Note) -> list[Json]:
    """The message in one of the older events. One that holds several tool results gives a message for each."""
    fields = _fields(note)
    if note.name == CHOICE:
        inner = _structured(fields.get("message"))
        return [_answer(inner if isinstance(inner, dict) else {"content": inner, **fields})]
    return _messages([fields], ROLES[note.name])


def is_first_choice(note: Note) -> bool:
    return note.name == CHOICE and _fields(note).get("index") in (None, 0, "0")


def _fields(note: Note) -> Json:
    body = _structured(note.attributes.get("gen_ai.event.content") if note.body is None else note.body)
    if body is None:
        return note.attributes
    return body if isinstance(body, dict) else {"content": note.body}


def _older(span: Span) -> Exchange:
    asked = [message for note in span.notes if note.name in ROLES for message in messages_of(note)]
    answer = next((messages_of(note)[0] for note in span.notes if is_first_choice(note)), None)
    if asked and span.dropped.events and not answer:
        # The answer is the last event. Without it, nothing shows that the last message is there.
        return Exchange([*asked, LOST], cut_by=losses.EVENT_COUNT)
    exchange = Exchange(asked, answer)
    exchange.cut_by = losses.EVENT_COUNT if span.dropped.events and answer and exchange.request is None else None
    return exchange


def _gen_ai(attributes: Json) -> Exchange:
    asked, answers = (_listed(attributes.get(f"gen_ai.{side}.messages")) for side in ("input", "output"))
    exchange = Exchange([LOST] if asked is None else _messages(asked, "user"))
    exchange.answer = _answer(answers[0]) if answers else None
    exchange.cut_by = losses.VALUE_LENGTH if asked is None or answers is None else None
    instructions = attributes.get("gen_ai.system_instructions")
    if instructions and not losses.is_cut_json(instructions):
        exchange.asked[:0] = _messages([{"parts": _structured(instructions)}], "system")
    return exchange


def _listed(given: object) -> list[Any] | None:
    """None if the list was cut."""
    value = _structured(given)
    if losses.is_cut_json(value):
        return None
    items = [_structured(item) for item in (value if isinstance(value, list) else [value] if value else [])]
    if any(map(losses.is_cut_json, items)):
        return None
    return [item if isinstance(item, dict) else {"content": item} for item in items]


def _numbered_dialects(attributes: Json, span: Span) -> Exchange:
    """The dialects with attributes for each message, mended from the bodies where the SDK's limits cut them."""
    # Not every export keeps the count of what was dropped.
    is_full = len(span.attributes) >= losses.USUAL_LIMIT
    if not (losses.is_indexed(attributes) or "llm.prompts" in attributes):
        is_model_call = kind_of(attributes) == "model"
        return _bodies(attributes) if is_model_call and (span.dropped.attributes or is_full) else Exchange()
    length = losses.length_limit(attributes)
    cut = {name for name, value in attributes.items() if isinstance(value, str) and len(value) == length}
    kept = attributes | {name: _marked_cut(attributes[name]) for name in cut if name.endswith(_TEXTS)}
    exchange, other = _indexed(kept), _open_inference(kept)
    exchange.asked = exchange.asked if exchange.request is not None else other.asked or exchange.asked
    exchange.answer = exchange.answer if exchange.answered else other.answer or exchange.answer

    has_lost = bool(span.dropped.attributes) or (is_full and not exchange.answered and not span.failed)
    if has_lost and not losses.kept_the_last_message(span.attributes):
        exchange.asked.append(LOST)
    # What the app hid in its messages is not fetched from elsewhere.
    is_hidden = any(value == HIDDEN and name.endswith(_TEXTS) for name, value in attributes.items())
    if (has_lost or is_full or exchange.request is None) and not is_hidden:
        bodies = _bodies(attributes, as_text=not exchange.answered and length is None)
        if bodies.request is not None and (exchange.asked or has_lost):
            exchange.asked = bodies.asked
        if bodies.answered and (has_lost or is_full):
            exchange.answer, has_lost = bodies.answer, has_lost and exchange.request is None
    has_cut_text = any(text and text.endswith(_CUT) for text in (exchange.request, exchange.response))
    if has_lost or exchange.lost_the_question:
        exchange.cut_by = losses.ATTRIBUTE_COUNT
    elif has_cut_text or any(name.endswith("arguments") and "output_messages" in name for name in cut):
        exchange.cut_by = losses.VALUE_LENGTH
    return exchange


def _marked_cut(text: str) -> str:
    return _CUT if _CUT_PARTS.match(text) else f"{text}\n{_CUT}"


def _bodies(attributes: Json, *, as_text: bool = True) -> Exchange:
    """OpenInference sets the bodies of the request and the response first, so they outlive its messages."""
    asked = messages_asked(_structured(attributes.get("input.value")))
    answers = messages_answered(_structured(attributes.get("output.value")))
    is_text = attributes.get("output.mime_type") == "text/plain" and first(attributes, "output.value")
    if not answers and is_text and as_text:
        answers = [{"content": attributes["output.value"]}]
    return Exchange(_messages(asked or [], "user"), _answer(answers[-1]) if answers else None)


def _indexed(attributes: Json) -> Exchange:
    def message(fields: Json) -> Json:
        function = {name: fields.get(f"function_call.{name}") for name in ("name", "arguments")}
        calls = [*_numbered(fields, "tool_calls.").values()] or [function] * bool(function["name"])
        return {name: fields.get(name) for name in ("role", "content", "refusal", "tool_call_id")} | {
            "tool_calls": [{name.rpartition(".")[2]: value for name, value in call.items()} for call in calls]
        }

    asked = {number: message(fields) for number, fields in _numbered(attributes, "gen_ai.prompt.").items()}
    answers = [message(fields) for fields in _numbered(attributes, "gen_ai.completion.").values()]
    return Exchange(_history(asked), _answer(answers[0]) if answers else None)


def _open_inference(attributes: Json) -> Exchange:
    def message(fields: Json) -> Json:
        parts = [
            {"type": part.get("message_content.type"), "text": part.get("message_content.text")}
            for part in _numbered(fields, "message.contents.").values()
        ]
        calls = [
            {name.rpartition(".")[2]: value for name, value in call.items()}
            for call in _numbered(fields, "message.tool_calls.").values()
        ]
        if not calls and (name := fields.get("message.function_call_name")):
            calls = [{"name": name, "arguments": fields.get("message.function_call_arguments_json")}]
        own = {name: fields.get(f"message.{name}") for name in ("role", "content", "tool_call_id")}
        return {**own, "parts": [part for part in parts if any(part.values())], "tool_calls": calls}

    asked = _history({n: message(fields) for n, fields in _numbered(attributes, "llm.input_messages.").items()})
    answers = [message(fields) for fields in _numbered(attributes, "llm.output_messages.").values()]
    # A completion that is not a chat has prompts and choices.
    prompts = [fields.get("prompt.text") for fields in _numbered(attributes, "llm.prompts.").values()]
    if not asked and (prompt := prompts or attributes.get("llm.prompts")):
        asked = _messages([{"content": prompt}], "user")
    answers += [{"content": fields.get("completion.text")} for fields in _numbered(attributes, "llm.choices.").values()]
    if len(answers) > 1 and _has_choices(attributes):
        answers = answers[:1]
    if not answers:
        return Exchange(asked)
    # The Responses API's reasoning, text and tool calls are each a message of their own.
    read = [_answer(answer) for answer in answers]
    texts = [answer["content"] for answer in read if answer["content"] is not None]
    calls = [call for answer in read for call in answer.get("tool_calls", ())]
    return Exchange(asked, _answer({"content": next(filter(None, texts), texts[:1]), "tool_calls": calls}))


def _has_choices(attributes: Json) -> bool:
    settings, body = (_structured(attributes.get(name)) for name in ("llm.invocation_parameters", "output.value"))
    return (isinstance(settings, dict) and first(settings, "n", "candidate_count") not in (None, 1)) or (
        isinstance(body, dict) and first(body, "choices", "candidates") is not None
    )


def _numbered(attributes: Json, prefix: str) -> dict[int, Json]:
    """From {"a.10.x": 1, "a.9.x": 2}, for the prefix "a.": {9: {"x": 2}, 10: {"x": 1}}."""
    items: dict[int, Json] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(prefix) and (found := _INDEXED.fullmatch(name, len(prefix))):
            items[int(found[1])][found[2]] = value
    return dict(sorted(items.items()))


def _history(numbered: dict[int, Json]) -> list[Json]:
    """A hole in the numbers is lost messages, and so is one that lost its role."""
    have_roles = any(fields["role"] for fields in numbered.values())
    history: list[Json] = []
    for number, fields in numbered.items():
        if history and number - 1 not in numbered:
            history.append(LOST)
        history += _messages([fields], "user") if fields["role"] or not have_roles else [LOST]
    return history


def _messages(given: list[Json], role: str) -> list[Json]:
    """A tool's result is a message of its own, wherever it came."""
    found: list[Json] = []
    for fields in given:
        message = read_message(_with_parts_parsed(fields, role), role)
        results = [
            {"role": "tool", "content": _as_text(value), **({"tool_call_id": call_id} if call_id else {})}
            for call_id, value in message.results
        ]
        is_own = not results or message.has_words or message.calls
        own = [_flat(message.role, message)] if is_own else []
        found += own + results if message.role == "assistant" else results + own
    return found


def _answer(fields: Json) -> Json:
    return _flat("assistant", read_message({**_with_parts_parsed(fields, "assistant"), "role": "assistant"}))


def _flat(role: str, content: Content) -> Json:
    extra = {"tool_calls": [flat_call(call) for call in content.calls], "parts": content.others}
    return {"role": role, "content": content.text(), **{name: value for name, value in extra.items() if value}}


def _with_parts_parsed(fields: Json, role: str) -> Json:
    """Some instrumentations write a list of parts as JSON, which must be told from JSON that somebody said."""
    content = fields.get("content")
    if not (isinstance(content, str) and content.startswith("[{") and isinstance(parts := _structured(content), list)):
        return fields
    if not all(isinstance(part, dict) and "type" in part for part in parts):
        return fields
    has_text = any(part["type"] in ("text", "input_text", "tool_result") for part in parts)
    is_media = (fields.get("role") or role) == "user" and are_parts(parts)
    return fields | {"content": parts} if has_text or is_media else fields


def _as_text(value: object) -> str | None:
    return None if value in (None, HIDDEN) else value if isinstance(value, str) else canonical(value)


def _structured(value: object) -> Any:
    """Structured attributes often travel as JSON in a string."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return uncut(parse_json(value))
        except BadInputError:
            pass
    return value
