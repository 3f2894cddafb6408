"""The methods of a string, for a whole batch of texts at once, which NumPy scans much faster than `str` does each."""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import AnyStr, Generic

import numpy as np

from keelwatch.divergence.features.owners import Flags, Integers, Numbers, Owners

_COMMON = "zqxjkvbpygfwmucldrhsnioate "
"""The small letters and the space, from the rarest in English."""


class _Joined(Generic[AnyStr]):
    """Texts with a line break around each, both as one string and as the codes of its characters or bytes."""

    def __init__(self, texts: Sequence[AnyStr], line_break: AnyStr) -> None:
        self.text: AnyStr = line_break + line_break.join(texts) + line_break
        self.codes: Numbers = (
            np.frombuffer(self.text, np.uint8)
            if isinstance(self.text, bytes)
            else np.frombuffer(self.text.encode("utf-32-le", "surrogatepass"), "<u4")
        )
        # Nearly every mark has a character that is no small letter or space, so most searches read only these.
        (self._rare_places,) = ((self.codes - ord("a") >= 26) & (self.codes != ord(" "))).nonzero()
        self._rare_codes = self.codes[self._rare_places]
        self._found: dict[int, Integers] = {}

    def places(self, mark: AnyStr) -> Integers:
        """Wherever the mark starts."""
        codes, rarest = _codes(mark), _rarest(mark)
        places = self._places_of(codes[rarest]) - rarest
        for offset, code in enumerate(codes):
            if offset != rarest and len(places):
                places = places[self.codes.take(places + offset, mode="clip") == code]
        return places

    def places_in_range(self, lowest: int, highest: int) -> Integers:
        """Of characters that are no small letters or spaces."""
        in_range = (self._rare_codes >= lowest) & (self._rare_codes <= highest)
        return np.asarray(self._rare_places[in_range])

    def _places_of(self, code: int) -> Integers:
        if code not in self._found:
            is_common = chr(code) in _COMMON
            found = (self.codes == code).nonzero()[0] if is_common else self._rare_places[self._rare_codes == code]
            self._found[code] = found
        return self._found[code]


