"""What is counted for a batch of texts is what Python counts for each."""

import random
import re

import pytest

from keelwatch.divergence.features.spans import Spans
from keelwatch.divergence.features.words import Words, sizes, spaced

MARKS = ["a", " a ", ". ", "\n", "\n\n", "**", "é", "\0", "ab"]


def batches(parts):
    rng = random.Random(0)
    for _ in range(60):
        yield ["".join(rng.choices(parts, k=rng.choice([0, 1, 3, 30]))) for _ in range(rng.randint(1, 5))]


@pytest.mark.parametrize("kind", [str, str.encode])
def test_spans_answer_as_strings_do(kind):
    line_break, stars = kind("\n"), re.compile(kind(r"(\*+)"))
    for batch in batches([*MARKS, *" \t\xa0😀7"]):
        texts = [*map(kind, batch)]
        whole = Spans.of(texts, line_break)
        lines = whole.split(line_break)
        assert [*lines] == [line for text in texts for line in text.split(line_break)]
        assert lines.owners.counts.tolist() == [text.count(line_break) + 1 for text in texts]
        assert [*whole.findall(stars)] == [found for text in texts for found in stars.findall(text)]
        for spans in (whole, lines, whole.lstrip().rstrip()):
            each = [*spans]
            assert [*spans.lstrip().rstrip()] == [text.strip() for text in each]
            assert [*spans.match(stars)] == [text[: len(text) - len(text.lstrip(kind("*")))] for text in each]
            assert spans.count_range("0", "9").tolist() == [text.count(kind("7")) for text in each]
            for mark in map(kind, MARKS):
                assert spans.count(mark).tolist() == [text.count(mark) for text in each]
                assert spans.has(mark).tolist() == [mark in text for text in each]
                assert spans.startswith(mark).tolist() == [text.startswith(mark) for text in each]
                assert spans.endswith(mark).tolist() == [text.endswith(mark) for text in each]
                assert [*spans.before(mark)] == [text.partition(mark)[0] for text in each]


def test_words_are_told_apart_whatever_their_length():
    known = [b"a", b"possibly", b"possiblya", b"absent", b"absentandlong"]
    for batch in batches(["a ", "A", "possibly", "possibly ", "слово ", "你", ". "]):
        texts = [*map(spaced, batch)]
        words, each = Words.of(texts), [text.split() for text in texts]
        assert words.lengths.tolist() == [len(word) for own in each for word in own]
        assert sizes(words.first(5).vocabulary).tolist() == [len(set(own[:5])) for own in each]
        assert words.uses(known).tolist() == [[word in own for word in known] for own in each]
        assert words.count(known).tolist() == [sum(word in known for word in own) for own in each]
        triples = [{tuple(own[n : n + 3]) for n in range(len(own) - 2)} for own in each]
        assert words.different_triples().tolist() == [*map(len, triples)]
