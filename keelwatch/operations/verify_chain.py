"""Verifies the stored ledger, and that the tables which people query say what it says."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from hmac import compare_digest

from keelwatch import limits
from keelwatch.operations.verify_index import Finished, wrong_index
from keelwatch.operations.verify_rollups import wrong_derived_table
from keelwatch.operations.verify_tables import disagreements, miscounted
from keelwatch.provenance.chain import Entry, Head
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.notes import Checkpoint
from keelwatch.provenance.verifier import ChainVerifier
from keelwatch.sinks.clickhouse.connection import Block, ClickHouse, Row
from keelwatch.sinks.ledger import Ledger
from keelwatch.threads import in_background

_REPORT_EVERY, _TRIES = 2_000, 3
_SORT_BYTES = 32 * limits.MIB


@dataclass
class Audit:
    """The progress of a verification of the store, and in the end its result."""

    total: int
    entries: int = 0
    chains: int = 0
    problems: list[str] = field(default_factory=list)
    """The first problem of each chain."""
    warnings: list[str] = field(default_factory=list)
    """What could not be checked."""
    done: bool = False


class TableCursor:
    """One chain's rows of a table, in order. Each begins with its chain and its entry's number."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._rows = _rows_in(blocks)
        self.next = next(self._rows, None)

    def take(self, seq: int) -> list[Row]:
        """The different rows up to this entry's. FINAL would hide those that differ, and they must show."""
        taken: list[Row] = []
        while self.next is not None and self.next[1] <= seq:
            if self.next not in taken and len(taken) < 8:
                taken.append(self.next)
            self.next = next(self._rows, None)
        return taken


def chain_blocks(
    clickhouse: ClickHouse, table: str, columns: Sequence[str], chain: str, after: int, end: int
) -> contextlib.closing[Generator[Block]]:
    sql = (
        f"SELECT {', '.join(columns)} FROM {table} WHERE chain = {{chain:String}} "
        "AND seq >= {first:UInt64} AND seq <= {end:UInt64} ORDER BY seq "
        # Texts are ordered by agent. Their sort spills to disk, so that memory does not grow with them.
        f"SETTINGS max_bytes_before_external_sort = {_SORT_BYTES}, max_bytes_ratio_before_external_sort = 0, "
        "max_block_size = 2048, max_threads = 1"
    )
    formats = {"record": "bytes"} if table == "ledger" else {}
    # From 0 at the start, so that a row placed before the first entry shows too.
    return contextlib.closing(clickhouse.blocks(sql, formats, chain=chain, first=after and after + 1, end=end))


def _rows_in(blocks: Iterable[Block]) -> Iterator[Row]:
    return (row for columns in blocks for row in zip(*columns, strict=True))


