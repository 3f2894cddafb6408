import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.divergence import features
from keelwatch.divergence.features import observe, style, unpack
from tests.divergence.traffic import encoder, observed, shop, story, turn, turns

NAMES = (*style.AMOUNTS, *style.HABITS, *style.MANNERS)
TEXTS = st.none() | st.text(st.characters() | st.sampled_from("\n\n  .:-*1`\ud800。"), max_size=200)
TURNS = st.builds(turn, TEXTS, TEXTS, conversation_id=TEXTS, tools=st.lists(st.text(), max_size=3).map(tuple))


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
