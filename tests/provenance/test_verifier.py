"""Checking a chain by blocks comes to the same as checking it entry by entry."""

import random

import pytest

from keelwatch.provenance.chain import Head, link
from keelwatch.provenance.keys import Key
from keelwatch.provenance.verifier import ChainVerifier

CHAIN = "events/0/0"


@pytest.fixture(scope="module")
def chain():
    rows, heads = [], [Head()]
    for offset in range(70):
        entry, head = link(CHAIN, heads[-1], 3 * offset, b"record %d" % offset, Key(b"key"))
        rows.append(entry[1:-2])
        heads.append(head)
    return rows, heads


def test_every_block_of_a_sound_chain_is_taken_with_any_checkpoints(chain):
    rows, heads = chain
    checkpoints = [head.checkpoint(CHAIN) for head in heads[1::3]]
    for start in range(len(rows)):
        for end in range(start + 1, len(rows) + 1):
            verifier = ChainVerifier(CHAIN, checkpoints, heads[start])
            assert verifier.take_if_sound(*zip(*rows[start:end], strict=True))
            assert verifier.head == heads[end]


@pytest.mark.parametrize("column", range(6))
def test_a_block_with_a_wrong_value_is_left_to_be_checked_by_entry(chain, column):
    (rows, heads), rng = chain, random.Random(column)
    for _ in range(50):
        start, end = sorted(rng.sample(range(len(rows) + 1), 2))
        block = [list(row) for row in rows[start:end]]
        rng.choice(block)[column] += (1, 1, 1, b" ", "x", "0")[column]
        verifier = ChainVerifier(CHAIN, [], heads[start])
        assert not verifier.take_if_sound(*zip(*block, strict=True))
        assert verifier.head == heads[start] and any(verifier.check(*row) for row in block)


def test_a_rewritten_history_is_named_from_the_last_checkpoint_that_a_block_matched(chain):
    rows, heads = chain
    other = heads[40].next(CHAIN, 0, b"another").checkpoint(CHAIN)
    verifier = ChainVerifier(CHAIN, [heads[20].checkpoint(CHAIN), heads[9].checkpoint(CHAIN), other])
    assert verifier.take_if_sound(*zip(*rows[:30], strict=True))
    assert not verifier.take_if_sound(*zip(*rows[30:], strict=True))
    assert "entries 21 to 41 do not match" in next(filter(None, (verifier.check(*row) for row in rows[30:])))
