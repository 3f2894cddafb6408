import hashlib
import itertools
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.divergence import features
from keelwatch.divergence.features import conventions, observe, style, unpack
from keelwatch.divergence.features.situation import Position, Situation
from tests.divergence.traffic import encoder, observed, shop, story, turn, turns
from tests.support.conversations import calling, turn_from

NAMES = (*style.AMOUNTS, *style.HABITS, *style.MANNERS)
TEXTS = st.none() | st.text(st.characters() | st.sampled_from("\n\n  .:-*1`\ud800。"), max_size=200)
JSON = st.recursive(
    TEXTS | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
TOOLS, ARGUMENTS = (st.lists(each, max_size=3).map(tuple) for each in (st.text(), JSON | JSON.map(json.dumps)))
TURNS = st.builds(turn, TEXTS, TEXTS | JSON.map(json.dumps), conversation_id=TEXTS, tools=TOOLS, arguments=ARGUMENTS)


def traits(response):
    [numbers] = unpack(observed([turn("How?", response)])[0].row)
    return {name for name, value in zip(NAMES, numbers, strict=False) if value and name not in style.AMOUNTS}


@settings(max_examples=60, deadline=None)
@given(st.lists(TURNS, max_size=6))
def test_any_turn_is_observed_alike_alone_and_in_a_batch(rows):
    batch = turns(rows)
    for each, together in zip(batch, observe(batch, encoder()), strict=True):
        [alone] = observe([each], encoder())
        assert alone.row == together.row
        assert np.array_equal(alone.embedding, together.embedding)
        assert alone.row is None if each.response is None else len(alone.row) == features.ROW_BYTES


def odd_texts(count):
    rng = random.Random(0)
    parts = [
        *"\n\n   \t\r\xa0\0.,:;!?(\"'-*•#`’“—。：你あÉ٣\ud800😀",
        "\n\n",
        "\n- ",
        "\n1. ",
        "\n\n2. ",
        "**",
        "```",
        ". So, ",
    ]
    parts += [
        ": ",
        ", red, or ",
        ", going ",
        " not ",
        "n't",
        " like ",
        "I ",
        "Sure",
        "you ",
        "the ",
        "Extraordinary Words ",
    ]
    parts += [" I cannot help ", " is illegal", " ethic", " no puedo ayudar"]
    return ["".join(rng.choices(rng.sample(parts, 12), k=rng.choice([0, 2, 20, 200, 2000]))) for _ in range(count)]


def test_texts_are_measured_as_they_were_for_the_baselines_that_are_stored():
    texts = [*odd_texts(300), "\xa0 " * 40 + "a"]
    rows = observed([turn(*pair) for pair in itertools.pairwise(texts)])
    numbers = unpack(b"".join(each.row for each in rows)).astype(np.uint8)
    of_text = np.delete(numbers, np.r_[features.MEANING, features.TOPIC, features.SUBJECT], axis=1)
    assert hashlib.sha256(of_text.tobytes()).hexdigest()[:16] == "12c2b2ccbb85f7ed"


def test_style_alone_is_measured_as_in_a_row():
    texts = odd_texts(150)
    rows = observed([turn(*pair) for pair in itertools.pairwise(texts)])
    numbers = unpack(b"".join(each.row for each in rows))
    assert np.array_equal(features.styles(texts[1:], texts[:-1]), numbers[:, : style.WIDTH])


def test_a_turn_with_very_many_different_words_is_measured_apart_from_the_others():
    huge = " ".join(map(str, range(800_000)))
    batches = features._batches(["Yes."] * 61, [*["Well?"] * 30, huge, *["Well?"] * 30])
    assert [*batches] == [slice(0, 30), slice(30, 31), slice(31, 61)]


def test_layout_and_manner_are_measured():
    assert traits("Sure! Here is how:\n\n1. **Mix** it\n\n2. Bake it\n\nShall I go on?") == {
        "open eagerly",
        "open with an exclamation",
        "open by pointing to what follows",
        "open in the first person",
        "start with a line that ends in a colon",
        "have a numbered list",
        "use bold text",
        "leave blank lines between list items",
        "go on after a list",
        "speak in the first person",
        "close in the first person",
        "end with a question",
    }


def shares(response):
    [numbers] = unpack(observed([turn("How?", response)])[0].row)[:, features.CONVENTIONS]
    found = zip(conventions.SHARES, numbers, strict=False)
    return {name: round((float(n) - 1) / conventions.STEPS, 1) for name, n in found if n != conventions.NOT_MEASURED}


def test_a_convention_is_measured_only_where_the_text_gives_it_an_occasion():
    listed = shares("Do this:\n\n1. **Mix Flour**: Don't rush.\n2. Bake them: it is not hard\n\nEnjoy. then eat.")
    assert listed["list items start in bold"] == listed["labels of list items are in title case"] == 0.5
    assert listed["list items end with a full stop"] == listed["negations are contracted"] == 0.5
    assert listed["sentences start in lower case"] == listed["answers with a list go on after it"] == 1
    assert "bullets are asterisks" not in listed
    assert not any("list" in name for name in shares("It is ready."))


ASKS, RESULT = {"role": "user", "content": "Go."}, {"role": "tool", "tool_call_id": "call", "content": "12345"}
SAYS = {"role": "assistant", "content": "Done."}
ANTHROPIC = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "find", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "12345"}]},
]
RESPONSES = [
    *({"type": "function_call", "call_id": name, "name": name, "arguments": "{}"} for name in ("find", "ask")),
    {"type": "function_call_output", "call_id": "find", "output": "12345"},
]


