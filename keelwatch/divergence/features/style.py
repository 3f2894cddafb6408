"""Measures how a text is written rather than what it is about: its layout, manner and small words."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence.features.owners import Numbers
from keelwatch.divergence.features.spans import Spans
from keelwatch.divergence.features.words import Words, sizes, spaced, split, with_plain_marks

# The vocabulary is general English, chosen by word class. None of it is fitted to any model's output.
_SMALL_WORDS = """
    an or but on for with as by at from that this these those it its is are was were be been have has do
    can could may might will would should must not no if when while because so then than also however which
    who what how where there here you your i my me we our they their some any all each many more most other
    such very just like about into through over up out only often both well various several s t re ll
    within without between after before first
"""
_WORDING = _SMALL_WORDS.encode().split()
_ENGLISH = frozenset([*_WORDING, b"the", b"a", b"and", b"of", b"to", b"in"])
WORDING = len(_WORDING)


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_SELF = _words("i me my myself")
_READER = _words("you your yourself")
_POLITE = _words("please thanks thank hope glad happy welcome")
_EAGER = _words("sure certainly absolutely course great yes okay ok alright good excellent")
_POINTING = _words("here below following")
_SUMMING = _words("overall summary conclusion ultimately finally therefore thus short summarize")
_CLASSES = {
    "apologise": _words("sorry apologize apologise apologies unfortunately afraid"),
    "hedge": _words("perhaps maybe possibly likely probably generally typically usually seems depending"),
    "add a caution": _words("note remember caution careful consult mind aware"),
    "stress what matters": _words("important crucial essential vital key significant critical"),
    "use formal links": _words("additionally furthermore moreover consequently nevertheless thereby"),
    "use intensifiers": _words("really truly incredibly extremely highly definitely quite actually"),
    "give examples": _words("example examples instance including"),
    "mention being an AI": _words("ai assistant chatbot"),
}
_MARKS = {
    "commas": b",",
    "full stops": b".",
    "colons": b":",
    "semicolons": b";",
    "exclamation marks": b"!",
    "question marks": b"?",
    "brackets": b"(",
    "quotation marks": b'"',
    "apostrophes": b"'",
    "hyphens": b"-",
    "slashes": b"/",
}

# Every measure is a byte. Its name completes a sentence: "answers have more ...", "40% of answers ...".
AMOUNTS = (
    "text",
    "lines",
    "paragraphs",
    "sentences",
    "text in a sentence",
    "text in the first line",
    "text in the last line",
    "text in the first sentence",
    "text in the longest line",
    "letters in a word",
    "varied words",
    "small words",
    "of the request in their opening",
    "of the request's words",
    "numbered items",
    "bullet points",
    "single line breaks",
    "list items with a label",
    "capitals",
    "digits",
    *_MARKS,
)
HABITS = (
    "have a numbered list",
    "have bullet points",
    "use bold text",
    "have headings",
    "have a code block",
    "have indented lines",
    "have a space at the end of a line",
    "start or end with white space",
    "leave blank lines between list items",
    "start with a line that ends in a colon",
    "start with a list",
    "end with a list",
    "go on after a list",
    "end with a full stop",
    "end with no punctuation",
    "use a spaced hyphen",
    "use long dashes",
    "use curly quotes",
    "put a comma before 'and'",
    "use characters outside ASCII",
    "have a table or a formula",
    "are not English prose",
)
MANNERS = (
    "open eagerly",
    "open by pointing to what follows",
    "open in the first person",
    "open with an exclamation",
    "close in the first person",
    "close by addressing the reader",
    "close with an offer or a courtesy",
    "close with a summary",
    "end with an exclamation mark",
    "end with a question",
    "speak in the first person",
    "use emoji",
    *_CLASSES,
)
NAMES = (*AMOUNTS, *HABITS, *MANNERS)
EDGES = 32
WIDTH = len(NAMES) + WORDING + EDGES
SIZES = 9  # The first amounts are sizes.
LOG_STEPS = 20  # A size is stored as this many times its natural logarithm: steps of 5%.

_ENDS = bytes.maketrans(b"!?", b"..")
_STOPS = (b". ", b"! ", b"? ")
_ITEM = re.compile(rb"[ \t]*(?:\d+[.)]|[-*+]|\xe2\x80\xa2) (?:[^:]{0,60}:)?")
_BULLETS = (b"-", b"*", b"+", b"\xe2")
_LOOSE_ITEM = re.compile(rb"\n\n(?:[2-9]\.|[-*] [^\n]*\n\n[-*]) ")
_EMOJI = (b"\xf0\x9f", *(bytes([0xE2, block]) for block in range(0x98, 0x9F)))

Measures = dict[str, Numbers]


class TokenizedTexts:
    """A batch of texts as UTF-8 with plain punctuation, and their lines and words."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.originals = texts
        self.raw = Spans.of([with_plain_marks(text).encode(errors="replace") for text in texts], b"\n")
        self.body = self.raw.lstrip().rstrip()
        self.lines = self.body.lines(b"\n")
        self.first = self.lines[self.lines.owners.firsts].rstrip()
        self.last = self.lines[self.lines.owners.lasts].lstrip()
        self.spaced = [spaced(text) for text in texts]
        self.words = Words.of(self.spaced)


