"""Makes one event of each model call and each tool call, however many spans and log records tell of it.

They come in any order and in separate requests, so recent traces are remembered. An event's id is that
of its span, and reading an export again gives the same events: the ledger counts each once.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from keelwatch import limits
from keelwatch.errors import fault_of
from keelwatch.producers.otlp import dialects, losses, unread, vendors
from keelwatch.producers.otlp.event_fields import exchange_fields, time_and_metadata
from keelwatch.producers.otlp.exchange import Exchange
from keelwatch.producers.otlp.logged import LoggedAnswer, LoggedCall, LoggedPrompt
from keelwatch.producers.otlp.names import CallSite, SpanNode, name_in, names_in, node_of
from keelwatch.producers.otlp.outcomes import outcome_of, with_outcome
from keelwatch.producers.otlp.releases import labels_of, with_release
from keelwatch.producers.otlp.traces import ENTRY_BYTES, RecentTrace, SeenCall
from keelwatch.producers.otlp.unread import UnreadCall
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Export, LogRecord, Span
from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical
from keelwatch.records.tool_definitions import by_name

MEMORY_BYTES = 64 * limits.MIB
"""About how much is remembered. The trace that was heard of longest ago goes first."""

_AGENTS = 10_000
_UNNAMED = "unknown_service"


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
    site: CallSite | None = None
    """By which spans that come later can name it. None if none can."""
    hints: "CallHints | None" = None
    tracer: str = ""


class CallHints(NamedTuple):
    """What a call shows of whether a span above it will name it."""

    kind: str
    """The same for calls that the same code made."""
    is_of_a_run: bool
    """It is a step of an agent's run, which may last minutes."""
    is_delegate: bool


class ExportEvents(NamedTuple):
    """What one export gave."""

    found: list[FoundEvent]
    silent: Counter[UnreadCall]
    """How many model calls made no event. Those with no content count unless their agent's is in log records."""
    nodes: dict[str, dict[str, SpanNode]]
    """By trace: the export's spans, and those above them that were known."""