class Auditor:
    """Runs one verification: the chains in this thread, and the tables that follow from them in the engine.

    Hashes and signatures are never left to the engine. It is the one being audited, and it must not learn a key.
    """

    def __init__(self, clickhouse: ClickHouse, keys: Keys) -> None:
        self._clickhouse, self._keys = clickhouse, keys
        self.reached: dict[str, Head] = {}
        """The head of each chain that was found sound."""

    def run(
        self,
        checkpoints: Sequence[Checkpoint],
        starts: Mapping[str, Head],
        written: Mapping[tuple[str, str], int],
        indexed: Finished,
    ) -> Iterator[Audit]:
        """Yields its progress, and last the result. The ledger may grow meanwhile, so gather the arguments first.

        `written` are the `last_rows` from before the seal stage last caught up: their entries must exist by now.
        The rollups and the index of tool calls are checked only with the whole ledger, when there are no `starts`.
        """
        ends = Ledger(self._clickhouse).ends()
        chains = sorted({*ends, *(checkpoint.chain for checkpoint in checkpoints), *(c for _, c in written)})
        spans = {chain: (starts.get(chain, Head()).seq, ends.get(chain, 0)) for chain in chains}
        result = Audit(total=sum(end - after for after, end in spans.values()), chains=len(chains))
        # The engine checks the other tables while this thread checks the chains.
        compared = in_background(lambda: self._compare(spans))
        counted = in_background(lambda: [] if starts else miscounted(self._clickhouse))
        derived = in_background(lambda: None if starts else self._wrong_in_indexes(indexed))
        problems, heads = {}, {}
        for chain, (after, end) in spans.items():
            anchors = [checkpoint for checkpoint in checkpoints if checkpoint.chain == chain]
            if end and not anchors:
                result.warnings.append(f"{chain}: no checkpoint is on record, so a cut tail would not show")
            verifier = ChainVerifier(chain, anchors, starts.get(chain))
            problem = yield from self._check_chain(chain, after, end, verifier, result)
            unsealed = (table for (table, of), seq in written.items() if of == chain and seq > end)
            problems[chain] = problem or next((f"{table} has rows that were never sealed" for table in unsealed), None)
            heads[chain] = verifier.head
        differing, wrongly_counted = compared.result(), counted.result()
        wait([derived])
        for chain in chains:
            if problem := problems[chain] or differing.get(chain):
                result.problems.append(f"{chain}: {problem}")
            else:
                self.reached[chain] = heads[chain]
        result.problems += wrongly_counted
        # A row that is wrong makes those wrong that follow from it.
        if not result.problems and (problem := derived.result()):
            result.problems.append(problem)
        result.done = True
        yield result

    def _check_chain(
        self, chain: str, after: int, end: int, verifier: ChainVerifier, result: Audit
    ) -> Generator[Audit, None, str | None]:
        if end < after:
            return f"entries {end + 1} to {after} are missing"
        before: Row = (-1,)
        with chain_blocks(self._clickhouse, "ledger", Entry._fields[1:], chain, after, end) as blocks:
            for block in (block for block in blocks if block and block[0]):
                reported = result.entries // _REPORT_EVERY
                if self._are_signed(block) and verifier.take_if_sound(*block[:-2]):
                    result.entries += len(block[0])
                elif problem := self._check_rows(block, before, blocks, verifier, result):
                    return problem
                before = tuple(column[-1] for column in block)
                if result.entries // _REPORT_EVERY > reported:
                    yield result
        return verifier.finish()

    def _are_signed(self, block: Block) -> bool:
        """Whether one of our keys signed them all."""
        *_, digests, _, key_ids, macs = block
        if len({*key_ids}) > 1 or not (key := self._keys.knows(key_ids[0])):
            return False
        return compare_digest(" ".join(map(key.sign, map(str.encode, digests))).encode(), " ".join(macs).encode())

    def _check_rows(
        self, block: Block, before: Row, later: Iterator[Block], verifier: ChainVerifier, result: Audit
    ) -> str | None:
        """For a block with a row that was written twice, a rotation of keys, or a problem to be named."""
        rows = _rows_in([block])
        for row in rows:
            seq, offset, version, record, digest, peak, key_id, mac = row
            if seq != before[0]:
                if problem := verifier.check(seq, offset, version, record, digest, peak):
                    following = next(rows, None) or next(_rows_in(later), (-1,))
                    return _inserted(seq) if following[0] == seq else problem
                result.entries += 1
            # Around a rotation, two writers may sign one entry with two keys.
            elif row[:-2] != before[:-2]:
                return _inserted(seq)
            if not self._keys.made(key_id, digest.encode(), mac):
                return f"entry {seq} is not signed with this store's key"
            before = row
        return None

    def _compare(self, spans: Mapping[str, tuple[int, int]]) -> dict[str, str]:
        """Asks again where there is doubt, since text may have been erased just as a query began."""
        found = dict.fromkeys(spans, "")
        for _ in range(_TRIES):
            found = disagreements(self._clickhouse, {chain: spans[chain] for chain in found})
        return found

    def _wrong_in_indexes(self, indexed: Finished) -> str | None:
        return wrong_derived_table(self._clickhouse) or wrong_index(self._clickhouse, self._keys, indexed)


def _inserted(seq: int) -> str:
    return f"entry {seq} has two different rows: one was inserted"
