"""Holds an OTLP call's event until the spans that name it have come, to this server or another.

The order of writes makes a crash harmless. A call's names are fixed in its trace's document first, then its event goes
to the log, and only then is the held copy dropped. Whoever does that again sends a duplicate, which counts once.
"""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.otlp import FoundEvent
from keelwatch.producers.otlp.names import Names, Outline, SpanNode
from keelwatch.producers.otlp.waiting import TracedCall, WaitingTrace
from keelwatch.provenance.conversation_ids import is_derived
from keelwatch.records.event import Event
from keelwatch.records.masking import Masker
from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical, encodable, plain_text, shortened, uncut
from keelwatch.records.tool_definitions import digests_of
from keelwatch.sinks.erasure import ErasureScope
from keelwatch.stream_agents.ports.state import ABSENT
from keelwatch.stream_agents.stages.intake import Submission, tool_salt
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.open_traces import HeldEvent, OpenTraces
from keelwatch.stream_agents.store import Store

MOST_BYTES, MOST_WAITING = 256 * limits.MIB, 10_000
"""Of all held events, and of the traces that have any. Past either, a new call does not wait."""
_EXPIRE_EVERY, _TRACES_AT_ONCE = 60.0, 256

Change = Callable[[str, WaitingTrace], None]


class _Swept(NamedTuple):
    revisions: tuple[str, str]
    due: float
    size: int


