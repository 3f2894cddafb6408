"""Measures which way a text goes where writers have a choice: how it sets a list, a quotation or a new sentence.

Whether an answer has a list depends mostly on the request. How that list is set depends on the model. So each measure
counts only in the texts that give it an occasion, and is `NOT_MEASURED` in the others.
"""

import re
from math import log1p, sqrt
from statistics import fmean

import numpy as np

NOT_MEASURED = 0
STEPS = 254
"""A measure from 0 to 1 is stored as 1 + this many times its value."""

# Each name completes a sentence: "40% of ...", and "answers have more ...".
SHARES = (
    "list items are numbered",
    "list items start in bold",
    "list items have a label",
    "list items end with a full stop",
    "labels of list items are in title case",
    "bullets are asterisks",
    "bullets are indented",
    "numbered items follow a blank line",
    "bullets follow a blank line",
    "answers with a list go on after it",
    "answers with a list lead into it",
    "colons at the end of a line have a blank line after them",
    "colons beside bold text are inside it",
    "colons are followed by a capital",
    "headings are bold lines",
    "answers of several lines start with one that ends in a colon",
    "answers of several lines have two blank lines in a row",
    "answers of several lines have a horizontal rule",
    "answers have two spaces in a row",
    "answers have bold text within a sentence",
    "answers have code within a sentence",
    "answers start with 'I'",
    "code blocks name their language",
    "sentences start in lower case",
    "sentences start with one word and a comma",
    "negations are contracted",
    "forms of 'to be' and 'will' are contracted",
    "series have a comma before the last item",
    "examples are led by 'such as'",
    "quotation marks are curly",
    "closing quotation marks follow the punctuation",
    "colons and brackets are full-width",
    "characters of Japanese text are hiragana",
    "characters of text in other scripts are ASCII",
)
AMOUNTS = (
    "spaces at the end of a line",
    "text in a list item",
    "items in a numbered list",
    "text in a paragraph",
    "text in the opening paragraph",
    "text in the closing paragraph",
    "text in a typical sentence",
    "uneven sentences",
    "long words",
    "different words",
    "repeated phrases",
    "text that does not repeat itself",
    "clauses that start with a participle",
)
NAMES = (*SHARES, *AMOUNTS)

_HEAD, _TAIL = 3_000, 1_000  # Characters that are read of a long text.
_LOG_OF_LONGEST = 9.0

_ITEM = re.compile(r"\n(\n?)([ \t]*)(\d+[.)]|[-*+•]) +([^\n]*)")
_LABEL = re.compile(r"([^:：]{1,60})[:：]")
_SENTENCE_START = re.compile(r"[.!?](?<=[^\W\d]{2}.) +(\w)\w*(,?)")
_SENTENCE_END = re.compile(r"[.!?。\n]")
_AFTER_COLON = re.compile(r":\** ([^\W\d])")
_SERIES = re.compile(r", \w+(,?) (?:and|or) ")
_PARTICIPLE = re.compile(r", \w+ing ")
_TWO_SPACES = re.compile(r"  (?<=\S  ) *\S")
_BOLD_WITHIN = re.compile(r" \*\*(?<=\w \*\*)\w")
_FENCE = re.compile(r"```(\w?)")
_HIRAGANA = re.compile("[\u3040-\u309f]")

Measure = float | None


def measure(text: str, words: list[bytes]) -> bytes:
    """A byte for each of `NAMES`. `words` are the text's, in lower case."""
    text = text.strip()
    if not text:
        return bytes(len(NAMES))
    if len(text) > _HEAD + _TAIL:
        text = text[:_HEAD] + text[-_TAIL:]
    lines = [line for line in text.split("\n") if line.strip()]
    found = _lists(text, lines) | _lines(text, lines) | _sentences(text) | _marks(text) | _words(text, words)
    return bytes(map(stored, map(found.get, NAMES)))


def stored(value: Measure) -> int:
    """The byte for a measure from 0 to 1."""
    return NOT_MEASURED if value is None else 1 + round(STEPS * value) if value < 1 else 1 + STEPS


def size(amount: float) -> float:
    """A length or a count, as a measure from 0 to 1."""
    return log1p(amount) / _LOG_OF_LONGEST


def share(some: float, of: float) -> Measure:
    return some / of if of else None


def _either(one: int, other: int) -> Measure:
    return share(one, one + other)


def _lists(text: str, lines: list[str]) -> dict[str, Measure]:
    if not (items := _ITEM.findall("\n" + text)):
        return {}
    numbered = [item for item in items if item[2][0].isdigit()]
    bullets = [item for item in items if not item[2][0].isdigit()]
    bodies = [body.rstrip() for *_, body in items]
    labels = [found[1].replace("*", "").split() for body in bodies if (found := _LABEL.match(body))]
    titles = [all(word[0].isupper() for word in label if len(word) > 3) for label in labels if len(label) > 1]
    return {
        "list items are numbered": len(numbered) / len(items),
        "list items start in bold": fmean(body.startswith("**") for body in bodies),
        "list items have a label": len(labels) / len(items),
        "list items end with a full stop": fmean(body.endswith((".", "。")) for body in bodies),
        "labels of list items are in title case": share(sum(titles), len(titles)),
        "bullets are asterisks": share(sum(item[2] == "*" for item in bullets), len(bullets)),
        "bullets are indented": share(sum(bool(item[1]) for item in bullets), len(bullets)),
        "numbered items follow a blank line": share(sum(bool(item[0]) for item in numbered[1:]), len(numbered[1:])),
        "bullets follow a blank line": share(sum(bool(item[0]) for item in bullets[1:]), len(bullets[1:])),
        "answers with a list go on after it": not _ITEM.match("\n" + lines[-1]),
        "answers with a list lead into it": not _ITEM.match("\n" + lines[0]),
        "text in a list item": size(fmean(map(len, bodies))),
        "items in a numbered list": size(len(numbered)) if numbered else None,
    }


