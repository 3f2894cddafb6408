"""Restores the live state from the ledger. Until that is done, whatever needs the state waits.

Watches are large, so the score stage restores each when its agent is next heard from (see recovery.py).
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime

from keelwatch.errors import UnavailableError
from keelwatch.provenance.chain import Head
from keelwatch.records.base import Agent, Record, derive_id
from keelwatch.records.decisions import CanaryReport, ProbeReport, ProbeTask
from keelwatch.records.findings import Alert, BaselineAccepted
from keelwatch.records.upkeep import ApiKeyChange
from keelwatch.records.wire import decode_header
from keelwatch.stream_agents import alarm, breaker, budget
from keelwatch.stream_agents.api_keys import Caller
from keelwatch.stream_agents.guard import Guard, concerns_guard
from keelwatch.stream_agents.heads import Heads
from keelwatch.stream_agents.log import READS, SLOTS, is_past
from keelwatch.stream_agents.probe_queue import Probed
from keelwatch.stream_agents.roster import Status
from keelwatch.stream_agents.state import Change, Collection, Stored
from keelwatch.stream_agents.store import Store

logger = logging.getLogger(__name__)

LEASE = timedelta(seconds=60)
_SEALED_WITHIN = 10.0
_NEVER = 2**63
_REBUILT = ("statuses", "api_keys", "probed", "budgets", "breakers", "alarms", "watches", "probe_work", "verified")

Documents = dict[str, dict[str, Stored]]


class Lease(Stored):
    until: AwareDatetime


def rebuild_if_lost(store: Store) -> None:
    if not store.state.is_whole():
        rebuild(store)


def rebuild(store: Store) -> int:
    """Returns the number of agents. Of processes that try at once, one does it and the others must wait."""
    state = store.state
    leases, now = Collection(state.ungated, "store", Lease), datetime.now(UTC)
    revision, lease = leases.checkout(["rebuilding"])["rebuilding"]
    if (lease and now < lease.until) or not leases.commit({"rebuilding": (revision, Lease(until=now + LEASE))}):
        raise UnavailableError("another process is rebuilding the live state")
    try:
        state.mark_lost()
        _wait_for_seal(store)
        # Writes build on these, so a rebuild that stalled cannot undo what happened after another finished.
        names = {collection: state.ungated.names(collection) for collection in _REBUILT}
        old = {c: dict(zip(names[c], state.ungated.revisions(c, names[c]), strict=True)) for c in _REBUILT}
        documents = _from_ledger(store)
        for collection, revisions in old.items():
            fresh = {name: {"json": kept.model_dump_json().encode()} for name, kept in documents[collection].items()}
            changes = [Change(name, revisions.get(name, ""), fresh.get(name)) for name in {*revisions, *fresh}]
            if not all(state.ungated.write(collection, changes)):
                raise UnavailableError("the live state changed while it was being rebuilt")
        _restore_heads(store)
        store.log.append(list(_owed_probes(documents["statuses"])))
        # If the state was lost again meanwhile, the lease went with it.
        if leases.get("rebuilding") != Lease(until=now + LEASE):
            raise UnavailableError("the live state changed while it was being rebuilt")
        state.mark_whole()
    finally:
        leases.update("rebuilding", lambda found: None if found == Lease(until=now + LEASE) else found)
    if agents := sum(bool(Agent.from_key(key).id) for key in documents["statuses"]):
        logger.warning("rebuilt the live state of %d agents from the ledger", agents)
    return agents


def _wait_for_seal(store: Store) -> None:
    """The guard may have acted on findings that are not in the ledger yet."""
    ends, deadline = store.log.ends("findings"), time.monotonic() + _SEALED_WITHIN
    while not is_past(store.log, "seal", "findings", ends):
        if time.monotonic() > deadline:
            raise UnavailableError("the live state is lost, and is rebuilt once the seal stage has caught up")
        time.sleep(0.05)


def _from_ledger(store: Store) -> Documents:
    guard, unread = Guard(store, recalling=True), store.log.acknowledged("guard", "findings")
    statuses: dict[str, Status] = {agent.key: Status() for agent in store.history.agents()}
    probed: dict[str, Probed] = defaultdict(Probed)
    documents: Documents = defaultdict(dict)
    for chain, offset, record in _decisions(store):
        key = record.agent.key
        # What the guard has yet to read is left to it, so that it still draws the consequences.
        if concerns_guard(record) and offset // SLOTS < unread.get(chain, _NEVER):
            guard.apply(chain, offset, record, statuses.setdefault(key, Status()))
        match record:
            case ApiKeyChange():
                known = documents["api_keys"].get(record.digest)
                if not (isinstance(known, Caller) and known.revoked):
                    documents["api_keys"][record.digest] = Caller.of(record)
            case ProbeReport():
                probed[key].last_run = record.time
            case CanaryReport(outcome="recorded"):
                probed[key].canaries = record.fingerprint
            case BaselineAccepted():
                probed[key].canaries = None
            case Alert(alert="outage" | "ledger_broken"):
                _note_alert(record, documents)
    return documents | {"statuses": {**statuses}, "probed": {**probed}, "budgets": _spent_today(store)}


def _decisions(store: Store) -> Iterator[tuple[str, int, Record]]:
    """Oldest first, and each checked against its signature: ClickHouse alone must not be able to grant a key."""
    places = store.history.decisions()
    seqs = defaultdict(list)
    for chain, seq in places:
        seqs[chain].append(seq)
    entries = {chain: store.ledger.authentic(chain, wanted, store.keys) for chain, wanted in seqs.items()}
    for chain, seq in places:
        if found := entries[chain].get(seq):
            yield chain, found[0].offset, decode_header(found[0].record)


def _note_alert(alert: Alert, documents: Documents) -> None:
    since = alert.began or alert.time
    if alert.alert == "outage":
        collection, name = documents["breakers"], alert.agent.key
        collection[name] = breaker.Trouble(since=since, open_until=since, announced=True)
    else:
        collection, name = documents["alarms"], alert.alert
        collection[name] = alarm.Raised(since=since, announced=True)
    if alert.state == "resolved":
        del collection[name]


def _spent_today(store: Store) -> dict[str, Stored]:
    today = datetime.now(UTC).date()
    tokens = Counter({agent.key: count for agent, count in store.history.tokens_spent(today).items()})
    tokens[budget.WHOLE_FLEET] = tokens.total()
    return {name: budget.Spent(day=today, tokens=count) for name, count in tokens.items()}


def _restore_heads(store: Store) -> None:
    heads, restored = Heads(store), dict[str, tuple[str, Head]]()
    unsealed = {chain: at for topic in READS["seal"] for chain, at in store.log.acknowledged("seal", topic).items()}
    for chain, (revision, head) in heads.checkout(store.ledger.ends()).items():
        if head is None:
            found = store.ledger.head_before(chain, unsealed[chain] * SLOTS if chain in unsealed else _NEVER)
            restored |= {chain: (revision, found)} if found.seq else {}
    heads.commit(restored)


def _owed_probes(statuses: Mapping[str, Stored]) -> Iterator[ProbeTask]:
    """Wishes for runs are not sealed. The one that must not be lost is the second run after a failure."""
    for key, status in statuses.items():
        if isinstance(status, Status) and status.bad_runs and not status.hold:
            yield ProbeTask.now(Agent.from_key(key), id=derive_id("rebuilt", status.offset), trigger="confirm")
