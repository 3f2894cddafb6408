import random

import pytest

from keelwatch.queries.line_diffs import diff_lines, sentences


def shown(before, after, context=1, chars=10_000):
    lines, cut = diff_lines(before, after, context=context, chars=chars)
    return [line.unified() for line in lines], cut


def test_a_prompt_on_one_line_is_split_into_sentences():
    text = "Be brief. Pay up to $2.50. Why?\n\n 1. Greet them.\r\n  请简短。不要退款。"
    assert sentences(text) == ["Be brief.", "Pay up to $2.50.", "Why?", "1. Greet them.", "请简短。", "不要退款。"]


def test_unchanged_lines_are_counted_and_not_shown():
    lines = ["@@ 2 unchanged lines @@", "  c", "- d", "+ X", "  e", "@@ 1 unchanged line @@"]
    assert shown(list("abcdef"), list("abcXef")) == (lines, False)
    assert shown(list("abc"), list("abc")) == ([], False)


@pytest.mark.parametrize("size", [0, 1, 8, 60, 900])
def test_both_texts_can_be_read_back_from_their_diff(size):
    rng = random.Random(size)
    for words in (2, 20, 5000) * 5:
        before, after = ([str(rng.randrange(words)) for _ in range(rng.randint(size // 2, size))] for _ in "ab")
        lines, cut = diff_lines(before, after, context=size, chars=10**9)
        assert not cut
        if before != after:
            assert [line.text for line in lines if line.change != "added"] == before
            assert [line.text for line in lines if line.change != "dropped"] == after


def test_edits_far_apart_in_a_long_text_are_all_that_shows():
    before = [line for n in range(20_000) for line in (f"Rule {n}.", "{…}")]
    after = ["New.", *before[:20_000], *before[20_001:-2], "Last.", "{…}"]
    changes = [line for line in shown(before, after, context=0)[0] if line[0] != "@"]
    assert changes == ["+ New.", "- Rule 10000.", "- Rule 19999.", "+ Last."]


def test_a_diff_that_is_too_long_says_how_much_is_missing():
    lines, cut = shown(["a", "b"] * 64_000, ["a", "c"] * 64_000)
    assert cut
    assert len(lines) < 1000
    assert lines[-1].endswith("more changed lines, not shown @@")


def test_a_long_line_is_shown_where_it_differs():
    (dropped, added), cut = shown(["x" * 200_000 + "never" + "y" * 9000], ["x" * 200_000 + "always" + "y" * 9000])
    assert cut
    assert "xnevery" in dropped
    assert "xalwaysy" in added
    assert added.startswith("+ [199,800 characters cut] x")
    assert len(added) < 2100
