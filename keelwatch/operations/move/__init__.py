"""Moves an embedded store into a new cluster. docs/moving.md says what an operator does.

The store's chains end, and are copied as they are. The cluster begins chains of its own, as a restored store does, so
nothing is signed again, and the number of partitions does not matter.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from keelwatch.errors import BrokenLedgerError, ConfigError
from keelwatch.operations.audit import current_checkpoints, verify
from keelwatch.operations.move.source import check_source, open_source, waiting_tasks
from keelwatch.operations.move.target import open_target
from keelwatch.records.base import FLEET, derive_id
from keelwatch.records.upkeep import StoreMove
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse.copying import copy_table, stored_tables
from keelwatch.sinks.clickhouse.schema import feeds
from keelwatch.stream_agents.ports.state import ABSENT, DocumentChange, State
from keelwatch.stream_agents.runtime.embedded.state import SqliteState
from keelwatch.stream_agents.state.move_progress import MoveLog, MoveProgress
from keelwatch.stream_agents.store import Store

_DOCUMENTS_AT_ONCE = 16
"""Few, since an agent's detectors may take several megabytes."""


class MoveResult(NamedTuple):
    """What the cluster has of the store."""

    entries: int
    chains: int
    was_done: bool
    """An earlier run had finished, and this one changed nothing."""


def move_store(source: Settings, cluster: Settings, *, operator: str, tell: Callable[[str], None]) -> MoveResult:
    """`tell` is given each step as it begins. After any failure it can be run again."""
    keys = check_source(source, cluster)
    with open_target(cluster, source, keys) as (target, progress):
        tell("Finishing what waits in the store's log")
        with open_source(source) as store:
            sizes = {chain: checkpoint.size for chain, checkpoint in current_checkpoints(store).items()}
            heads = {chain: head.hash for chain, head in store.heads.get().items()}
            result = MoveResult(sum(sizes.values()), len(sizes), progress.done)
            if progress.done and progress.heads != heads:
                raise ConfigError(
                    f"{source.data} was moved into this cluster, and has been used since. Two histories cannot be "
                    "merged: go on with the cluster, or move the store into a new namespace"
                )
            if progress.done:
                return result
            for step in _copy(store, target, progress, heads):
                tell(step)
            tell("Verifying the cluster")
            _verify(store, target)
            for tasks in waiting_tasks(store):
                target.log.append(tasks)
            target.log.append([StoreMove.now(FLEET, id=derive_id("move", heads), operator=operator, chains=sizes)])
            MoveLog(target.state.ungated).save(progress.model_copy(update={"done": True}))
            return result


def _copy(store: Store, target: Store, progress: MoveProgress, heads: dict[str, str]) -> Iterator[str]:
    """Yields each step before it takes it."""
    moves, state = MoveLog(target.state.ungated), store.state.ungated
    assert isinstance(state, SqliteState)
    tables = stored_tables(target.clickhouse)
    if progress.heads != heads:
        # The store was used since an earlier run, and text that was copied then may have been erased.
        for table in tables:
            target.clickhouse.command(f"TRUNCATE TABLE {table}")
        progress.heads, progress.tables = heads, []
    progress.collections = sorted({*progress.collections, *state.collections()})
    moves.save(progress)
    # Materialized views fill the tables that they feed. The ledger is last, so that a part of a store never verifies.
    for table in sorted({*tables} - {*feeds(), *progress.tables}, key=lambda table: (table == "ledger", table)):
        yield f"Copying the table {table}"
        target.clickhouse.command(f"TRUNCATE TABLE {table}")
        copy_table(store.clickhouse, target.clickhouse, table)
        progress.tables.append(table)
        moves.save(progress)
    yield "Copying the live state"
    for collection in progress.collections:
        _copy_collection(state, target.state.ungated, collection)


def _copy_collection(source: State, target: State, collection: str) -> None:
    """Documents keep their revisions, some of which say when they were written."""
    stale = target.names(collection)
    revisions = zip(stale, target.revisions(collection, stale), strict=True)
    target.write(collection, [DocumentChange(name, revision, None) for name, revision in revisions])
    names = source.names(collection)
    for start in range(0, len(names), _DOCUMENTS_AT_ONCE):
        some = names[start : start + _DOCUMENTS_AT_ONCE]
        found = zip(some, source.read(collection, some), strict=True)
        changes = [DocumentChange(name, ABSENT, document.parts, document.revision) for name, document in found]
        if not all(target.write(collection, changes)):
            raise ConfigError("another process writes to the cluster's live state. Stop it, and move the store again")


def _verify(store: Store, target: Store) -> None:
    """Checkpoints are signed only afterwards, since their storage may let nobody take one back."""
    *_, audit = verify(target, kept=[*store.checkpoints.notes().values()])
    if audit.problems:
        raise BrokenLedgerError(
            f"the copy does not verify, so the cluster will not start: {audit.problems[0]}. "
            "Run `keelwatch verify` on the store, to see whether the fault is there too"
        )
    current_checkpoints(target)
