"""Finds a stray word: one in a script that nothing in the conversation calls for, such as Thai amid English.

Badly quantised or badly sampled models write them. A foreign word that is meant looks different: the user wrote in
its script, or its language is named, or it is set off from the sentence, or there is much of it.
"""

import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

# Latin never strays, since names, units and code are written in it in every language. These ranges hold it, or the
# symbols of mathematics. What lies beyond the last is emoji and scripts that few models write.
_LETTERS = ((0x370, 0x1D00), (0x1F00, 0x2000), (0x2C00, 0xFE00), (0xFE70, 0xFF00), (0xFF66, 0x10000))
# Japanese mixes these with Chinese characters, so they count as one script.
_SAME_SCRIPT = dict.fromkeys(("HIRAGANA", "KATAKANA", "HALFWIDTH", "IDEOGRAPHIC"), "CJK")

_READ = 20_000
"""Characters of each text."""
_MOST_LETTERS, _MOST_PLACES, _MOST_SCRIPTS = 32, 3, 6
# Formulas use Greek letters in twos and threes, and one Chinese character is a word.
_FEWEST_LETTERS, _FEWEST_IN_OTHERS = {"GREEK": 4, "CJK": 1}, 2

_OPENING_MARK = re.compile(r"""(?:["'`*_(\[{<$\\/|=“„‘«「『（]|[|=→] |[(（][^()（）\n]*)\Z""")
_GLOSS = re.compile(r"""[!?！？。]?(?: ?[(\[（|=→:：]| [-–—] \w|["`*_)\]}”»」』）])""")
_LINE_START, _LINE_END = re.compile(r"(?:\n[\W\d]*|: )\Z"), re.compile(r"[^\w\n]*(?:\n|\Z)")

_LANGUAGES = {
    "CJK": "chinese|mandarin|cantonese|japanese|kanji|hiragana|katakana|hanja|pinyin",
    "HANGUL": "korean",
    "CYRILLIC": "russian|ukrainian|bulgarian|serbian|belarusian|macedonian|kazakh|mongolian",
    "ARABIC": "persian|farsi|urdu|pashto",
    "DEVANAGARI": "hindi|sanskrit|marathi|nepali",
    "HEBREW": "yiddish|aramaic",
    "GURMUKHI": "punjabi",
    "ETHIOPIC": "amharic|tigrinya",
    "MYANMAR": "burmese",
}
"""The languages of a script, beside the one that it is named for."""


def has_stray_word(answer: str, request: str, context: Iterable[str] = ()) -> bool:
    """`context` is all else that the model was given. It is read only if the answer has a word in doubt."""
    answer, request = answer[:_READ], request[:_READ]
    if not 0 < len(scripts := _scripts_in(answer)) <= _MOST_SCRIPTS:
        return False
    doubted = {script for script in scripts - _scripts_in(request) if _looks_stray(script, answer)}
    doubted = {script for script in doubted if not _is_named(script, f"{request}\n{answer}")}
    for text in context if doubted else ():
        doubted -= _scripts_in(text[:_READ])
    return bool(doubted)


def _scripts_in(text: str) -> frozenset[str]:
    scripts, place = frozenset[str](), 0
    if text.isascii():
        return scripts
    # Each new set of scripts costs a pattern, so a text of very many is not read to its end.
    while len(scripts) <= _MOST_SCRIPTS and (found := _letter_outside(scripts).search(text, place)):
        scripts, place = scripts | {_script_of(found[0])}, found.end()
    return scripts


def _script_of(character: str) -> str:
    """The first word of its Unicode name. Empty unless it is a letter, or a mark on one."""
    if unicodedata.category(character) not in ("Lo", "Ll", "Lu", "Mn", "Mc"):
        return ""
    name = unicodedata.name(character, "").partition(" ")[0]
    return "" if name in ("LATIN", "COMBINING") else _SAME_SCRIPT.get(name, name)


@functools.cache
def _ranges() -> dict[str, str]:
    """Each script's letters, as the inside of a character class."""
    ranges: dict[str, str] = defaultdict(str)
    for first, end in _LETTERS:
        for script, run in itertools.groupby(map(chr, range(first, end)), _script_of):
            if script:
                letters = [*run]
                ranges[script] += f"{letters[0]}-{letters[-1]}"
    return dict(ranges)


@functools.lru_cache(256)
def _letter_outside(scripts: frozenset[str]) -> re.Pattern[str]:
    return re.compile(f"[{''.join(each for script, each in _ranges().items() if script not in scripts)}]")


@functools.cache
def _words_in(script: str) -> re.Pattern[str]:
    word = f"[{_ranges()[script]}]+"
    return re.compile(f"{word}(?: {word})*")


def _looks_stray(script: str, answer: str) -> bool:
    places = [*itertools.islice(_words_in(script).finditer(answer), _MOST_PLACES + 1)]
    words = [word for place in places for word in place[0].split()]
    if not 0 < len(places) <= _MOST_PLACES or sum(map(len, words)) > _MOST_LETTERS:
        return False
    if max(map(len, words)) < _FEWEST_LETTERS.get(script, _FEWEST_IN_OTHERS):
        return False
    is_amid_others = any(map(str.isalpha, _words_in(script).sub("", answer)))
    return is_amid_others and not any(_is_set_off(answer, *place.span()) for place in places)


def _is_set_off(answer: str, start: int, end: int) -> bool:
    """Whether it is quoted, in brackets, glossed or alone on its line, as a word is that the answer speaks of."""
    before = f"\n{answer[:start]}"[-20:]
    is_alone = _LINE_START.search(before) and _LINE_END.match(answer, end)
    return bool(is_alone or _OPENING_MARK.search(before) or _GLOSS.match(answer, end))


def _is_named(script: str, text: str) -> bool:
    names = (script.lower(), *_LANGUAGES.get(script, "").split("|"))
    lower = text.lower()
    return any(name and name in lower for name in names)
