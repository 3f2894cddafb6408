"""The seal stage: every event and finding becomes an entry of its partition's chain."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from keelwatch.precedence import give_way
from keelwatch.provenance.chain import Entry, Head, link
from keelwatch.provenance.keys import Keys
from keelwatch.records.base import DEFAULT_TENANT, Record, Text, derive_id
from keelwatch.records.findings import Rejection
from keelwatch.records.plain import canonical, plain_text
from keelwatch.records.upkeep import Redaction
from keelwatch.records.wire import decode, decode_header, encode, header_of
from keelwatch.sinks.authentic import SealedEvent
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.erasure import Tombstones, remove_superseded
from keelwatch.sinks.ledger import Ledger
from keelwatch.sinks.tables import EventKey, check_storable
from keelwatch.stream_agents.dead_letters import dead_letters_for
from keelwatch.stream_agents.ports.log import SLOTS, Message, place_of
from keelwatch.stream_agents.stage import BatchResult, Stage
from keelwatch.stream_agents.stages.seal import redacting
from keelwatch.stream_agents.state.chain_heads import ChainHeads

logger = logging.getLogger(__name__)

_FROM_THE_LOG = "log"


class SealStage(Stage):
    """Links each record into its chain, writes it to the ledger, and signs checkpoints.

    Its inserts follow from the messages alone, so they may be done twice. `rebuild` brings back a live state that was
    lost, and `scrub` drops finished messages from the log's files.
    """

    name = "seal"
    batch_size = 5_000
    tick_every = 2.0

    def __init__(
        self,
        clickhouse: ClickHouse,
        keys: Keys,
        heads: ChainHeads,
        *,
        sign: Callable[[], None],
        rebuild: Callable[[], None],
        scrub: Callable[[], None],
    ) -> None:
        self._clickhouse, self._ledger, self._keys = clickhouse, Ledger(clickhouse), keys
        self._heads, self._sign, self._rebuild, self._scrub = heads, sign, rebuild, scrub
        self._redacted: deque[EventKey] = deque()
        """Events whose older texts the next tick deletes."""

    def process(self, batch: Sequence[Message]) -> BatchResult:
        return self._seal(batch, self._read)

    def check(self) -> None:
        super().check()
        self._clickhouse.ping()

    def dead_letter(self, message: Message, cause: str) -> BatchResult:
        """Seals a stand-in in the message's place, so that the chain has no hole."""
        revision, head = self._heads.checkout([message.chain])[message.chain]
        if head and head.offset >= message.offset:
            return super().dead_letter(message, cause)
        if self._ledger.authentic_at(message.chain, message.offset, self._keys):
            # The failure came after the entry was written, or another writer did not fail. A stand-in would fork.
            moved = {message.chain: (revision, self._ledger.head_before(message.chain, message.offset + 1))}
            return replace(super().dead_letter(message, cause), save=lambda: self._heads.commit(moved))
        # The cause is left out, since it may differ between two writers. The notice has it.
        letter = next(iter(dead_letters_for(message, self.title, cause)), None)
        stand_in = self._set_aside(message, letter.tenant if letter else DEFAULT_TENANT, f"{self.title} failed on it")
        self._ledger.clear_after(message.chain, self._ledger.head_before(message.chain, message.offset).seq)
        outcome = self._seal([message], lambda _: (stand_in, header_of(encode(stand_in))))
        return replace(outcome, records=[letter] if letter else [])

    def _seal(self, batch: Sequence[Message], read: Callable[[Message], tuple[Record, bytes]]) -> BatchResult:
        chains: dict[str, list[Message]] = defaultdict(list)
        for message in batch:
            chains[message.chain].append(message)
        sealed: list[tuple[Entry, Record]] = []
        moved, key = {}, self._keys.chain
        for chain, (revision, kept) in self._heads.checkout(chains).items():
            head = kept or Head()
            self._check_replayed([message for message in chains[chain] if message.offset <= head.offset])
            if fresh := [message for message in chains[chain] if message.offset > head.offset]:
                if fresh[0].offset // SLOTS > head.offset // SLOTS + 1:
                    # The live state was lost or is old. The longer of the two wins, so that a tail cut
                    # from the ledger stays a gap and is not written over.
                    head = max(head, self._ledger.head_before(chain, fresh[0].offset))
                for message in fresh:
                    give_way()
                    record, header = read(message)
                    entry, head = link(chain, head, message.offset, header, key)
                    sealed.append((entry, record))
                moved[chain] = (revision, head)
        erased = Tombstones.of(self._clickhouse, [record for _, record in sealed if record.text], self._keys)
        stored = self._ledger.write(sealed, erased)

        def save() -> bool:
            self._redacted.extend((*each.agent, each.event_id) for _, each in sealed if isinstance(each, Redaction))
            return self._heads.commit(moved)

        stand_ins = (each for _, each in sealed if isinstance(each, Rejection) and each.source == _FROM_THE_LOG)
        return BatchResult([*self._redactions(stored, erased), *map(_notice_of, stand_ins)], save)

    def tick(self) -> None:
        # This is the one stage that can work without the live state, so it is the one that brings it back.
        self._rebuild()
        self._sign()
        if redacted := [self._redacted.popleft() for _ in range(len(self._redacted))]:
            # If this fails, or the process ends first, the server's upkeep does it.
            remove_superseded(self._clickhouse, self._keys, redacted)
            self._scrub()

    def _redactions(self, stored: Sequence[SealedEvent], erased: Tombstones) -> list[Record]:
        try:
            return list(redacting.of_late_events(self._clickhouse, self._keys, stored, erased))
        except (UnavailableError, MemoryError):
            raise
        except Exception as error:
            logger.error("new events were not searched for erased messages (%s)", type(error).__name__)
            return []

    def _check_replayed(self, replayed: Sequence[Message]) -> None:
        """To skip these is right only if they are what was sealed. A broker that lost data uses offsets again."""
        if message := next((message for message in reversed(replayed) if message.offset % SLOTS == 0), None):
            entry = self._ledger.authentic_at(message.chain, message.offset, self._keys)
            if entry and decode_header(entry.record).id == derive_id("rejection", place_of(message)):
                return
            if entry and entry.record != self._read(message)[1]:
                raise ConfigError(
                    f"the log of {message.chain} went back in time: offset {message.offset // SLOTS} is not what "
                    "was sealed there. Delete the topic, and a new chain begins"
                )

    def _read(self, message: Message) -> tuple[Record, bytes]:
        tenant = DEFAULT_TENANT
        try:
            record = decode(message.value)
            tenant = record.tenant
            check_storable(record)
            return record, header_of(message.value)
        except BadInputError as error:
            rejection = self._set_aside(message, tenant, str(error))
            return rejection, header_of(encode(rejection))

    def _set_aside(self, message: Message, tenant: str, reason: str) -> Rejection:
        """Made from the message alone, salt included, so that every writer seals the same bytes."""
        place = place_of(message)
        kept = canonical({"input": plain_text(message.value.decode(errors="replace"))})
        return Rejection(
            tenant=tenant,
            agent_id="",
            id=derive_id("rejection", place),
            time=message.time,
            received=message.time,
            text=Text(salt=self._keys.digest.sign(f"salt {place}".encode())[:32], details=kept),
            source=_FROM_THE_LOG,
            place=place,
            reason=reason,
        )


def _notice_of(stand_in: Rejection) -> Rejection:
    """A copy for the triage stage, which cannot see a stand-in. It is later, so the views show the original."""
    later = stand_in.received + timedelta(microseconds=1)
    return stand_in.model_copy(update={"source": Rejection.STAGE, "commitment": None, "text": None, "received": later})
