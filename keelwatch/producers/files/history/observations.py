"""A span of a trace as Langfuse, LangSmith and Phoenix export it, and what it says of its kind and its agent."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keelwatch.errors import BadInputError
from keelwatch.producers.files.history.cells import is_empty, name_in
from keelwatch.producers.files.history.spill import Piece
from keelwatch.producers.otlp.dialects import span_kind
from keelwatch.producers.otlp.wire import LogRecord
from keelwatch.records.parts import Json

MODEL, TOOL, AGENT, TRACE = "model", "tool", "agent", "trace"

# For each field of an event, where it stands among a span's attributes, and in the metadata that its app gave.
_ATTRIBUTES = {
    "agent_id": ("gen_ai.agent.name", "agent.name", "agent_name", "gen_ai.agent.id"),
    "conversation_id": ("session.id", "gen_ai.conversation.id", "langsmith.metadata.session_id"),
    "user_id": ("user.id", "enduser.id"),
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
    logs: list[LogRecord] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)
    names: dict[str, str | None] = field(default_factory=dict)
    trace_name: str | None = None
    event_id: str | None = None
    """If it is not the span's own."""

    def piece(self) -> Piece:
        if not self.id:
            raise BadInputError("it has no id")
        kind, service = self._kind(), name_in(self.resource.get("service.name"))
        service = None if not service or service.startswith("unknown_service") else service
        about = (self._names(), self._agent_by_name(kind), service, self.trace_name)
        head = SpanHead(self.id, self.parent_id, self.name, kind, self.start, self.end, *about)
        return Piece(self.trace_id or self.id, f"{kind == TRACE} {self.id}", head, self)

    def _kind(self) -> str:
        """An older service calls every span with a model a generation, and knows no tools."""
        stated = span_kind(self.attributes)
        if self.kind == MODEL:
            model = self.attributes.get("llm.model_name")
            operation = f"{self.attributes.get('ai.operationId')} {model}"
            return "embedding" if stated == "other" or _NOT_A_MODELS.search(operation) else MODEL
        if self.kind != "span":
            return self.kind
        if "ai.toolCall.name" in self.attributes:
            return TOOL
        return stated if stated in (MODEL, TOOL, AGENT) else self.kind

    def _names(self) -> dict[str, str]:
        found = {}
        for name, keys in _ATTRIBUTES.items():
            values = (
                self.names.get(name),
                *(source.get(key) for source in (self.attributes, self.resource) for key in keys),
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
        return None if _NAMES_NO_AGENT.fullmatch(found[1]) else found[1]
