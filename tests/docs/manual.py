"""Reads the Markdown of the README and docs/."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.data import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)")


class Block(NamedTuple):
    tag: str
    text: str
    line: int
    """That of the opening fence."""


def _tokens(text):
    for token in MarkdownIt().enable("table").parse(text):
        yield token
        yield from token.children or ()


def blocks(text):
    """An indented block counts too, and has no tag."""
    found = (token for token in _tokens(text) if token.type in ("fence", "code_block"))
    return [Block(token.info.strip(), token.content, token.map[0] + 1) for token in found]


def inline_code(text):
    return [token.content for token in _tokens(text) if token.type == "code_inline"]


def links(text):
    return [
        token.attrs.get("href") or token.attrs["src"] for token in _tokens(text) if token.type in ("link_open", "image")
    ]


def anchors(text):
    """As GitHub makes them from the headings."""
    tokens = list(_tokens(text))
    titles = (tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(script):
    """Each line, with its continuations and its here-document."""
    lines = iter(script.splitlines())
    for command in lines:
        while command.endswith("\\"):
            command += "\n" + next(lines)
        if document := _HERE_DOCUMENT.search(command):
            while not command.endswith(f"\n{document[1]}"):
                command += "\n" + next(lines)
        if command.strip() and not command.lstrip().startswith("#"):
            yield command


def _pattern(shown):
    return ".*".join(map(re.escape, shown.split("…")))


def shows_text(shown, printed):
    """Whether these are whole lines of what was printed, in a row. Blank lines and the width of spaces do not count."""

    def squeezed(text):
        return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())

    return bool(re.search(f"^{_pattern(squeezed(shown))}$", squeezed(printed), re.MULTILINE))


def shows_json(shown, real):
    """Fields may be left out, and a list may stop short at an ellipsis."""
    match shown, real:
        case dict(), dict():
            return all(name in real and shows_json(value, real[name]) for name, value in shown.items())
        case [*first, "…"], list():
            return shows_json(first, real[: len(first)])
        case list(), list():
            return len(shown) == len(real) and all(map(shows_json, shown, real))
        case str(), str():
            return bool(re.fullmatch(_pattern(shown), real, re.DOTALL))
    return shown == real
