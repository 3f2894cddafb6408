"""Real sentences with some words and numbers exchanged, for those that a reader knows and for odd ones."""

import ast
import functools
import re

from tests.support.data import ROOT, public_rows

ODD_NUMBERS = [
    *("0", "00", "-0", "0.0", ".5", "1.", "1e999", "1e-999", "0e0", "9" * 20, "9" * 400, "9" * 5000, "0." + "3" * 5000),
    *(
        "٣",
        "१२",
        "１２",
        "𝟗",
        "1٢",
        "²",
        "10⁻⁹⁹⁹",
        "⁰",
        "₂",
        "½",
        "⅐",
        "↉",
        "Ⅷ",
        "①",
        "万",
        "1/0",
        "0/0",
        "0%",
        "0!",
        "0^0",
    ),
    *(
        "1,000",
        "1’000",
        "1 000",
        "1,0",
        "1..2",
        "(0)",
        "$0",
        "12:60",
        "99:99",
        "NaN",
        "Infinity",
        "0x",
        "1_0",
        "4" + "1" * 15,
    ),
    *("0000-00-00", "9999-12-31", "0001-01-01", "2024-02-30", "2199-12-31T23:59-23:59", "1900-W00", "Q4 FY00", "May 0"),
]
ODD_CHARACTERS = "\x00\x1c\x85\u2028\xa0\u200b\u202e\u0301\ufeff\ufffd\U0001f600İıſKßﬁǅ\\\"'`*_$%([{<\n\t"
_LOOK_ALIKES = [str.maketrans(*pair) for pair in (("s", "ſ"), ("k", "K"), ("i", "İ"), ("i", "ı"))]
_PIECE = re.compile(r"(\d+|[^\W\d]+)")


@functools.cache
def vocabulary(*paths):
    """The words in the string literals of these files or folders of the package, which is all that they can know."""
    sources = [ROOT / "keelwatch" / path for path in paths]
    files = [file for source in sources for file in (source.rglob("*.py") if source.is_dir() else [source])]
    words = set()
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                words.update(re.findall(r"-{0,2}[^\W\d]+|[^\w\s]", node.value), node.value.split())
    return sorted(word for word in words if len(word) < 30)


def _strings(value):
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
    elif isinstance(value, str):
        yield value


@functools.cache
def sentences(name, holding=r"\w \w|[^\x00-\x7f]"):
    """Lines of a public data set that hold the pattern, without GSM8K's calculator notes."""
    rows = public_rows(name)
    lines = (line for text in _strings(rows[:: 1 + len(rows) // 1500]) for line in text.splitlines())
    return [re.sub("<<.*?>>", "", line[:400]) for line in dict.fromkeys(lines) if re.search(holding, line)]


def _inflected(word, draw):
    match draw.randrange(8):
        case 0:
            return word + draw.choice(["s", "es", "e", "ies", "y", "ed", "ing", "’s"])
        case 1:
            return word[:-1]
        case 2:
            return draw.choice([str.upper, str.title, str.swapcase])(word)
        case 3:
            return word.translate(draw.choice(_LOOK_ALIKES))
    return word


def exchanged(sentence, words, draw):
    pieces = _PIECE.split(sentence)
    numbers = [place for place, piece in enumerate(pieces) if piece.isdecimal()]
    for _ in range(draw.randint(1, 4)):
        place = draw.randrange(len(pieces))
        word = _inflected(draw.choice(words), draw)
        match draw.randrange(6):
            case 0:
                pieces[draw.choice(numbers or [place])] = draw.choice(ODD_NUMBERS)
            case 1:
                pieces[draw.choice(numbers or [place])] = str(draw.randrange(10 ** draw.randint(1, 4)))
            case 2:
                pieces[draw.choice(numbers or [place])] += f" {word}"
            case 3:
                pieces[place] += draw.choice(ODD_CHARACTERS)
            case _:
                pieces[min(place | 1, len(pieces) - 1)] = word
    return "".join(pieces)