class CallReader:
    """A reader of exports that remembers recent traces, and is safe to share between threads.

    `agent` stands in where telemetry names neither an agent nor a service. With `knows_all`, it is given all
    the spans that a trace will ever have, so those around a call may stand in for a missing parent.
    """

    def __init__(self, agent: str | None = None, *, knows_all: bool = False) -> None:
        self._agent, self._knows_all = agent, knows_all
        self._traces: OrderedDict[tuple[str, str], RecentTrace] = OrderedDict()
        self._heard: set[tuple[str, str]] = set()
        """The tenant and agent of calls that had content in log records."""
        self._bare_senders: set[tuple[str, str]] = set()
        """The agents whose spans have no content even if the call succeeds."""
        self._size = 0
        self._lock = threading.Lock()

    def is_explained(self, call: UnreadCall, tenant: str = "") -> bool:
        """Whether its agent's content comes in log records, so that its spans are meant to have none."""
        return not call.attributes and (tenant, call.agent_id) in self._heard

    def remembers(self, trace_id: str, tenant: str = "") -> bool:
        return (tenant, trace_id) in self._traces

    def read(
        self, export: Export, tenant: str = "", known: Mapping[str, Mapping[str, SpanNode]] | None = None
    ) -> ExportEvents:
        """`known` has the spans of its traces that came some other way, by trace."""
        with self._lock:
            traces = {trace_id: self._traces.pop((tenant, trace_id), RecentTrace()) for trace_id in export.trace_ids()}
            self._size -= sum(trace.size for trace in traces.values())
            reading = _Reading(traces, self._agent, tenant, self._bare_senders, self._knows_all)
            try:
                for trace_id in traces.keys() & (known or {}):
                    traces[trace_id].learn((known or {})[trace_id])
                found = [FoundEvent(place, None, fault=fault) for place, fault in export.faults]
                found += [*reading.spans(export.spans), *reading.logs(export.logs), *reading.failures()]
            finally:
                self._remember(tenant, traces)
            for agents in (self._heard, self._bare_senders):
                if len(agents) > _AGENTS:
                    agents.clear()
            self._heard.update((tenant, agent_id) for agent_id in reading.heard)
            silent = Counter(call for call in reading.unread() if not self.is_explained(call, tenant))
            return ExportEvents(found, silent, reading.nodes(export))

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
        self,
        traces: dict[str, RecentTrace],
        agent: str | None,
        tenant: str,
        bare_senders: set[tuple[str, str]],
        knows_all: bool,
    ) -> None:
        self._traces, self._agent, self._tenant, self._bare_senders = traces, agent, tenant, bare_senders
        self._knows_all = knows_all
        self._touched: dict[tuple[str, str], None] = {}
        self.heard: set[str] = set()
        self._unread: list[tuple[Span, tuple[str, ...]]] = []

    def spans(self, given: list[Span]) -> Iterator[FoundEvent]:
        spans: list[Span] = []
        for span in given:
            try:
                span = vendors.translated(span)
                self._traces[span.trace_id].learn({span.span_id: node_of(span)} if span.span_id else {})
                spans.append(span)
            except Exception as error:
                yield FoundEvent(_place(span), None, fault=fault_of(error))
        for span in sorted(spans, key=self._turn_of):
            yield from _alone(span, self._span(span))

    def _turn_of(self, span: Span) -> tuple[int, bool, int]:
        """Inner spans come first, as they are nearest to what the model said. A tool follows the call that asked."""
        outline = self._traces[span.trace_id].outline
        asked_until = outline.end_of_the_asking(span.span_id)
        return max(span.end, asked_until), asked_until >= span.end, -len(outline.lineage(span.span_id))

    def unread(self) -> Iterator[UnreadCall]:
        """The model calls that no event stands for. Only the whole export shows that."""
        for span, attributes in self._unread:
            trace = self._traces[span.trace_id]
            call = SeenCall(span.span_id, False, span.scope, span.start, span.end, None, None, {})
            is_wrapped = any(node.has_messages for node in trace.outline.above(span.span_id)[1:])
            if not (is_wrapped or span.span_id in trace.taken or trace.repeats(call, wraps=True)):
                yield UnreadCall(self._names(span, trace)["agent_id"], span.scope, attributes)

    def nodes(self, export: Export) -> dict[str, dict[str, SpanNode]]:
        found: dict[str, dict[str, SpanNode]] = {}
        for trace_id, span_id in dict.fromkeys((of.trace_id, of.span_id) for of in export.records()):
            nodes, known = found.setdefault(trace_id, {}), self._traces[trace_id].outline.nodes
            while span_id in known and span_id not in nodes:
                nodes[span_id], span_id = known[span_id], known[span_id].parent_id
        return found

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
        elif kind not in ("other", "opening"):
            if (exchange := dialects.exchange_of(span)).has_content:
                yield from self._call(span, exchange, outcome_of(span), wraps=kind == "agent")
            elif kind == "model":
                yield from self._bare_span(span)
            elif kind is None and unread.looks_like_a_call(span.attributes):
                self._count_as_silent(span)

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
            if not unread.content_in(span):
                self._bare_senders.add(self._sender_of(span))
            self._count_as_silent(span)

    def _count_as_silent(self, span: Span) -> None:
        if not span.failed or dialects.span_kind(span.attributes) is None:
            self._unread.append((span, unread.content_in(span)))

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
        if from_logs and exchange.has_more_than_names:
            self.heard.add(names["agent_id"])
        event_id = f"{span.trace_id}-{key}" if span.span_id else None
        limit = exchange.cut_by or exchange.prompt_cut_by
        notice = (
            losses.notice(names["agent_id"], limit) if limit else unread.half_notice(names["agent_id"], span, exchange)
        )
        event = {"id": event_id, **names, **exchange_fields(span, exchange)}
        full = with_release(with_outcome(event, outcome), span, dialects.attributes_of(span), exchange)
        offered = sorted(by_name(full["tool_definitions"] or []))
        is_of_a_run = bool(tools) or any(message["role"] == "tool" for message in exchange.asked[-1:])
        site, hints = self._site_and_hints(span, offered, is_of_a_run)
        yield FoundEvent(_place(span), full, str(span.start), None, notice, event, site, hints, span.scope)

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
        event |= time_and_metadata(span)
        site, hints = self._site_and_hints(span, use["name"], is_of_a_run=True)
        full = event | labels_of(span)
        yield FoundEvent(_place(span), full, str(span.start), None, None, event, site, hints, span.scope)

    def _site_and_hints(self, span: Span, tools: object, is_of_a_run: bool) -> tuple[CallSite | None, CallHints | None]:
        if not (span.trace_id and span.span_id):
            return None, None
        site, attributes = self._site(span), span.attributes
        kind = canonical([site.service, span.scope, site.own.agent, tools])
        is_of_a_run = is_of_a_run or bool(attributes.get(common.NAMED_ABOVE))
        return site, CallHints(kind, is_of_a_run, bool(attributes.get(common.IS_DELEGATE)))

    def _site(self, span: Span) -> CallSite:
        service = name_in(span.resource, "service.name") or _UNNAMED
        if self._agent and service.startswith(_UNNAMED):
            service = self._agent
        own = names_in(span.attributes)._replace(start=span.start, end=span.end)
        return CallSite(span.trace_id, span.span_id, own, names_in(span.resource), service)

    def _names(self, span: Span, trace: RecentTrace) -> Json:
        return trace.outline.names_of(self._site(span), guess=self._knows_all)._asdict()


def _alone(of: Span | LogRecord, found: Iterator[FoundEvent]) -> Iterator[FoundEvent]:
    """Whatever goes wrong with one span or record costs only that one."""
    try:
        yield from found
    except Exception as error:
        yield FoundEvent(_place(of), None, fault=fault_of(error))


def _span_of(log: LogRecord, attributes: Json) -> Span:
    return Span(log.trace_id, log.span_id, "", log.time, log.time, False, attributes, [], log.resource, log.scope)


def _place(span: Span | LogRecord) -> str:
    return f"trace {span.trace_id or '(none)'}, span {span.span_id or '(none)'}"
