"""Restores the live state from the ledger. Until that is done, whatever needs the state waits.

Drift detectors are large, so the score stage recovers each when its agent is next heard from.
"""

import contextlib
import logging
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.provenance.chain import Head
from keelwatch.records.base import Agent, Record, derive_id
from keelwatch.records.decisions import CanaryReport, ProbeReport, ProbeTask, Quarantine, Reset
from keelwatch.records.findings import Alert, IncidentAction
from keelwatch.records.releases import Release
from keelwatch.records.upkeep import ApiKeyChange
from keelwatch.records.wire import decode_header
from keelwatch.stream_agents.dead_letters import cause_of
from keelwatch.stream_agents.ports.log import SLOTS, is_past
from keelwatch.stream_agents.ports.state import Collection, DocumentChange, Stored
from keelwatch.stream_agents.stages.guard import GuardStage, concerns_guard
from keelwatch.stream_agents.state import agent_keys, alarm, breaker, budget, detectors, scheduled_canaries
from keelwatch.stream_agents.state.agents import AgentStatus
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.incidents import AgentIncidents
from keelwatch.stream_agents.state.probe_queue import HANDLER_FORGOTTEN, HANDLER_HEARTBEAT, ProbeHistory
from keelwatch.stream_agents.state.scheduled_canaries import ScheduledCanaries
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.topology import STAGES

logger = logging.getLogger(__name__)

LEASE = timedelta(seconds=60)
_SEALED_WITHIN = 10.0
_NEVER, _LONG_AGO = 2**63, datetime.min.replace(tzinfo=UTC)
_FINDINGS = "findings/"
_REBUILT = (
    "statuses",
    "dockets",
    "api_keys",
    agent_keys.COLLECTION,
    "probed",
    scheduled_canaries.COLLECTION,
    "budgets",
    "breakers",
    "alarms",
    detectors.COLLECTION,
    "probe_work",
    "verified",
)

Documents = dict[str, dict[str, Stored]]


class Lease(Stored):
    """Which process is rebuilding the live state."""

    holder: str
    until: AwareDatetime


def rebuild_if_lost(store: Store) -> None:
    if not store.state.is_whole():
        rebuild(store, only_if_lost=True)


def rebuild(store: Store, *, only_if_lost: bool = False) -> int:
    """Returns the number of agents. Of processes that try at once, one does it and the others must wait."""
    state = store.state
    # If these fail, they do so before a state that still works is taken out of use.
    store.ledger.ends()
    _wait_for_seal(store)
    with _leased(store) as renew:
        # Another process may have finished between our look and our lease.
        if only_if_lost and state.is_whole():
            return 0
        state.mark_lost()
        _wait_for_seal(store)
        # Writes build on these, so a rebuild that stalled cannot undo what happened after another finished.
        names = {collection: state.ungated.names(collection) for collection in _REBUILT}
        old = {c: dict(zip(names[c], state.ungated.revisions(c, names[c]), strict=True)) for c in _REBUILT}
        replay = LedgerReplay(store, renew)
        documents = replay.documents()
        for collection, revisions in old.items():
            fresh = {name: {"json": kept.model_dump_json().encode()} for name, kept in documents[collection].items()}
            changes = [DocumentChange(name, revisions.get(name, ""), fresh.get(name)) for name in {*revisions, *fresh}]
            if not all(state.ungated.write(collection, changes)):
                raise UnavailableError("the live state changed while it was being rebuilt")
        _restore_heads(store)
        store.log.append(list(_owed_probes(documents["statuses"])))
        renew()
        state.mark_whole()
    if chain := replay.unsound:
        problem = f"{chain} was not whole when the live state was rebuilt from it. Check quarantines and API keys"
        logger.error("%s", problem)
        store.alarm.sound(problem)
    if agents := sum(bool(Agent.from_key(key).id) for key in documents["statuses"]):
        logger.warning("rebuilt the live state of %d agents from the ledger", agents)
    return agents


