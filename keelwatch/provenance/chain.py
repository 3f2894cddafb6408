"""The hash chain, and the Merkle tree that grows with it. docs/ledger.md gives the format."""

import hashlib
from typing import NamedTuple

from keelwatch.provenance import merkle
from keelwatch.provenance.keys import Key
from keelwatch.provenance.notes import Checkpoint

FORMAT = 1


class Head(NamedTuple):
    """The end of a chain: its last entry's number, offset in the log and hash, and the peaks of its tree."""

    seq: int = 0
    offset: int = -1
    hash: str = "0" * 64
    peaks: tuple[bytes, ...] = ()

    def next(self, chain: str, offset: int, record: bytes) -> "Head":
        """No clock or batch goes into an entry, so two writers never fork."""
        digest = entry_hash(self.hash, chain, self.seq + 1, offset, record)
        return Head(self.seq + 1, offset, digest, merkle.append(self.peaks, self.seq, leaf_of(digest)))

    @property
    def peak(self) -> str:
        """Of the subtree that the last entry completed. Stored with it, these make proofs cheap."""
        return "" if self.seq & 1 else self.peaks[-1].hex()

    def checkpoint(self, chain: str) -> Checkpoint:
        return Checkpoint(chain, self.seq, merkle.root_of(self.peaks))


class Entry(NamedTuple):
    """A record as a link of a chain: its place, its bytes, its hash and the signature of that."""

    chain: str
    seq: int
    offset: int
    format: int
    record: bytes
    hash: str
    peak: str
    key_id: str
    mac: str


def entry_hash(previous: str, chain: str, seq: int, offset: int, record: bytes) -> str:
    linked = f"keelwatch entry {FORMAT}\n{previous}\n{chain}\n{seq}\n{offset}\n{hashlib.sha256(record).hexdigest()}"
    return hashlib.sha256(linked.encode()).hexdigest()


def leaf_of(digest: str) -> bytes:
    return merkle.leaf_hash(bytes.fromhex(digest))


def link(chain: str, head: Head, offset: int, record: bytes, key: Key) -> tuple[Entry, Head]:
    after = head.next(chain, offset, record)
    mac = key.sign(after.hash.encode())
    return Entry(chain, after.seq, offset, FORMAT, record, after.hash, after.peak, key.id, mac), after
