"""Makes one event of each model call and each tool call, however many spans and log records tell of it.

They come in any order and in separate requests, so recent traces are remembered. An event's id is that
of its span, and reading an export again gives the same events: the ledger counts each once.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from keelwatch import limits
from keelwatch.errors import fault_of
from keelwatch.producers.otlp import dialects, losses
from keelwatch.producers.otlp.exchange import LOST, Exchange, first
from keelwatch.producers.otlp.logged import LoggedAnswer, LoggedCall, LoggedPrompt
from keelwatch.producers.otlp.outcomes import TOKENS, outcome_of, with_outcome
from keelwatch.producers.otlp.releases import labels_of, with_release
from keelwatch.producers.otlp.traces import ENTRY_BYTES, RecentTrace, SeenCall, SpanNode
from keelwatch.producers.otlp.wire import Export, LogRecord, Span
from keelwatch.records.messages import without_answer
from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical

MEMORY_BYTES = 64 * limits.MIB
"""About how much is remembered. The trace that was heard of longest ago goes first."""

_AGENTS = 10_000
_UNNAMED = "unknown_service"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_AGENT = ("gen_ai.agent.id", "gen_ai.agent.name", "agent.name")
_CONVERSATION = ("gen_ai.conversation.id", "session.id")
_USER = ("user.id", "enduser.id")
_METADATA = {
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
    "response_id": ("gen_ai.response.id",),
    **TOKENS,
    "error": ("error.type",),
}


def no_content(agent_id: str) -> str:
    return (
        f"model calls of {agent_id!r} came without content, so there is nothing to score. Turn capture on in the app: "
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true (span_only with the latest GenAI conventions), "
        "TRACELOOP_TRACE_CONTENT=true, or no OPENINFERENCE_HIDE_ variable. If the instrumentation puts content in "
        "log records, export logs to /v1/logs too"
    )


class FoundEvent(NamedTuple):
    """The event that a span or log record makes, or the fault that kept it from making one."""

    place: str
    content: Json | None
    origin: str | None = None
    fault: str | None = None
    notice: str | None = None
    """What the operator should change in the app, though the event was made."""
    exchange: Json | None = None
    """The event without what its call ran on, and how it ended."""


class ExportEvents(NamedTuple):
    """What one export gave."""

    found: list[FoundEvent]
    silent: Counter[str]
    """How many calls had no content, for each agent that has never sent any."""


class CallReader:
    """A reader of exports that remembers recent traces, and is safe to share between threads.

    `agent` stands in where telemetry names neither an agent nor a service.
    """

    def __init__(self, agent: str | None = None) -> None:
        self._agent = agent
        self._traces: OrderedDict[tuple[str, str], RecentTrace] = OrderedDict()
        self._heard: set[tuple[str, str]] = set()
        self._bare_senders: set[tuple[str, str]] = set()
        """The agents whose spans have no content even if the call succeeds."""
        self._size = 0
        self._lock = threading.Lock()

    def has_content(self, agent_id: str, tenant: str = "") -> bool:
        return (tenant, agent_id) in self._heard

    def read(self, export: Export, tenant: str = "") -> ExportEvents:
        with self._lock:
            ids = {span.trace_id for span in export.spans} | {log.trace_id for log in export.logs}
            traces = {trace_id: self._traces.pop((tenant, trace_id), RecentTrace()) for trace_id in ids}
            self._size -= sum(trace.size for trace in traces.values())
            reading = _Reading(traces, self._agent, tenant, self._bare_senders)
            try:
                found = [FoundEvent(place, None, fault=fault) for place, fault in export.faults]
                found += [*reading.spans(export.spans), *reading.logs(export.logs), *reading.failures()]
            finally:
                self._remember(tenant, traces)
            for agents in (self._heard, self._bare_senders):
                if len(agents) > _AGENTS:
                    agents.clear()
            self._heard.update((tenant, name) for name in reading.heard)
            silent = {name: count for name, count in reading.silent.items() if not self.has_content(name, tenant)}
            return ExportEvents(found, Counter(silent))

    def _remember(self, tenant: str, traces: dict[str, RecentTrace]) -> None:
        for trace_id, trace in traces.items():
            if trace_id and trace.size:
                self._traces[tenant, trace_id] = trace
                self._size += trace.size
        while self._size > MEMORY_BYTES:
            self._size -= self._traces.popitem(last=False)[1].size


class _Reading:
    """One export, read against what is remembered of its traces."""

    def __init__(
        self, traces: dict[str, RecentTrace], agent: str | None, tenant: str, bare_senders: set[tuple[str, str]]
    ) -> None:
        self._traces, self._agent, self._tenant, self._bare_senders = traces, agent, tenant, bare_senders
        self._touched: dict[tuple[str, str], None] = {}
        self.heard: set[str] = set()
        self.silent: Counter[str] = Counter()

    def spans(self, spans: list[Span]) -> Iterator[FoundEvent]:
        for span in spans:
            if span.span_id:
                trace = self._traces[span.trace_id]
                trace.size += ENTRY_BYTES * (span.span_id not in trace.nodes)
                trace.nodes[span.span_id] = _node(span.parent_id, span.attributes)
        # Inner spans come first, as they are nearest to what the model said.
        ordered = sorted(spans, key=lambda s: (s.end, -len(self._traces[s.trace_id].lineage(s.span_id))))
        for span in ordered:
            yield from _alone(span, self._span(span))

    def logs(self, logs: list[LogRecord]) -> Iterator[FoundEvent]:
        copies: Counter[int] = Counter()
        for log in logs:
            yield from _alone(log, self._log(log, copies))

    def failures(self) -> Iterator[FoundEvent]:
        """Of the failed spans with no content. They come last, when the export's prompts have been read."""
        for trace_id, span_id in self._touched:
            said = self._traces[trace_id].said[span_id]
            if span := said.failed_span:
                yield from _alone(span, self._failure(span, said))

    def _span(self, span: Span) -> Iterator[FoundEvent]:
        kind = dialects.span_kind(span.attributes)
        if kind == "tool":
            yield from self._tool(span)
        elif kind != "other":
            if (exchange := dialects.exchange_of(span)).has_content:
                yield from self._call(span, exchange, outcome_of(span), wraps=kind == "agent")
            elif kind == "model":
                yield from self._bare_span(span)

    def _bare_span(self, span: Span) -> Iterator[FoundEvent]:
        """A model call's span with no content. That is in log records, or was not captured."""
        trace, said = self._traces[span.trace_id], self._said(span)
        outcome = outcome_of(span)
        if span.span_id:
            trace.size += 0 if said.outcome else ENTRY_BYTES
            said.outcome = outcome
        if answer := said.unfinished:
            yield from self._call(answer.span, answer.exchange, said.outcome_with(answer.outcome), from_logs=True)
        elif outcome["error"] and not span.span_id:
            yield from self._call(span, Exchange(), outcome)
        elif outcome["error"]:
            trace.size += 0 if said.failed_span else ENTRY_BYTES + len(repr(span))
            said.failed_span = span
        else:
            self._bare_senders.add(self._sender_of(span))
            self._count_as_silent(span)

    def _count_as_silent(self, span: Span) -> None:
        trace = self._traces[span.trace_id]
        call = SeenCall(span.span_id, False, span.scope, span.start, span.end, None, None, self._names(span, trace))
        if not (span.failed or span.span_id in trace.taken or trace.repeats(call, wraps=True)):
            self.silent[call.names["agent_id"]] += 1

    def _failure(self, span: Span, said: LoggedCall) -> Iterator[FoundEvent]:
        """Without a prompt, an agent that has capture off would have events only of its failures."""
        exchange = Exchange(list(said.waiting))
        if exchange.has_content or self._sender_of(span) not in self._bare_senders:
            yield from self._call(span, exchange, outcome_of(span), wraps=not exchange.has_content)

    def _log(self, log: LogRecord, copies: Counter[int]) -> Iterator[FoundEvent]:
        if log.name == dialects.DETAILS:
            span = _span_of(log, dialects.details_of(log))
            if (exchange := dialects.exchange_of(span)).has_content:
                yield from self._call(span, exchange, self._said(log).outcome_with(outcome_of(span)), from_logs=True)
            else:
                self._count_as_silent(span)
        elif log.name in dialects.ROLES or dialects.is_first_choice(log):
            trace, messages = self._traces[log.trace_id], dialects.messages_of(log)
            said, text = self._said(log), canonical(messages)
            record = hash((log.span_id, log.name, log.time, text))
            copies[record] += 1
            stamp = hash((record, copies[record]))
            if stamp not in said.seen:
                said.seen.add(stamp)
                trace.size += ENTRY_BYTES + len(text)
                if log.name == dialects.CHOICE:
                    said.answer(stamp)
                else:
                    said.ask(messages, log.time)
            if stamp in said.turns:
                yield from self._choice(log, said, said.turns[stamp], messages[0])

    def _choice(self, log: LogRecord, said: LoggedCall, prompt: LoggedPrompt, answer: Json) -> Iterator[FoundEvent]:
        span, exchange = _span_of(log, log.attributes), Exchange(prompt.messages, answer)
        if not exchange.has_content:
            self._count_as_silent(span)
            return
        logged = outcome_of(replace(span, start=prompt.began, logs=[log]))
        is_span_due = log.is_sampled and not said.outcome and self._sender_of(span) in self._bare_senders
        if prompt.turn or not log.span_id:
            yield from self._call(span, exchange, logged, from_logs=True, turn=prompt.turn)
        elif is_span_due and logged["metadata"].get("incomplete"):
            said.unfinished = LoggedAnswer(span, exchange, logged)
        else:
            yield from self._call(span, exchange, said.outcome_with(logged), from_logs=True)

    def _said(self, of: Span | LogRecord) -> LoggedCall:
        self._touched[of.trace_id, of.span_id] = None
        return self._traces[of.trace_id].said[of.span_id]

    def _sender_of(self, span: Span) -> tuple[str, str]:
        return self._tenant, self._names(span, self._traces[span.trace_id])["agent_id"]

    def _call(
        self,
        span: Span,
        exchange: Exchange,
        outcome: Json,
        *,
        wraps: bool = False,
        from_logs: bool = False,
        turn: int = 0,
    ) -> Iterator[FoundEvent]:
        trace = self._traces[span.trace_id]
        key = f"{span.span_id}-{turn}" if turn else span.span_id
        tools = [str(call.get("name")) for call in exchange.tool_calls]
        asked = None if exchange.request is None else hash(("asked", exchange.request.strip()))
        answered = hash(((exchange.response or "").strip(), *tools)) if exchange.answered else None
        names = self._names(span, trace)
        call = SeenCall(span.span_id, from_logs, span.scope, span.start, span.end, asked, answered, names, outcome)
        if known := trace.taken.get(key):
            # The other signal told of it first. If this one did, the exporter may never have had our answer.
            if known.from_logs != from_logs:
                return
            names, outcome = known.names, known.outcome or outcome
        elif span.span_id:
            if trace.repeats(call, wraps=wraps):
                return
            trace.take(key, call)
        if exchange.has_content:
            self.heard.add(names["agent_id"])
        event_id = f"{span.trace_id}-{key}" if span.span_id else None
        limit = exchange.cut_by or exchange.prompt_cut_by
        notice = limit and losses.notice(names["agent_id"], limit)
        event = {"id": event_id, **names, **_event(span, exchange)}
        full = with_release(with_outcome(event, outcome), span, dialects.attributes_of(span), exchange)
        yield FoundEvent(_place(span), full, origin=str(span.start), notice=notice, exchange=event)

    def _tool(self, span: Span) -> Iterator[FoundEvent]:
        trace, use = self._traces[span.trace_id], dialects.tool_use_of(span)
        asked = hash((use["name"], repr(use["arguments"])))
        answered = hash((asked, repr(use["result"])))
        call = SeenCall(
            span.span_id, False, span.scope, span.start, span.end, asked, answered, self._names(span, trace)
        )
        if span.span_id in trace.taken:
            call = trace.taken[span.span_id]
        elif span.span_id:
            if trace.repeats(call, wraps=False):
                return
            trace.take(span.span_id, call, of_model=False)
        event = {"id": f"{span.trace_id}-{span.span_id}" if span.span_id else None, **call.names, "tool_use": use}
        event |= _about(span)
        yield FoundEvent(_place(span), event | labels_of(span), origin=str(span.start), exchange=event)

    def _names(self, span: Span, trace: RecentTrace) -> Json:
        known = (trace.nodes.get(span_id) for span_id in trace.lineage(span.span_id))
        nodes = [_node("", span.attributes), *filter(None, known), _node("", span.resource)]
        agents = list(dict.fromkeys(node.agent for node in nodes if node.agent))
        service = _name(span.resource, "service.name") or _UNNAMED
        if self._agent and service.startswith(_UNNAMED):
            service = self._agent
        return {
            "agent_id": agents[0] if agents else service,
            "parent_id": agents[1] if len(agents) > 1 else None,
            "conversation_id": next((node.conversation for node in nodes if node.conversation), None),
            "user_id": next((node.user for node in nodes if node.user), None),
        }


