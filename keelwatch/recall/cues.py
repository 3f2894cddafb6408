"""What a question is searched by, and how much each part of it is worth."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keelwatch.recall.synonyms import Thesaurus
from keelwatch.recall.terms import Term, TermKind, entities_in, plain, stems_of, values_in, words_in

MOST_WORDS = 64
"""Of one text. Of all the cues, only the rarest are searched by."""

_SEARCHED_CUES, _WORDS_BY_MEANING = 16, 12
_ROWS_A_CALL, _FEW_ROWS = 0.6, 50_000
_MEANING_AT_BEST = 0.9
_STOP_WORDS = frozenset(
    "a about an and any are as at be been by can could did do does for from had has have how i if in into is it its "  # noqa: SIM905
    "me my of on or our s should so some that the their them there these they this those to us was we were what "
    "when where which who why will with would you your".split()
)


class Cue(NamedTuple):
    """One thing that is asked for. A call matches it by the best of its terms."""

    shown: str
    term: Term
    near: Mapping[Term, float] = {}
    importance: float = 1.0


def of_query(query: str, thesaurus: Thesaurus) -> list[Cue]:
    words = words_in(query)
    telling = [word for word in words if word not in _STOP_WORDS] or words
    return [*_words(telling, "word", thesaurus), *_entities(query)]


def of_similar(arguments: Any, thesaurus: Thesaurus) -> list[Cue]:
    words = [word for word in words_in(plain(arguments, keys=False)) if word not in _STOP_WORDS]
    known = _STOP_WORDS.union(words)
    keys = [word for word in words_in(plain(arguments)) if word not in known]
    return [*_values(arguments), *_words(words, "argument", thesaurus), *_words(keys, "argument", None)]


def of_coming(tool: str, arguments: Any, conversation_id: str | None) -> list[Cue]:
    """Whatever touched the same things comes first, and then the tool's and the conversation's other calls."""
    text = plain(arguments, keys=False)
    words = _words([word for word in words_in(text) if word not in _STOP_WORDS], "word", None)
    cues = [*_entities(text), *_values(arguments), *(cue._replace(importance=0.5) for cue in words)]
    own = [Cue(conversation_id, Term("conversation", conversation_id), importance=0.5)] if conversation_id else []
    return [*cues, Cue(tool, Term("tool", tool)), *own]


def weigh(
    cues: Sequence[Cue], frequencies: Mapping[int, int], calls: int
) -> tuple[dict[int, tuple[int, float]], float]:
    """The terms to search by, each with its cue's place and its worth, and what a call with every cue would score."""

    def rarity(term: Term) -> float:
        return math.log(1 + (max(calls, frequencies[term.number]) + 1) / (frequencies[term.number] + 0.5))

    offers, full = [], 0.0
    for place, cue in enumerate(cues):
        closeness = {term: near * _MEANING_AT_BEST for term, near in cue.near.items()} | {cue.term: 1.0}
        if known := [term for term in closeness if term.number in frequencies]:
            # A far word must not beat the closest one by being rarer.
            ceiling = rarity(max(known, key=closeness.__getitem__))
            offers += [(cue.importance * closeness[t] * min(rarity(t), ceiling), place, t.number) for t in known]
            full += cue.importance * ceiling
    terms: dict[int, tuple[int, float]] = {}
    places: set[int] = set()
    rows = max(_ROWS_A_CALL * calls, _FEW_ROWS)
    # What stands in most calls costs most to read, and says least.
    for worth, place, number in sorted(offers, reverse=True):
        fits = (frequencies[number] <= rows or not terms) and (place in places or len(places) < _SEARCHED_CUES)
        if fits and number not in terms:
            terms[number] = place, worth
            places.add(place)
            rows -= frequencies[number]
    return terms, full


def _words(words: Sequence[str], kind: TermKind, thesaurus: Thesaurus | None) -> Iterator[Cue]:
    by_stem = dict(zip(stems_of(words[:MOST_WORDS]), words, strict=False))
    meaningful = [word for word in by_stem.values() if word.isalpha() and len(word) > 2][:_WORDS_BY_MEANING]
    near = dict(zip(meaningful, thesaurus.near(meaningful), strict=True)) if thesaurus and meaningful else {}
    for stem, word in by_stem.items():
        # Farthest first, so that of two words with one stem the closer counts.
        others = {other: close for other, close in reversed(near.get(word, {}).items()) if other not in _STOP_WORDS}
        terms = (Term(kind, other) for other in stems_of(others))
        yield Cue(word, Term(kind, stem), dict(zip(terms, others.values(), strict=True)))


def _entities(text: str) -> list[Cue]:
    return [Cue(name, Term("entity", name)) for name in entities_in(text)[:MOST_WORDS]]


def _values(arguments: Any) -> list[Cue]:
    return [Cue(value, Term("value", value)) for value in values_in(arguments)]
