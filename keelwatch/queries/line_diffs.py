"""The difference between two texts, line by line, in bounded time and size."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal

from keelwatch.records.base import Model

Change = Literal["kept", "added", "dropped", "skipped"]
_Marked = tuple[Change, str]

_SIGNS: dict[Change, str] = {"kept": " ", "added": "+", "dropped": "-", "skipped": "@"}
# The number of a list's item ends no sentence.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!^\d\.)(?<!^\d\d\.)\s+|(?<=[。！？])")
_LINE_CHARS, _LEAD_CHARS = 2_000, 200
# difflib finds the better match, and takes cubic time at worst.
_MOST_PAIRS = 40_000


class DiffLine(Model):
    """One line of a diff. One that is `skipped` stands for lines that are not shown, and says how many."""

    change: Change
    text: str

    def unified(self) -> str:
        return f"@@ {self.text} @@" if self.change == "skipped" else f"{_SIGNS[self.change]} {self.text}"


def sentences(text: str) -> list[str]:
    """So that a prompt which is all on one line reads well in a diff."""
    return [each for line in text.splitlines() for part in _SENTENCE_END.split(line.strip()) if (each := part.strip())]


def diff_lines(before: Sequence[str], after: Sequence[str], *, context: int, chars: int) -> tuple[list[DiffLine], bool]:
    """The changed lines with some context, in about `chars` characters, and whether any change was cut."""
    marked = list(_marked(before, after))
    changed = [n for n, (change, _) in enumerate(marked) if change != "kept"]
    near = sorted({m for n in changed for m in range(max(n - context, 0), min(n + context + 1, len(marked)))})
    lines: list[DiffLine] = []
    following, cut = 0, False
    for n in near:
        if chars <= 0 and (left := len(changed) - bisect_left(changed, n)):
            return [*lines, _skipped(left, "more changed", ", not shown")], True
        if n > following:
            lines.append(_skipped(n - following, "unchanged"))
        change, text = marked[n]
        if len(text) > _LINE_CHARS:
            text, cut = _shortened(marked, n), cut or change != "kept"
        lines.append(DiffLine(change=change, text=text))
        following, chars = n + 1, chars - len(text) - 20
    if lines and following < len(marked):
        lines.append(_skipped(len(marked) - following, "unchanged"))
    return lines, cut


def _skipped(count: int, what: str, note: str = "") -> DiffLine:
    return DiffLine(change="skipped", text=f"{count:,} {what} line{'s' * (count != 1)}{note}")


def _shortened(marked: Sequence[_Marked], n: int) -> str:
    """From a little before where it differs from the line that it replaces, or that replaces it."""
    change, text = marked[n]
    neighbour = n + 1 if change == "dropped" else n - 1
    paired = 0 <= neighbour < len(marked) and {change, marked[neighbour][0]} == {"dropped", "added"}
    start = max(_common_start(text, marked[neighbour][1]) - _LEAD_CHARS, 0) if paired else 0
    rest = len(text) - start - _LINE_CHARS
    opening = f"[{start:,} characters cut] " if start else ""
    return opening + text[start : start + _LINE_CHARS] + (f" [{rest:,} characters cut]" if rest > 0 else "")


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))


def _marked(before: Sequence[str], after: Sequence[str]) -> Iterator[_Marked]:
    head = _common_start(before, after)
    tail = _common_start(before[head:][::-1], after[head:][::-1])
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    yield from (("kept", line) for line in before[:head])
    yield from _matched(old, new) if len(old) * len(new) <= _MOST_PAIRS else _walked(old, new)
    yield from (("kept", line) for line in before[len(before) - tail :])


def _matched(old: Sequence[str], new: Sequence[str]) -> Iterator[_Marked]:
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        yield from (("kept" if tag == "equal" else "dropped", line) for line in old[old_start:old_end])
        if tag != "equal":
            yield from (("added", line) for line in new[new_start:new_end])


def _walked(old: Sequence[str], new: Sequence[str]) -> Iterator[_Marked]:
    """One pass. Where the two differ, it gives up the line that is further from turning up on the other side."""
    in_old, in_new = _places(old), _places(new)
    i = j = 0
    while i < len(old) and j < len(new):
        if old[i] == new[j]:
            yield "kept", old[i]
            i, j = i + 1, j + 1
        elif _distance(in_new[old[i]], j) >= _distance(in_old[new[j]], i):
            yield "dropped", old[i]
            i += 1
        else:
            yield "added", new[j]
            j += 1
    yield from (("dropped", line) for line in old[i:])
    yield from (("added", line) for line in new[j:])


def _places(lines: Sequence[str]) -> defaultdict[str, list[int]]:
    places = defaultdict(list)
    for n, line in enumerate(lines):
        places[line].append(n)
    return places


def _distance(places: Sequence[int], start: int) -> float:
    found = bisect_left(places, start)
    return places[found] - start if found < len(places) else float("inf")
