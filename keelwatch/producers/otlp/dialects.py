"""What was said in a model call, out of any dialect's attributes, as OpenAI-style messages."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from keelwatch.errors import BadInputError
from keelwatch.producers.otlp.wire import Note, Span
from keelwatch.records.event import Json
from keelwatch.records.plain import canonical, parse_json, uncut

DETAILS = "gen_ai.client.inference.operation.details"
CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}

Kind = Literal["model", "agent", "tool", "other"]

_HIDDEN = "__REDACTED__"
_OPERATIONS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "completion", "text_completion", "generate_content", "llm"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent"), "agent"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
}
_NOT_EXCHANGES = {"embedding", "embeddings", "rerank", "reranker", "retrieval", "retriever"}
_ROLE_NAMES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "tool-response": "tool"}
_ARGUMENTS = ("gen_ai.tool.call.arguments", "input.value", "gcp.vertex.agent.tool_call_args")
_RESULT = ("gen_ai.tool.call.result", "output.value", "gcp.vertex.agent.tool_response")
_INDEXED = re.compile(r"([0-9]{1,9})\.(.+)", re.DOTALL)


@dataclass
class Exchange:
    """A message's content is None if it was not captured."""

    asked: list[Json] = field(default_factory=list)
    answer: Json | None = None

    @property
    def request(self) -> str | None:
        return next((m["content"] for m in reversed(self.asked) if m["role"] == "user"), None)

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
        return self.answered or self.request is not None


def first(attributes: Json, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) not in (None, "", _HIDDEN)), None)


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


def exchange_of(attributes: Json, notes: list[Note] | None = None) -> Exchange:
    """Each half comes from the first dialect that has it."""
    notes = notes or []
    for note in notes:
        if note.name == DETAILS:
            attributes = details_of(note) | attributes
    exchange = Exchange()
    for found in (_gen_ai(attributes), _indexed(attributes), _open_inference(attributes), _older(notes)):
        if exchange.request is None and found.asked:
            exchange.asked = found.asked
        if not exchange.answered and found.answer:
            exchange.answer = found.answer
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


def message_of(note: Note) -> Json:
    """The message in one of the older events."""
    fields = _fields(note)
    if note.name == CHOICE:
        inner = _structured(fields.get("message"))
        return _message(inner if isinstance(inner, dict) else {"content": inner, **fields}, "assistant")
    return _message(fields, ROLES[note.name])


def is_first_choice(note: Note) -> bool:
    return note.name == CHOICE and _fields(note).get("index") in (None, 0, "0")


def _fields(note: Note) -> Json:
    body = _structured(note.attributes.get("gen_ai.event.content") if note.body is None else note.body)
    if body is None:
        return note.attributes
    return body if isinstance(body, dict) else {"content": note.body}


def _older(notes: list[Note]) -> Exchange:
    answers = [message_of(note) for note in notes if is_first_choice(note)]
    return Exchange([message_of(note) for note in notes if note.name in ROLES], answers[0] if answers else None)


def _gen_ai(attributes: Json) -> Exchange:
    asked = _messages(attributes, "gen_ai.input.messages", "user")
    if instructions := _structured(attributes.get("gen_ai.system_instructions")):
        asked.insert(0, _message({"parts": instructions}, "system"))
    return Exchange(asked, next(iter(_messages(attributes, "gen_ai.output.messages", "assistant")), None))


def _messages(attributes: Json, name: str, role: str) -> list[Json]:
    value = _structured(attributes.get(name))
    if isinstance(value, str) and value.startswith(("[{", "[ {", "[\n")):
        raise BadInputError(f"{name} is not valid JSON. Was it cut by OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT?")
    items = value if isinstance(value, list) else [value] if value else []
    return [_message(m if isinstance(m := _structured(item), dict) else {"content": item}, role) for item in items]


def _indexed(attributes: Json) -> Exchange:
    def messages(prefix: str, role: str) -> list[Json]:
        return [_message({**m, "tool_calls": _numbered(m, "tool_calls.")}, role) for m in _numbered(attributes, prefix)]

    return Exchange(messages("gen_ai.prompt.", "user"), next(iter(messages("gen_ai.completion.", "assistant")), None))


