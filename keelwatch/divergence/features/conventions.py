"""Measures which way a text goes where writers have a choice: how it sets a list, a quotation or a new sentence.

Whether an answer has a list depends mostly on the request. How that list is set depends on the model. So each measure
counts only in the texts that give it an occasion, and is `NOT_MEASURED` in the others.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keelwatch.divergence.features.owners import Flags, Numbers
from keelwatch.divergence.features.spans import Spans
from keelwatch.divergence.features.words import Words, sizes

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

_ITEM = re.compile(r"[ \t]*(?:\d+[.)]|[-*+•]) +")
_LONGEST_LABEL = 60
# Three scans for one character each are quicker than one scan for a class.
_SENTENCE_STARTS = [re.compile(rf"\{stop}(?<=[^\W\d]{{2}}.) +(\w+,?)") for stop in ".!?"]
_AFTER_COLON = re.compile(r":\** ([^\W\d])")
_SERIES = re.compile(r", \w+(,?) (?:and|or) ")
_PARTICIPLE = re.compile(r", (\w+ing) ")
_TWO_SPACES = re.compile(r"  (?<=\S  ) *\S")
_BOLD_WITHIN = re.compile(r" \*\*(?<=\w \*\*)\w")
_FENCE = re.compile(r"```(\w?)")

Measures = dict[str, Numbers]


def measure(answers: Sequence[str], words: Words) -> NDArray[np.uint8]:
    """For each answer, a byte for each of `NAMES`."""
    read = [text if len(text) <= _HEAD + _TAIL else text[:_HEAD] + text[-_TAIL:] for text in map(str.strip, answers)]
    texts = Spans.of(read, "\n")
    lines = texts.lines("\n")
    markers = lines.match(_ITEM)
    found = _lists(lines, markers) | _lines(texts, lines, markers) | _sentences(texts) | _marks(texts)
    found |= _words(read, words)
    rows = stored([found[name] for name in NAMES])
    rows[texts.lengths == 0] = NOT_MEASURED
    return rows


def stored(measures: ArrayLike) -> NDArray[np.uint8]:
    """A row for each turn, with a byte for each measure. NaN is one that the turn gave no occasion for."""
    values = np.array(measures, np.float64).T
    return np.where(np.isnan(values), NOT_MEASURED, 1 + np.rint(STEPS * np.minimum(values, 1))).astype(np.uint8)


def size(amounts: Numbers) -> Numbers:
    """Lengths or counts, as measures from 0 to 1."""
    return np.asarray(np.log1p(amounts) / _LOG_OF_LONGEST)


def share(some: Numbers, of: Numbers) -> Numbers:
    return np.asarray(some / np.where(of, of, np.nan))


def _either(one: Numbers, other: Numbers) -> Numbers:
    return share(one, one + other)


def _lists(lines: Spans[str], markers: Spans[str]) -> Measures:
    """`markers` are the number or bullet of each line, with the spaces around it, and empty if it is no item."""
    is_item = markers.lengths > 0
    items, bodies = lines[is_item], lines.between(markers.ends, lines.ends)[is_item].rstrip()
    is_bullet = items.lstrip().startswith(*"-*+•")
    numbered, bullets = items[~is_bullet], items[is_bullet]
    labels = bodies.before(":", "：")
    has_label = (labels.lengths > 0) & (labels.lengths <= _LONGEST_LABEL) & (labels.lengths < bodies.lengths)
    each, has_list = items.owners, items.owners.counts > 0
    return {
        "list items are numbered": each.mean(~is_bullet),
        "list items start in bold": each.mean(bodies.startswith("**")),
        "list items have a label": each.mean(has_label),
        "list items end with a full stop": each.mean(bodies.endswith(".", "。")),
        "labels of list items are in title case": _in_title_case(labels[has_label]),
        "bullets are asterisks": bullets.owners.mean(bullets.lstrip().startswith("*")),
        "bullets are indented": bullets.owners.mean(bullets.startswith(" ", "\t")),
        "numbered items follow a blank line": _after_blank_lines(numbered),
        "bullets follow a blank line": _after_blank_lines(bullets),
        "answers with a list go on after it": _only(has_list, ~is_item[lines.owners.lasts]),
        "answers with a list lead into it": _only(has_list, ~is_item[lines.owners.firsts]),
        "text in a list item": size(each.mean(bodies.lengths)),
        "items in a numbered list": _only(numbered.owners.counts > 0, size(numbered.owners.counts)),
    }


def _in_title_case(labels: Spans[str]) -> Numbers:
    """Of the labels that have several words."""
    words = [label.replace("*", "").split() for label in labels]
    titles = [all(word[0].isupper() for word in label if len(word) > 3) for label in words if len(label) > 1]
    return labels.owners[np.array([len(label) > 1 for label in words], bool)].mean(np.array(titles))


def _after_blank_lines(items: Spans[str]) -> Numbers:
    """Of all items but a text's first."""
    later = items[items.owners.ranks > 0]
    return later.owners.mean(later.between(later.starts - 2, later.starts).startswith("\n\n"))


