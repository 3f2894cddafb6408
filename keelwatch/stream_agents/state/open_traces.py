"""What the API servers share of OpenTelemetry traces: their spans so far, and the events that wait for later ones."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from pydantic import Field

from keelwatch.producers.otlp.waiting import Patience, WaitingTrace
from keelwatch.records.parts import Json
from keelwatch.stream_agents.ports.state import ABSENT, Collection, DocumentChange, State, Stored, parse_stored
from keelwatch.stream_agents.state.api_keys import Caller

KEPT_SECONDS, MOST_TRACES = 900, 100_000
_TRACES, _HELD = "otlp_traces", "otlp_held"
_KINDS_A_DOCUMENT = 40


class HeldEvent(Stored):
    """A masked event that waits for its names."""

    place: str
    content: Json
    tool_digests: dict[str, str] | None = None
    """Of its tools as they were sent, before masking."""
    tracer: str = ""
    caller: Caller | None = None


class LearntPatience(Stored):
    """For some of a tenant's kinds of call. The one that changed longest ago goes first."""

    kinds: dict[str, Patience] = Field(default_factory=dict)


class OpenTraces:
    """A document for each recent trace, and another for its events that wait. Both are named `tenant/trace id`."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._patience = Collection(state, "otlp_patience", LearntPatience)

    def names(self) -> list[str]:
        return self._state.names(_TRACES)

    def checkout(self, names: Sequence[str]) -> dict[str, tuple[str, WaitingTrace]]:
        """Those that exist, each with its revision."""
        found = [name for name, at in zip(names, self._state.revisions(_TRACES, names), strict=True) if at != ABSENT]
        return {
            name: (document.revision, parse_stored(WaitingTrace, document.parts["json"]))
            for name, document in zip(found, self._state.read(_TRACES, found), strict=True)
            if document.parts
        }

    def commit(self, traces: Mapping[str, tuple[str, WaitingTrace]], now: float) -> set[str]:
        """Returns those that another writer came before. A revision tells its time, so expiry reads no document."""
        changes = [
            DocumentChange(name, at, {"json": trace.model_dump_json().encode()}, f"{now:.0f}-{secrets.token_hex(8)}")
            for name, (at, trace) in traces.items()
        ]
        return {name for name, done in zip(traces, self._state.write(_TRACES, changes), strict=True) if not done}

    def expire(self, now: float) -> None:
        names = sorted(set(self.names()) - set(self._state.names(_HELD)))
        revisions = zip(self._state.revisions(_TRACES, names), names, strict=True)
        newest_first = sorted(((int(at.partition("-")[0]), at, name) for at, name in revisions if at), reverse=True)
        old = (
            DocumentChange(name, at, None)
            for place, (written, at, name) in enumerate(newest_first)
            if place >= MOST_TRACES or now - written > KEPT_SECONDS
        )
        self._state.write(_TRACES, list(old))

    def waiting(self) -> dict[str, tuple[str, str]]:
        """The traces that have events held, each with a value that changes whenever they or the trace do."""
        names = self._state.names(_HELD)
        revisions = zip(self._state.revisions(_TRACES, names), self._state.revisions(_HELD, names), strict=True)
        return dict(zip(names, revisions, strict=True))

    def hold(self, events: Mapping[str, Mapping[str, HeldEvent]]) -> None:
        """By trace and by id."""
        due = {name: {i: each.model_dump_json().encode() for i, each in of.items()} for name, of in events.items()}
        while names := list(due):
            revisions = zip(names, self._state.revisions(_HELD, names), strict=True)
            written = self._state.write(_HELD, [DocumentChange(name, at, due[name]) for name, at in revisions])
            due = {name: due[name] for name, done in zip(names, written, strict=True) if not done}

    def held(self, names: Sequence[str]) -> list[dict[str, HeldEvent]]:
        documents = self._state.read(_HELD, names)
        return [{i: parse_stored(HeldEvent, value) for i, value in each.parts.items()} for each in documents]

    def drop(self, event_ids: Mapping[str, Sequence[str]]) -> None:
        """By trace. A document goes with its last event."""
        names = list(event_ids)
        while names:
            changes = []
            for name, document in zip(names, self._state.read(_HELD, names), strict=True):
                gone = dict.fromkeys(event_ids[name])
                changes.append(DocumentChange(name, document.revision, gone if document.parts.keys() - gone else None))
            names = [name for name, done in zip(names, self._state.write(_HELD, changes), strict=True) if not done]

    def patience(self, kinds: Iterable[str]) -> dict[str, Patience]:
        """A kind is `tenant/digest`."""
        wanted = set(kinds)
        documents = self._patience.get_many({_document_of(kind) for kind in wanted}).values()
        return {kind: learnt for each in documents for kind, learnt in each.kinds.items() if kind in wanted}

    def learn(self, changed: Mapping[str, Patience]) -> None:
        by_document: dict[str, dict[str, Patience]] = defaultdict(dict)
        for kind, learnt in changed.items():
            by_document[_document_of(kind)][kind] = learnt
        for name, kinds in by_document.items():
            self._patience.update(name, partial(_with, kinds))


def _document_of(kind: str) -> str:
    return kind[: kind.index("/") + 3]


def _with(kinds: dict[str, Patience], found: LearntPatience | None) -> LearntPatience:
    others = {kind: learnt for kind, learnt in (found.kinds if found else {}).items() if kind not in kinds}
    return LearntPatience(kinds=dict([*others.items(), *kinds.items()][-_KINDS_A_DOCUMENT:]))
