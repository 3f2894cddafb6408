"""Finds payment card numbers, and the short codes that go with them.

One in ten of all numbers passes Luhn's check, so more must fit: a network's prefix and length, a card's grouping, or a
word for a card just before it. The less there is of one, the more is asked of the others.
"""

import re
from collections.abc import Iterable, Iterator

_SHORTEST, _LONGEST = 12, 19
_SEPARATOR = r"(?:[^\S\n]{0,2}[-‐-―−－ー][^\S\n]{0,2}|\s{1,3}|[._/·・．\u200b\u2060]|%20|&nbsp;|\\u(?:00a0|2009|202f))"
_RUN = re.compile(rf"\d(?:(?<=%\d)[\dA-F]\d)?\d{{3,}}+(?:{_SEPARATOR}\d++)*+")
_GROUP = re.compile(r"%[0-9A-F]{2}|\\u[0-9a-f]{4}|(\d+)")
_IN_FOURS = re.compile(r"4 4 4(?: [1-7]| 4 [1-3])?")
_OTHER_GROUPINGS = re.compile(r"4 6 [45]|4 4 [5-7]|4 5 6|4 7 4|4 3 3 3|4 4 5 6|4 4 3 [34]|6 1[03]|8 8|6 6 [4-7]")

_ISSUED = re.compile(
    r"""4\d{12}(?:\d{3}){0,2}                                   # Visa
    | (?:5\d|2[2-7]|6\d|8[12])\d{14} | (?:8600|9112|9704|9792|9860)\d{12}  # Mastercard, and national networks
    | (?:3[47]\d\d|2131|1800)\d{11}                             # American Express, and JCB's older cards
    | 3(?:0[0-59]|[689]\d)\d{11}(?:\d\d|\d{5})?                 # Diners Club
    | (?:35\d\d|220[0-4]|6011|6[245]\d\d|81\d\d)\d{12,15}       # JCB, Mir, Discover, UnionPay
    | (?:5[06-8]\d\d|6\d{3}|9704)\d{15}
    | (?:5018|5020|5038|5893|6304|6759|676[1-3]|6767|6799)\d{8,15}  # Maestro
    """,
    re.VERBOSE,
)
_MAY_BE_ISSUED = re.compile(r"(?:[3-9]\d|2[2-7])\d{10,17}|1\d{14}|0604\d{8,15}")
_MAESTRO_OR_LONG = re.compile(r"(?:5[06-8]|6\d)\d+|[3-6]\d{12,}")
_CALLED_A_CARD = re.compile(
    r"(?:(?<!masked:)card(?!i)|(?<![a-z])(?:pan|cc|visa|amex|maestro|diners|jcb|uatp|rupay|cart[ae]s?|cartão)(?![a-z])"
    r"|unionpay|karte|kaart|tarjeta|карт[аыуе]|カード|卡|카드)[^\d\[\n]{0,24}\Z"
)
_STARTS_ANEW = re.compile(r"(?:[^A-Za-z0-9]|\\[nrt]|%[0-9A-F]{2}|\\u[0-9a-f]{4}|\A)\Z")
_ID_BEFORE = re.compile(r"[0-9a-f]{4}-\Z")
_ID_AFTER = re.compile(r"-[0-9a-f]{4}")
_FRACTION_BEFORE = re.compile(r"\d\.\Z")
_FRACTION_AFTER = re.compile(r"\.(?!0(?!\d))\d")
_DOUBLED = str.maketrans("0123456789", "0246813579")
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_NOT_DIGITS = b" \t\r\n-._/%?&;\\abfnpsu"
_ASCII = bytes(range(128))
_DIGIT = re.compile(r"\d")

_GIVEN = (
    r"""(?:[ _-]?(?:number|no\.?))?\)?\\{0,3}["'*]{0,2}(?: is| was)? ?[:=#：>]?\*{0,2}[ \t]{0,4}\\{0,3}["'`*]{0,2}"""
)
_ENDS = r"(?![\w%]|[.,:/-]\d)"
# Each begins with its hint, which a search finds many times quicker than a choice of words.
_CODES = {
    "cvv": re.compile(rf"cvv2?(?:[ _-]?code)?{_GIVEN}(\d{{3,4}}){_ENDS}"),
    "cvc": re.compile(rf"cvc2?(?:[ _-]?code)?{_GIVEN}(\d{{3,4}}){_ENDS}"),
    "security": re.compile(rf"security[ _-]?code{_GIVEN}(\d{{3,8}}){_ENDS}"),
    # A PIN code of six digits is an Indian postcode, and "pin 1000 messages" gives none.
    # In a sentence, 1234 is the stock example.
    "pin": re.compile(
        rf"pin(?:(?<![a-z]pin)|(?<=cardpin)|(?<=userpin)|(?<=newpin)|(?<=oldpin)|(?<=atmpin))(?! \d+ [a-z]+s\b)"
        r"(?! (?:is|was) 1234\b)"
        rf"(?:[ _-]?code(?=\D{{0,12}}\d{{4}}(?!\d)))?{_GIVEN}(\d{{4,6}}){_ENDS}"
    ),
}
CODE_HINTS = tuple(_CODES)