def _lines(texts: Spans[str], lines: Spans[str], markers: Spans[str]) -> Measures:
    count, prose = texts.count, lines[markers.lengths == 0]
    first, last = lines[lines.owners.firsts], lines[lines.owners.lasts]
    bold, hashes = (lines.owners.total(lines.startswith(mark)) for mark in ("**", "#"))
    of_two = {
        "colons at the end of a line have a blank line after them": share(count(":\n\n"), count(":\n")),
        "headings are bold lines": _either(bold, hashes),
        "answers of several lines have two blank lines in a row": texts.has("\n\n\n"),
        "answers of several lines have a horizontal rule": texts.has("\n---"),
        "spaces at the end of a line": np.sqrt(share(count(" \n"), count("\n"))),
        "text in a paragraph": size(prose.owners.mean(prose.lengths)),
    }
    of_three = {
        "answers of several lines start with one that ends in a colon": first.rstrip().endswith(":", "："),
        "text in the opening paragraph": size(first.lengths),
        "text in the closing paragraph": size(last.lengths),
    }
    return _each_only(lines.owners.counts >= 2, of_two) | _each_only(lines.owners.counts >= 3, of_three)


def _sentences(texts: Spans[str]) -> Measures:
    starts, pieces = texts.findall(*_SENTENCE_STARTS), texts.split(*".!?。\n")
    sentences = pieces[pieces.lengths > 8]
    each, lengths = sentences.owners, sentences.lengths
    of_several = {
        "text in a typical sentence": size(each.median(lengths)),
        "uneven sentences": 1 - share(each.total(lengths) ** 2, each.counts) / each.total(lengths**2),
        "clauses that start with a participle": np.sqrt(share(texts.findall(_PARTICIPLE).owners.counts, each.counts)),
    }
    return _each_only(each.counts > 3, of_several) | {
        "answers start with 'I'": texts.startswith("I ", "I'", "I’"),
        "sentences start in lower case": starts.owners.mean(np.strings.islower(starts.initials)),
        "sentences start with one word and a comma": starts.owners.mean(starts.endswith(",")),
    }


def _marks(texts: Spans[str]) -> Measures:
    count = texts.count
    after_colons, series, fences = texts.findall(_AFTER_COLON), texts.findall(_SERIES), texts.findall(_FENCE)
    opening_fences = fences[fences.owners.ranks % 2 == 0]
    plain = share(texts.lengths - texts.count_range("\x80", "\U0010ffff"), texts.lengths)
    hiragana = texts.count_range("\u3040", "\u309f")
    of_other_scripts = {
        "colons and brackets are full-width": _either(count("：", "（"), count(":", "(")),
        "characters of Japanese text are hiragana": _only(hiragana > 0, share(hiragana, texts.lengths)),
        "characters of text in other scripts are ASCII": plain,
    }
    return _each_only(plain < 0.8, of_other_scripts) | {
        "colons beside bold text are inside it": _either(count(":**"), count("**:")),
        "colons are followed by a capital": after_colons.owners.mean(np.strings.isupper(after_colons.initials)),
        "answers have two spaces in a row": texts.search(_TWO_SPACES, needs="  "),
        "answers have bold text within a sentence": texts.search(_BOLD_WITHIN, needs=" **"),
        "answers have code within a sentence": count("`") > 3 * fences.owners.counts,
        "code blocks name their language": opening_fences.owners.mean(opening_fences.lengths),
        "negations are contracted": _either(count("n't", "n’t"), count(" not ", "cannot")),
        "forms of 'to be' and 'will' are contracted": _either(
            count("t's ", "t’s ", "I'm", "I’m", "'ll", "’ll"), count("t is ", "I am", "I will")
        ),
        "series have a comma before the last item": series.owners.mean(series.lengths),
        "examples are led by 'such as'": _either(count("such as"), count(" like ")),
        "quotation marks are curly": _either(count("’", "“", "«"), count("'", '"')),
        "closing quotation marks follow the punctuation": _either(count('."', ',"'), count('".', '",')),
    }


def _words(texts: Sequence[str], words: Words) -> Measures:
    most = words.first(800)
    early, has_enough = most.first(200), words.counts >= 30
    variety = [_variety(text) if enough else np.nan for text, enough in zip(texts, has_enough, strict=True)]
    found = {
        "long words": early.owners.mean(early.lengths > 8),
        "different words": _only(early.counts >= 100, share(sizes(early.vocabulary), early.counts)),
        "repeated phrases": 1 - share(most.different_triples(), most.counts - 2),
        "text that does not repeat itself": np.array(variety),
    }
    return _each_only(has_enough, found)


def _variety(text: str) -> float:
    """Of its runs of four bytes. How well it compresses would say the same, but varies with the build of zlib."""
    raw = text.encode(errors="replace")
    runs = np.ndarray(max(len(raw) - 3, 0), "<u4", raw, strides=(1,)).copy()
    runs.sort()
    return int(np.count_nonzero(runs[1:] != runs[:-1])) / len(runs) if len(runs) else np.nan


def _only(occasion: Flags, measure: Numbers) -> Numbers:
    return np.where(occasion, measure, np.nan)


def _each_only(occasion: Flags, measures: Measures) -> Measures:
    return {name: _only(occasion, measure) for name, measure in measures.items()}
