"""Each agent's releases and their drift detectors: in the live state, and in memory between batches."""

import base64
import contextlib
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, Field

from keelwatch.divergence.drift.detector import DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.errors import BadInputError
from keelwatch.records.backfill import Newest
from keelwatch.records.base import Agent, Model, Record, Text, derive_id
from keelwatch.records.findings import SeenBaseline
from keelwatch.records.plain import canonical
from keelwatch.records.upkeep import Snapshot
from keelwatch.releases.release import KnownRelease
from keelwatch.releases.tracker import FIRST_BASELINE, ReleaseTracker
from keelwatch.settings import EncoderSettings, Settings
from keelwatch.stream_agents.ports.state import ABSENT, Document, DocumentChange, State, Stored, parse_stored
from keelwatch.stream_agents.state.baselines import TESTS, BaselineTests, ReleaseBaseline
from keelwatch.stream_agents.state.recent_ids import CALLS_PREFIX, PREFIX, RecentIds

IN_MEMORY = 12_000
"""Baselines."""
COLLECTION, _PROGRESS, _RELEASES = "watches", "#progress", "#releases"
_READ_AT_ONCE = 16  # Documents. Loading copies each, so the next few can use the same memory.
_SNAPSHOT_BYTES = 4_000_000  # In base64 it has to fit a message. A baseline that does not fit is learnt again.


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
    stale: list[str] = Field(default_factory=list)
    """The ids of the latest decisions that did nothing, since they named another state."""
    scored: int = 0
    clean_events: int = 0
    setbacks: int = 0
    used_tools: bool = False
    since_snapshot: int = 0
    snapshot_at: AwareDatetime | None = None
    salt: str = ""
    """For snapshots. It follows from the salt of every event so far, so it cannot be had again once one is erased."""
    erased_at: AwareDatetime | None = None
    newest: Newest | None = None
    newest_elsewhere: Newest | None = None
    """Outside production."""

    @property
    def covers_production(self) -> bool:
        """Whether the agent has had a live event there, or was given a baseline. Version 0.1.0 did not note that."""
        return bool(self.newest or self.baseline_id) or "newest" not in self.model_fields_set


@dataclass
class DetectorState:
    """All that the score stage keeps of one agent, as one document of the live state."""

    baselines: dict[str, ReleaseBaseline]
    releases: ReleaseTracker | None
    """None if its events so far were scored by version 0.1.0, and its releases have yet to be read from them."""
    progress: ScoringProgress
    ids: RecentIds
    false_alarm_every: int
    revision: str = ABSENT
    stored_parts: frozenset[str] = frozenset()
    replaced: bool = False
    """The next save writes every part."""
    found: bool = False
    """If not, either the agent is new or its detector has to be recovered."""
    used: set[str] = field(default_factory=set)
    """The baselines that may have changed since the last save."""
    calls: RecentIds = field(default_factory=lambda: RecentIds({}, prefix=CALLS_PREFIX))
    """The tool calls that have been traced."""

    def baseline(self, key: str) -> ReleaseBaseline:
        """An empty one, if there is none yet."""
        self.used.add(key)
        if key not in self.baselines:
            self.baselines[key] = ReleaseBaseline(DriftDetector(false_alarm_every=self.false_alarm_every))
        return self.baselines[key]

    def standing(self) -> SeenBaseline:
        return _standing(self.progress, (each.tests for each in self.baselines.values()), self.releases)

    def dump(self) -> dict[str, bytes | None]:
        """The parts that have changed, but for the recent ids. They may be dumped only once."""
        parts = self._small_parts()
        for key in self.baselines.keys() if self.replaced else self.used & self.baselines.keys():
            parts |= self._parts_of(key) | _named(key, self.baselines[key].detector.dump_fit(everything=self.replaced))
        self.used = set()
        return parts

    def snapshot(self, cause: Record, at: datetime) -> Snapshot:
        """ClickHouse keeps the agent's snapshot with the latest time, so each is dated after the one before."""
        self.replaced, self.progress.since_snapshot = True, 0
        self.progress.snapshot_at = at = max(at, (self.progress.snapshot_at or at) + timedelta(microseconds=1))
        parts, size = self._small_parts(), 0
        releases = self.releases.all() if self.releases else ()
        rank = {each.baseline: (not each.environment, each.runs, each.events) for each in releases}
        for key in sorted(self.baselines, key=lambda key: (rank.get(key, ()), key), reverse=True):
            own = self._parts_of(key)
            if (size := size + sum(len(part or b"") for part in own.values())) <= _SNAPSHOT_BYTES:
                parts |= own
        encoded = {name: base64.b64encode(part).decode() for name, part in parts.items() if part is not None}
        text = Text(salt=derive_id(self.progress.salt, cause.id), details=canonical({"parts": encoded}))
        return Snapshot.caused_by(cause, received=at, text=text, environment=None)

    def _small_parts(self) -> dict[str, bytes | None]:
        releases = self.releases.model_dump_json().encode() if self.releases else None
        return {_PROGRESS: self.progress.model_dump_json().encode(), _RELEASES: releases}

    def _parts_of(self, key: str) -> dict[str, bytes | None]:
        return _named(key, self.baselines[key].dump(everything=self.replaced))


