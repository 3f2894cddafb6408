"""A span of a trace as Langfuse, LangSmith and Phoenix export it, and what it says of its kind and its agent."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keelwatch.errors import BadInputError
from keelwatch.producers.files.history.cells import is_empty, name_in
from keelwatch.producers.files.history.spill import Piece
from keelwatch.producers.otlp import vendors
from keelwatch.producers.otlp.dialects import span_kind
from keelwatch.producers.otlp.names import names_in
from keelwatch.producers.otlp.wire import LogRecord, Span
from keelwatch.records.parts import Json

MODEL, TOOL, AGENT, TRACE = "model", "tool", "agent", "trace"

# For each field of an event, where it stands among a span's attributes beside OTLP's own places,
# and in the metadata that its app gave.
_ATTRIBUTES = {
    "agent_id": ("agent_name",),
    "conversation_id": ("session.id", "langsmith.metadata.session_id"),
    "user_id": (),
    "version": ("service.version",),
    "environment": ("deployment.environment.name", "deployment.environment"),
}
_METADATA = {
    "agent_id": ("agent_id", "agent_name", "lc_agent_name", "agentId", "agentName"),
    "conversation_id": ("session_id", "thread_id", "conversation_id", "sessionId", "threadId", "conversationId"),
    "user_id": ("user_id", "userId"),
    "version": ("app_version", "release", "version", "revision_id"),
    "environment": ("environment", "env"),
}
_PRINTED_ERROR = re.compile(r"""(\w+)\((["'])(.*)\2\)""", re.DOTALL)
_OF_ONE_RUN = re.compile(r"[\s:#/_-]*(?:[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d[\d:T.-]{4,}\d)", re.IGNORECASE)
_NOT_A_MODELS = re.compile(r"embed|rerank|retriev", re.IGNORECASE)
_AGENT_SPAN = re.compile(r"(?:invoke_agent |agent_run \[)?(.+?)(?:\]|[ .]a?run|\._?execute\w*)?")
_NAMES_NO_AGENT = re.compile(r"(?:agent(?: workflow|executor)?|invoke_agent|task|.*\.\w+-\d+)", re.IGNORECASE)


class SpanHead(NamedTuple):
    """What the other spans of its trace need to know of an observation."""

    id: str
    parent_id: str | None
    name: str
    kind: str
    start: int
    end: int
    names: dict[str, str]
    """The fields that it gives to the events at and below it."""
    agent_by_name: str | None
    """Its own name, if it is an agent's span."""
    service: str | None
    trace_name: str | None


@dataclass
class Observation:
    """One span, run or trace of an export. What is known of its call is among the attributes, by OTel's names."""

    trace_id: str
    id: str
    parent_id: str | None = None
    name: str = ""
    kind: str = "span"
    """MODEL, TOOL, AGENT, TRACE, or the export's own word."""
    start: int = 0
    end: int = 0
    """In nanoseconds since 1970, or 0 if it is not known."""
    input: Any = None
    output: Any = None
    error: str | None = None
    settings: Json = field(default_factory=dict)
    """Those of the request, where the export has them apart from the input."""
    facts: Json = field(default_factory=dict)
    """Such as token counts, by their names in an event's metadata."""
    attributes: Json = field(default_factory=dict)
    resource: Json = field(default_factory=dict)
    scope: str = ""
    logs: list[LogRecord] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)
    names: dict[str, str | None] = field(default_factory=dict)
    trace_name: str | None = None
    event_id: str | None = None
    """If it is not the span's own."""

    def span(self, attributes: Json | None = None) -> Span:
        """As OTLP's reader takes it. With no id, that remembers nothing and waits for no parent."""
        own = self.attributes if attributes is None else attributes
        # What Langfuse's own attributes say is in its columns.
        own = {name: value for name, value in own.items() if not name.startswith("langfuse.")}
        facts = (self.start, self.end, self.error is not None, own, self.logs)
        return vendors.translated(Span("", "", "", *facts, {}, self.scope, status_message=self.failure, name=self.name))

    @property
    def failure(self) -> str:
        """LangSmith has the exception as Python prints it, and then its traceback."""
        text = (self.error or "").partition("Traceback (most recent call last)")[0].strip()
        text = text or (self.error or "").strip().rpartition("\n")[2]
        return f"{found[1]}: {found[3]}" if (found := _PRINTED_ERROR.fullmatch(text)) else text

    def piece(self) -> Piece:
        if not self.id:
            raise BadInputError("it has no id")
        attributes = self.span().attributes
        kind, service = self._kind(attributes), name_in(self.resource.get("service.name"))
        service = None if not service or service.startswith("unknown_service") else service
        about = (self._names(attributes), self._agent_by_name(kind), service, self.trace_name)
        head = SpanHead(self.id, self.parent_id, self.name, kind, self.start, self.end, *about)
        return Piece(self.trace_id or self.id, f"{kind == TRACE} {self.id}", head, self)

    def _kind(self, translated: Json) -> str:
        """An older service calls every span with a model a generation, and knows no tools."""
        if self.kind == MODEL:
            stated = span_kind(self.attributes)
            model = self.attributes.get("llm.model_name")
            operation = f"{self.attributes.get('ai.operationId')} {model}"
            return "embedding" if stated == "other" or _NOT_A_MODELS.search(operation) else MODEL
        if self.kind != "span":
            return self.kind
        stated = span_kind(translated)
        return stated if stated in (MODEL, TOOL, AGENT) else self.kind

    def _names(self, attributes: Json) -> dict[str, str]:
        found, node = {}, names_in(attributes)
        stated = {"agent_id": node.agent, "conversation_id": node.conversation, "user_id": node.user}
        for name, keys in _ATTRIBUTES.items():
            values = (
                self.names.get(name),
                stated.get(name),
                *(source.get(key) for source in (attributes, self.resource) for key in keys),
                *map(self.metadata.get, _METADATA[name]),
            )
            if value := next(filter(None, (name_in(value) for value in values if not is_empty(value))), None):
                found[name] = value
        # These are what frameworks and Langfuse say where the app said nothing.
        for name, unset in (("environment", "default"), ("agent_id", "agent")):
            if found.get(name) == unset:
                del found[name]
        return found

    def _agent_by_name(self, kind: str) -> str | None:
        """Tracers take any node of a graph for an agent if its name has that word."""
        if kind != AGENT or "langgraph_node" in self.metadata or not (found := _AGENT_SPAN.fullmatch(self.name[:300])):
            return None
        return None if _NAMES_NO_AGENT.fullmatch(found[1]) else lasting_name(found[1]) or None


def lasting_name(name: str) -> str:
    """Without the id or the time of one run, which would make an agent of each."""
    return _OF_ONE_RUN.sub("", name[:200]).strip()