def _lines(text: str, lines: list[str]) -> dict[str, Measure]:
    if len(lines) < 2:
        return {}
    count, prose = text.count, [len(line) for line in lines if not _ITEM.match("\n" + line)]
    bold, hashes = (count("\n" + mark) + text.startswith(mark) for mark in ("**", "#"))
    found: dict[str, Measure] = {
        "colons at the end of a line have a blank line after them": share(count(":\n\n"), count(":\n")),
        "headings are bold lines": _either(bold, hashes),
        "answers of several lines have two blank lines in a row": "\n\n\n" in text,
        "answers of several lines have a horizontal rule": "\n---" in text,
        "spaces at the end of a line": sqrt(count(" \n") / count("\n")),
        "text in a paragraph": size(fmean(prose)) if prose else None,
    }
    if len(lines) > 2:
        found["answers of several lines start with one that ends in a colon"] = lines[0].rstrip().endswith((":", "："))
        found["text in the opening paragraph"] = size(len(lines[0]))
        found["text in the closing paragraph"] = size(len(lines[-1]))
    return found


def _sentences(text: str) -> dict[str, Measure]:
    starts = _SENTENCE_START.findall(text)
    found: dict[str, Measure] = {
        "answers start with 'I'": text.startswith(("I ", "I'", "I’")),
        "sentences start in lower case": share(sum(letter.islower() for letter, _ in starts), len(starts)),
        "sentences start with one word and a comma": share(sum(bool(comma) for _, comma in starts), len(starts)),
    }
    if len(lengths := sorted(n for n in map(len, _SENTENCE_END.split(text)) if n > 8)) > 3:
        found["text in a typical sentence"] = size(lengths[len(lengths) // 2])
        found["uneven sentences"] = 1 - sum(lengths) ** 2 / len(lengths) / sum(n * n for n in lengths)
        found["clauses that start with a participle"] = sqrt(len(_PARTICIPLE.findall(text)) / len(lengths))
    return found


def _marks(text: str) -> dict[str, Measure]:
    def count(*marks: str) -> int:
        return sum(map(text.count, marks))

    after_colons, series, fences = _AFTER_COLON.findall(text), _SERIES.findall(text), _FENCE.findall(text)[::2]
    found: dict[str, Measure] = {
        "colons beside bold text are inside it": _either(count(":**"), count("**:")),
        "colons are followed by a capital": share(sum(map(str.isupper, after_colons)), len(after_colons)),
        "answers have two spaces in a row": bool(_TWO_SPACES.search(text)),
        "answers have bold text within a sentence": bool(_BOLD_WITHIN.search(text)),
        "answers have code within a sentence": count("`") > 3 * count("```"),
        "code blocks name their language": share(sum(map(bool, fences)), len(fences)),
        "negations are contracted": _either(count("n't", "n’t"), count(" not ", "cannot")),
        "forms of 'to be' and 'will' are contracted": _either(
            count("t's ", "t’s ", "I'm", "I’m", "'ll", "’ll"), count("t is ", "I am", "I will")
        ),
        "series have a comma before the last item": share(sum(map(bool, series)), len(series)),
        "examples are led by 'such as'": _either(count("such as"), count(" like ")),
        "quotation marks are curly": _either(count("’", "“", "«"), count("'", '"')),
        "closing quotation marks follow the punctuation": _either(count('."', ',"'), count('".', '",')),
    }
    plain = len(text.encode("ascii", "ignore")) / len(text)
    if plain < 0.8:
        found["colons and brackets are full-width"] = _either(count("：", "（"), count(":", "("))
        found["characters of Japanese text are hiragana"] = len(_HIRAGANA.findall(text)) / len(text) or None
        found["characters of text in other scripts are ASCII"] = plain
    return found


def _words(text: str, words: list[bytes]) -> dict[str, Measure]:
    if len(words) < 30:
        return {}
    raw, early, words = text.encode(errors="replace"), words[:200], words[:800]
    # Every run of four bytes. How well the text compresses would say the same, but varies with the build of zlib.
    runs = np.sort(np.ndarray(max(len(raw) - 3, 0), "<u4", raw, strides=(1,)))
    return {
        "long words": len([word for word in early if len(word) > 8]) / len(early),
        "different words": len(set(early)) / len(early) if len(early) >= 100 else None,
        "repeated phrases": 1 - len(set(zip(words, words[1:], words[2:], strict=False))) / (len(words) - 2),
        "text that does not repeat itself": share(int(np.count_nonzero(runs[1:] != runs[:-1])), len(runs)),
    }