def _named(baseline: str, parts: Mapping[str, bytes | None]) -> dict[str, bytes | None]:
    return {f"{baseline}/{name}" if baseline else name: part for name, part in parts.items()}


class DetectorStore:
    """Loads and saves agents' DetectorStates. A worker has its own, since it keeps them in memory."""

    def __init__(self, state: State, settings: Settings) -> None:
        self._state, self._encoder = state, settings.encoder
        self._false_alarm_every = false_alarm_every(settings)
        self._idle: OrderedDict[Agent, DetectorState] = OrderedDict()
        self._idle_baselines, self._lock = 0, threading.Lock()

    def checkout(self, agents: Iterable[Agent]) -> dict[Agent, DetectorState]:
        """They leave memory until they are saved, so a batch that fails leaves no half-done detector behind."""
        wanted = list(dict.fromkeys(agents))
        taken = {}
        revisions = self._state.revisions(COLLECTION, [agent.key for agent in wanted])
        with self._lock:
            for agent, revision in zip(wanted, revisions, strict=True):
                if (state := self._take_idle(agent)) and state.revision == revision:
                    taken[agent] = state
        missing = [agent for agent in wanted if agent not in taken]
        for start in range(0, len(missing), _READ_AT_ONCE):
            some = missing[start : start + _READ_AT_ONCE]
            documents = self._state.read(COLLECTION, [agent.key for agent in some])
            taken |= {agent: self._load(agent, found) for agent, found in zip(some, documents, strict=True)}
        return taken

    def save(self, taken: Mapping[Agent, DetectorState]) -> bool:
        changes = []
        for agent, state in taken.items():
            parts = state.dump() | state.ids.dump(everything=state.replaced)
            parts |= state.calls.dump(everything=state.replaced)
            if state.replaced:
                parts = dict.fromkeys(state.stored_parts) | parts
            gone = {name for name, part in parts.items() if part is None}
            state.stored_parts = (state.stored_parts | parts.keys()) - gone
            changes.append(DocumentChange(agent.key, state.revision, parts))
        written = self._state.write(COLLECTION, changes)
        with self._lock:
            for (agent, state), change, done in zip(taken.items(), changes, written, strict=True):
                if done:
                    state.revision, state.replaced, state.found = change.revision, False, True
                    self._idle[agent] = state
                    self._idle_baselines += len(state.baselines) or 1
            while self._idle_baselines > IN_MEMORY:
                self._take_idle(next(iter(self._idle)))
        return all(written)

    def restored(self, agent: Agent, lost: DetectorState, snapshot: Snapshot | None) -> DetectorState:
        encoded = snapshot.text.detail("parts") if snapshot and snapshot.text else {}
        parts = {name: base64.b64decode(part) for name, part in encoded.items()}
        return replace(self._load(agent, Document(lost.revision, parts)), stored_parts=lost.stored_parts, replaced=True)

    def _take_idle(self, agent: Agent) -> DetectorState | None:
        if state := self._idle.pop(agent, None):
            self._idle_baselines -= len(state.baselines) or 1
        return state

    def _load(self, agent: Agent, found: Document) -> DetectorState:
        stored = (self._false_alarm_every, found.revision, frozenset(found.parts))
        if _PROGRESS in found.parts:
            # One that is damaged is recovered from the ledger, like one that is lost.
            with contextlib.suppress(BadInputError):
                baselines = self._baselines_in(found.parts)
                releases = parse_stored(ReleaseTracker, found.parts[_RELEASES]) if _RELEASES in found.parts else None
                first = baselines[FIRST_BASELINE].detector if releases is None else None
                has_ids = any(name.startswith(PREFIX) for name in found.parts)
                ids = RecentIds(found.parts, first.event_ids if first and not has_ids else ())
                progress, calls = _parsed(found.parts[_PROGRESS], first), RecentIds(found.parts, prefix=CALLS_PREFIX)
                return DetectorState(baselines, releases, progress, ids, *stored, found=True, calls=calls)
        progress, ids = ScoringProgress(encoder=self._encoder), RecentIds({}, new_agent=True)
        return DetectorState({}, ReleaseTracker(agent_key=agent.key), progress, ids, *stored, replaced=True)

    def _baselines_in(self, parts: Mapping[str, bytes]) -> dict[str, ReleaseBaseline]:
        grouped: dict[str, dict[str, bytes]] = defaultdict(dict)
        if _RELEASES not in parts:
            # Version 0.1.0 had one baseline, and kept its tests among the progress.
            grouped[FIRST_BASELINE][TESTS] = parts[_PROGRESS]
        for name, part in parts.items():
            if name not in (_PROGRESS, _RELEASES) and not name.startswith((PREFIX, CALLS_PREFIX)):
                key, _, own_name = name.rpartition("/")
                grouped[key][own_name] = part
        return {
            key: ReleaseBaseline.load(own, false_alarm_every=self._false_alarm_every) for key, own in grouped.items()
        }


