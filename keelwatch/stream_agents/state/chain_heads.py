"""Chains' heads, kept signed in the live state: outside ClickHouse, where they show how long a chain must be."""

from collections.abc import Iterable, Mapping
from typing import Self

from keelwatch.provenance.chain import Head
from keelwatch.provenance.keys import Key, Keys
from keelwatch.records.plain import canonical
from keelwatch.stream_agents.ports.state import Collection, State, Stored


class SignedHead(Stored):
    """A chain's head as the live state stores it, signed with the chain key."""

    seq: int
    offset: int
    hash: str
    peaks: list[str]
    key_id: str = ""
    mac: str = ""

    @classmethod
    def of(cls, label: str, head: Head, key: Key) -> Self:
        signed = cls(seq=head.seq, offset=head.offset, hash=head.hash, peaks=[peak.hex() for peak in head.peaks])
        signed.key_id, signed.mac = key.id, key.sign(signed._content(label))
        return signed

    def opened(self, label: str, keys: Keys) -> Head | None:
        if not keys.made(self.key_id, self._content(label), self.mac):
            return None
        return Head(self.seq, self.offset, self.hash, tuple(map(bytes.fromhex, self.peaks)))

    def _content(self, label: str) -> bytes:
        return canonical(["keelwatch head", label, self.seq, self.offset, self.hash, self.peaks]).encode()


class ChainHeads:
    """How far each chain is sealed or, as the collection "verified", how far it was found sound."""

    def __init__(self, state: State, keys: Keys, collection: str = "heads") -> None:
        self._name, self._keys = collection, keys
        self._heads = Collection(state, collection, SignedHead)

    def checkout(self, chains: Iterable[str]) -> dict[str, tuple[str, Head | None]]:
        """A head that we did not sign counts as none."""
        found = self._heads.checkout(chains)
        return {
            c: (rev, kept.opened(f"{self._name} {c}", self._keys) if kept else None) for c, (rev, kept) in found.items()
        }

    def get(self, chains: Iterable[str] | None = None) -> dict[str, Head]:
        found = self.checkout(self._heads.names() if chains is None else chains)
        return {chain: head for chain, (_, head) in found.items() if head}

    def clear(self) -> None:
        self._heads.commit({chain: (rev, None) for chain, (rev, _) in self.checkout(self._heads.names()).items()})

    def commit(self, moved: Mapping[str, tuple[str, Head]]) -> bool:
        key = self._keys.chain
        return self._heads.commit(
            {c: (rev, SignedHead.of(f"{self._name} {c}", h, key)) for c, (rev, h) in moved.items()}
        )
