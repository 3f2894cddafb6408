"""Checks whether the candidate writes differently: its layout, its words, and how it opens and closes.

Apart from the measures of style, the traits come from the answers at hand, so they need no list for a language.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from keelwatch.compare.aspect import ComparedAspect
from keelwatch.compare.flips import FlipTest, SignFlips, p_values
from keelwatch.compare.pairing import AnswerPair
from keelwatch.compare.traits import TraitTable, agreement, standardised, strongest_trait
from keelwatch.divergence.features import style, styles

_MOST_PAIRS = 2_000
_HEAD, _TAIL = 6_000, 2_000
_EDGE, _PHRASE = 12, 4
_CLEAR = 3.0
"""In standard errors. Many traits are tried, so one that leans less is likely to do so by chance."""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\W\d{_UNSPACED}]+|\d+|\n+| {{2,}}|[^\w\s]+")
_OPENS, _CLOSES = "open with ", "start their last line with "


def check_manner(pairs: Sequence[AnswerPair], flips: SignFlips) -> ComparedAspect | None:
    """None if no pair has a text on both sides."""
    spoken = [n for n, pair in enumerate(pairs) if all(pair.texts)]
    if not spoken:
        return None
    chosen = spoken[:: -(-len(spoken) // _MOST_PAIRS)]
    texts = [tuple(map(_ends_of, pairs[n].texts)) for n in chosen]
    tokens = [tuple(map(_TOKEN.findall, both)) for both in texts]

    def table(traits: Callable[[list[str]], set[str]]) -> TraitTable:
        return TraitTable.of((traits(old), traits(new)) for old, new in tokens)

    words, edges, layout, phrases = table(set), table(_edges), table(_layout), table(_phrases)
    spelling = TraitTable.of((_trigrams(old), _trigrams(new)) for old, new in texts)
    old, new = _styles([pairs[n] for n in chosen])
    styles = TraitTable(style.NAMES, np.sign(new - old).astype(np.int8))

    tables = [standardised(flips, each, chosen) for each in (styles, words, edges, layout, spelling)]
    tests = [
        FlipTest(p_values(agreement(flips, tables)), 8),
        FlipTest(p_values(strongest_trait(flips, tables[:3])), 1),
        # Few phrases come twice by chance, so a stock sentence shows even if few answers have it.
        FlipTest(p_values(agreement(flips, [standardised(flips, phrases, chosen)])), 1.5),
    ]
    details = [
        *itertools.islice(_style_changes(styles, old, new), 4),
        *itertools.islice(_edge_changes(edges, tokens), 1),
        *itertools.islice(_phrase_changes(phrases), 1),
        *_word_changes(words),
    ]
    typicality = sum(each.typicality() for each in (styles, words, edges, phrases))
    differing = sum(pairs[n].approved.text != pairs[n].candidate.text for n in spoken)
    return ComparedAspect(
        "manner",
        "Manner",
        f"the text differs in {differing:,} of {len(spoken):,} pairs",
        tests,
        details or ["the wording differs in many small ways"],
        [(chosen[n], "") for n in np.argsort(-np.round(typicality, 4), kind="stable") if texts[n][0] != texts[n][1]],
    )


def _ends_of(text: str) -> str:
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]}\n{text[-_TAIL:]}"


def _styles(pairs: Sequence[AnswerPair]) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    answers = [text for pair in pairs for text in pair.texts]
    requests = [pair.approved.request for pair in pairs for _ in pair.texts]
    table = styles(answers, requests).reshape(len(pairs), 2, -1)[:, :, : len(style.NAMES)].astype(np.int16)
    return table[:, 0], table[:, 1]


def _trigrams(text: str) -> set[str]:
    return {text[n : n + 3] for n in range(len(text) - 2)}


def _layout(tokens: list[str]) -> set[str]:
    """Short runs of the text's skeleton: its marks and breaks, with one letter for each run of words."""
    skeleton = ["start"]
    for token in tokens:
        shape = "A" if token[0].isupper() else "a" if token[0].isalpha() else "0" if token[0].isdigit() else token
        if shape != "a" or skeleton[-1] not in ("a", "A"):
            skeleton.append(shape)
    skeleton.append("end")
    return {" ".join(skeleton[n : n + size]) for size in (2, 3, 4) for n in range(len(skeleton) - size + 1)}


def _phrases(tokens: list[str]) -> set[str]:
    words = [token for token in tokens if token[0].isalpha()]
    return {" ".join(words[n : n + _PHRASE]) for n in range(len(words) - _PHRASE + 1)}


def _edges(tokens: list[str]) -> set[str]:
    breaks = [n for n, token in enumerate(tokens) if token[0] == "\n"]
    first_line, last_line = (tokens[: breaks[0]], tokens[breaks[-1] + 1 :]) if breaks else (tokens, tokens)
    return {
        *(_OPENS + " ".join(tokens[:size]) for size in (1, 2, 3)),
        *(_CLOSES + " ".join(last_line[:size]) for size in (1, 2)),
        *(f"early {token}" for token in tokens[:_EDGE]),
        *(f"late {token}" for token in tokens[-_EDGE:]),
        f"first line ends {first_line[-1:]}",
        f"ends {tokens[-1:]}",
    }


def _clearest(table: TraitTable, least: float = _CLEAR) -> Iterator[tuple[int, str, bool]]:
    """The column and name of each trait that leans clearly, and whether it is to the candidate."""
    leaning = table.leaning()
    for n in np.argsort(-np.abs(leaning), kind="stable"):
        if abs(leaning[n]) >= least:
            yield n, table.names[n], leaning[n] > 0


def _style_changes(styles: TraitTable, old: NDArray[np.int16], new: NDArray[np.int16]) -> Iterator[str]:
    for n, name, more in _clearest(styles):
        if n >= len(style.AMOUNTS):
            yield f"{new[:, n].mean():.0%} of answers {name}, was {old[:, n].mean():.0%}"
        # The sizes follow from the length, which has a check of its own.
        elif n >= style.SIZES:
            yield f"answers have {'more' if more else 'less' if name.startswith('of ') else 'fewer'} {name}"


def _edge_changes(edges: TraitTable, tokens: Sequence[tuple[list[str], ...]]) -> Iterator[str]:
    for _, name, _ in _clearest(edges):
        if where := next((start for start in (_OPENS, _CLOSES) if name.startswith(start)), None):
            was, now = (np.mean([name in _edges(both[side]) for both in tokens]) for side in (0, 1))
            yield f'{now:.0%} of answers {where}"{_quoted(name.removeprefix(where))}", was {was:.0%}'


def _phrase_changes(phrases: TraitTable) -> Iterator[str]:
    for n, name, more in _clearest(phrases, _CLEAR - 0.5):
        yield f'{abs(phrases.rows[:, n].sum()):,} {"more" if more else "fewer"} answers say "{_quoted(name)}"'


def _quoted(tokens: str) -> str:
    """Without the spaces that only joining them put in."""
    return re.sub(rf" (?=[^\w\s]|[{_UNSPACED}])|(?<=['’]) ", "", tokens)[:100]


def _word_changes(words: TraitTable) -> Iterator[str]:
    for label, wanted in (("more", True), ("fewer", False)):
        if found := [name[:40] for _, name, more in _clearest(words) if more == wanted and name.isalpha()]:
            yield f"words in {label} answers: {', '.join(found[:8])}"
