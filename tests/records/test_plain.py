import base64
import hashlib
import json
import random
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.records.masking import Masker
from keelwatch.records.plain import canonical, parse_json, plain, squeezed
from tests.support.fake_secrets import API_KEY, JWT, PRIVATE_KEY, SPACED_CARD

IMAGE = random.Random(0).randbytes(400_000)
ENCODED, DIGEST = base64.b64encode(IMAGE).decode(), hashlib.sha256(IMAGE).hexdigest()


def test_values_that_json_lacks_become_text():
    value = {"half": "a\ud800b", "nan": float("nan"), "uuid": uuid.UUID(int=1), "wide": 2**70, 3: (b"",)}
    assert plain(value) == {
        "half": "a\ufffdb",
        "nan": "nan",
        "uuid": "00000000-0000-0000-0000-000000000001",
        "wide": str(2**70),
        "3": [f"[0 bytes, sha256 {hashlib.sha256().hexdigest()}]"],
    }


def test_media_is_replaced_by_its_size_and_digest():
    assert plain([f"See data:image/png;base64,{ENCODED} here", ENCODED]) == [
        f"See [400000 bytes of image/png, sha256 {DIGEST}] here",
        f"[400000 bytes, sha256 {DIGEST}]",
    ]


def test_one_letter_repeated_is_text_unless_its_field_holds_media():
    kept = plain({"response": "A" * 12_000, "data": "A" * 12_000})
    assert kept == {"response": "A" * 12_000, "data": f"[9000 bytes, sha256 {hashlib.sha256(bytes(9000)).hexdigest()}]"}


def test_a_huge_text_is_cut_and_marked_with_the_digest_of_the_whole():
    text = "A long answer. " * 200_000
    start, mark = plain(text).split("\n")
    assert mark == f"[cut from 3000000 characters, sha256 {hashlib.sha256(text.encode()).hexdigest()}]"
    assert text.startswith(start)
    assert limits.TEXT_CHARS - 200 < len(start) + len(mark) < limits.TEXT_CHARS


@pytest.mark.parametrize("secret", [API_KEY, JWT, SPACED_CARD, PRIVATE_KEY], ids=["key", "jwt", "card", "pem"])
def test_a_secret_across_the_cut_leaves_no_piece_whether_it_is_masked_before_or_after(secret, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_CHARS", 1_000)
    masker, telling = Masker(), secret.removeprefix(PRIVATE_KEY[:32])[:9]
    for start in range(750, 1_000):
        text = f"{'.' * start} {secret} {'and so on ' * 100}"
        assert telling not in plain(text, masker.mask)
        assert telling not in masker.mask(plain(text))


LEAVES = st.none() | st.floats() | st.integers() | st.binary() | st.text(st.characters(exclude_categories=()))


@settings(derandomize=True, deadline=None, database=None)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10))
def test_any_value_becomes_strict_json_that_stays_as_it_is(value):
    once = plain(value)
    json.dumps(once, allow_nan=False)
    assert plain(once) == once == parse_json(canonical(once).encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "empty"),
        (b'{"a": nope}', r"not valid JSON: Expecting value \(character 7\)"),
        (b'"caf\xe9"', r"not UTF-8 text \(byte 5\)"),
        (b"[" * 100_000, "nested more than 64"),
        (b"9" * 5_000, "too many digits"),
        (b"[" + b"[]," * limits.JSON_VALUES, "commas and brackets"),
    ],
    ids=range(6),
)
def test_text_that_cannot_be_parsed_has_its_cause_named(text, cause):
    with pytest.raises(BadInputError, match=cause):
        parse_json(text)


def test_squeezing_drops_every_kind_of_white_space_and_nothing_else():
    for text in ("".join(map(chr, range(128))), "".join(map(chr, range(0x3100))) + "\ud83d \ude00😀"):
        assert squeezed(text) == "".join(text.split())
