"""The hash chain. docs/ledger.md gives the format."""

import hashlib
from typing import NamedTuple

from keelwatch.provenance.keys import Key

FORMAT = 1


class Head(NamedTuple):
    """The end of a chain: its last entry's number, offset in the log, and hash."""

    seq: int = 0
    offset: int = -1
    hash: str = "0" * 64


class Entry(NamedTuple):
    chain: str
    seq: int
    offset: int
    format: int
    record: bytes
    hash: str
    key_id: str
    mac: str

    @property
    def head(self) -> Head:
        return Head(self.seq, self.offset, self.hash)


def link(chain: str, head: Head, offset: int, record: bytes, key: Key) -> Entry:
    """The entry that follows `head`. No clock or batch goes into it, so two writers never fork."""
    seq = head.seq + 1
    commitment = hashlib.sha256(record).hexdigest()
    linked = f"keelwatch entry {FORMAT}\n{head.hash}\n{chain}\n{seq}\n{offset}\n{commitment}"
    digest = hashlib.sha256(linked.encode()).hexdigest()
    return Entry(chain, seq, offset, FORMAT, record, digest, key.id, key.sign(digest.encode()))


def sign_head(chain: str, head: Head, key: Key) -> str:
    """Differs from the entry's own signature, so that an earlier entry cannot pose as the end."""
    return key.sign(f"keelwatch head {FORMAT}\n{chain}\n{head.seq}\n{head.offset}\n{head.hash}".encode())
