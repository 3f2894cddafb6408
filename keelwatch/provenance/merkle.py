"""Merkle trees as in RFC 6962: appending, proofs of inclusion and of consistency, and checking them."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

LeafRange = tuple[int, int]
"""The leaves from one index up to another, which is left out."""

HASH_BYTES = 32


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def append(peaks: Sequence[bytes], size: int, leaf: bytes) -> tuple[bytes, ...]:
    """A tree is known by its peaks: the roots of its perfect subtrees, largest first, one for each bit of its size."""
    count = len(peaks)
    while size & 1:
        count, size = count - 1, size >> 1
        leaf = node_hash(peaks[count], leaf)
    return (*peaks[:count], leaf)


def root_of(peaks: Sequence[bytes]) -> bytes:
    return reduce(lambda right, left: node_hash(left, right), reversed(peaks)) if peaks else hashlib.sha256().digest()


def peak_spans(size: int) -> list[LeafRange]:
    start = size & (size - 1)
    return [*peak_spans(start), (start, size)] if size else []


def inclusion_spans(index: int, size: int) -> list[LeafRange]:
    """Whose hashes prove that a leaf is in a tree, from the leaf upwards."""
    spans, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        spans.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return spans[::-1]


def consistency_spans(old: int, new: int) -> list[LeafRange]:
    """Whose hashes prove that the tree of `new` leaves begins with that of `old` leaves."""
    spans, start, end = [], 0, new
    while end != old:
        middle = _split(start, end)
        spans.append((middle, end) if old <= middle else (start, middle))
        start, end = (start, middle) if old <= middle else (middle, end)
    return [*([(start, end)] if start else []), *spans[::-1]]


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or not _are_hashes([leaf, *proof]):
        return False
    spans = inclusion_spans(index, size)
    if len(spans) != len(proof):
        return False
    for (start, _), sibling in zip(spans, proof, strict=True):
        leaf = node_hash(leaf, sibling) if start > index else node_hash(sibling, leaf)
    return leaf == root


def is_consistent(old: int, old_root: bytes, new: int, new_root: bytes, proof: Sequence[bytes]) -> bool:
    """An empty old tree is refused: every tree extends it, so the proof would show nothing."""
    if not 0 < old <= new or not _are_hashes(proof):
        return False
    spans = consistency_spans(old, new)
    if len(spans) != len(proof):
        return False
    before = after = old_root
    for (start, end), sibling in zip(spans, proof, strict=True):
        if end == old:
            before = after = sibling
        elif start >= old:
            after = node_hash(after, sibling)
        else:
            before, after = node_hash(sibling, before), node_hash(sibling, after)
    return (before, after) == (old_root, new_root)


def span_hash(span: LeafRange, stored: Callable[[int, bool], bytes]) -> bytes:
    """From what is stored with each leaf: `stored(n, False)` is the hash of the nth leaf, counting from 1, and
    `stored(n, True)` that of the peak which it completed. A span needs a logarithmic number of them.
    """
    start, end = span
    if end - start == 1:
        return stored(end, False)
    if end - start == end & -end:
        return stored(end, True)
    middle = _split(start, end)
    return node_hash(span_hash((start, middle), stored), span_hash((middle, end), stored))


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _are_hashes(values: Iterable[bytes]) -> bool:
    return all(len(value) == HASH_BYTES for value in values)
