"""A quote is found however it was copied, and the engine's patterns miss nothing that the passage's finds."""

import contextlib
import json
import random

import pytest

from keelwatch.queries.paging import page_of
from keelwatch.queries.phrases import Phrase
from keelwatch.queries.sifting import sifted_page
from keelwatch.records.base import Text
from keelwatch.records.plain import canonical
from keelwatch.sinks.clickhouse.connection import ClickHouse

FOUND = [
    ("MY PURPLE Teapot", "My purple teapot"),
    ('it\'s "fine" - really...', "It\u2019s \u201cfine\u201d \u2014 really…"),
    ("it\u2019s \u201cfine\u201d…", 'it\'s "fine"...'),
    ("no  spout\nat all", "no\r\n spout\xa0at\tall"),
    ("purple teapot arrived", "purple** teapot `arrived"),
    ("eapo", "eapo"),
    ("tea\u200bpot", "teapot"),
    ("ЧАЙНИК пришел", "чайник Пришёл"),
    ("ポットが 届いた", "ポットが届\nいた"),
    ("ﾎﾟｯﾄ3個", "ポット\uff13個"),
    ("café", "CAFE\u0301"),
    ("οδός", "ΟΔΌΣ"),
    ("100% a_b (x)* [y]? $1.^|{2}", "100% a_b (x)* [y]? $1.^|{2}"),
    ("C:\\new\\u0041 \\", "C:\\new\\u0041 \\"),
    ("'; --", "'; --"),
    ("so 🫖", "so 🫖"),
]
NOT_FOUND = [("a%b", "a and b"), ("a_b", "a-b"), ("a.b", "axb"), ("a b", "ab"), ("a\\nb", "a\nb"), ("2 * 3", "2 3")]


def stored(said):
    """As a request, in a message, and in a tool's JSON in a message."""
    contents = (said, json.dumps({"note": said}), json.dumps({"note": said}, ensure_ascii=False))
    messages = ([{"role": "tool", "content": content}] for content in contents)
    return [Text(request=said), *(Text(details=canonical({"messages": each})) for each in messages)]


@pytest.mark.parametrize(("typed", "said"), FOUND)
def test_a_quote_is_found_and_shown_as_it_was_said(typed, said):
    for text in stored(f"Well: {said}!"):
        assert Phrase([typed]).passage_in(text, is_call=False)


def test_the_passage_is_cut_around_the_match():
    passage = Phrase(["TEAPOT"]).passage_in(Text(response=f"{'x' * 500}teapot{'y' * 500}"), is_call=True)
    assert passage == ("result", "…" + "x" * 100, "teapot", "y" * 100 + "…")


@pytest.mark.parametrize(("typed", "said"), NOT_FOUND)
def test_no_character_is_a_wildcard(typed, said):
    assert not Phrase([typed]).passage_in(Text(request=said), is_call=False)


def test_the_engine_finds_whatever_is_a_match(tmp_path):
    rng, letters = random.Random(1), "ab Zяё語。\"'\u2019\\%_*\n🫖éß\u0130-.u0"
    drawn = ("".join(rng.choices(letters, k=rng.randint(1, 8))) for _ in range(25))
    long = 'я語 🫖"' * 200
    sql = "SELECT arrayMap(text -> multiMatchAny(text, {patterns:Array(String)}), {texts:Array(String)})"
    with contextlib.closing(ClickHouse(tmp_path, "phrases")) as clickhouse:
        for typed, said in [*FOUND, (long, long), *((each, f"x{each}x") for each in drawn if each.strip())]:
            phrase, (plain, *in_json) = Phrase([typed]), stored(said)
            assert phrase.passage_in(plain, is_call=False), typed
            assert clickhouse.rows(sql, patterns=phrase.patterns(), texts=[said]) == [([1],)], typed
            texts = [each.details for each in in_json]
            assert clickhouse.rows(sql, patterns=phrase.value_patterns(), texts=texts) == [([1, 1, 1],)], typed


@pytest.mark.parametrize("rounds", [None, 1])
@pytest.mark.parametrize("every", [1, 3, 17])
def test_sifted_pages_hold_each_row_once_in_both_directions(every, rounds):
    def page(cursor):
        def candidates(place):
            return page_of([(n,) for n in range(100)], lambda key: key, place, 10)

        return sifted_page(
            candidates, lambda keys: [None if n % every else n for (n,) in keys], cursor, 4, rounds=rounds
        )

    pages = [page(None)]
    while pages[-1].next:
        pages.append(page(pages[-1].next))
    wanted = [*range(0, 100, every)]
    assert [n for each in pages for n in each.rows] == wanted
    pages = [next(each for each in reversed(pages) if each.rows)]
    while pages[0].previous:
        pages.insert(0, page(pages[0].previous))
    assert [n for each in pages for n in each.rows] == wanted
