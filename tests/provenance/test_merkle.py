import base64
import hashlib
import random

from keelwatch.provenance import merkle
from tests.support.data import public_rows


def reference_root(leaves):
    """RFC 6962's definition, word for word."""
    if len(leaves) <= 1:
        return leaves[0] if leaves else hashlib.sha256().digest()
    k = max(2**n for n in range(64) if 2**n < len(leaves))
    return hashlib.sha256(b"\1" + reference_root(leaves[:k]) + reference_root(leaves[k:])).digest()


def grown(count):
    leaves = [merkle.leaf_hash(str(n).encode()) for n in range(count)]
    peaks, completed, roots = (), [], [merkle.root_of(())]
    for size, leaf in enumerate(leaves):
        peaks = merkle.append(peaks, size, leaf)
        completed.append(peaks[-1])
        roots.append(merkle.root_of(peaks))

    def hashes(spans):
        return [merkle.span_hash(span, lambda n, whole: (completed if whole else leaves)[n - 1]) for span in spans]

    return leaves, roots, hashes


def test_the_published_vectors_are_accepted_and_rejected_as_they_should_be():
    vectors, decoded = public_rows("rfc6962_vectors"), base64.b64decode
    wrong = []
    for v in vectors:
        proof = [decoded(node) for node in v["proof"] or ()]
        if v["kind"] == "inclusion":
            sound = merkle.is_included(decoded(v["leafHash"]), v["leafIdx"], v["treeSize"], proof, decoded(v["root"]))
        else:
            sound = merkle.is_consistent(v["size1"], decoded(v["root1"]), v["size2"], decoded(v["root2"]), proof)
        wrong += [v["path"]] * (sound == v["wantErr"])
    assert (len(vectors), wrong) == (196, [])


def test_roots_and_stored_spans_match_the_definition():
    leaves, roots, hashes = grown(70)
    for size in range(71):
        assert roots[size] == reference_root(leaves[:size])
        assert merkle.root_of(hashes(merkle.peak_spans(size))) == roots[size]


def test_every_proof_in_a_small_tree_verifies_and_none_survives_a_flipped_bit():
    leaves, roots, hashes = grown(33)
    draw = random.Random(0)

    def flipped(proof):
        at = draw.randrange(len(proof))
        return [*proof[:at], bytes([proof[at][0] ^ 1]) + proof[at][1:], *proof[at + 1 :]]

    for size in range(2, 34):
        for n in range(size):
            path = hashes(merkle.inclusion_spans(n, size))
            assert merkle.is_included(leaves[n], n, size, path, roots[size])
            assert not merkle.is_included(leaves[n], n, size, flipped(path), roots[size])
        for old in range(1, size):
            proof = hashes(merkle.consistency_spans(old, size))
            assert merkle.is_consistent(old, roots[old], size, roots[size], proof)
            assert not merkle.is_consistent(old, roots[old], size, roots[size], flipped(proof))
            assert not merkle.is_consistent(old, roots[old - 1], size, roots[size], proof)


def test_a_proof_in_a_huge_tree_reads_few_stored_hashes():
    asked = set()
    for span in merkle.inclusion_spans(123_456_789, 10**9):
        merkle.span_hash(span, lambda n, _: asked.add(n) or b"")
    assert len(asked) < 500
