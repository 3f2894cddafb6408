"""Signs checkpoints. A chain's new checkpoint is signed only once it is proved to extend the last."""

import logging
from collections.abc import Iterable

from keelwatch.errors import BadInputError
from keelwatch.provenance import merkle
from keelwatch.provenance.chain import Head
from keelwatch.provenance.notes import Checkpoint, Trust
from keelwatch.sinks.checkpoints import CheckpointFolder
from keelwatch.stream_agents.runtime.store import Store

logger = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store, self._heads = store, store.heads
        self._folder = CheckpointFolder(store.settings.checkpoints_folder)
        self._refused: set[str] = set()

    def notes(self) -> dict[str, str]:
        return self._folder.notes()

    def kept(self) -> tuple[dict[str, Checkpoint], list[str]]:
        """Each chain's latest checkpoint, and what is wrong with those that cannot be trusted."""
        trust = self._store.keys.trust
        opened = {chain: _opened(chain, note, trust) for chain, note in self.notes().items()}
        problems = [f"{chain}: its checkpoint is damaged or forged" for chain, found in opened.items() if not found]
        return {chain: found for chain, found in opened.items() if found}, problems

    def sign(self, chains: Iterable[str] | None = None, *, wait: float = 0) -> list[str]:
        """Brings these chains' checkpoints, or all, up to their heads. Returns why any was refused."""
        problems = []
        for chain, head in self._heads.get(chains).items():
            with self._folder.hold(chain, wait) as held:
                if held and (problem := self._sign(chain, head)):
                    problems.append(f"{chain}: {problem}")
        for problem in set(problems) - self._refused:
            logger.error("no checkpoint was signed: %s", problem)
            self._store.alarm.sound(problem)
            self._refused.add(problem)
        return problems

    def _sign(self, chain: str, head: Head) -> str | None:
        keys, new = self._store.keys, head.checkpoint(chain)
        signed = new.signed_by(keys.signer)
        if (note := self._folder.note(chain)) == signed:
            return None
        if note is not None:
            if (last := _opened(chain, note, keys.trust)) is None:
                return "its checkpoint is damaged or forged"
            if new.size < last.size:
                # Another signer came first, or the live state was lost and the chain is being written again.
                return None
            proof = self._store.ledger.span_hashes(chain, merkle.consistency_spans(last.size, new.size))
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