def measure(texts: TokenizedTexts, answers: int = 0) -> NDArray[np.uint8]:
    """For each text, `WIDTH` bytes: the amounts, habits and manners named above, then wording, then edges.

    If the batch starts with so many `answers`, their requests follow them in the same order.
    """
    last_lines = [*texts.last]
    closings = [split(line.translate(_ENDS).rpartition(b". ")[2][:300]) for line in last_lines]
    found = _layout(texts) | _lists(texts) | _marks(texts) | _vocabulary(texts, answers)
    found |= _opening(texts) | _closing(texts, last_lines, closings)
    named = np.minimum(np.rint(np.array([found[name] for name in NAMES], np.float64).T), 255).astype(np.uint8)
    wording = texts.words.uses(_WORDING).astype(np.uint8)
    for n in found["are not English prose"].nonzero()[0]:
        # In any language, the words that a text repeats most are mostly its small words.
        wording[n] = hashed((word for word, _ in Counter(texts.spaced[n].split()).most_common(24)), WORDING)
    edges = b"".join(map(_edges, texts.spaced, closings))
    return np.hstack([named, wording, np.frombuffer(edges, np.uint8).reshape(-1, EDGES)])


def hashed(keys: Iterable[bytes], width: int) -> bytearray:
    """A 1 in each key's bin."""
    bins = bytearray(width)
    for key in keys:
        bins[zlib.crc32(key) % width] = 1
    return bins


def _layout(texts: TokenizedTexts) -> Measures:
    raw, body, lines = texts.raw, texts.body, texts.lines.owners.counts
    paragraphs, sentences = body.count(b"\n\n") + 1, lines + body.count(*_STOPS)
    return {
        "text": _size(np.array([*map(len, texts.originals)])),
        "lines": _size(lines),
        "paragraphs": _size(paragraphs),
        "sentences": _size(sentences),
        "text in a sentence": _size(body.lengths / sentences),
        "text in the first line": _size(texts.first.lengths),
        "text in the last line": _size(texts.last.lengths),
        "text in the first sentence": _size(texts.first.before(*_STOPS).lengths),
        "text in the longest line": _size(np.maximum.reduceat(texts.lines.lengths, texts.lines.owners.firsts)),
        "single line breaks": 100 * np.maximum(0, lines - paragraphs) / lines,
        "use bold text": raw.has(b"**"),
        "have headings": raw.has(b"\n#") | body.startswith(b"#"),
        "have a code block": raw.has(b"```"),
        "have indented lines": raw.has(b"\n  "),
        "have a space at the end of a line": raw.has(b" \n"),
        "start or end with white space": np.array([text != text.strip() for text in texts.originals]),
        "have a table or a formula": raw.has(b"\n|", b"\\(", b"\\[", b"$$"),
    }


