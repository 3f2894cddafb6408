"""What the ledger offers an auditor: verifying the store, exporting it, and proving an event or a conversation."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from keelwatch.errors import BadInputError, BrokenLedgerError, UnavailableError
from keelwatch.operations.verify_chain import Audit, Auditor, TableCursor, chain_blocks
from keelwatch.operations.verify_checkpoints import check_history
from keelwatch.operations.verify_index import Finished
from keelwatch.operations.verify_tables import last_rows
from keelwatch.provenance import bundles, merkle
from keelwatch.provenance.bundles import Line
from keelwatch.provenance.chain import Entry, leaf_of
from keelwatch.provenance.conversation_ids import are_several, is_derived
from keelwatch.provenance.notes import Checkpoint, Signer
from keelwatch.provenance.verifier import ChainVerifier
from keelwatch.queries.conversations import events_of, transcripts
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import Agent, Text
from keelwatch.records.upkeep import Gap
from keelwatch.records.wire import decode_header
from keelwatch.sinks import authentic
from keelwatch.sinks.clickhouse.schema import changed_view
from keelwatch.sinks.tables import SEALED_TEXTS, EventKey
from keelwatch.stream_agents.ports.log import SLOTS
from keelwatch.stream_agents.runtime.embedded.log import SqliteLog
from keelwatch.stream_agents.state.chain_heads import ChainHeads
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.topology import STAGES
from keelwatch.threads import in_background

AUDITED_EVENTS = 50_000

_PROVEN_AT_ONCE = 200
_CAUGHT_UP_WITHIN = 15.0
_SIGNER_WITHIN = 10.0

ProvenPlace = tuple[str, int, EventKey | None]


def verify(store: Store, *, resume: bool = False, kept: Sequence[str] = ()) -> Iterator[Audit]:
    """Yields its progress, and last the result. `kept` are checkpoints that someone else held on to."""
    if not all(map(store.keys.trust.once_vouched_for, kept)):
        raise BadInputError("a checkpoint that you gave is not signed with a key of this store")
    written, warnings = _rows_due(store)
    indexed = _indexed(store)
    own, problems = store.checkpoints.kept()
    heads = [head.checkpoint(chain) for chain, head in store.heads.get().items()]
    verified, auditor = store.verified, Auditor(store.clickhouse, store.keys)
    starts = verified.get() if resume and not kept else {}
    changed = in_background(lambda: None if starts else changed_view(store.clickhouse))
    for progress in auditor.run([*own.values(), *heads, *map(Checkpoint.parse, kept)], starts, written, indexed):
        if progress.done:
            if view := changed.result():
                problems.append(f"the view {view} was redefined or dropped; `keelwatch rebuild` puts it back")
            if not progress.problems:
                yield from (replace(progress, done=False) for _ in check_history(store, progress, starts))
            progress.problems += problems
            progress.warnings += warnings
            _remember(verified, auditor, progress)
        yield progress


def _remember(verified: ChainHeads, auditor: Auditor, result: Audit) -> None:
    """After a problem the next run starts over, so that going on from here never hides one."""
    with contextlib.suppress(UnavailableError):
        if result.problems:
            verified.clear()
        else:
            revisions = verified.checkout(auditor.reached)
            verified.commit({chain: (revisions[chain][0], head) for chain, head in auditor.reached.items()})


def _rows_due(store: Store) -> tuple[dict[tuple[str, str], int], list[str]]:
    """The `last_rows` whose entries must exist by now, and a warning if there are others.

    Rows are written before their entries, so it waits while what is yet to be sealed could account for one.
    """
    log, written = store.log, last_rows(store.clickhouse)
    ends, deadline = {topic: log.ends(topic) for topic in STAGES["seal"].reads}, time.monotonic() + _CAUGHT_UP_WITHIN
    while True:
        waiting = {
            chain: SLOTS * (ends[topic].get(chain, 0) - unread)
            for topic in ends
            for chain, unread in log.acknowledged("seal", topic).items()
        }
        sealed = store.ledger.ends()
        early = {key for key, seq in written.items() if 0 < seq - sealed.get(key[1], 0) <= waiting.get(key[1], 0)}
        if not early or time.monotonic() > deadline:
            chains = sorted({chain for _, chain in early})
            warnings = [f"{chain}: the seal stage is behind, so rows past the end were not checked" for chain in chains]
            return {key: seq for key, seq in written.items() if key not in early}, warnings
        time.sleep(0.05)


def _indexed(store: Store) -> Finished:
    unread = store.log.acknowledged("tools", "events")
    # A chain that the log no longer lists has ended. Only the embedded log's offsets run on through its epochs.
    elsewhere = min(unread.values()) if isinstance(store.log, SqliteLog) else math.inf
    places = store.clickhouse.rows("SELECT chain, seq FROM finding_rows WHERE kind = 'gap'")
    sealed = authentic.records(store.clickhouse, places, store.keys).values()
    gaps = [gap for gap in sealed if isinstance(gap, Gap) and gap.stage == "tools"]

    def finished(chain: str, offset: int) -> bool:
        message = offset // SLOTS
        return message < unread.get(chain, elsewhere) and not any(gap.covers(chain, message) for gap in gaps)

    return finished


def current_checkpoints(store: Store) -> dict[str, Checkpoint]:
    checkpoints = store.checkpoints
    refused = checkpoints.sign(wait=_SIGNER_WITHIN)
    kept, damaged = checkpoints.kept()
    if problems := refused + damaged:
        raise BrokenLedgerError(f"the ledger does not verify: {problems[0]}")
    return kept


def export(store: Store, *, with_text: bool) -> Iterator[bytes]:
    signer, checkpoints = store.keys.signer, current_checkpoints(store)

    def lines() -> Iterator[Line]:
        for checkpoint in checkpoints.values():
            yield bundles.checkpoint_line(checkpoint, signer)
        for checkpoint in checkpoints.values():
            yield from _entries(store, checkpoint, with_text)

    return bundles.write_bundle("export", lines(), signer, store.keys.handovers)


def _entries(store: Store, checkpoint: Checkpoint, with_text: bool) -> Iterator[Line]:
    chain, verifier = checkpoint.chain, ChainVerifier(checkpoint.chain, [checkpoint])
    text_columns = ("chain", "seq", *Text.model_fields)
    with (
        chain_blocks(store.clickhouse, "ledger", Entry._fields, chain, 0, checkpoint.size) as of_entries,
        chain_blocks(store.clickhouse, SEALED_TEXTS, text_columns, chain, 0, checkpoint.size * with_text) as of_texts,
    ):
        entries, texts, problem = TableCursor(of_entries), TableCursor(of_texts), None
        while entries.next and not problem:
            entry = Entry(*entries.take(entries.next[1])[0])
            problem = verifier.check(entry.seq, entry.offset, entry.format, entry.record, entry.hash)
            found = [Text(**dict(zip(text_columns[2:], row[2:], strict=True))) for row in texts.take(entry.seq)]
            if not (problem := problem or _changed_text(entry, found)):
                yield bundles.entry_line(entry, found[0] if found else None)
    if problem := problem or verifier.finish():
        raise BrokenLedgerError(f"the ledger does not verify: {chain}: {problem}")


def _changed_text(entry: Entry, texts: Sequence[Text]) -> str | None:
    if any(text.commitment() != decode_header(entry.record).commitment for text in texts):
        return f"the text of entry {entry.seq} is not the one that was sealed"
    return None


def prove(store: Store, agent: Agent, event_id: str, *, with_text: bool) -> Iterator[bytes]:
    """Every sealed copy of the event, every finding about it, and its release with the approvals of that."""
    own = store.history.places_about([(*agent, event_id)])
    places = _with_releases(store, own, [(*agent, event_id)])
    signer, checkpoints = store.keys.signer, current_checkpoints(store)
    # Its findings may be sealed before it is.
    if _covered(places, checkpoints) != places or not any(chain.startswith("events/") for chain, _, _ in own):
        raise UnavailableError("the event is being sealed; try again in a moment")
    lines = list(_proven(store, places, checkpoints, signer, with_text))
    return bundles.write_bundle("proof", lines, signer, store.keys.handovers)


def audit_report(
    store: Store, tenant: str, agent_id: str | None, conversation_id: str, *, with_text: bool
) -> Iterator[bytes]:
    """What `prove` gives, for each event of a conversation that the present checkpoints cover."""
    signer, checkpoints = store.keys.signer, current_checkpoints(store)
    events = events_of(store.clickhouse, tenant, agent_id, conversation_id, AUDITED_EVENTS + 1)
    if len(events) > AUDITED_EVENTS:
        raise BadInputError(f"an audit report holds {AUDITED_EVENTS:,} events at most; name an agent, or use export")
    keys = [(tenant, *event) for event in events]
    if with_text and is_derived(conversation_id) and are_several(transcripts(store.clickhouse, store.keys, keys)):
        raise BadInputError(
            f"the id {conversation_id!r} was derived from messages, and is shared by several conversations that open "
            "alike. Prove each event, or leave the text out"
        )
    if not (own := _covered(store.history.places_about(keys), checkpoints)):
        raise BadInputError(f"there is no conversation with the id {conversation_id!r}")
    places = _covered(_with_releases(store, own, keys), checkpoints)
    lines = _proven(store, places, checkpoints, signer, with_text)
    subject = {"conversation_id": conversation_id, "agent_id": agent_id}
    return bundles.write_bundle("audit", lines, signer, store.keys.handovers, subject)


def _with_releases(store: Store, places: Sequence[ProvenPlace], events: Sequence[EventKey]) -> list[ProvenPlace]:
    behind = ReleaseHistory(store.clickhouse).places_behind(events)
    keys = {(chain, seq): key for chain, seq, key in (*places, *behind)}
    return [(chain, seq, keys[chain, seq]) for chain, seq in sorted(keys)]


def _covered(places: Sequence[ProvenPlace], checkpoints: dict[str, Checkpoint]) -> list[ProvenPlace]:
    return [(chain, seq, key) for chain, seq, key in places if chain in checkpoints and seq <= checkpoints[chain].size]


def _proven(
    store: Store, places: Sequence[ProvenPlace], checkpoints: dict[str, Checkpoint], signer: Signer, with_text: bool
) -> Iterator[Line]:
    for chain in dict.fromkeys(chain for chain, _, _ in places):
        yield bundles.checkpoint_line(checkpoints[chain], signer)
    for chain, of_chain in itertools.groupby(places, lambda place: place[0]):
        while some := {seq: key for _, seq, key in itertools.islice(of_chain, _PROVEN_AT_ONCE)}:
            # A probe report's replies answer Keelwatch's prompts, not this event's, so it comes with no key.
            texts = store.history.texts_as_sealed([key for key in some.values() if key and with_text])
            yield from _included(store, checkpoints[chain], {seq: texts.get((chain, seq)) for seq in some})


def _included(store: Store, checkpoint: Checkpoint, texts: dict[int, Text | None]) -> Iterator[Line]:
    chain, entries = checkpoint.chain, store.ledger.authentic(checkpoint.chain, texts, store.keys)
    paths = {seq: merkle.inclusion_spans(seq - 1, checkpoint.size) for seq in texts}
    spans = list(set(itertools.chain(*paths.values())))
    hashes = dict(zip(spans, store.ledger.span_hashes(chain, spans), strict=True))
    for seq, text in texts.items():
        path, (entry, previous) = [hashes[span] for span in paths[seq]], entries.get(seq, (None, ""))
        if (
            entry is None
            or not merkle.is_included(leaf_of(entry.hash), seq - 1, checkpoint.size, path, checkpoint.root)
            or _changed_text(entry, [text] if text else [])
        ):
            raise BrokenLedgerError(f"the ledger does not verify: {chain}: entry {seq} cannot be proved")
        yield bundles.proven_line(entry, text, previous, path)
