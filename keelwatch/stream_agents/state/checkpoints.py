"""Signs checkpoints. A chain's new checkpoint is signed only once it is proved to extend the last."""

import contextlib
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.provenance import merkle
from keelwatch.provenance.chain import Head
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.notes import Checkpoint, Trust
from keelwatch.settings import Settings
from keelwatch.sinks.checkpoints import CheckpointFolder
from keelwatch.sinks.ledger import Ledger
from keelwatch.stream_agents.state.alarm import LedgerAlarm
from keelwatch.stream_agents.state.chain_heads import ChainHeads

if TYPE_CHECKING:
    from keelwatch.sinks.checkpoint_bucket import CheckpointBucket

logger = logging.getLogger(__name__)

_CHAINS_AT_ONCE = 16
_LOCK_WITHIN = 10.0


class Checkpoints:
    """Each chain's latest signed checkpoint, which is kept outside ClickHouse: in a bucket, or else in a folder.

    With a bucket, what the folder holds is copied there first, so that it goes on counting.
    """

    def __init__(self, settings: Settings, heads: ChainHeads, ledger: Ledger, keys: Keys, alarm: LedgerAlarm) -> None:
        self._folder, self.bucket = CheckpointFolder(settings.checkpoints_folder), _bucket(settings)
        self._storage = self.bucket or self._folder
        self._copied: dict[str, str] = {}
        self._heads, self._ledger, self._keys, self._alarm = heads, ledger, keys, alarm
        self._refused: dict[str, str] = {}

    def notes(self) -> dict[str, str]:
        """Those that can be trusted, under the present key."""
        signer = self._keys.signer
        return {chain: checkpoint.signed_by(signer) for chain, checkpoint in self.kept()[0].items()}

    def kept(self) -> tuple[dict[str, Checkpoint], list[str]]:
        """Each chain's latest checkpoint, and what is wrong with those that cannot be trusted."""
        damaged, notes, trust = self._copy_folder(), self._storage.notes(), self._keys.trust
        opened = {chain: _opened(chain, note, trust) for chain, note in notes.items()}
        damaged |= {chain for chain, found in opened.items() if not found}
        problems = [f"{chain}: its checkpoint is damaged or forged" for chain in sorted(damaged)]
        return {chain: found for chain, found in opened.items() if found}, problems

    def adopt(self, notes: Iterable[str]) -> None:
        """Takes in checkpoints that this store's keys signed elsewhere. From then on the ledger must extend them."""
        trust = self._keys.trust
        for note in notes:
            if (checkpoint := _opened(chain := Checkpoint.parse(note).chain, note, trust)) is None:
                raise BadInputError(f"the checkpoint of {chain} is not signed with a key of this store")
            with self._storage.lock(chain, _LOCK_WITHIN) as ours:
                if not ours:
                    raise UnavailableError(f"another process is signing {chain}")
                # A folder holds one for each chain, and that must not give way to a shorter one.
                last = None if self.bucket else self._folder.note(chain)
                if last is None or Checkpoint.parse(last).size < checkpoint.size:
                    self._storage.keep(chain, note)

    def sign(self, *, wait: float = 0) -> list[str]:
        """Brings each chain's checkpoint up to its head. Returns why any was refused."""
        self._copy_folder()
        heads, refused = [*self._heads.get().items()], dict[str, str]()
        for start in range(0, len(heads), _CHAINS_AT_ONCE):
            with contextlib.ExitStack() as locks:
                some = heads[start : start + _CHAINS_AT_ONCE]
                refused |= self._sign({c: head for c, head in some if locks.enter_context(self._storage.lock(c, wait))})
        for chain, problem in refused.items() - self._refused.items():
            logger.error("no checkpoint was signed: %s: %s", chain, problem)
            self._alarm.sound(f"{chain}: {problem}")
        self._refused = refused
        return [f"{chain}: {problem}" for chain, problem in refused.items()]

    def _sign(self, heads: Mapping[str, Head]) -> dict[str, str]:
        """Returns why any was refused. One query serves all the chains, since each costs far more than its rows."""
        refused, due = {}, dict[str, tuple[Checkpoint, Checkpoint]]()
        for chain, head in heads.items():
            new, note = head.checkpoint(chain), self._storage.note(chain)
            if note is None:
                self._storage.keep(chain, new.signed_by(self._keys.signer))
            elif note == new.signed_by(self._keys.signer):
                continue
            elif (last := _opened(chain, note, self._keys.trust)) is None:
                refused[chain] = "its checkpoint is damaged or forged"
            # If not, another signer came first, or the live state was lost and the chain is being written again.
            elif new.size >= last.size and new != last:
                due[chain] = last, new
        spans = {chain: merkle.consistency_spans(last.size, new.size) for chain, (last, new) in due.items()}
        for chain, proof in self._ledger.hashes_of(spans).items():
            last, new = due[chain]
            if merkle.is_consistent(last.size, last.root, new.size, new.root, proof):
                self._storage.keep(chain, new.signed_by(self._keys.signer))
            else:
                refused[chain] = f"it does not extend its checkpoint of {last.size} entries"
        return refused

    def _copy_folder(self) -> set[str]:
        """Returns the chains whose checkpoint there cannot be trusted."""
        damaged = set[str]()
        if self.bucket:
            for chain, note in self._folder.notes().items() - self._copied.items():
                if _opened(chain, note, self._keys.trust):
                    self.bucket.keep(chain, note)
                    self._copied[chain] = note
                else:
                    damaged.add(chain)
        return damaged


def _bucket(settings: Settings) -> "CheckpointBucket | None":
    if settings.checkpoint_bucket is None:
        return None
    # Only now, since its library is slow to import.
    from keelwatch.sinks.checkpoint_bucket import CheckpointBucket

    return CheckpointBucket(settings.checkpoint_bucket, settings.namespace)


def _opened(chain: str, note: str, trust: Trust) -> Checkpoint | None:
    try:
        checkpoint = Checkpoint.parse(note)
    except BadInputError:
        return None
    return checkpoint if checkpoint.chain == chain and trust.once_vouched_for(note) else None
