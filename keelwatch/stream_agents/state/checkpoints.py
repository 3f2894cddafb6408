"""Signs checkpoints. A chain's new checkpoint is signed only once it is proved to extend the last."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path

from keelwatch.errors import BadInputError
from keelwatch.provenance import merkle
from keelwatch.provenance.chain import Head
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.notes import Checkpoint, Trust
from keelwatch.sinks.checkpoints import CheckpointFolder
from keelwatch.sinks.ledger import Ledger
from keelwatch.stream_agents.state.alarm import LedgerAlarm
from keelwatch.stream_agents.state.chain_heads import ChainHeads

logger = logging.getLogger(__name__)

_CHAINS_AT_ONCE = 16


class Checkpoints:
    """Each chain's latest signed checkpoint, which is kept in a folder outside ClickHouse."""

    def __init__(self, folder: Path, heads: ChainHeads, ledger: Ledger, keys: Keys, alarm: LedgerAlarm) -> None:
        self._folder = CheckpointFolder(folder)
        self._heads, self._ledger, self._keys, self._alarm = heads, ledger, keys, alarm
        self._refused: dict[str, str] = {}

    def notes(self) -> dict[str, str]:
        return self._folder.notes()

    def kept(self) -> tuple[dict[str, Checkpoint], list[str]]:
        """Each chain's latest checkpoint, and what is wrong with those that cannot be trusted."""
        trust = self._keys.trust
        opened = {chain: _opened(chain, note, trust) for chain, note in self.notes().items()}
        problems = [f"{chain}: its checkpoint is damaged or forged" for chain, found in opened.items() if not found]
        return {chain: found for chain, found in opened.items() if found}, problems

    def sign(self, *, wait: float = 0) -> list[str]:
        """Brings each chain's checkpoint up to its head. Returns why any was refused."""
        heads, refused = [*self._heads.get().items()], dict[str, str]()
        for start in range(0, len(heads), _CHAINS_AT_ONCE):
            with contextlib.ExitStack() as locks:
                some = heads[start : start + _CHAINS_AT_ONCE]
                refused |= self._sign({c: head for c, head in some if locks.enter_context(self._folder.lock(c, wait))})
        for chain, problem in refused.items() - self._refused.items():
            logger.error("no checkpoint was signed: %s: %s", chain, problem)
            self._alarm.sound(f"{chain}: {problem}")
        self._refused = refused
        return [f"{chain}: {problem}" for chain, problem in refused.items()]

    def _sign(self, heads: Mapping[str, Head]) -> dict[str, str]:
        """Returns why any was refused. One query serves all the chains, since each costs far more than its rows."""
        refused, due = {}, dict[str, tuple[Checkpoint, Checkpoint]]()
        for chain, head in heads.items():
            new, note = head.checkpoint(chain), self._folder.note(chain)
            if note is None:
                self._folder.replace(chain, new.signed_by(self._keys.signer))
            elif note == new.signed_by(self._keys.signer):
                continue
            elif (last := _opened(chain, note, self._keys.trust)) is None:
                refused[chain] = "its checkpoint is damaged or forged"
            # If not, another signer came first, or the live state was lost and the chain is being written again.
            elif new.size >= last.size:
                due[chain] = last, new
        spans = {chain: merkle.consistency_spans(last.size, new.size) for chain, (last, new) in due.items()}
        for chain, proof in self._ledger.hashes_of(spans).items():
            last, new = due[chain]
            if merkle.is_consistent(last.size, last.root, new.size, new.root, proof):
                self._folder.replace(chain, new.signed_by(self._keys.signer))
            else:
                refused[chain] = f"it does not extend its checkpoint of {last.size} entries"
        return refused


def _opened(chain: str, note: str, trust: Trust) -> Checkpoint | None:
    try:
        checkpoint = Checkpoint.parse(note)
    except BadInputError:
        return None
    return checkpoint if checkpoint.chain == chain and trust.once_vouched_for(note) else None