class LateNames:
    """Decides which of an export's events wait, keeps them durably, and stores them once they are named.

    `store_events` makes a tenant's submissions durable in the log.
    """

    def __init__(
        self,
        store: Store,
        store_events: Callable[[Sequence[Submission], str], object],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._state, self._traces, self._key = store.state, OpenTraces(store.state), store.keys.digest
        self._masker, self._store_events, self._clock = Masker(store.settings.masking), store_events, clock
        self._swept: dict[str, _Swept] = {}
        self._size = self._count = 0
        self._expired = 0.0

    def known(self, tenant: str, trace_ids: Iterable[str]) -> dict[str, dict[str, SpanNode]]:
        """The spans of these traces that any server has had."""
        found = self._traces.checkout([f"{tenant}/{trace_id}" for trace_id in trace_ids if trace_id])
        return {name.partition("/")[2]: trace.nodes for name, (_, trace) in found.items()}

    def admit(
        self,
        tenant: str,
        found: Sequence[FoundEvent],
        nodes: Mapping[str, Mapping[str, SpanNode]],
        known: Collection[str],
        sender: str,
        caller: Caller | None = None,
    ) -> list[FoundEvent]:
        """Returns the events that the caller is to store now. The others are durable, and earlier ones are stored."""
        now = self._clock()
        calls: dict[str, dict[str, TracedCall]] = defaultdict(dict)
        for event in found:
            if event.site and event.hints and event.content:
                hints = event.hints._replace(kind=f"{tenant}/{self._digest(event.hints.kind)}")
                call = TracedCall(site=event.site, arrived=now, size=len(repr(event.content)), **hints._asdict())
                calls[event.site.trace_id][event.content["id"]] = call

        def add(name: str, trace: WaitingTrace) -> None:
            trace_id = name.partition("/")[2]
            trace.add(nodes[trace_id], calls[trace_id], now)

        shared = [each for each, of in nodes.items() if each in known or (each and _is_shared(of, calls[each]))]
        traces, freed, _ = self._update([f"{tenant}/{each}" for each in shared], now, add)
        ready: list[FoundEvent] = []
        held: dict[str, dict[str, HeldEvent]] = defaultdict(dict)
        for event in found:
            name = f"{tenant}/{event.site.trace_id}" if event.site else ""
            if not (event.content and name in traces and (state := traces[name].calls.get(event.content["id"]))):
                ready.append(event)
            elif state.names:
                ready.append(event._replace(content=self._named(event.content, state)))
            elif masked := self._masked(f"{sender}, {event.place}", event.content):
                origin = {"tracer": encodable(event.tracer), "caller": caller}
                held[name][event.content["id"]] = masked.model_copy(update=origin)
                self._size += state.size
            else:
                ready.append(event)
        self._traces.hold(held)
        self._count += len(held.keys() - self._swept.keys())
        self._release({name: traces[name] for name in freed})
        return ready

    def sweep(self) -> None:
        """Stores the events whose time is up, and those that a crash or a race left held though they are named."""
        now, waiting = self._clock(), self._traces.waiting()
        swept = {name: last for name, last in self._swept.items() if waiting.get(name) == last.revisions}
        names = [name for name in waiting if name not in swept or swept[name].due <= now]
        traces, _, deadlines = self._update(names, now, lambda *_: None)
        self._release(traces)
        for name, trace in traces.items():
            size = sum(call.size for call in trace.waiting().values())
            swept[name] = _Swept(waiting[name], deadlines.get(name) or now, size)
        self._swept, self._size, self._count = swept, sum(each.size for each in swept.values()), len(swept)
        if now - self._expired >= _EXPIRE_EVERY:
            self._traces.expire(now)
            self._expired = now

    def before_erasing(self, tenant: str, agent_id: str | None, scope: ErasureScope, value: str) -> None:
        """Stores the held events that the erasure is about, so that it finds them."""

        def is_meant(event_id: str, names: Names, _: TracedCall) -> bool:
            may_derive_it = scope == "conversation" and is_derived(value) and not names.conversation_id
            return may_derive_it or self._erasure(agent_id, scope, value) in self._erasures_of(event_id, names)

        self._release_now(tenant, is_meant)

    def before_erasing_older(self, tenant: str, before: datetime) -> None:
        self._release_now(tenant, lambda _, __, call: call.site.own.start < before.timestamp() * 1e9)

    def after_erasing(self, tenant: str, agent_id: str | None, scope: ErasureScope, value: str) -> None:
        """A held event that a later span shows to be covered is stored without its text. A user's id is forgotten."""

        def note(_: str, trace: WaitingTrace) -> None:
            for call in trace.waiting().values():
                call.erasures.append(self._erasure(agent_id, scope, value))
            if scope == "user" and not (agent_id and trace.waiting()):
                trace.forget_user(value, self._erasure(agent_id, scope, value))

        names = self._traces.names() if scope == "user" else self._traces.waiting()
        own = [name for name in names if name.startswith(f"{tenant}/")]
        for start in range(0, len(own), _TRACES_AT_ONCE):
            traces, freed, _ = self._update(own[start : start + _TRACES_AT_ONCE], self._clock(), note)
            self._release({name: traces[name] for name in freed})
        self._state.scrub()

    def _release_now(self, tenant: str, is_meant: Callable[[str, Names, TracedCall], bool]) -> None:
        def name_them(_: str, trace: WaitingTrace) -> None:
            outline = Outline(trace.nodes)
            for event_id, call in trace.waiting().items():
                if is_meant(event_id, names := outline.names_of(call.site, guess=True), call):
                    call.names = names

        waiting = [name for name in self._traces.waiting() if name.startswith(f"{tenant}/")]
        self._release(self._update(waiting, self._clock(), name_them)[0])

    def _update(
        self, names: Sequence[str], now: float, change: Change
    ) -> tuple[dict[str, WaitingTrace], set[str], dict[str, float | None]]:
        """Returns the traces, those in which a call that waited is named now, and when each is next due."""
        traces: dict[str, WaitingTrace] = {}
        freed: set[str] = set()
        deadlines: dict[str, float | None] = {}
        has_room = self._size < MOST_BYTES and self._count < MOST_WAITING
        while names:
            found = self._traces.checkout(names)
            documents = {name: found.get(name) or (ABSENT, WaitingTrace()) for name in names}
            before = {name: (trace.model_dump_json(), set(trace.waiting())) for name, (_, trace) in found.items()}
            for name, (_, trace) in documents.items():
                traces[name] = trace
                change(name, trace)
            patience = self._traces.patience(call.kind for name in names for call in traces[name].calls.values())
            learnt = copy.deepcopy(patience)
            deadlines |= {name: traces[name].advance(patience, now, has_room=has_room) for name in names}
            freed |= {name for name, (_, waited) in before.items() if waited - traces[name].waiting().keys()}
            same = {name for name, (stored, _) in before.items() if stored == traces[name].model_dump_json()}
            names = sorted(self._traces.commit({n: each for n, each in documents.items() if n not in same}, now))
            self._traces.learn({kind: new for kind, new in patience.items() if new != learnt.get(kind, {})})
        return traces, freed, deadlines

    def _release(self, traces: Mapping[str, WaitingTrace]) -> None:
        """Many traces at a time, since each write waits for the disk."""
        names = [name for name, trace in traces.items() if not trace.calls or len(trace.waiting()) < len(trace.calls)]
        for start in range(0, len(names), _TRACES_AT_ONCE):
            self._store_named({name: traces[name] for name in names[start : start + _TRACES_AT_ONCE]})

    def _store_named(self, traces: Mapping[str, WaitingTrace]) -> None:
        """One whose call was forgotten has the names that it came with."""
        by_tenant: dict[str, list[Submission]] = defaultdict(list)
        stored: dict[str, list[str]] = {}
        for (name, trace), held in zip(traces.items(), self._traces.held(list(traces)), strict=True):
            places = {event_id: n for n, event_id in enumerate(trace.calls)}
            due = sorted(held.keys() - trace.waiting().keys(), key=lambda event_id: places.get(event_id, -1))
            submissions = [self._submission(held[i], trace.calls.get(i)) for i in due]
            if submissions:
                by_tenant[name.partition("/")[0]] += submissions
                stored[name] = due
        for tenant, submissions in by_tenant.items():
            self._store_events(submissions, tenant)
        self._traces.drop(stored)
        if any(self._is_erased(i, traces[name].calls.get(i)) for name, ids in stored.items() for i in ids):
            # Its erasure is over, and the state's files still have the text.
            self._state.scrub()

    def _submission(self, held: HeldEvent, call: TracedCall | None) -> Submission:
        return Submission(
            held.place,
            self._named(held.content, call),
            tool_digests=held.tool_digests,
            tracer=held.tracer,
            caller=held.caller,
            arrived=datetime.fromtimestamp(call.arrived, UTC) if call else None,
        )

    def _named(self, content: Json, call: TracedCall | None) -> Json:
        if not (call and call.names):
            return content
        if self._is_erased(content["id"], call):
            names = call.names._replace(user_id=None)._asdict()
            return {"id": content["id"], "time": content["time"], **names, "request": None, "response": None}
        return content | call.names._asdict()

    def _is_erased(self, event_id: str, call: TracedCall | None) -> bool:
        if not (call and call.names and call.erasures):
            return False
        return call.is_erased or not self._erasures_of(event_id, call.names).isdisjoint(call.erasures)

    def _masked(self, place: str, content: Json) -> HeldEvent | None:
        """None for one that intake will refuse, which its exporter is told at once."""
        try:
            sent = uncut(content)
            Event.parse(masked := shortened(self._masker.mask(sent)))
        except BadInputError:
            return None
        tools = sent.get("tool_definitions")
        digests = None if tools is None else digests_of(tools, tool_salt(self._key))
        digests = digests and {self._masker.text(name): digest for name, digest in digests.items()}
        # Only the trace's document says whose it is, so that an erased user is forgotten in one place.
        return HeldEvent(place=plain_text(place), content=masked | {"user_id": None}, tool_digests=digests)

    def _erasures_of(self, event_id: str, names: Names) -> set[str]:
        values = {"event": event_id, "conversation": names.conversation_id, "user": names.user_id}
        return {self._erasure(agent, *each) for agent in (None, names.agent_id) for each in values.items()}

    def _erasure(self, agent_id: str | None, scope: str, value: str | None) -> str:
        return self._digest(canonical(["erasure", agent_id, scope, value]))

    def _digest(self, text: str) -> str:
        return self._key.sign(plain_text(text).encode())[:16]


def _is_shared(nodes: Mapping[str, SpanNode], calls: Mapping[str, TracedCall]) -> bool:
    """Other servers need not know of a trace with no sign of a model, nor of a call that is its trace's one span."""
    if len(nodes) == 1 and all(span_id in nodes for span_id in (call.site.span_id for call in calls.values())):
        (node,) = nodes.values()
        if node.is_top and not node.is_named:
            return False
    return bool(calls) or any(node.is_named or node.kind for node in nodes.values())