def _open_inference(attributes: Json) -> Exchange:
    def message(fields: Json, role: str) -> Json:
        parts = [
            {"type": part.get("message_content.type"), "text": part.get("message_content.text")}
            for part in _numbered(fields, "message.contents.")
        ]
        calls = [
            {name.rpartition(".")[2]: value for name, value in call.items()}
            for call in _numbered(fields, "message.tool_calls.")
        ]
        own = {name: fields.get(f"message.{name}") for name in ("role", "content", "tool_call_id")}
        return _message({**own, "parts": parts, "tool_calls": calls}, role)

    asked = [message(fields, "user") for fields in _numbered(attributes, "llm.input_messages.")]
    answers = [message(fields, "assistant") for fields in _numbered(attributes, "llm.output_messages.")]
    # A completion that is not a chat has prompts and choices.
    prompts = [fields.get("prompt.text") for fields in _numbered(attributes, "llm.prompts.")]
    if not asked and (prompt := prompts or attributes.get("llm.prompts")):
        asked = [_message({"content": prompt}, "user")]
    for fields in _numbered(attributes, "llm.choices."):
        answers.append(_message({"content": fields.get("completion.text")}, "assistant"))
    if not answers:
        return Exchange(asked)
    # The Responses API's reasoning, text and tool calls are each a message of their own.
    texts = [answer["content"] for answer in answers if answer["content"] is not None]
    calls = [call for answer in answers for call in answer.get("tool_calls", ())]
    return Exchange(
        asked, _message({"content": next(filter(None, texts), texts[:1]), "tool_calls": calls}, "assistant")
    )


def _numbered(attributes: Json, prefix: str) -> list[Json]:
    """From {"a.10.x": 1, "a.9.x": 2}, for the prefix "a.": [{"x": 2}, {"x": 1}]."""
    items: dict[int, Json] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(prefix) and (found := _INDEXED.fullmatch(name, len(prefix))):
            items[int(found[1])][found[2]] = value
    return [items[number] for number in sorted(items)]


def _message(fields: Json, role: str) -> Json:
    role = str(fields.get("role") or role).lower()
    content = fields.get("parts") or fields.get("content")
    if isinstance(content, str) and content.startswith("[{"):
        # Some instrumentations write a list of parts as JSON. A user's own JSON has no typed text.
        parsed = _structured(content)
        typed = isinstance(parsed, list) and all(isinstance(part, dict) and "type" in part for part in parsed)
        if typed and any(part["type"] in ("text", "input_text", "tool_result") for part in parsed):
            content = parsed
    texts, results, others = [], [], []
    listed = fields.get("tool_calls")
    calls = [_call(call) for call in listed if isinstance(call, dict)] if isinstance(listed, list) else []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(part)
        elif part.get("type") in (None, "text", "input_text", "output_text", "refusal"):
            texts.append(next((part[n] for n in ("content", "text", "refusal") if part.get(n) is not None), None))
        elif part["type"] in ("tool_call", "tool_use"):
            calls.append(_call(part))
        elif part["type"] in ("tool_call_response", "tool_result"):
            results.append(first(part, "response", "result", "content"))
        else:
            others.append(part)
    if results and not texts:
        role, texts = "tool", results
    said = [text if isinstance(text, str) else canonical(text) for text in texts if text not in (None, _HIDDEN)]
    extra = {"tool_calls": calls, "tool_call_id": fields.get("tool_call_id"), "parts": others}
    return {
        "role": _ROLE_NAMES.get(role, role),
        "content": "\n".join(said) if said else None,
        **{name: value for name, value in extra.items() if value},
    }


def _call(call: Json) -> Json:
    fields = call | call["function"] if isinstance(call.get("function"), dict) else call
    flat = {"id": first(fields, "id"), "name": first(fields, "name"), "arguments": first(fields, "arguments", "input")}
    return {name: value for name, value in flat.items() if value is not None}


def _structured(value: object) -> Any:
    """Structured attributes often travel as JSON in a string."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return uncut(parse_json(value))
        except BadInputError:
            pass
    return value
