"""Splits texts into words, and counts those of a whole batch at once."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import count

import numpy as np

from keelwatch.divergence.features.owners import Flags, Integers, Numbers, Owners

_BLANKS = bytes(c if c > 127 or chr(c).isalnum() else 32 for c in range(256)).lower()
_PLAIN_MARKS = dict(zip("’“”—。，、！？：", ["'", '"', '"', " ", ". ", ", ", ", ", "! ", "? ", ": "], strict=True))
_UNSPACED = re.compile("([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff])")
_SHORT = 8
_MASKS = np.array([256**length - 1 for length in range(_SHORT + 1)], "<u8")
_ABSENT = 0
"""The number of any word that no text of the batch has."""


def with_plain_marks(text: str) -> str:
    if not text.isascii():
        for mark, plain in _PLAIN_MARKS.items():
            text = text.replace(mark, plain)
    return text


def spaced(text: str) -> bytes:
    """Its words with nothing but spaces between them. In scripts that have no spaces, each character is a word."""
    if not text.isascii():
        text = " ".join(_UNSPACED.split(with_plain_marks(text)))
    return text.encode(errors="replace").translate(_BLANKS)


def split(raw: bytes) -> list[bytes]:
    """The runs of letters and digits, with ASCII in lower case."""
    return raw.translate(_BLANKS).split()


class _Numbering:
    """Gives each different word of a batch a number. `numbers` are those of all its words in turn.

    Most words fit in an integer, and NumPy tells those apart several times as fast as a dict does.
    """

    def __init__(self, joined: bytes, starts: Integers, ends: Integers) -> None:
        lengths = ends - starts
        (short,), (long,) = (lengths <= _SHORT).nonzero(), (lengths > _SHORT).nonzero()
        at_each_byte = np.ndarray(len(joined) - _SHORT + 1, "<u8", joined, strides=(1,))
        # The empty word sorts first, and so is numbered `_ABSENT`.
        integers = np.append(at_each_byte[starts[short]] & _MASKS[lengths[short]], np.uint64(0))
        self._short, short_numbers = np.unique(integers, return_inverse=True)
        self._long = defaultdict[bytes, int](count(len(self._short)).__next__)
        long_words = [joined[start:end] for start, end in zip(starts[long].tolist(), ends[long].tolist(), strict=True)]
        self.numbers = np.empty(len(starts), np.intp)
        self.numbers[short] = short_numbers[:-1]
        self.numbers[long] = np.fromiter(map(self._long.__getitem__, long_words), np.intp)
        self.size = len(self._short) + len(self._long)

    def of(self, words: Collection[bytes]) -> Integers:
        integers = np.array([*words], f"S{_SHORT}").view("<u8")
        places = self._short.searchsorted(integers)
        numbers = np.where(self._short.take(places, mode="clip") == integers, places, _ABSENT)
        for n, word in enumerate(words):
            if len(word) > _SHORT:
                numbers[n] = self._long.get(word, _ABSENT)
        return numbers


class Words:
    """The words of a batch of texts, in order, each as a number. A method has an answer for each text."""

    def __init__(self, numbering: _Numbering, numbers: Integers, lengths: Integers, owners: Owners) -> None:
        self._numbering, self._numbers = numbering, numbers
        self.lengths, self.owners = lengths, owners

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Words":
        """Those of texts that are `spaced`."""
        joined = b" ".join([b"", *texts, b" " * _SHORT])
        in_word = np.frombuffer(joined, np.uint8) != ord(" ")
        edges = (in_word[1:] != in_word[:-1]).nonzero()[0] + 1
        starts, ends = edges[::2], edges[1::2]
        counts = np.diff(starts.searchsorted(np.cumsum([0, *(len(text) + 1 for text in texts)]), "right"))
        numbering = _Numbering(joined, starts, ends)
        return cls(numbering, numbering.numbers, ends - starts, Owners.of(counts))

    def first(self, most: int) -> "Words":
        """Each text's first words."""
        (chosen,) = (self.owners.ranks < most).nonzero()
        return Words(self._numbering, self._numbers[chosen], self.lengths[chosen], self.owners[chosen])

    def of_first_texts(self, texts: int) -> "Words":
        end = self.owners.places.searchsorted(texts)
        return Words(self._numbering, self._numbers[:end], self.lengths[:end], Owners(self.owners.places[:end], texts))

    @property
    def counts(self) -> Integers:
        return self.owners.counts

    @cached_property
    def vocabulary(self) -> Flags:
        """A row for each text, and a column for each of the batch's words."""
        width = self._numbering.size
        vocabulary = np.zeros(self.owners.texts * width, bool)
        vocabulary[self.owners.places * width + self._numbers] = True
        return vocabulary.reshape(-1, width)

    def uses(self, words: Collection[bytes]) -> Flags:
        """A column for each of these words."""
        return self.vocabulary[:, self._numbering.of(words)]

    def count(self, words: Collection[bytes]) -> Numbers:
        """How many of a text's words are among these."""
        is_among = np.zeros(self._numbering.size)
        is_among[self._numbering.of(words)] = 1
        return self.owners.total(is_among[self._numbers])

    def count_in(self, vocabulary: Flags) -> Numbers:
        """How many of a text's words are in its row of another vocabulary."""
        return self.owners.total(vocabulary[self.owners.places, self._numbers])

    def different_triples(self) -> Integers:
        """How many different runs of three words a text has."""
        numbers, width = self._numbers, self._numbering.size
        # A text's place and three words fit in 64 bits while a batch has 100 texts and 400,000 different words.
        triples = (numbers[:-2] * width + numbers[1:-1]) * width + numbers[2:]
        places = self.owners.places
        found = np.sort((places[2:] * width**3 + triples)[places[2:] == places[:-2]])
        different = np.append(found[:1], found[1:][found[1:] != found[:-1]])
        return np.diff(different.searchsorted(np.arange(self.owners.texts + 1) * width**3))


def sizes(vocabulary: Flags) -> Numbers:
    """How many words each row has."""
    return np.asarray(np.bitwise_count(np.packbits(vocabulary, axis=1)).sum(axis=1, dtype=np.intp))