class Spans(Generic[AnyStr]):
    """The texts of a batch, or parts of them such as their lines, in order. A method has an answer for each.

    Where `str` takes one mark, these methods take several, of which any will do.
    """

    def __init__(self, joined: _Joined[AnyStr], starts: Integers, ends: Integers, owners: Owners) -> None:
        self._joined: _Joined[AnyStr] = joined
        self.starts, self.ends, self.owners = starts, ends, owners

    @staticmethod
    def of(texts: Sequence[AnyStr], line_break: AnyStr) -> "Spans[AnyStr]":
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        ends = (lengths + 1).cumsum()
        return Spans(_Joined(texts, line_break), ends - lengths, ends, Owners(np.arange(len(texts)), len(texts)))

    def __getitem__(self, chosen: Flags | Integers) -> "Spans[AnyStr]":
        return Spans(self._joined, self.starts[chosen], self.ends[chosen], self.owners[chosen])

    def __iter__(self) -> Iterator[AnyStr]:
        return map(self._joined.text.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))

    def between(self, starts: Integers, ends: Integers) -> "Spans[AnyStr]":
        """The same spans with other bounds."""
        return Spans(self._joined, starts, ends, self.owners)

    @property
    def lengths(self) -> Integers:
        return self.ends - self.starts

    @property
    def initials(self) -> Numbers:
        """The first character of each, for `numpy.strings`."""
        return self._joined.codes[self.starts].astype(np.uint32).view("U1")

    def has(self, *marks: AnyStr) -> Flags:
        found = np.zeros(len(self.starts), bool)
        for mark in marks:
            if len(places := self._joined.places(mark)):
                found |= places.searchsorted(self.ends - len(mark), "right") > places.searchsorted(self.starts)
        return found

    def count(self, *marks: AnyStr) -> Integers:
        found = np.zeros(len(self.starts), np.intp)
        for mark in marks:
            if not len(places := self._joined.places(mark)):
                continue
            if mark[:1] in mark[1:] and (places[1:] - places[:-1] < len(mark)).any():
                # It overlaps itself somewhere, and only `str` counts that as `str` does.
                found += [text.count(mark) for text in self]
            else:
                found += self._count_of(places, len(mark))
        return found

    def count_range(self, lowest: str, highest: str) -> Integers:
        """How many characters lie in a range, which must have no small letters of ASCII and no space."""
        return self._count_of(self._joined.places_in_range(ord(lowest), ord(highest)), 1)

    def startswith(self, *marks: AnyStr) -> Flags:
        return np.asarray(np.logical_or.reduce([self._holds(mark, self.starts) for mark in marks]))

    def endswith(self, *marks: AnyStr) -> Flags:
        return np.asarray(np.logical_or.reduce([self._holds(mark, self.ends - len(mark)) for mark in marks]))

    def before(self, *marks: AnyStr) -> "Spans[AnyStr]":
        """Each up to its first mark, or whole if it has none."""
        ends = self.ends
        for mark in marks:
            if len(places := self._joined.places(mark)):
                at = places.take(places.searchsorted(self.starts), mode="clip")
                ends = np.where((at >= self.starts) & (at + len(mark) <= self.ends), np.minimum(at, ends), ends)
        return self.between(self.starts, ends)

    def lstrip(self) -> "Spans[AnyStr]":
        starts, padded = self.starts.copy(), self._may_be_space(self.starts)
        starts[padded] = self.ends[padded] - [len(text.lstrip()) for text in self[padded]]
        return self.between(starts, self.ends)

    def rstrip(self) -> "Spans[AnyStr]":
        ends, padded = self.ends.copy(), self._may_be_space(self.ends - 1)
        ends[padded] = self.starts[padded] + [len(text.rstrip()) for text in self[padded]]
        return self.between(self.starts, ends)

    def split(self, *characters: AnyStr) -> "Spans[AnyStr]":
        cuts = np.concatenate([self._joined.places(character) for character in characters])
        spans = self.ends.searchsorted(cuts, "right")
        cuts = cuts[(spans < len(self.ends)) & (cuts >= self.starts.take(spans, mode="clip"))]
        starts, ends = np.sort(np.concatenate([self.starts, cuts + 1])), np.sort(np.concatenate([self.ends, cuts]))
        return Spans(self._joined, starts, ends, self.owners[self.ends.searchsorted(ends)])

    def lines(self, line_break: AnyStr) -> "Spans[AnyStr]":
        """Of stripped texts, the lines that are not blank. An empty text has one, which is empty."""
        lines = self.split(line_break)
        return lines[(lines.lstrip().lengths > 0) | (lines.owners.ranks == 0)]

    def match(self, pattern: re.Pattern[AnyStr]) -> "Spans[AnyStr]":
        """What the pattern matches at the start of each, which is nothing if it does not match."""
        starts = self.starts.tolist()
        matches = map(pattern.match, repeat(self._joined.text), starts, self.ends.tolist())
        ends = [match.end() if match else start for match, start in zip(matches, starts, strict=True)]
        return self.between(self.starts, np.array(ends, np.intp))

    def search(self, pattern: re.Pattern[AnyStr], needs: AnyStr) -> Flags:
        """Whether the pattern is in each. It is only tried on those that have the mark that it `needs`."""
        found = self.has(needs)
        found[found] = [pattern.search(text) is not None for text in self[found]]
        return found

    def findall(self, *patterns: re.Pattern[AnyStr]) -> "Spans[AnyStr]":
        """Of whole texts, the group of each match. No match may hold a line break, or overlap another pattern's."""
        found = [match.span(1) for pattern in patterns for match in pattern.finditer(self._joined.text)]
        bounds = np.sort(np.fromiter(chain.from_iterable(found), np.intp))
        starts, ends = bounds[::2], bounds[1::2]
        return Spans(self._joined, starts, ends, self.owners[self.ends.searchsorted(ends)])

    def _count_of(self, places: Integers, width: int) -> Integers:
        found = places.searchsorted(self.ends - width, "right") - places.searchsorted(self.starts)
        return np.asarray(np.maximum(found, 0))

    def _holds(self, mark: AnyStr, at: Integers) -> Flags:
        holds = self.lengths >= len(mark)
        for offset, code in enumerate(_codes(mark)):
            holds &= self._joined.codes.take(at + offset, mode="clip") == code
        return holds

    def _may_be_space(self, at: Integers) -> Integers:
        """Which spans have anything but visible ASCII at these places."""
        codes = self._joined.codes[at]
        return (((codes <= ord(" ")) | (codes > ord("~"))) & (self.ends > self.starts)).nonzero()[0]


@functools.cache
def _codes(mark: str | bytes) -> Sequence[int]:
    return mark if isinstance(mark, bytes) else [*map(ord, mark)]


@functools.cache
def _rarest(mark: str | bytes) -> int:
    """The place in a mark of its rarest character."""
    return int(np.argmin([_COMMON.find(chr(code)) for code in _codes(mark)]))
