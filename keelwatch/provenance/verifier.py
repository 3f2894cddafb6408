"""Checks one chain, entry by entry, in constant memory."""

from hmac import compare_digest

from keelwatch.provenance.chain import Entry, Head, link
from keelwatch.provenance.keys import Key


class ChainVerifier:
    """Give it a chain's entries in order. Each method returns what is wrong, or None."""

    def __init__(self, chain: str, key: Key, kept: Head | None) -> None:
        """`kept` is the head that was recorded outside the ledger; only it can reveal a cut tail."""
        self._chain = chain
        self._key = key
        self._kept = kept
        self.head = Head()

    def check(self, entry: Entry) -> str | None:
        if entry.seq <= self.head.seq:
            return f"entry {entry.seq} has two different rows, or is out of order"
        if entry.seq > self.head.seq + 1:
            return _missing(self.head.seq + 1, entry.seq - 1)
        expected = link(self._chain, self.head, entry.offset, entry.record, self._key)
        if (entry.hash, entry.format) != (expected.hash, expected.format):
            return f"entry {entry.seq} was changed: its hash does not match its content"
        if entry.key_id != expected.key_id or not compare_digest(entry.mac.encode(), expected.mac.encode()):
            return f"entry {entry.seq} is not signed with this store's key"
        if self._kept and entry.seq == self._kept.seq and entry.head != self._kept:
            return f"entry {entry.seq} is not the one that was sealed: the chain was rewritten"
        self.head = entry.head
        return None

    def finish(self) -> str | None:
        if self._kept and self.head.seq < self._kept.seq:
            return _missing(self.head.seq + 1, self._kept.seq) + " from the end"
        return None


def _missing(first: int, last: int) -> str:
    return f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"
