"""The seal stage: every event and finding becomes an entry of its partition's chain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hmac import compare_digest

from keelwatch.errors import BadInputError
from keelwatch.provenance.chain import Entry, Head, link, sign_head
from keelwatch.provenance.keys import Key
from keelwatch.records.base import DEFAULT_TENANT, Record, Text, derive_id
from keelwatch.records.findings import Rejection
from keelwatch.records.plain import canonical
from keelwatch.records.wire import decode, encode, header_of
from keelwatch.sinks.audit import Audit, audit
from keelwatch.stream_agents.intake import excerpt
from keelwatch.stream_agents.log import SLOTS, Message
from keelwatch.stream_agents.stage import Outcome, Stage
from keelwatch.stream_agents.state import Collection, Stored
from keelwatch.stream_agents.store import Store


class SignedHead(Stored):
    """Kept outside ClickHouse, where it shows how long a chain must be."""

    head: Head
    mac: str

    def is_signed(self, chain: str, key: Key) -> bool:
        return compare_digest(self.mac.encode(), sign_head(chain, self.head, key).encode())


def heads_of(store: Store) -> Collection[SignedHead]:
    return Collection(store.state, "heads", SignedHead)


class Seal(Stage):
    name = "seal"
    batch_size = 5_000

    def __init__(self, store: Store) -> None:
        self._ledger, self._keys, self._heads = store.ledger, store.keys, heads_of(store)

    def process(self, batch: Sequence[Message]) -> Outcome:
        chains: dict[str, list[Message]] = defaultdict(list)
        for message in batch:
            chains[message.chain].append(message)
        sealed: list[tuple[Entry, Record]] = []
        moved = {}
        for chain, (revision, kept) in self._heads.checkout(chains).items():
            head = kept.head if kept and kept.is_signed(chain, self._keys.chain) else Head()
            if fresh := [message for message in chains[chain] if message.offset > head.offset]:
                if fresh[0].offset // SLOTS > head.offset // SLOTS + 1:
                    # The live state was lost or is old. The longer of the two wins, so that a tail cut
                    # from the ledger stays a gap and is not written over.
                    head = max(head, self._ledger.head_before(chain, fresh[0].offset))
                sealed += self._extend(head, fresh)
                head = sealed[-1][0].head
                moved[chain] = (revision, SignedHead(head=head, mac=sign_head(chain, head, self._keys.chain)))
        self._ledger.write(sealed)
        return Outcome(save=lambda: self._heads.commit(moved))

    def _extend(self, head: Head, messages: Sequence[Message]) -> Iterator[tuple[Entry, Record]]:
        for message in messages:
            try:
                record, value = decode(message.value), message.value
            except BadInputError as error:
                record = self._set_aside(message, str(error))
                value = encode(record)
            entry = link(message.chain, head, message.offset, header_of(value), self._keys.chain)
            head = entry.head
            yield entry, record

    def _set_aside(self, message: Message, reason: str) -> Rejection:
        """Made from the message alone, salt included, so that every writer seals the same bytes."""
        place = f"{message.chain}, offset {message.offset}"
        kept = canonical({"input": excerpt(message.value)})
        return Rejection(
            tenant=DEFAULT_TENANT,
            agent_id="",
            id=derive_id("rejection", place),
            time=message.time,
            received=message.time,
            text=Text(salt=self._keys.digest.sign(f"salt {place}".encode())[:32], details=kept),
            source="log",
            place=place,
            reason=reason,
        )


def verify(store: Store) -> Iterator[Audit]:
    """Yields its progress, and last the result."""
    kept = heads_of(store).all()
    signed = {chain: head.head for chain, head in kept.items() if head.is_signed(chain, store.keys.chain)}
    for progress in audit(store.clickhouse, store.keys.chain, signed):
        if progress.done:
            progress.problems += [f"{chain}: its recorded head is forged" for chain in kept.keys() - signed.keys()]
        yield progress
