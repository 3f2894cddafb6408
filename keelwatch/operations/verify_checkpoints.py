"""Checks the ledger against every checkpoint in the bucket.

The longest alone is not enough: whoever has the signing key can rewrite a chain, and add a longer one.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from keelwatch.operations.verify_chain import Audit
from keelwatch.provenance import merkle
from keelwatch.provenance.chain import Head
from keelwatch.provenance.notes import Checkpoint
from keelwatch.sinks.ledger import Ledger
from keelwatch.stream_agents.store import Store

_AT_ONCE = 100


def check_history(store: Store, result: Audit, starts: Mapping[str, Head]) -> Iterator[None]:
    """Adds to the result of a verification that found the chains sound, and yields after each piece of the work.

    Checkpoints up to `starts` were checked by an earlier run.
    """
    if (bucket := store.checkpoints.bucket) is None:
        return
    for chain in bucket.chains():
        after, disturbed = starts.get(chain, Head()).seq, 0
        history = bucket.history(chain, at_least=after)
        while some := list(itertools.islice(history, _AT_ONCE)):
            disturbed += sum(stored.disturbed for stored in some)
            if wrong := _contradicted(store.ledger, chain, [stored.checkpoint for stored in some]):
                result.problems.append(f"{chain}: it does not extend its checkpoint of {wrong.size} entries")
                break
            yield
        if disturbed:
            result.warnings.append(
                f"{chain}: {disturbed} of its checkpoints were deleted or overwritten in the bucket, and still count"
            )


def _contradicted(ledger: Ledger, chain: str, checkpoints: Sequence[Checkpoint]) -> Checkpoint | None:
    spans = list({span for checkpoint in checkpoints for span in merkle.peak_spans(checkpoint.size)})
    hashes = dict(zip(spans, ledger.span_hashes(chain, spans), strict=True))
    for checkpoint in checkpoints:
        if merkle.root_of([hashes[span] for span in merkle.peak_spans(checkpoint.size)]) != checkpoint.root:
            return checkpoint
    return None