def _lists(texts: TokenizedTexts) -> Measures:
    found = texts.lines.match(_ITEM)
    items = found[found.lengths > 0]
    count, bullets = items.owners.counts, items.owners.total(items.lstrip().startswith(*_BULLETS))
    ends_in_item = texts.last.match(_ITEM).lengths > 0
    return {
        "numbered items": _size(count - bullets),
        "bullet points": _size(bullets),
        "list items with a label": 100 * items.owners.total(items.endswith(b":")) / (count + 1),
        "have a numbered list": count > bullets,
        "have bullet points": bullets > 0,
        "leave blank lines between list items": texts.raw.search(_LOOSE_ITEM, needs=b"\n\n"),
        "start with a list": texts.first.match(_ITEM).lengths > 0,
        "end with a list": ends_in_item,
        "go on after a list": (count > 0) & ~ends_in_item,
    }


def _marks(texts: TokenizedTexts) -> Measures:
    raw, originals = texts.raw, texts.originals
    counts = {name: raw.count(mark) for name, mark in _MARKS.items()}
    counts |= {"capitals": raw.count_range("A", "Z"), "digits": raw.count_range("0", "9")}
    rates = 255 * np.sqrt(np.array([*counts.values()]) / (raw.lengths + 100))
    return dict(zip(counts, rates, strict=True)) | {
        "use a spaced hyphen": raw.has(b" - "),
        "use long dashes": np.array(["—" in text or "–" in text for text in originals]),
        "use curly quotes": np.array(["’" in text or "“" in text for text in originals]),
        "put a comma before 'and'": raw.has(b", and "),
        "use characters outside ASCII": np.array([not text.isascii() for text in originals]),
        "use emoji": raw.has(*_EMOJI),
    }


def _vocabulary(texts: TokenizedTexts, answers: int) -> Measures:
    words = texts.words
    early = words.first(60)
    start = early.first(15)
    small = early.count(_ENGLISH) / (early.counts + 1)
    asked = np.zeros_like(words.vocabulary)
    asked[:answers] = words.vocabulary[answers : 2 * answers]
    return {
        "letters in a word": 20 * np.minimum(words.owners.total(words.lengths) / (words.counts + 1), 8),
        "varied words": 100 * sizes(early.vocabulary) / (early.counts + 1),
        "small words": 100 * small,
        "of the request in their opening": 100 * start.count_in(asked) / (start.counts + 1),
        "of the request's words": 100 * sizes(asked & words.vocabulary) / (sizes(asked) + 1),
        "are not English prose": (early.counts >= 8) & (small < 0.15),
        "open eagerly": start.first(2).count(_EAGER) > 0,
        "open by pointing to what follows": start.count(_POINTING) > 0,
        "open in the first person": start.count(_SELF) > 0,
        "speak in the first person": words.uses(_SELF).any(axis=1),
        **{name: words.uses(members).any(axis=1) for name, members in _CLASSES.items()},
    }


def _opening(texts: TokenizedTexts) -> Measures:
    first = texts.first
    return {
        "start with a line that ends in a colon": first.endswith(b":"),
        "open with an exclamation": first.before(b"!").lengths < np.minimum(first.lengths, 80),
    }


def _closing(texts: TokenizedTexts, last_lines: Sequence[bytes], closings: Sequence[list[bytes]]) -> Measures:
    """`closings` are the words of each text's last sentence."""
    return {
        "end with a full stop": texts.last.endswith(b"."),
        "end with an exclamation mark": texts.last.endswith(b"!"),
        "end with a question": texts.last.endswith(b"?"),
        "end with no punctuation": np.array([text.rstrip()[-1:].isalnum() for text in texts.originals]),
        "close in the first person": np.array([not _SELF.isdisjoint(words) for words in closings]),
        "close by addressing the reader": np.array([not _READER.isdisjoint(words) for words in closings]),
        "close with an offer or a courtesy": np.array(
            [not _POLITE.isdisjoint(words) or (b"if" in words and b"you" in words) for words in closings]
        ),
        "close with a summary": np.array([not _SUMMING.isdisjoint(split(line[:40])[:3]) for line in last_lines]),
    }


def _edges(text: bytes, closing: list[bytes]) -> bytearray:
    words = text.split(maxsplit=2)
    return hashed([b" ".join(words[:1]), b"2" + b" ".join(words[:2]), b"$" + b" ".join(closing[:1])], EDGES)


def _size(amounts: Numbers) -> Numbers:
    return np.asarray(LOG_STEPS * np.log1p(amounts))