@contextlib.contextmanager
def _leased(store: Store) -> Iterator[Callable[[], None]]:
    """Gives the function that renews the lease. That fails if the state was lost again, and the lease with it."""
    leases, holder = Collection(store.state.ungated, "store", Lease), secrets.token_hex(8)

    def take(may: Callable[[Lease | None], bool]) -> None:
        ours = Lease(holder=holder, until=datetime.now(UTC) + LEASE)
        if leases.update("rebuilding", lambda found: ours if may(found) else found) != ours:
            raise UnavailableError("another process is rebuilding the live state")

    take(lambda found: found is None or found.until <= datetime.now(UTC))
    try:
        yield lambda: take(lambda found: found is not None and found.holder == holder)
    finally:
        leases.update("rebuilding", lambda found: None if found and found.holder == holder else found)


def _wait_for_seal(store: Store) -> None:
    """The other stages may have acted on records that are not in the ledger yet."""
    ends, deadline = {topic: store.log.ends(topic) for topic in STAGES["seal"].reads}, time.monotonic() + _SEALED_WITHIN
    while not all(is_past(store.log, "seal", topic, ends[topic]) for topic in ends):
        if time.monotonic() > deadline:
            raise UnavailableError("the live state is lost, and is rebuilt once the seal stage has caught up")
        time.sleep(0.05)


class LedgerReplay:
    """Reads the sealed findings in order, and works out the live state that they led to."""

    def __init__(self, store: Store, renew: Callable[[], None]) -> None:
        self._store, self._renew = store, renew
        self.unsound: str | None = None
        """A chain that lacks an entry, or holds one that was not sealed."""

    def documents(self) -> Documents:
        store = self._store
        guard, unread = (
            GuardStage(store.log, store.registry, recalling=True),
            store.log.acknowledged("guard", "findings"),
        )
        statuses: dict[str, AgentStatus] = {agent.key: AgentStatus(had_events=True) for agent in store.history.agents()}
        accepted, now = store.history.last_accepted(), datetime.now(UTC)
        probed: dict[str, ProbeHistory] = defaultdict(ProbeHistory)
        scheduled = defaultdict(ScheduledCanaries, {agent.key: ScheduledCanaries(accepted=True) for agent in accepted})
        incidents: dict[str, AgentIncidents] = defaultdict(AgentIncidents)
        untriaged = store.log.acknowledged("triage", "findings")
        keys: dict[str, Caller] = {}
        keys_of: dict[str, agent_keys.AgentKeys] = defaultdict(agent_keys.AgentKeys)
        documents: Documents = defaultdict(dict)
        for chain, offset, record in self._findings():
            key = record.agent.key
            # What the guard has yet to read is left to it, so that it still draws the consequences.
            if concerns_guard(record) and offset // SLOTS < unread.get(chain, _NEVER):
                with _passed_over_if_failing(record):
                    guard.apply(chain, offset, record, statuses.setdefault(key, AgentStatus()))
            if isinstance(record, Alert | IncidentAction | Release):
                with _passed_over_if_failing(record):
                    incidents[key].take(record)
            if agent_keys.concerns_keys(record):
                keys_of[key].take(record)
            match record:
                case Quarantine() | Reset() if offset // SLOTS < untriaged.get(chain, _NEVER):
                    incidents[key].take_order(record)
                case ApiKeyChange() if not (record.digest in keys and keys[record.digest].revoked):
                    keys[record.digest] = Caller.of(record)
                case ProbeReport(asked_for=False):
                    probed[key].last_run = record.time
                case CanaryReport(scheduled=True) if record.received > accepted.get(record.agent, _LONG_AGO):
                    scheduled[key].take(record)
                case CanaryReport(outcome="recorded", scheduled=False) if record.time > accepted.get(
                    record.agent, _LONG_AGO
                ):
                    probed[key].canaries = record.fingerprint
                case Alert(alert="outage" | "ledger_broken" | "checkpoints_unsaved" | "checkpoints_unsent"):
                    _note_alert(record, documents)
            if isinstance(record, ProbeReport | CanaryReport) and now - record.time < 2 * HANDLER_FORGOTTEN:
                # It could be reached, so its tasks must not be dropped before its app next says so.
                probed[key].handler_seen = now - 2 * HANDLER_HEARTBEAT
        for caller in keys.values():
            # What is missing may be a revocation. Apps go on reporting, and people need new keys.
            caller.revoked |= bool(self.unsound) and caller.role != "emit"
        return documents | {
            "statuses": {**statuses},
            "dockets": {key: each.prune(now) for key, each in incidents.items()},
            "probed": {**probed},
            scheduled_canaries.COLLECTION: {**scheduled},
            "api_keys": {**keys},
            agent_keys.COLLECTION: {**keys_of},
            "budgets": _spent_today(store),
        }

    def _findings(self) -> Iterator[tuple[str, int, Record]]:
        """In each agent's order, and each checked: ClickHouse alone must not grant a key or hide a quarantine."""
        store = self._store
        (checkpoints, _), ends = store.checkpoints.kept(), store.ledger.ends()
        for chain, checkpoint in checkpoints.items():
            if chain.startswith(_FINDINGS) and checkpoint.size > ends.get(chain, 0):
                self.unsound = chain
        for chain in (chain for chain in store.history.chains_by_age() if chain.startswith(_FINDINGS)):
            for page, sound in store.ledger.all_but_scores(chain, ends.get(chain, 0), store.keys):
                self._renew()
                if not sound:
                    self.unsound = chain
                    page = [
                        entry for entry, _ in store.ledger.authentic(chain, [e.seq for e in page], store.keys).values()
                    ]
                yield from ((chain, entry.offset, decode_header(entry.record)) for entry in page)


