"""Measures how a text is written rather than what it is about: its layout, manner and small words."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from math import log1p, sqrt

# The vocabulary is general English, chosen by word class. None of it is fitted to any model's output.
_SMALL_WORDS = """
    an or but on for with as by at from that this these those it its is are was were be been have has do
    can could may might will would should must not no if when while because so then than also however which
    who what how where there here you your i my me we our they their some any all each many more most other
    such very just like about into through over up out only often both well various several s t re ll
    within without between after before first
"""
_WORD_INDEX = {word.encode(): n for n, word in enumerate(_SMALL_WORDS.split())}
_ENGLISH = frozenset([*_WORD_INDEX, b"the", b"a", b"and", b"of", b"to", b"in"])
WORDING = len(_WORD_INDEX)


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

_BLANKS = bytes(c if c > 127 or chr(c).isalnum() else 32 for c in range(256)).lower()
_CAPITALS, _DIGITS = bytes(range(65, 91)), bytes(range(48, 58))
_ENDS = bytes.maketrans(b"!?", b"..")
_ITEM = re.compile(rb"\n[ \t]*(?:(\d+[.)])|[-*+]|\xe2\x80\xa2) ([^\n:]{0,60}:)?")
_LOOSE_ITEM = re.compile(rb"\n\n(?:[2-9]\.|[-*] [^\n]*\n\n[-*]) ")
_EMOJI = re.compile(rb"\xf0\x9f|\xe2[\x98-\x9e]")
_PLAIN_MARKS = dict(zip("’“”—。，、！？：", ["'", '"', '"', " ", ". ", ", ", ", ", "! ", "? ", ": "], strict=True))
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


class TokenizedText:
    """A text as UTF-8 with plain punctuation, and its words."""

    def __init__(self, text: str) -> None:
        self.original = text
        spaced = text
        if not text.isascii():
            for mark, plain in _PLAIN_MARKS.items():
                text = text.replace(mark, plain)
            # In scripts that are written without spaces, each character stands for a word.
            spaced = _UNSPACED.sub(_spaced, text)
        self.raw = text.encode(errors="replace")
        self.words = _split(spaced.encode(errors="replace"))
        self.vocabulary = set(self.words)


def measure(text: TokenizedText, request: TokenizedText | None = None) -> bytes:
    """`WIDTH` bytes: the amounts, habits and manners named above, then wording, then edges."""
    raw, words, vocabulary, original = text.raw, text.words, text.vocabulary, text.original
    body = raw.strip()
    lines = [line for line in body.split(b"\n") if line.strip()] or [b""]
    first, last = lines[0].strip(), lines[-1].strip()
    paragraphs = body.count(b"\n\n") + 1
    sentences = len(lines) + body.translate(_ENDS).count(b". ")
    opening = first.translate(_ENDS).partition(b". ")[0]
    items = _ITEM.findall(b"\n" + body)
    numbered = sum(1 for number, _ in items if number)
    bullets = len(items) - numbered
    ends_in_item = _ITEM.match(b"\n" + last) is not None
    asked = request.vocabulary if request else set()
    start, early = words[:15], words[:60]
    small = sum(map(_ENGLISH.__contains__, early)) / (len(early) + 1)
    foreign = len(early) >= 8 and small < 0.15
    letters = len(raw) + 100

    sizes = (
        len(original),
        len(lines),
        paragraphs,
        sentences,
        len(body) / sentences,
        len(first),
        len(last),
        len(opening),
        max(map(len, lines)),
    )
    amounts = (
        *[LOG_STEPS * log1p(size) for size in sizes],
        20 * min(sum(map(len, words)) / (len(words) + 1), 8),
        100 * len(set(early)) / (len(early) + 1),
        100 * small,
        100 * sum(map(asked.__contains__, start)) / (len(start) + 1),
        100 * len(asked & vocabulary) / (len(asked) + 1),
        LOG_STEPS * log1p(numbered),
        LOG_STEPS * log1p(bullets),
        100 * max(0, len(lines) - paragraphs) / len(lines),
        100 * sum(1 for _, label in items if label) / (len(items) + 1),
        255 * sqrt((len(raw) - len(raw.translate(None, _CAPITALS))) / letters),
        255 * sqrt((len(raw) - len(raw.translate(None, _DIGITS))) / letters),
        *[255 * sqrt(raw.count(mark) / letters) for mark in _MARKS.values()],
    )
    habits = (
        numbered > 0,
        bullets > 0,
        b"**" in raw,
        b"\n#" in raw or body.startswith(b"#"),
        b"```" in raw,
        b"\n  " in raw,
        b" \n" in raw,
        original[:1].isspace() or original[-1:].isspace(),
        _LOOSE_ITEM.search(raw) is not None,
        first.endswith(b":"),
        _ITEM.match(b"\n" + first) is not None,
        ends_in_item,
        bool(items) and not ends_in_item,
        last.endswith(b"."),
        original.rstrip()[-1:].isalnum(),
        b" - " in raw,
        "—" in original or "–" in original,
        "’" in original or "“" in original,
        b", and " in raw,
        not original.isascii(),
        b"\n|" in raw or b"\\(" in raw or b"\\[" in raw or b"$$" in raw,
        foreign,
    )
    closing = _split(last.translate(_ENDS).rpartition(b". ")[2][:300])
    last_start = _split(last[:40])
    manners = (
        not _EAGER.isdisjoint(words[:2]),
        not _POINTING.isdisjoint(start),
        not _SELF.isdisjoint(start),
        b"!" in first[:80],
        not _SELF.isdisjoint(closing),
        not _READER.isdisjoint(closing),
        not _POLITE.isdisjoint(closing) or (b"if" in closing and b"you" in closing),
        not _SUMMING.isdisjoint(last_start[:3]),
        last.endswith(b"!"),
        last.endswith(b"?"),
        not _SELF.isdisjoint(vocabulary),
        not raw.isascii() and _EMOJI.search(raw) is not None,
        *[not members.isdisjoint(vocabulary) for members in _CLASSES.values()],
    )
    wording = bytearray(WORDING)
    for word in _WORD_INDEX.keys() & vocabulary:
        wording[_WORD_INDEX[word]] = 1
    if foreign:
        # In any language, the words that a text repeats most are mostly its small words.
        wording = hashed((word for word, _ in Counter(words).most_common(24)), WORDING)
    edges = hashed([b" ".join(words[:1]), b"2" + b" ".join(words[:2]), b"$" + b" ".join(closing[:1])], EDGES)
    return bytes([*[min(255, round(amount)) for amount in amounts], *habits, *manners]) + wording + edges


def hashed(keys: Iterable[bytes], width: int) -> bytearray:
    """A 1 in each key's bin."""
    bins = bytearray(width)
    for key in keys:
        bins[zlib.crc32(key) % width] = 1
    return bins


def _split(raw: bytes) -> list[bytes]:
    return raw.translate(_BLANKS).split()


def _spaced(character: re.Match[str]) -> str:
    return f" {character[0]} "