def _parsed(stored: bytes, detector: DriftDetector | None) -> ScoringProgress:
    progress = parse_stored(ScoringProgress, stored)
    # Version 0.1.0 kept the time of the newest event only in the detector.
    if "newest" not in progress.model_fields_set and detector and (time := detector.latest_time):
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


def releases_of(state: State, agent: Agent) -> ReleaseTracker | None:
    (found,) = state.read(COLLECTION, [agent.key])
    return parse_stored(ReleaseTracker, found.parts[_RELEASES]) if _RELEASES in found.parts else None


def standing_of(state: State, agent: Agent) -> SeenBaseline:
    """As `DetectorState.standing`, without loading a detector."""
    (found,) = state.read(COLLECTION, [agent.key])
    if not (parts := found.parts):
        return SeenBaseline(accepted="", incidents=())
    releases = parse_stored(ReleaseTracker, parts[_RELEASES]) if _RELEASES in parts else None
    tests = [part for name, part in parts.items() if name.endswith(TESTS)] if releases else [parts[_PROGRESS]]
    progress = parse_stored(ScoringProgress, parts[_PROGRESS])
    return _standing(progress, (parse_stored(BaselineTests, part) for part in tests), releases)


def _standing(
    progress: ScoringProgress, tests: Iterable[BaselineTests], releases: ReleaseTracker | None
) -> SeenBaseline:
    held = {incident for each in tests for incident in each.incidents.values()}
    held |= {each.incident for each in (releases.all() if releases else ()) if each.incident}
    return SeenBaseline(accepted=progress.baseline_id, incidents=tuple(sorted(held)))


def digest_of_releases(releases: Iterable[KnownRelease]) -> str:
    """Of what an approval of them rests on: which they are, what has shown in each, and who approved it."""
    return derive_id(sorted((each.id, each.changes, each.approver.id if each.approver else "") for each in releases))


def with_detectors(state: State, keys: list[str]) -> list[str]:
    return [key for key, revision in zip(keys, state.revisions(COLLECTION, keys), strict=True) if revision != ABSENT]


def detector_keys(state: State) -> list[str]:
    return state.names(COLLECTION)