def _alone(of: Span | LogRecord, found: Iterator[FoundEvent]) -> Iterator[FoundEvent]:
    """Whatever goes wrong with one span or record costs only that one."""
    try:
        yield from found
    except Exception as error:
        yield FoundEvent(_place(of), None, fault=fault_of(error))


def _name(attributes: Json, *names: str) -> str | None:
    """One character too long is enough for intake to refuse it."""
    value = first(attributes, *names)
    return None if value is None else str(value).strip()[: limits.NAME_CHARS + 1] or None


def _node(parent_id: str, attributes: Json) -> SpanNode:
    return SpanNode(parent_id, *(_name(attributes, *names) for names in (_AGENT, _CONVERSATION, _USER)))


def _span_of(log: LogRecord, attributes: Json) -> Span:
    return Span(log.trace_id, log.span_id, "", log.time, log.time, False, attributes, [], log.resource, log.scope)


def _place(span: Span | LogRecord) -> str:
    return f"trace {span.trace_id or '(none)'}, span {span.span_id or '(none)'}"


def _event(span: Span, exchange: Exchange) -> Json:
    messages = [message for message in exchange.asked if message is not LOST]
    if exchange.answer and exchange.response is not None:
        messages.append(exchange.answer)
    else:
        messages = without_answer(messages)
    return {
        "request": exchange.request,
        "response": exchange.response,
        "messages": messages if exchange.request is not None and len(exchange.asked) > 1 else None,
        "model": _name(span.attributes, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
        "tool_calls": exchange.tool_calls or None,
        **_about(span, exchange.cut_by),
    }


def _about(span: Span, cut_by: str | None = None) -> Json:
    metadata = {name: first(span.attributes, *names) for name, names in _METADATA.items()}
    metadata |= {"trace_id": span.trace_id, "service": span.resource.get("service.name"), "cut_by": cut_by}
    return {
        "time": (_EPOCH + timedelta(microseconds=span.start // 1000)).isoformat() if span.start else None,
        "metadata": {name: value for name, value in metadata.items() if value not in (None, "")},
    }