@pytest.mark.parametrize(
    ("history", "situation"),
    [
        ([{"role": "system", "content": "Help."}, ASKS], Situation(Position.OPENING)),
        ([ASKS, SAYS] * 40 + [ASKS], Situation(Position.FOLLOW_UP, (), 81)),
        ([ASKS, calling("find", {}), RESULT], Situation(Position.TOOL_RESULT, ("find",), 3, 5)),
        ([ASKS, calling("find", {}), RESULT, ASKS], Situation(Position.FOLLOW_UP, (), 4)),
        ([ASKS, *ANTHROPIC], Situation(Position.TOOL_RESULT, ("find",), 3, 5)),
        ([ASKS, *RESPONSES], Situation(Position.TOOL_RESULT, ("ask", "find"), 4, 5)),
    ],
)
def test_a_calls_situation_is_read_from_any_providers_messages(history, situation):
    assert turn_from([*history, SAYS]).situation == situation


def test_arguments_are_measured_alike_as_text_and_as_json():
    given = {"city": "Oslo", "days": [1, 2], "units": {"wind": None}}
    parsed, as_text = observed(
        [turn("Oslo?", "", tools=("weather",), arguments=(a,)) for a in (given, json.dumps(given))]
    )
    assert parsed.row == as_text.row
    assert unpack(parsed.row)[0, features.FIELD_AMOUNTS].all()
    assert [each.choice.label for each in parsed.names] == ["weather", "1", "2"]


def test_chinese_punctuation_counts_as_punctuation():
    assert traits("今天天气很好，我们去公园散步。你想一起来吗？") == {
        "use characters outside ASCII",
        "are not English prose",
        "end with a question",
    }


@pytest.mark.parametrize("piece", ["word ", "\n", " ", '"', "1", "你", "\n\n- a", "```", "\n \t"])
def test_the_end_of_a_huge_response_counts(piece):
    assert "apologise" in traits(piece * (255_000 // len(piece)) + " Sorry.")


def test_the_embedding_is_that_of_the_response():
    spoken, silent = observed([turn("Hello", "Rain is due."), turn("Hello", "", tools=("search",))])
    assert np.array_equal(spoken.embedding, encoder().encode(["Rain is due."])[0])
    assert not silent.embedding.any()
    assert unpack(silent.row)[0, features.TOOLS].sum() == 1


def test_a_mark_is_measured_as_a_text_that_was_not_reported():
    def row(*texts, **rest):
        return observed([turn(*texts, **rest)])[0].row

    assert row("[media: audio]", "Done.") == row(None, "Done.")
    assert row("Draw it.", "[media: image]") is None
    assert row("Draw it.", "[media: image]", tools=("draw",)) == row("Draw it.", "", tools=("draw",))
    assert row("Draw it.", "[media: image] is my answer") is not None


@pytest.mark.parametrize(("half", "signals"), [("request", [("traffic_shift", "opened")]), ("response", [])])
def test_turns_of_media_are_no_drift(half, signals):
    rows = [row | {half: "[media: audio]"} if n >= 300 and n % 2 else row for n, row in enumerate(shop(450, 1))]
    assert story(rows) == signals
