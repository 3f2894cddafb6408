"""Whether the numbers at a claim's two ends were read whole.

The tokenizer knows English notation, and stops at anything else: the 1 of `1'500`, the 2 of `2<sup>3</sup>`. Other
notations cannot be listed, so the test is for what they have in common: more digits, with no word or plain punctuation
to end the number before them.
"""

import html
import re
import unicodedata

_REACH = 80
_MARKUP = re.compile(
    r"</?[a-zA-Z][^<>\n]{0,60}>|\\[a-z]{2,12}|\*\*+|__|~~|[`{}\u200b-\u200f\u202a-\u202e\u2060-\u2069]"
)
_DIGIT = r"[\d₀-₉⁰¹²³⁴-⁹¼-¾⅐-⅞]"
_JOINT = r"(?:[^\s。\[,，、;；]{0,3}|[,，、;；][(*_]?)"
_SYMBOL = r"(?:ー|(?<=\s):|[^\w\s,;:.!?()\[\]|\"“”«»<>=≈→⇒⟹$€£¥₹%\\。、，：；！？（）「」✓✔✅])"
_RUNS_ON = re.compile(rf"{_JOINT}{_DIGIT}|\s*{_SYMBOL}\s*[($€£]?\d|(?:[^\S\n]+[.,]?|[.,][^\S\n ])\d{{3}}(?!\d)")
_RAN_IN = re.compile(rf"{_DIGIT}{_JOINT}\Z|[\d)]\s*{_SYMBOL}\s*\Z")
_BEFORE_GROUP = re.compile(r"\d(?:\s*[.,])?\s+\Z")
_GROUP = re.compile(r"\d{3}(?!\d)")
_SIGNS = "△▲▽▼±∓−➖˗⁻₋⁒ーｰ─"


def may_be_cut(text: str, start: int, end: int) -> bool:
    """Whether the claim at this span may begin or end in the middle of a number or of a sum."""
    before = _plain(text[max(0, start - _REACH) : start].rpartition("\n")[2])
    after = _plain(text[end : end + _REACH].partition("\n")[0])
    if after and (_RUNS_ON.match(after) or unicodedata.category(after[0]) == "Mn"):
        return not text[end - 1].isalpha()
    if not before or text[start].isalpha():
        return False
    is_signed = before[-1] in _SIGNS or unicodedata.category(before[-1]) == "Pd"
    is_group = _GROUP.match(text, start) and _BEFORE_GROUP.search(before.lstrip()[2:] if ". " in before else before)
    return bool(is_signed or is_group or _RAN_IN.search(before))


def _plain(text: str) -> str:
    """As it would be displayed."""
    return _MARKUP.sub("", html.unescape(text))
