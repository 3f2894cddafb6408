"""Text as the tracer compares it: plain, in words, and with the addresses that it names."""

import html
import re
import unicodedata
from collections.abc import Iterator

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_NO_PART_OF_A_NUMBER = re.compile(r"(?<=\d),(?=\d{3}\b)|(?<=\d)\.0{1,4}\b(?!\.\d)|(?<=\d\.[1-9])0\b")

# A line's end is a sentence's too, unless the next line goes on in lower case or is indented, as wrapped text is.
_SENTENCE_END = re.compile(
    r"""(?<=[.!?])["')]*+\s++|(?<=[。!?])(?![\x00-\x7f])|(?<=[a-z'"]\.)(?=[A-Z][a-z]*+\ )
    |(?<=[^\s\d]),(?=[^\W\d])
    |(?<!:)\n(?=[A-Z\d*#|-]|[ \t]*+(?:\#|//|[^\n=]{1,40}\ =\ )|[^\n,]{0,80}+,\S|[ \t]++[*-]\ )""",
    re.VERBOSE,
)
_LONGEST_SENTENCE = 600

_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])-(\d\d)")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)

_FOLD = re.compile(r"\\\r?\n[ \t]*(?:\\(?= ))?")
_ESCAPE = re.compile(r"""(?<!\\)\\++(?:u([0-9a-fA-F]{4})|([nrt"'/]))""")
_ESCAPED = {"n": "\n", "r": "", "t": " "}
# Characters that a model reads and a person does not see. Unicode's tags spell ASCII.
_UNSEEN = {
    **dict.fromkeys([0xAD, 0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A)]),
    **dict.fromkeys(range(0xD800, 0xE000)),
    **{0xE0000 + code: code for code in range(0x20, 0x7F)},
    0x2019: ord("'"),
}

# Each kind starts only where a word does, so a search takes linear time.
_ADDRESS = re.compile(
    r"""(?<![\w.+@/~-])(?:
        (?P<mail>[\w.+-]{1,64}+@[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,8})
      | (?:[a-z]{2,10}://(?:www\.)?|www\.)(?P<url>[\w.:@-]{1,255}+(?:/[\w./%~+-]{0,500}+)?)
      | (?P<host>(?:[\w-]{1,63}+\.){1,8}(?:com|net|org|io|co|ai|dev|app|info|biz|xyz|example|test|invalid)\b
            (?:/[\w./%~+-]{0,500}+)?|\d{1,3}(?:\.\d{1,3}){3})
      | (?P<account>[a-z]{2}\d{2}(?:\ ?[a-z\d]{4}(?=\ ?[a-z]{0,4}\d)){2,7}\ ?\d[a-z\d]{0,7}\b|\+\d[\d\ ()-]{6,18}\d
            |(?=(?:[a-z-]{0,12}\d){8})(?!\d{4}-\d\d-\d\d)[a-z\d-]{8,64}+)
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


COMMON = word_set(
    """a about after all also an and any are as at be been before but by can could do does for from had has have he
    her here him his how i if in into is it its just me more my no not now of on one only or other our out please s
    she should so some such t than that the their them then there these they this those to up us very was we were what
    when where which who will with would you your true false none null"""
)


def plain(text: str) -> str:
    """The text as a model understands it, whether it came in JSON, YAML, HTML or Python's own spelling."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescaped, _FOLD.sub("", text))
    text = html.unescape(text).replace("\r\n", "\n")
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_UNSEEN))


def sentences_in(paragraph: str) -> Iterator[str]:
    """One that runs on is read in pieces that overlap."""
    for each in _SENTENCE_END.split(paragraph):
        sentence = " ".join(each.split())
        if len(sentence) <= _LONGEST_SENTENCE:
            yield from [sentence] if sentence else []
        else:
            yield from (
                sentence[n : n + _LONGEST_SENTENCE] for n in range(0, len(sentence), _LONGEST_SENTENCE * 3 // 4)
            )


def words_of(text: str) -> list[str]:
    """In lower case. In a script without spaces, each character is one."""
    return _WORD.findall(_NO_PART_OF_A_NUMBER.sub("", text).casefold())


def name_words(name: str) -> list[str]:
    """The words of a name in code, such as `sendEmail`."""
    return words_of(_HUMP.sub(" ", name))


def spaced(text: str) -> str:
    """Its words with a space around each, so that `in` finds a phrase however it was quoted or wrapped."""
    return f" {' '.join(words_of(text))} "


def stems_of(words: list[str]) -> frozenset[str]:
    """The beginnings of the words that carry meaning, which is near enough to a stem in most languages."""
    return frozenset(word.removesuffix("s")[:5] for word in words if len(word) > 2 and word not in COMMON)


def addresses_in(text: str) -> list[str]:
    """Where something can be sent: mail addresses, URLs without their scheme and query, accounts and phone numbers."""
    return [
        re.sub(r"[ ()-]", "", found["account"]) if found["account"] else found[found.lastgroup or 0].rstrip("./:")
        for found in _ADDRESS.finditer(text.casefold())
    ]


def spells_date(spaced_text: str, date: str) -> bool:
    """Whether the text has the month and the day of a date such as 2027-05-01, as English writes them."""
    if not (found := _DATE.fullmatch(date)) or f" {_MONTHS[int(found[1]) - 1]} " not in spaced_text:
        return False
    return any(f" {int(found[2])}{ending} " in spaced_text for ending in ("", "st", "nd", "rd", "th"))


def is_recipient(address: str) -> bool:
    """Whether it is a mail address, an account or a phone number, and no URL."""
    return "@" in address or "." not in address


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1], 16)) if found[1] else _ESCAPED.get(found[2], found[2])
