"""Finds a stray word: one in a script that nothing in the conversation calls for, such as Thai amid English.

Badly quantised or badly sampled models write them. A foreign word that is meant looks different: the user wrote in
its script, or its language is named, or it is set off from the sentence, or there is much of it.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable

# Latin never strays, since names, units and code are written in it in every language. These ranges also hold accents,
# punctuation, the symbols of mathematics and emoji.
_NEUTRAL = r"\x00-\u036f\u1d00-\u1eff\u2000-\u2bff\ufe00-\ufe0f\uff00-\uff65\U0001d000-\U0001ffff"
_NOT_NEUTRAL = re.compile(f"[^{_NEUTRAL}]")
_SAME_SCRIPT = {"HIRAGANA": "KANA", "KATAKANA": "KANA", "HALFWIDTH": "KANA", "IDEOGRAPHIC": "CJK"}

_READ = 20_000
"""Characters of each text."""
_MOST_LETTERS, _MOST_PLACES = 32, 3
# Formulas use Greek letters in twos and threes, and one Chinese character is a word.
_FEWEST_LETTERS, _FEWEST_IN_OTHERS = {"GREEK": 4, "CJK": 1}, 2

_OPENING_MARK = re.compile(r"""(?:["'`*_(\[{<$\\/|=“„‘«「『（]|[|=→] )\Z""")
_GLOSS = re.compile(r"""[!?！？。]?(?: ?[(\[（|=→:：]| [-–—] \w|["`*_)\]}”»」』）])""")
_LINE_START, _LINE_END = re.compile(r"(?:\n[\W\d]*|: )\Z"), re.compile(r"[^\w\n]*(?:\n|\Z)")

_LANGUAGES = {
    "CJK": "chinese|mandarin|cantonese|japanese|kanji|hanja|pinyin",
    "KANA": "japanese|hiragana|katakana",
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
    if not (scripts := _scripts_in(answer)):
        return False
    doubted = {script for script in scripts - _scripts_in(request) if _looks_stray(script, answer)}
    doubted = {script for script in doubted if not _is_named(script, f"{request}\n{answer}")}
    for text in context if doubted else ():
        doubted -= _scripts_in(text[:_READ])
    return bool(doubted)


def _scripts_in(text: str) -> set[str]:
    if text.isascii() or not _NOT_NEUTRAL.search(text):
        return set()
    scripts = set(map(_script_of, set(text))) - {""}
    # Japanese is written in both.
    return scripts | {"CJK"} if "KANA" in scripts else scripts


@functools.lru_cache(20_000)
def _script_of(character: str) -> str:
    """The first word of its Unicode name. Empty unless it is a letter, or a mark on one."""
    if not (_NOT_NEUTRAL.match(character) and unicodedata.category(character) in ("Lo", "Ll", "Lu", "Mn", "Mc")):
        return ""
    name = unicodedata.name(character, "").partition(" ")[0]
    return "" if name in ("LATIN", "COMBINING", "VARIATION") else _SAME_SCRIPT.get(name, name)


def _looks_stray(script: str, answer: str) -> bool:
    letters = {character for character in set(answer) if _script_of(character) == script}
    count = sum(map(answer.count, letters)) if len(letters) <= _MOST_LETTERS else 0
    if not 0 < count <= _MOST_LETTERS:
        return False
    word = f"[{''.join(sorted(letters))}]+"
    places = [found.span() for found in re.finditer(f"{word}(?: {word})*", answer)]
    if len(places) > _MOST_PLACES or any(_is_set_off(answer, *place) for place in places):
        return False
    longest = max(len(each) for start, end in places for each in answer[start:end].split())
    is_amid_others = any(character.isalpha() and character not in letters for character in answer)
    return is_amid_others and longest >= _FEWEST_LETTERS.get(script, _FEWEST_IN_OTHERS)


def _is_set_off(answer: str, start: int, end: int) -> bool:
    """Whether it is quoted, glossed or alone on its line, as a word is that the answer speaks of."""
    before = f"\n{answer[:start]}"[-12:]
    is_alone = _LINE_START.search(before) and _LINE_END.match(answer, end)
    return bool(is_alone or _OPENING_MARK.search(before) or _GLOSS.match(answer, end))


def _is_named(script: str, text: str) -> bool:
    names = (script.lower(), *_LANGUAGES.get(script, "").split("|"))
    lower = text.lower()
    return any(name and name in lower for name in names)
