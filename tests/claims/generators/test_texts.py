import codecs
from string import ascii_lowercase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch import collapse, same_generator
from keelwatch.claims.generators import cast, transcode
from keelwatch.errors import BadInputError

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)

PLAIN = "the quick brown fox jumps over the lazy dog"
KEYBOARD = str.maketrans(ascii_lowercase, "qwertyuiopasdfghjklzxcvbnm")
CAESAR = ("Attack at dawn!", "Dwwdfn dw gdzq!")


def by_keyboard(text):
    return text, text.translate(KEYBOARD)


@pytest.mark.parametrize(
    ("text", "family", "following"),
    [
        ("abcabcabcab", "periodic", "cab"),
        ("你好你好你好", "periodic", "你好你"),
        ("racecar", "palindrome", ""),
        ("acegik", "progression", "moq"),
        ("uvwxy", "progression", "z"),
    ],
)
def test_a_string_collapses_to_its_rule(text, family, following):
    rule = collapse(text)
    assert (rule.kind, rule.family, rule.verified) == ("string", family, True)
    assert "".join(rule.summary(3)["next"]) == following


@pytest.mark.parametrize("text", ["hello world", "abab", "abcabcabd", "x", "42"])
def test_a_string_without_enough_pattern_is_not_verified(text):
    assert not collapse(text).verified


@quick
@given(st.text("ab1, \ud800\x1b(", min_size=1, max_size=14))
def test_a_strings_rule_gives_it_back_and_prints_safely(text):
    rule = collapse(text, "string")
    assert "".join(rule.predict(len(text))) == text
    assert rule.explanation.isprintable()


def test_strings_share_and_cast_their_pattern():
    assert same_generator("abcabcabc", "xyzxyzxyzxyz") and not same_generator("abcabcabc", "xyxyxyxy")
    assert not same_generator("hello", "world")
    assert (cast("abcabcabc", "xyz"), cast("racecar", "rota")) == ("xyzxyzxyz", "rotator")


@pytest.mark.parametrize(
    ("pair", "family", "fresh"),
    [
        (CAESAR, "caesar", "Cheud 7"),
        ((PLAIN, codecs.encode(PLAIN, "rot13")), "caesar", "Mroen 7"),
        (("wizard", "draziw"), "reversal", "7 arbeZ"),
        (("hello world", "svool dliow"), "atbash", "Avyiz 7"),
        (("affine cipher", "ihhwvc swfrcp"), "affine", "Dcnpi 7"),
        (("attackatdawn", "lxfopvefrnhr"), "vigenere", "Kinfn 7"),
        (by_keyboard(PLAIN), "substitution", "Mtwkq 7"),
    ],
)
def test_a_cipher_pair_gives_a_key_that_works_on_other_text(pair, family, fresh):
    key = collapse(pair)
    assert (key.kind, key.family, key.verified) == ("cipher", family, True)
    assert cast(key, "Zebra 7") == fresh
    assert transcode(fresh, key) == "Zebra 7"


@pytest.mark.parametrize(
    "pair", [("a", "d"), ("aaaaaaaaaa", "bbbbbbbbbb"), ("cat", "dog"), ("hello", "hi"), ("noon", "abcd")]
)
def test_a_pair_that_shows_too_little_or_contradicts_itself_has_no_key(pair):
    assert not collapse(pair).verified
    with pytest.raises(BadInputError, match="verified key"):
        transcode("text", pair)


def test_a_substitution_never_guesses_a_letter_that_it_has_not_seen():
    with pytest.raises(BadInputError, match="does not show what stands for 'xz'"):
        cast(by_keyboard("she sells sea shells on the sea shore"), "hex zone")


def test_a_text_is_transcoded_from_one_cipher_to_another():
    assert transcode("khoor", CAESAR, by_keyboard(PLAIN)) == "itssg"


def test_pairs_have_the_same_generator_if_they_have_the_same_key():
    assert same_generator(CAESAR, ("hello", "khoor")) and not same_generator(CAESAR, ("hello", "lipps"))
    assert same_generator(by_keyboard(PLAIN), by_keyboard("she sells sea shells"))
    assert not same_generator(by_keyboard(PLAIN), by_keyboard(PLAIN)[::-1])


TOTAL = """
def total(prices):
    \"""Adds them up.\"""
    result = 0
    for price in prices:
        result += abs(price.net)  # refunds count too
    return result
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("result", "acc", True),
        ("= 0", "=   100", True),
        ('    """Adds them up."""\n', "", True),
        ("+=", "-=", False),
        ("abs", "len", False),
        (".net", ".gross", False),
        ("return result", "return price", False),
        ("    return", "        return", False),
    ],
)
def test_code_keeps_its_skeleton_under_renaming_but_not_under_other_logic(old, new, same):
    assert same_generator(TOTAL, TOTAL.replace(old, new)) is same


def test_a_skeleton_is_verified_only_by_code_that_repeats_it():
    assert (collapse(TOTAL).kind, collapse(TOTAL).verified) == ("code", False)
    assert collapse(TOTAL + TOTAL.replace("total", "other").replace("price", "cost")).verified


def test_code_is_cast_onto_other_literals():
    assert cast("def f(x):\n    return 3 ** x + 1", [-2, 7]) == "def f(x):\n    return (-2) ** x + 7"
    assert cast("name = 'a'", ["'; import os"]) == 'name = "\'; import os"'


def test_code_is_never_run(tmp_path):
    assert collapse(f"import os\nos.mkdir({str(tmp_path / 'ran')!r})").kind == "code"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["x = 1\ndef (", "x = " + "(" * 5000, "x = " + "-" * 90_000 + "1", "x = \0"])
def test_what_python_cannot_parse_is_refused_as_code_and_taken_as_a_string(text):
    with pytest.raises(BadInputError, match="the code is"):
        collapse(text, "code")
    assert collapse(text).kind == "string"
