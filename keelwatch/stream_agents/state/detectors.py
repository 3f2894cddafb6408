"""Each agent's drift detector: in the live state, and in memory between batches."""

import base64
import contextlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, Field

from keelwatch.divergence.drift.detector import DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.divergence.drift.mistakes import Mistakes
from keelwatch.errors import BadInputError
from keelwatch.records.backfill import Newest
from keelwatch.records.base import Agent, Model, Record, Text, derive_id
from keelwatch.records.plain import canonical
from keelwatch.records.upkeep import Snapshot
from keelwatch.settings import EncoderSettings, Settings
from keelwatch.stream_agents.ports.state import ABSENT, Document, DocumentChange, State, Stored, parse_stored
from keelwatch.stream_agents.state.recent_ids import PREFIX, RecentIds

IN_MEMORY = 12_000
COLLECTION, _PROGRESS = "watches", "#progress"


class ApprovalOutcome(Model):
    """What an operator's approval came to."""

    id: str
    releases: list[str] = Field(default_factory=list)
    """The ids of those that it approved."""
    waits: bool = False
    """It covers the next release. With neither, nothing matched it."""


class ScoringProgress(Stored):
    """How far an agent's events are scored. It is saved with the detector, so the two cover the same events."""

    chain: str = ""
    offset: int = -1
    encoder: EncoderSettings
    """The one that the baseline was learnt with. Another's embeddings would look like drift."""
    baseline_id: str = ""
    approvals: list[ApprovalOutcome] = Field(default_factory=list)
    """The latest few."""
    scored: int = 0
    clean_events: int = 0
    setbacks: int = 0
    used_tools: bool = False
    since_snapshot: int = 0
    snapshot_at: AwareDatetime | None = None
    salt: str = ""
    """For snapshots. It follows from the salt of every event so far, so it cannot be had again once one is erased."""
    erased_at: AwareDatetime | None = None
    mistakes: Mistakes = Field(default_factory=Mistakes)
    incidents: dict[str, str] = Field(default_factory=dict)
    newest: Newest | None = None
    from_history: list[str] = Field(default_factory=list)
    """The tests whose drift has been seen only in an old log."""


@dataclass
class DetectorState:
    """All that the score stage keeps of one agent, as one document of the live state."""

    detector: DriftDetector
    progress: ScoringProgress
    ids: RecentIds
    revision: str = ABSENT
    stored_parts: frozenset[str] = frozenset()
    replaced: bool = False
    """The next save writes every part."""
    found: bool = False
    """If not, either the agent is new or its detector has to be recovered."""

    def snapshot(self, cause: Record, at: datetime) -> Snapshot:
        """ClickHouse keeps the agent's snapshot with the latest time, so each is dated after the one before."""
        self.replaced, self.progress.since_snapshot = True, 0
        self.progress.snapshot_at = at = max(at, (self.progress.snapshot_at or at) + timedelta(microseconds=1))
        parts = self.detector.dump(everything=True) | {_PROGRESS: self.progress.model_dump_json().encode()}
        encoded = {name: base64.b64encode(part).decode() for name, part in parts.items() if part is not None}
        text = Text(salt=derive_id(self.progress.salt, cause.id), details=canonical({"parts": encoded}))
        return Snapshot.caused_by(cause, received=at, text=text)


class DetectorStore:
    """Loads and saves agents' DetectorStates. A worker has its own, since it keeps them in memory."""

    def __init__(self, state: State, settings: Settings) -> None:
        self._state, self._encoder = state, settings.encoder
        self._false_alarm_every = false_alarm_every(settings)
        self._idle: OrderedDict[Agent, DetectorState] = OrderedDict()

    def checkout(self, agents: Iterable[Agent]) -> dict[Agent, DetectorState]:
        """They leave memory until they are saved, so a batch that fails leaves no half-done detector behind."""
        wanted = list(dict.fromkeys(agents))
        taken = {}
        revisions = self._state.revisions(COLLECTION, [agent.key for agent in wanted])
        for agent, revision in zip(wanted, revisions, strict=True):
            if (state := self._idle.pop(agent, None)) and state.revision == revision:
                taken[agent] = state
        missing = [agent for agent in wanted if agent not in taken]
        documents = self._state.read(COLLECTION, [agent.key for agent in missing])
        return taken | {agent: self._load(found) for agent, found in zip(missing, documents, strict=True)}

    def save(self, taken: Mapping[Agent, DetectorState]) -> bool:
        changes = []
        for agent, state in taken.items():
            parts = state.detector.dump(everything=state.replaced) | state.ids.dump(everything=state.replaced)
            if state.replaced:
                parts = dict.fromkeys(state.stored_parts) | parts
            gone = {name for name, part in parts.items() if part is None}
            state.stored_parts = (state.stored_parts | parts.keys()) - gone
            parts[_PROGRESS] = state.progress.model_dump_json().encode()
            changes.append(DocumentChange(agent.key, state.revision, parts))
        written = self._state.write(COLLECTION, changes)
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
        progress, stored = found.parts.pop(_PROGRESS, None), (found.revision, frozenset(found.parts))
        if progress:
            # One that is damaged is recovered from the ledger, like one that is lost.
            with contextlib.suppress(BadInputError):
                parts = {name: part for name, part in found.parts.items() if not name.startswith(PREFIX)}
                detector = DriftDetector.load(parts, false_alarm_every=self._false_alarm_every)
                ids = RecentIds(found.parts, detector.event_ids if len(parts) == len(found.parts) else ())
                return DetectorState(detector, _parsed(progress, detector), ids, *stored, found=True)
        new, ids = DriftDetector(false_alarm_every=self._false_alarm_every), RecentIds({}, new_agent=True)
        return DetectorState(new, ScoringProgress(encoder=self._encoder), ids, *stored, replaced=True)


def _parsed(stored: bytes, detector: DriftDetector) -> ScoringProgress:
    progress = parse_stored(ScoringProgress, stored)
    # Version 0.1.0 kept the time of the newest event only in the detector.
    if "newest" not in progress.model_fields_set and (time := detector.latest_time):
        progress.newest = Newest(time=min(time, datetime.now(UTC)))
    # And it dated its snapshots by the clock.
    if "snapshot_at" not in progress.model_fields_set:
        progress.snapshot_at = datetime.now(UTC)
    return progress


def false_alarm_every(settings: Settings) -> int:
    return settings.false_alarm_every or DEFAULT_FALSE_ALARM_EVERY


def progress_of(state: State, agent: Agent) -> ScoringProgress | None:
    (found,) = state.read(COLLECTION, [agent.key])
    return parse_stored(ScoringProgress, found.parts[_PROGRESS]) if found.parts else None


def detector_keys(state: State) -> list[str]:
    return state.names(COLLECTION)
