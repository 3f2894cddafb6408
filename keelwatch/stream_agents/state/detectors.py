"""Keeps each agent's watch: in the live state, and in memory between batches."""

import base64
import contextlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import Field

from keelwatch.divergence.drift.detector import DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.divergence.drift.mistakes import Mistakes
from keelwatch.errors import BadInputError
from keelwatch.records.backfill import Newest
from keelwatch.records.base import Agent, Record, Text
from keelwatch.records.upkeep import Snapshot
from keelwatch.settings import EncoderSettings, Settings
from keelwatch.stream_agents.runtime.state import ABSENT, Document, DocumentChange, State, Stored, parse_stored

IN_MEMORY = 12_000
_COLLECTION, _PROGRESS = "watches", "#progress"


class ScoringProgress(Stored):
    """Saved together with the watch, so that the two always cover the same events."""

    chain: str = ""
    offset: int = -1
    encoder: EncoderSettings
    """The one that the baseline was learnt with. Another's embeddings would look like drift."""
    baseline_id: str = ""
    clean_events: int = 0
    setbacks: int = 0
    used_tools: bool = False
    since_snapshot: int = 0
    mistakes: Mistakes = Field(default_factory=Mistakes)
    incidents: dict[str, str] = Field(default_factory=dict)
    newest: Newest | None = None
    from_history: list[str] = Field(default_factory=list)
    """The tests whose drift has been seen only in an old log."""


@dataclass
class DetectorState:
    detector: DriftDetector
    progress: ScoringProgress
    revision: str = ABSENT
    stored_parts: frozenset[str] = frozenset()
    replaced: bool = False
    """The next save writes every part."""
    found: bool = False
    """If not, either the agent is new or its watch has to be recovered."""

    def snapshot(self, cause: Record) -> Snapshot:
        self.replaced, self.progress.since_snapshot = True, 0
        parts = self.detector.dump(everything=True) | {_PROGRESS: self.progress.model_dump_json().encode()}
        encoded = {name: base64.b64encode(part).decode() for name, part in parts.items() if part is not None}
        now = datetime.now(UTC)
        return Snapshot.caused_by(cause, received=now, text=Text.of(parts=encoded))


class DetectorStore:
    def __init__(self, state: State, settings: Settings) -> None:
        self._state, self._encoder = state, settings.encoder
        self.false_alarm_every = settings.false_alarm_every or DEFAULT_FALSE_ALARM_EVERY
        self._idle: OrderedDict[Agent, DetectorState] = OrderedDict()

    def checkout(self, agents: Iterable[Agent]) -> dict[Agent, DetectorState]:
        """They leave memory until they are saved, so a batch that fails leaves no half-done watch behind."""
        wanted = list(dict.fromkeys(agents))
        taken = {}
        revisions = self._state.revisions(_COLLECTION, [agent.key for agent in wanted])
        for agent, revision in zip(wanted, revisions, strict=True):
            if (state := self._idle.pop(agent, None)) and state.revision == revision:
                taken[agent] = state
        missing = [agent for agent in wanted if agent not in taken]
        documents = self._state.read(_COLLECTION, [agent.key for agent in missing])
        return taken | {agent: self._load(found) for agent, found in zip(missing, documents, strict=True)}

    def save(self, taken: Mapping[Agent, DetectorState]) -> bool:
        changes = []
        for agent, state in taken.items():
            parts = state.detector.dump(everything=state.replaced)
            if state.replaced:
                parts = dict.fromkeys(state.stored_parts) | parts
            gone = {name for name, part in parts.items() if part is None}
            state.stored_parts = (state.stored_parts | parts.keys()) - gone
            parts[_PROGRESS] = state.progress.model_dump_json().encode()
            changes.append(DocumentChange(agent.key, state.revision, parts))
        written = self._state.write(_COLLECTION, changes)
        for (agent, state), change, done in zip(taken.items(), changes, written, strict=True):
            if done:
                state.revision, state.replaced, state.found = change.revision, False, True
                self._idle[agent] = state
        while len(self._idle) > IN_MEMORY:
            self._idle.popitem(last=False)
        return all(written)

    def restored(self, lost: DetectorState, snapshot: Snapshot | None) -> DetectorState:
        encoded = snapshot.text.detail("parts") if snapshot and snapshot.text else {}
        state = self._load(Document(lost.revision, {name: base64.b64decode(part) for name, part in encoded.items()}))
        return replace(state, stored_parts=lost.stored_parts, replaced=True)

    def _load(self, found: Document) -> DetectorState:
        if progress := found.parts.pop(_PROGRESS, None):
            # One that is damaged is recovered from the ledger, like one that is lost.
            with contextlib.suppress(BadInputError):
                detector = DriftDetector.load(found.parts, false_alarm_every=self.false_alarm_every)
                return DetectorState(
                    detector, _parsed(progress, detector), found.revision, frozenset(found.parts), found=True
                )
        new = DriftDetector(false_alarm_every=self.false_alarm_every)
        return DetectorState(
            new, ScoringProgress(encoder=self._encoder), found.revision, frozenset(found.parts), replaced=True
        )


def _parsed(stored: bytes, detector: DriftDetector) -> ScoringProgress:
    progress = parse_stored(ScoringProgress, stored)
    # Version 0.1.0 kept the time of the newest event only in the watch.
    if "newest" not in progress.model_fields_set and (time := detector.latest_time):
        progress.newest = Newest(time=min(time, datetime.now(UTC)))
    return progress


def progress_of(state: State, agent: Agent) -> ScoringProgress | None:
    (found,) = state.read(_COLLECTION, [agent.key])
    return parse_stored(ScoringProgress, found.parts[_PROGRESS]) if found.parts else None


def detector_keys(state: State) -> list[str]:
    return state.names(_COLLECTION)