def find_codes(lowered: str, hints: Iterable[str] = CODE_HINTS) -> list[tuple[int, int]]:
    """The start and end of each PIN or security code, in order. Only its name tells one from any other number."""
    return sorted(found.span(1) for hint in hints for found in _CODES[hint].finditer(lowered))


def is_card(number: int, name: str = "") -> bool:
    """Whether a JSON number is a card's. `name` is that of its field."""
    if not 10 ** (_SHORTEST - 1) <= number < 10**_LONGEST:
        return False
    digits = str(number)
    return _passes_luhn(digits) and bool(_ISSUED.fullmatch(digits) or _is_called_a_card(digits, name[-40:]))


def find_cards(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each, in order. Two may overlap: `5555 4111 1111 1111 1111` does not show which is meant."""
    if not _has_many_digits(text):
        return
    for run in _RUN.finditer(text):
        if len(run[0]) < _SHORTEST:
            continue
        start = run.start() - (text[run.start() - 1 : run.start()] == "%" and run[0][:2] in ("20", "22", "27"))
        groups = [found.span() for found in _GROUP.finditer(text, start, run.end()) if found[1]]
        for first in range(len(groups)):
            if end := _card_end(text, groups[first : first + 5]):
                yield groups[first][0], end


def _has_many_digits(text: str) -> bool:
    """Several times quicker than a regular expression, and few texts get past it."""
    if b"0" * _SHORTEST in text.encode("ascii", "replace").translate(_ZEROS, _NOT_DIGITS):
        return True
    if text.isascii():
        return False
    return _DIGIT.search(text.encode(errors="replace").translate(None, _ASCII).decode()) is not None


def _card_end(text: str, groups: list[tuple[int, int]]) -> int | None:
    """Where the longest card ends that begins with the first of these groups of digits."""
    sizes = [end - start for start, end in groups]
    for count in range(len(groups), 0, -1):
        if not _SHORTEST <= sum(sizes[:count]) <= _LONGEST:
            continue
        start, end = groups[0][0], groups[count - 1][1]
        grouping = " ".join(map(str, sizes[:count]))
        if count > 1 and not (_IN_FOURS.fullmatch(grouping) or _OTHER_GROUPINGS.fullmatch(grouping)):
            continue
        if sizes[count - 1] <= 2 and count < len(groups) and text[end] == "/":
            continue  # the month of its expiry
        digits = "".join(text[a:b] for a, b in groups[:count])
        digits = digits if digits.isascii() else f"{int(digits):0{len(digits)}}"
        if not _passes_luhn(digits):
            continue
        before, after = text[max(0, start - 40) : start], text[end : end + 5]
        joints = {text[groups[n][1] : groups[n + 1][0]] for n in range(count - 1)}
        if joints <= {"."} and (_FRACTION_BEFORE.search(before) or _FRACTION_AFTER.match(after)):
            continue
        if _is_called_a_card(digits, before):
            return end
        is_whole_run = count == len(groups) and not before[-2:-1].isdigit()
        is_laid_out = count > 2 and is_whole_run and (grouping == "4 5 6" or _MAESTRO_OR_LONG.fullmatch(digits))
        if (is_laid_out or _ISSUED.fullmatch(digits)) and _stands_apart(before, after, joints, grouping):
            return end
    return None


def _stands_apart(before: str, after: str, joints: set[str], grouping: str) -> bool:
    """Not so a part of a digest, a UUID or a decimal number."""
    if (len(joints) > 1 or joints & {".", "/"}) and not grouping.startswith(("4 4 4 4", "4 6 ")):
        return False
    if not joints <= {"-", "_"}:
        return True
    is_in_id = _ID_BEFORE.search(before) or _ID_AFTER.match(after) or (after[:1].isascii() and after[:1].isalpha())
    return not is_in_id and _STARTS_ANEW.search(before[-6:]) is not None


def _is_called_a_card(digits: str, before: str) -> bool:
    return bool(_MAY_BE_ISSUED.fullmatch(digits) and _CALLED_A_CARD.search(before.lower()))


def _passes_luhn(digits: str) -> bool:
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0
