"""Checks one chain, entry by entry, in constant memory."""

from collections import defaultdict
from collections.abc import Iterable

from keelwatch.provenance.chain import FORMAT, Head
from keelwatch.provenance.notes import Checkpoint


class ChainVerifier:
    """Give it a chain's entries in order. Each method returns what is wrong, or None.

    Only the checkpoints, which were kept outside the ledger, can reveal a cut tail or a rewritten history.
    """

    def __init__(self, chain: str, checkpoints: Iterable[Checkpoint], start: Head | None = None) -> None:
        self._chain = chain
        self.head = start or Head()
        self._roots: dict[int, set[bytes]] = defaultdict(set)
        for checkpoint in checkpoints:
            self._roots[checkpoint.size].add(checkpoint.root)
        self._matched = self.head.seq

    def check(self, seq: int, offset: int, version: int, record: bytes, digest: str) -> str | None:
        if seq <= self.head.seq:
            return f"entry {seq} was inserted, or is out of order"
        if seq > self.head.seq + 1:
            return _missing(self.head.seq + 1, seq - 1) + " or out of order"
        head = self.head.next(self._chain, offset, record)
        if (digest, version) != (head.hash, FORMAT):
            return f"entry {seq} was changed or moved: its hash does not follow from its content and place"
        if seq in self._roots:
            if self._roots[seq] != {head.checkpoint(self._chain).root}:
                return f"the history was rewritten: entries {self._matched + 1} to {seq} do not match their checkpoint"
            self._matched = seq
        self.head = head
        return None

    def finish(self) -> str | None:
        size = max(self._roots, default=0)
        if size <= self.head.seq:
            return None
        return _missing(self.head.seq + 1, size) + (" from the end" if self.head.seq else ": the whole chain is gone")


def _missing(first: int, last: int) -> str:
    return f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"
