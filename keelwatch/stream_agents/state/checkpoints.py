"""Signs checkpoints. A chain's new checkpoint is signed only once it is proved to extend the last."""

import logging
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


class Checkpoints:
    """Each chain's latest signed checkpoint, which is kept in a folder outside ClickHouse."""

    def __init__(self, folder: Path, heads: ChainHeads, ledger: Ledger, keys: Keys, alarm: LedgerAlarm) -> None:
        self._folder = CheckpointFolder(folder)
        self._heads, self._ledger, self._keys, self._alarm = heads, ledger, keys, alarm
        self._refused: dict[str, str | None] = {}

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
        problems = []
        for chain, head in self._heads.get().items():
            with self._folder.lock(chain, wait) as locked:
                if not locked:
                    continue
                problem = self._sign(chain, head)
            if problem:
                problems.append(f"{chain}: {problem}")
                if problem != self._refused.get(chain):
                    logger.error("no checkpoint was signed: %s", problems[-1])
                    self._alarm.sound(problems[-1])
            self._refused[chain] = problem
        return problems

    def _sign(self, chain: str, head: Head) -> str | None:
        keys, new = self._keys, head.checkpoint(chain)
        signed = new.signed_by(keys.signer)
        if (note := self._folder.note(chain)) == signed:
            return None
        if note is not None:
            if (last := _opened(chain, note, keys.trust)) is None:
                return "its checkpoint is damaged or forged"
            if new.size < last.size:
                # Another signer came first, or the live state was lost and the chain is being written again.
                return None
            proof = self._ledger.span_hashes(chain, merkle.consistency_spans(last.size, new.size))
            if not merkle.is_consistent(last.size, last.root, new.size, new.root, proof):
                return f"it does not extend its checkpoint of {last.size} entries"
        self._folder.replace(chain, signed)
        return None


def _opened(chain: str, note: str, trust: Trust) -> Checkpoint | None:
    try:
        checkpoint = Checkpoint.parse(note)
    except BadInputError:
        return None
    return checkpoint if checkpoint.chain == chain and trust.once_vouched_for(note) else None
