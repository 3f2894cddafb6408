"""Laying text out changes none of it."""

import json
import random

import pytest

from keelwatch.server.dashboard.reading import folded, indented, name_parts, runs


def test_json_keeps_its_numbers_and_its_repeated_keys():
    text = '{"a":10.50,"a":[1E5,-0.0,%s,{ }],"\\u4f60":"x\\",{\\ud800"}' % ("9" * 5000)
    assert "".join(indented(text).split()) == text.replace("\\u4f60", "你").replace(" ", "")
    assert [indented(each) for each in ("10.50", '{"cut": 1.0', "[" * 50_000)] == ["10.50", '{"cut": 1.0', "[" * 50_000]


@pytest.mark.parametrize("seed", range(10))
def test_json_is_laid_out_as_usual(seed):
    rng = random.Random(seed)

    def value(depth):
        items = [value(depth - 1) for _ in range(rng.randrange(4) if depth else 0)]
        return rng.choice([items, {f'{n}":é': each for n, each in enumerate(items)}, None, 1.5, "a, [b]\\"])

    whole = [value(4) for _ in range(5)]
    assert indented(json.dumps(whole)) == indented(whole) == json.dumps(whole, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Run `ls`, or ``pwd``.", ["`ls`", "``pwd``"]),
        ("So:\n````md\n```\nx\n````\nDone", ["````md\n```\nx\n````\n"]),
        ("So:\r\n~~~\r\ncut off", ["~~~\r\ncut off"]),
        ("It`s late\nand it`s dark", []),
        ('{"a": "`b`"}', ['{"a": "`b`"}']),
    ],
)
def test_code_is_told_from_prose(text, code):
    assert [run.pieces[0][0] for run in runs(text, 0, len(text)) if run.code] == code


@pytest.mark.parametrize("seed", range(20))
def test_folds_fonts_and_marks_lose_nothing(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["`", "```\n", "~~~", "\n", " ", "word", "_", "B", "{"], k=400))
    shown, rest = folded(text, rng.randrange(1, 300))
    parts = [(0, len(shown)), (len(shown), len(text))]
    pieces = [piece for part in parts for run in runs(text, *part, [(5, 320, "mark")]) for piece in run.pieces]
    assert rest and "".join(piece for piece, _ in pieces) == text == "".join(name_parts(text))
    assert "".join(piece for piece, mark in pieces if mark) == text[5:320]