@contextlib.contextmanager
def _passed_over_if_failing(record: Record) -> Iterator[None]:
    """A finding that a stage dead-lettered fails here too, and must not keep the state from coming back."""
    try:
        yield
    except (UnavailableError, ConfigError):
        raise
    except Exception as error:
        logger.error("the rebuild passes over the %s %r: %s", record.kind, record.id, cause_of(error))


def _note_alert(alert: Alert, documents: Documents) -> None:
    since = alert.began or alert.time
    if alert.alert == "outage":
        collection, name = documents["breakers"], alert.agent.key
        collection[name] = breaker.BreakerState(since=since, open_until=since, announced=True)
    else:
        collection, name = documents["alarms"], alert.alert
        collection[name] = alarm.AlarmState(since=since, announced=True)
    if alert.state == "resolved":
        del collection[name]


def _spent_today(store: Store) -> dict[str, Stored]:
    today = datetime.now(UTC).date()
    tokens = Counter({agent.key: count for agent, count in store.history.tokens_spent(today).items()})
    tokens[budget.WHOLE_FLEET] = tokens.total()
    return {name: budget.Spent(day=today, tokens=count) for name, count in tokens.items()}


def _restore_heads(store: Store) -> None:
    heads, restored = store.heads, dict[str, tuple[str, Head]]()
    unsealed = {
        chain: at for topic in STAGES["seal"].reads for chain, at in store.log.acknowledged("seal", topic).items()
    }
    for chain, (revision, head) in heads.checkout(store.ledger.ends()).items():
        if head is None:
            found = store.ledger.head_before(chain, unsealed[chain] * SLOTS if chain in unsealed else _NEVER)
            restored |= {chain: (revision, found)} if found.seq else {}
    heads.commit(restored)


def _owed_probes(statuses: Mapping[str, Stored]) -> Iterator[ProbeTask]:
    """Requests for runs are not sealed. The one that must not be lost is the second run after a failure."""
    for key, status in statuses.items():
        if isinstance(status, AgentStatus) and status.bad_runs and not status.hold:
            yield ProbeTask.now(Agent.from_key(key), id=derive_id("rebuilt", status.offset), trigger="confirm")
