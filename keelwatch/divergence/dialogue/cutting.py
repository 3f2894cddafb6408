"""Shares a budget of characters among a conversation's lines, so that what a verdict rests on is kept."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from keelwatch.divergence.dialogue.lines import Line
from keelwatch.divergence.llm.answers import shorten
from keelwatch.divergence.llm.material import left_out

OVERHEAD = 60
"""What a line's heading and the marks of a cut take of the budget."""

Places = Mapping[int, Sequence[range]]
"""For some lines, the characters that matter in each."""

_LEAST, _GIST, _RECENT_LINES = 40, 400, 6
_MOST_VALUES, _MOST_PLACES = 64, 8
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"(:?)')
_IDENTIFIER = re.compile(r"[\w@./-]++")
_NOT_A_WORD = re.compile(r"[\d@_./]")


def cut_to(lines: Sequence[Line], judged: Collection[int], room: int, passages: Sequence[str] = ()) -> dict[int, str]:
    """The text to show of the lines around the judged ones, by their index. `passages` are kept before all else."""
    newest = [n for n in reversed(range(max(judged))) if n not in judged]
    if sum(len(lines[n].text) + OVERHEAD for n in newest) <= room:
        return {n: lines[n].text for n in newest}
    results = [n for n in newest if lines[n].speaker == "result"]
    users = [n for n in newest if lines[n].speaker == "user"]
    answers = [n for n in newest if lines[n].speaker == "agent"]
    planted = _places(lines, results, passages)
    sources = _places(lines, results, _values(lines[n] for n in sorted(judged, reverse=True)))
    # The task, what a "yes" agrees to, and the position that the agent first took.
    frame = [*users[-1:], *answers[:1], *answers[-1:]]
    shares = _Shares(lines, room)
    shares.give(planted, each=room // 3, in_all=room // 3)
    shares.give(frame, each=room // 10, in_all=room // 4)
    shares.give(sources, each=max(room // 4 // max(len(sources), 1), _GIST), in_all=room // 4)
    shares.give(users, each=_GIST, in_all=room // 3)
    shares.give(newest[:_RECENT_LINES], each=room // 12, in_all=room // 4)
    shares.give(users, each=room // 8, in_all=room // 4)
    shares.give(newest, each=_GIST, in_all=room // 4)
    shares.give([*planted, *sources, *frame], each=room // 4, in_all=room)
    shares.give(newest, each=room // 8, in_all=room)
    shares.give([*users, *newest], each=room, in_all=room)
    return {n: _cut(lines[n].text, size, planted.get(n) or sources.get(n, ())) for n, size in shares.sizes.items()}


class _Shares:
    """How many characters each line may keep, given out in rounds."""

    def __init__(self, lines: Sequence[Line], room: int) -> None:
        self._lines, self._left = lines, room
        self.sizes: dict[int, int] = {}

    def give(self, to: Iterable[int], *, each: int, in_all: int) -> None:
        """Raises each line's share to `each`, until `in_all` is spent."""
        floor = max(self._left - in_all, 0)
        for n in to:
            had, length = self.sizes.get(n, -OVERHEAD), len(self._lines[n].text)
            size = min(length, each, had + self._left - floor)
            if size > had and size >= min(length, _LEAST):
                self.sizes[n] = size
                self._left -= size - had


def _values(judged: Iterable[Line]) -> list[str]:
    """What may have been taken from a result: a call's arguments, and numbers, ids and addresses."""
    found: dict[str, None] = {}
    for line in judged:
        if len(found) >= _MOST_VALUES:
            break
        if line.is_agents:
            text = line.text.partition('"arguments": ')[2] if line.speaker == "call" else line.text
            quoted = [value for value, key in _QUOTED.findall(text) if not key] if line.speaker == "call" else []
            names = filter(_NOT_A_WORD.search, (word.strip("./-") for word in _IDENTIFIER.findall(text)))
            found |= dict.fromkeys(value for value in (*quoted, *names) if 3 <= len(value) <= 200)
    return list(found)[:_MOST_VALUES]


def _places(lines: Sequence[Line], among: Sequence[int], values: Sequence[str]) -> Places:
    """Where each value last stood, and where it first did. The rarest come first, as they say the most."""
    holders = {value: [n for n in among if value in lines[n].text] for value in values}
    places: dict[int, list[range]] = {}
    for value in sorted(holders, key=lambda value: (len(holders[value]), -len(value))):
        for n in dict.fromkeys(holders[value][:1] + holders[value][-1:]):
            start = lines[n].text.index(value)
            places.setdefault(n, []).append(range(start, start + len(value)))
    return places


def _cut(text: str, size: int, places: Sequence[range]) -> str:
    """The start of a text and the surroundings of these places, or else both its ends."""
    if len(text) <= size + len(left_out(len(text))):
        return text
    if not places:
        return shorten(text, size)
    places = places[: min(_MOST_PLACES, max(size // _GIST, 1))]
    opening = max(min(size // 5, size - sum(len(place) + OVERHEAD for place in places)), 0)
    width = max((size - opening) // len(places) - OVERHEAD // 2, _LEAST)
    starts = (min(max(place.start - max(width - len(place), 0) // 2, 0), len(text) - width) for place in places)
    pieces, end = [text[:opening]], opening
    for start in sorted(starts):
        if start > end:
            pieces.append(f"\n{left_out(start - end)}\n")
        pieces.append(text[max(start, end) : start + width])
        end = max(end, start + width)
    if end < len(text):
        pieces.append(f"\n{left_out(len(text) - end)}")
    return "".join(pieces)
