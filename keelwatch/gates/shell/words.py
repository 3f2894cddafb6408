"""The grammar of bash's words: quotes, escapes, parameters and substitutions."""

import re
from abc import ABC, abstractmethod
from typing import Self

from keelwatch.gates.shell import syntax as tree
from keelwatch.gates.shell.syntax import ParameterRef, Part, PlainText, Substitution, UnclearError, Word

MAX_DEPTH = 48

_PLAIN = re.compile(r"""[^ \t\n|&;()<>\\'"$`]+""")
_IN_QUOTES = re.compile(r'[^"\\$`]+')
_IN_BRACES = re.compile(r"""[^}\\'"$`<>]+""")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|\d+|[@*#?$!-])(?:\[([\w@*+ -]*)\])?(:?[-=+?])?", re.ASCII)
_ANSI = re.compile(r"((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"((?:[^`\\]|\\.)*+)`", re.DOTALL)
_PARENTHESIS = re.compile(r"[()]")
_PATTERN_GROUP = re.compile(r"\((?:[^()$`'\"\\\n<>;&]|\([^()$`'\"\\\n<>;&]*\))*+\)")
_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|(.))", re.DOTALL)
_ESCAPED = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def unescape(text: str) -> str:
    """Backslash escapes as $'...' and printf read them."""

    def character(found: re.Match[str]) -> str:
        if found[5]:
            return _ESCAPED.get(found[5], found[0])
        code = int(found[1], 8) % 256 if found[1] else int(found[2] or found[3] or found[4], 16)
        return chr(min(code, 0x10FFFF))

    return _ESCAPE.sub(character, text)


class WordReader(ABC):
    """The half of the shell's parser that reads words. A subclass reads the commands that they may hold."""

    def __init__(self, text: str, depth: int = 0) -> None:
        self.text, self.at, self.depth = text, 0, depth

    @abstractmethod
    def script(self) -> tree.ShellNode:
        """All of the text."""

    @abstractmethod
    def substitution(self) -> tree.ShellNode:
        """Commands up to and with a closing parenthesis."""

    def mistake(self, cause: str) -> UnclearError:
        return UnclearError(f"it is not valid shell ({cause}, at character {self.at + 1})")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise UnclearError(f"it is nested more than {MAX_DEPTH} levels deep")

    def inner(self, text: str) -> Self:
        reader = type(self)(text, self.depth)
        reader.descend()
        return reader

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def sees(self, text: str) -> bool:
        return self.text.startswith(text, self.at)

    def word(self) -> Word:
        """Empty if no word starts here."""
        parts: list[Part] = []
        while True:
            if plain := self.take(_PLAIN):
                parts.append(PlainText(plain[0]))
                if plain[0][-1] in "?*+@!" and (group := self.take(_PATTERN_GROUP)):
                    parts.append(PlainText(group[0], True))
            elif not self._special(parts):
                return tuple(parts)

    def quoted(self, end: str = "") -> Word:
        """The inside of double quotes or, with no `end`, of a here-document."""
        parts: list[Part] = []
        while True:
            if plain := self.take(_IN_QUOTES):
                parts.append(PlainText(plain[0], True))
            character = self.text[self.at : self.at + 1]
            if character == end:
                self.at += 1
                return tuple(parts) or (PlainText("", True),)
            if not character:
                raise self.mistake("a quote is not closed")
            self.at += 1
            if character == "$":
                parts += self._dollar(quoted=True)
            elif character == "`":
                parts.append(self._backticks(quoted=True, escaped="$`\\" + end))
            elif character == "\\" and (escaped := self.text[self.at : self.at + 1]) and escaped in "$`\\\n" + end:
                self.at += 1
                parts.append(PlainText(escaped.strip("\n"), True))
            else:
                parts.append(PlainText(character, True))

    def arithmetic(self) -> tree.Arithmetic | None:
        """At the second of two opening parentheses. None if they are not closed together, and so hold commands."""
        level = 0
        for found in _PARENTHESIS.finditer(self.text, self.at):
            level += 1 if found[0] == "(" else -1
            if level == 0:
                expression = self.text[self.at + 1 : found.start()]
                # A parenthesis in quotes would have been miscounted.
                if not self.text.startswith("))", found.start()) or any(expression.count(q) % 2 for q in "'\""):
                    return None
                self.at = found.end() + 1
                return tree.Arithmetic(self.inner(expression).quoted())
        return None

    def _special(self, parts: list[Part], *, quoted: bool = False) -> bool:
        pair = self.text[self.at : self.at + 2]
        if pair in ("<(", ">("):
            self.at += 2
            parts.append(Substitution(self.substitution(), True, pair[0]))
            return True
        if not pair or pair[0] not in "\\'\"$`":
            return False
        self.at += 1
        if pair[0] == "\\":
            self.at += len(pair) - 1
            if pair != "\\\n":
                parts.append(PlainText(pair[-1], True))
        elif pair[0] == "'":
            if (end := self.text.find("'", self.at)) < 0:
                raise self.mistake("a quote is not closed")
            text, self.at = self.text[self.at : end], end + 1
            # Within "${...}" these quotes hide a brace, and no substitution.
            parts += self.inner(text).quoted() if quoted else [PlainText(text, True)]
        elif pair[0] == '"':
            parts += self.quoted('"')
        elif pair[0] == "`":
            parts.append(self._backticks(quoted=quoted, escaped="$`\\"))
        elif pair == "$'":
            self.at += 1
            if not (ansi := self.take(_ANSI)):
                raise self.mistake("a quote is not closed")
            parts.append(PlainText(unescape(ansi[1]).partition("\0")[0], True))
        elif pair != '$"':
            parts += self._dollar(quoted=quoted)
        return True

    def _dollar(self, *, quoted: bool) -> list[Part]:
        while self.sees("\\\n"):
            self.at += 2
        if name := self.take(_NAME):
            return [ParameterRef(name[0], quoted)]
        opening = self.text[self.at : self.at + 1]
        if opening not in ("(", "{"):
            return [PlainText("$", True)]
        self.at += 1
        if opening == "{":
            return [self._braced(quoted=quoted)]
        arithmetic = self.sees("(") and self.arithmetic()
        return [arithmetic or Substitution(self.substitution(), quoted)]

    def _braced(self, *, quoted: bool) -> ParameterRef:
        if not (head := self.take(_BRACED)):
            raise self.mistake("a parameter has no name")
        self.descend()
        operand: list[Part] = []
        while not self.sees("}"):
            if plain := self.take(_IN_BRACES):
                operand.append(PlainText(plain[0], quoted))
            elif self.at >= len(self.text):
                raise self.mistake("a brace is not closed")
            elif not self._special(operand, quoted=quoted):
                operand.append(PlainText(self.text[self.at], quoted))
                self.at += 1
        self.at += 1
        self.depth -= 1
        operator = head[1] or head[4] or ("edit" if operand else "")
        return ParameterRef(head[2], quoted, head[3] or "", operator, tuple(operand))

    def _backticks(self, *, quoted: bool, escaped: str) -> Substitution:
        if not (found := self.take(_BACKTICKS)):
            raise self.mistake("a backtick is not closed")
        body = re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in escaped else pair[0], found[1])
        return Substitution(self.inner(body).script(), quoted)
