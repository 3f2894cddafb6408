"""Checks one chain, entry by entry or block by block, in constant memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat

from keelwatch.provenance import merkle
from keelwatch.provenance.chain import FORMAT, Head, entry_hash, leaf_of
from keelwatch.provenance.notes import Checkpoint


class ChainVerifier:
    """Checks a chain's entries, given in order. Each method returns what is wrong, or None.

    Only the checkpoints, which were kept outside the ledger, can reveal a cut tail or a rewritten history.
    """

    def __init__(self, chain: str, checkpoints: Iterable[Checkpoint], start: Head | None = None) -> None:
        self._chain = chain
        self._seq, self._offset, self._hash, self._peaks = start or Head()
        self._roots: dict[int, set[bytes]] = defaultdict(set)
        for checkpoint in checkpoints:
            self._roots[checkpoint.size].add(checkpoint.root)
        self._matched = self._seq

    @property
    def head(self) -> Head:
        return Head(self._seq, self._offset, self._hash, self._peaks)

    def check(
        self, seq: int, offset: int, version: int, record: bytes, digest: str, peak: str | None = None
    ) -> str | None:
        if seq != self._seq + 1:
            if seq <= self._seq:
                return f"entry {seq} was inserted, or is out of order"
            return _missing(self._seq + 1, seq - 1) + " or out of order"
        if version != FORMAT or digest != entry_hash(self._hash, self._chain, seq, offset, record):
            return f"entry {seq} was changed or moved: its hash does not follow from its content and place"
        peaks = merkle.append(self._peaks, self._seq, leaf_of(digest))
        if seq in self._roots:
            if self._roots[seq] != {merkle.root_of(peaks)}:
                return f"the history was rewritten: entries {self._matched + 1} to {seq} do not match their checkpoint"
            self._matched = seq
        if peak is not None and peak != ("" if seq & 1 else peaks[-1].hex()):
            return f"entry {seq} was changed: its place in the tree is wrong"
        self._seq, self._offset, self._hash, self._peaks = seq, offset, digest, peaks
        return None

    def take_if_sound(
        self,
        seqs: Sequence[int],
        offsets: Sequence[int],
        versions: Sequence[int],
        records: Sequence[bytes],
        digests: Sequence[str],
        peaks: Sequence[str],
    ) -> bool:
        """`check` for the columns of many entries, which is quicker. If any is wrong, it takes none."""
        before, due = self._seq, range(self._seq + 1, self._seq + 1 + len(seqs))
        if [*seqs] != [*due] or {*versions} != {FORMAT}:
            return False
        if [*digests] != [*map(entry_hash, [self._hash, *digests], repeat(self._chain), due, offsets, records)]:
            return False
        completed = _completed(self._peaks, before, [*map(leaf_of, digests)])
        if [*peaks] != ["" if seq & 1 else peak.hex() for seq, peak in zip(due, completed, strict=True)]:
            return False

        def peaks_at(size: int) -> tuple[bytes, ...]:
            ends = enumerate(end for _, end in merkle.peak_spans(size))
            return tuple(completed[end - before - 1] if end > before else self._peaks[n] for n, end in ends)

        anchored = [size for size in self._roots if size in due]
        if any(self._roots[size] != {merkle.root_of(peaks_at(size))} for size in anchored):
            return False
        self._matched = max(anchored, default=self._matched)
        self._seq, self._offset, self._hash, self._peaks = due[-1], offsets[-1], digests[-1], peaks_at(due[-1])
        return True

    def finish(self) -> str | None:
        size = max(self._roots, default=0)
        if size <= self._seq:
            return None
        return _missing(self._seq + 1, size) + (" from the end" if self._seq else ": the whole chain is gone")


def _completed(peaks: Sequence[bytes], size: int, leaves: list[bytes]) -> list[bytes]:
    """For each leaf that is added to a tree, the peak that it completes. It goes up level by level."""
    completed, waiting, level, width = [*leaves], [*peaks], leaves, 1
    while level:
        if size & width:
            level = [waiting.pop(), *level]
        level, width = [*map(merkle.node_hash, level[::2], level[1::2])], 2 * width
        completed[(-size - 1) % width :: width] = level
    return completed


def _missing(first: int, last: int) -> str:
    return f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"
