"""Seals the rotations of read-only keys, which happen outside Keelwatch."""

from keelwatch.records.base import FLEET, derive_id
from keelwatch.records.decisions import MONITOR
from keelwatch.records.upkeep import KeyRotation
from keelwatch.stream_agents.store import Store

_SEALED = (
    "SELECT 1 FROM findings WHERE kind = 'key_rotation' AND JSONExtractString(record, 'public_key') = {key:String}"
)


class RotationSealer:
    """The periodic check for a new signing key that the ledger does not name yet. Each call is one round."""

    def __init__(self, store: Store) -> None:
        self._store, self._generation = store, 1

    def __call__(self) -> None:
        store = self._store
        if (generation := store.keys.generation) > self._generation:
            key = str(store.keys.signer.public)
            if not store.clickhouse.rows(_SEALED, key=key):
                rotation = KeyRotation.now(FLEET, id=derive_id("rotation", key), operator=MONITOR, public_key=key)
                store.log.append([rotation])
            self._generation = generation
