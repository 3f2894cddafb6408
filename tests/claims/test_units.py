import pytest

from keelwatch import certify
from keelwatch.claims import units

SPELLINGS = sorted(units._UNITS)
ENDINGS = ("", "s", "e", "es", "y", "ies", "i", "ss")


def test_a_word_and_its_stem_are_the_same_unit_or_none():
    for word in (spelling + ending for spelling in SPELLINGS for ending in ENDINGS):
        assert units.kind_of(units.stem(word)) == units.kind_of(word), word


def test_a_true_sum_of_anything_spelt_nearly_like_a_unit_is_not_refuted_and_a_false_one_is_not_verified():
    for word in (spelling + ending for spelling in SPELLINGS for ending in ENDINGS):
        assert not certify(f"He had 4 * 3 = 12 {word}.")["counts"]["refuted"], word
        assert not certify(f"He had 4 * 3 = 13 {word}.")["counts"]["verified"], word


@pytest.mark.parametrize("noun", ["bites", "bits", "bytes", "days", "pints", "mines", "tones", "stones"])
def test_a_false_sum_is_refuted_whatever_it_counts(noun):
    assert [claim["status"] for claim in certify(f"He had 4 * 3 = 17 {noun}.")["claims"]] == ["REFUTED"]


@pytest.mark.parametrize("text", ["4 * 6 = 3 bytes", "6 * 8 = 2 days", "2 * 4 = 4 pints"])
def test_a_unit_with_one_spelling_may_be_converted(text):
    assert [claim["status"] for claim in certify(text)["claims"]] == ["REFUSED"]
