import json
import random

import pytest

from keelwatch.provenance import bundles
from keelwatch.provenance.chain import Head, link
from keelwatch.provenance.keys import Key
from keelwatch.provenance.notes import Signer
from keelwatch.records.base import Text

SIGNER, KEY = Signer(bytes(32)), Key(bytes(32))
TEXT = Text(salt="00", request="你好", response="hello")


def exported(counts, *, rewritten_from=None):
    """The lines of an export with a chain of each length, and its checkpoints."""
    checkpoints, entries = [], []
    for number, count in enumerate(counts):
        chain, head = f"events/x/{number}", Head()
        for n in range(count):
            lie = rewritten_from is not None and n >= rewritten_from
            record = json.dumps({"n": n, "lie": lie, "commitment": TEXT.commitment()}).encode()
            entry, head = link(chain, head, n, record, KEY)
            entries.append(bundles.entry_line(entry, TEXT))
        checkpoints.append(bundles.checkpoint_line(head.checkpoint(chain), SIGNER))
    return list(bundles.write_bundle("export", checkpoints + entries, SIGNER, [])), [c["note"] for c in checkpoints]


def problems(lines, kept=()):
    return bundles.verify_bundle(lines, SIGNER.public, kept).problems


def test_an_entrys_hash_is_fixed_by_the_format():
    entry, _ = link("events/x/0", Head(), 1024, b'{"v":1}', KEY)
    assert entry.hash == "504113ea5ecc11e5c0d6d3934ec8b099e350fb39070589276310803340cdb6c4"


def test_an_export_verifies_however_its_lines_were_saved():
    lines, _ = exported([5, 3])
    result = bundles.verify_bundle(lines, SIGNER.public)
    assert (result.entries, result.chains, result.problems) == (8, 2, [])
    assert problems([b"\xef\xbb\xbf" + lines[0], *(line.replace(b"\n", b"\r\n") for line in lines[1:]), b"\r\n"]) == []


def test_another_key_does_not_verify_it():
    assert "not signed with this key" in bundles.verify_bundle(exported([2])[0], Signer(b"x" * 32).public).problems[0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda lines: [*lines[:4], lines[4].replace(b'\\"n\\": 1', b'\\"n\\": 9'), *lines[5:]], "entry 2 was changed"),
        (lambda lines: lines[:4] + lines[5:], "entry 2 is missing"),
        (lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]], "entry 2 is missing or out of order"),
        (lambda lines: [*lines[:5], lines[4], *lines[5:]], "entry 2 was inserted"),
        (lambda lines: lines[:-2] + lines[-1:], "events/x/1: entry 3 is missing from the end"),
        (lambda lines: lines[:-1], "signed last line is missing"),
        (lambda lines: lines[:2] + lines[3:8] + lines[-1:], "not the one that its last line signs"),
        (lambda lines: [*lines[:4], lines[4].replace(b"hello", b"howdy"), *lines[5:]], "the text of entry 2"),
        (lambda lines: lines + lines[3:4], "after the signed last line"),
        (lambda lines: [], "signed last line is missing"),
    ],
)
def test_the_first_bad_entry_is_named(change, named):
    (problem,) = problems(change(exported([5, 3])[0]))
    assert named in problem


def test_no_change_of_one_byte_goes_unseen():
    data, draw = b"".join(exported([3, 2])[0]), random.Random(0)
    for _ in range(1_500):
        at = draw.randrange(len(data) - 1)
        changed = data[:at] + bytes([draw.choice([b for b in range(33, 256) if b != data[at]])]) + data[at + 1 :]
        assert problems(changed.split(b"\n")), at


def test_an_export_must_extend_the_checkpoints_that_were_kept():
    _, kept = exported([4, 2])
    assert problems(exported([9, 2])[0], kept) == []
    assert "rewritten: entries 1 to 4" in problems(exported([9, 2], rewritten_from=2)[0], kept)[0]
    assert "entry 4 is missing from the end" in problems(exported([3, 2])[0], kept)[0]
    assert "events/x/1: the whole chain is gone" in problems(exported([9])[0], kept)[0]
