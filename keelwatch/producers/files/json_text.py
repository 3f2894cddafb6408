"""JSON Lines, and JSON documents whose top-level arrays are read an item at a time."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.files.history.frames import PAGES
from keelwatch.producers.files.history.readers import reader_of
from keelwatch.producers.files.rows import RawRow, ReadOptions, bad, encoding_fault, too_large
from keelwatch.records.plain import has_too_many_values, parse_json

_BLOCK = 256 * 1024
_BLANK = " \t\r\n\ufeff\x1a\x1e"
"""Joined files have byte order marks within, DOS ends a file with 1A, and RFC 7464 begins a record with 1E."""

_NOT_BLANK = re.compile(f"[^{_BLANK},]")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[\[\]{},]|\n[ \t]*+(?=\{)')
_HOLDS_A_LIST = re.compile(r'\s*\{\s*"(?:(?!messages")\w+"\s*:\s*\[|trace"\s*:\s*\{)')
PAGE = re.compile(rf'\{{\s*"(?:{"|".join(PAGES)})"\s*:\s*(?=\[\s*\{{)')
"""How an API's page of rows begins."""


def read_lines(first: str, text: TextIO, options: ReadOptions) -> Iterator[RawRow]:
    """`first` is the start of the text, which has been read already."""
    for number, (line, is_whole) in enumerate(bounded_lines(first, text), 1):
        at, line = f":{number}", line.strip(_BLANK)
        if not is_whole:
            yield bad(at, line, too_large(_limit(line)))
        elif fault := encoding_fault(line, options):
            yield bad(at, line, fault)
        elif line:
            try:
                yield RawRow(at, parse_json(line.removesuffix(",")), len(line))
            except BadInputError as error:
                yield bad(at, line, str(error))


def bounded_lines(first: str, text: TextIO) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is whole.

    Of one that is too long only the start is kept, and a quote for an odd number lost: CSV finds a row's end by them.
    """
    starts = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", first)[::-1]
    while line := starts.pop() if starts else text.readline(_BLOCK):
        pieces, size, limit, rest = [line], len(line), _limit(line), line
        quotes = 0
        while rest and not rest.endswith(("\n", "\r")):
            size += len(rest := text.readline(_BLOCK))
            quotes += rest.count('"')
            if size <= limit:
                pieces.append(rest)
        yield ("".join(pieces), True) if size <= limit else (line + '"' * (quotes % 2), False)


def _limit(start: str) -> int:
    """An export holds many events, so it may be as large as a request."""
    return limits.BODY_BYTES if _HOLDS_A_LIST.match(start) else limits.EVENT_BYTES


def read_documents(first: str, text: TextIO, options: ReadOptions) -> Iterator[RawRow]:
    window = _Window(first, text)
    while start := window.skip_blanks():
        is_page = start == "{" and window.enter_page(options)
        if start != "[" and not is_page:
            yield window.value(options, limits.BODY_BYTES)
            continue
        window.advance(window.at + 1)
        count = 0
        while (start := window.skip_blanks()) not in ("]", ""):
            count += 1
            item = window.value(options, limits.EVENT_BYTES)
            yield item._replace(at=f"{item.at} (item {count})")
        if start:
            window.advance(window.at + 1)
            if is_page:
                window.leave_page()
        elif not window.ended_in_a_value:
            yield bad(f":{window.line}", "", "the file ends before its array does; was it cut short?")


class _Window:
    """The part of the text that is being read."""

    def __init__(self, first: str, text: TextIO) -> None:
        self._text, self._buffer = text, first
        self._decoder = json.JSONDecoder()
        self._indent: str | None = None
        self.at, self.line = 0, 1
        self.ended_in_a_value = False

    def advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self.at, to)
        self.at = to

    def skip_blanks(self) -> str:
        """The next character that is no blank or comma, or "" at the end."""
        while not (found := _NOT_BLANK.search(self._buffer, self.at)):
            self.advance(len(self._buffer))
            if not self._read_more():
                return ""
        line_start = self._buffer.rfind("\n", self.at, found.start())
        self._indent = self._buffer[line_start : found.start()] if line_start >= 0 else None
        self.advance(found.start())
        return found[0]

    def enter_page(self, options: ReadOptions) -> bool:
        """Goes on to the array, if this object is a page of another tool's export. That may be of any size."""
        if len(self._buffer) - self.at < _BLOCK:
            self._read_more()
        if not (opening := PAGE.match(self._buffer, self.at)):
            return False
        skipped = opening.end() - self.at
        while True:
            try:
                first, _ = self._decoder.raw_decode(self._buffer, self._buffer.index("{", self.at + skipped))
                break
            except (ValueError, RecursionError):
                if len(self._buffer) - self.at > limits.EVENT_BYTES or not self._read_more():
                    return False
        if is_page := reader_of(first, options) is not None:
            self.advance(self.at + skipped)
        return is_page

    def leave_page(self) -> None:
        self._indent = None
        self._skip_value(depth=1)

    def value(self, options: ReadOptions, limit: int) -> RawRow:
        at = f":{self.line}"
        more = True
        while True:
            value, end, fault = self._decode(more)
            if end is not None:
                break
            if len(self._buffer) - self.at > limit or has_too_many_values(self._buffer):
                start = self._buffer[self.at : self.at + _BLOCK]
                return bad(at, start, too_large(limit) + self._skip_value())
            more = self._read_more()
        source = self._buffer[self.at : end]
        self.advance(end)
        fault = encoding_fault(source, options) or fault
        return bad(at, source, fault) if fault else RawRow(at, value, len(source))

    def _decode(self, more: bool) -> tuple[object, int | None, str | None]:
        """The value or its fault, and where it ends. No end means that more of the text is needed."""
        try:
            value, end = self._decoder.raw_decode(self._buffer, self.at)
            return value, (None if more and end == len(self._buffer) else end), None
        except json.JSONDecodeError as error:
            in_string = self._buffer.startswith('"', error.pos) and not _STRING.match(self._buffer, error.pos)
            # The longest thing that the buffer's end can cut, other than a string, is an escaped surrogate pair.
            if more and (error.pos > len(self._buffer) - 16 or in_string):
                return None, None, None
            line = self.line + self._buffer.count("\n", self.at, error.pos)
            fault = f"not valid JSON: {error.msg.removesuffix(' at')} (line {line})"
        except RecursionError:
            fault = f"nested more than {limits.NESTING} levels deep"
        except ValueError:
            fault = "a number has too many digits"
        stop, _ = self._end_of_value(0, len(self._buffer))
        if stop is None and not more:
            self.ended_in_a_value = True
            return None, len(self._buffer), f"{fault}, and the file ends inside this value"
        return None, stop, fault

    def _end_of_value(self, depth: int, until: int) -> tuple[int | None, int]:
        """Found by its brackets. If they do not match, a line that is indented like its first begins the next."""
        for token in _TOKEN.finditer(self._buffer, self.at, until):
            mark = token[0]
            if mark == self._indent or (depth == 0 and mark[0] in ",]}\n"):
                return max(token.start(), self.at + 1), 0
            depth += (mark in "[{") - (mark in "]}")
            if depth == 0 and mark in "]}":
                return token.end(), 0
        return None, depth

    def _skip_value(self, depth: int = 0) -> str:
        """Passes a value that is too large to hold. Returns what to add to the fault."""
        while True:
            # Backslashes at the end wait for what they escape.
            until = len(self._buffer.rstrip("\\"))
            end, depth = self._end_of_value(depth, until)
            if end is not None:
                self.advance(end)
                return ""
            last = ""
            for token in _TOKEN.finditer(self._buffer, self.at, until):
                last = token[0] if token.end() == until else ""
            in_string = last.startswith('"') and not _STRING.fullmatch(last)
            self.advance(until)
            self._buffer, self.at = '"' * in_string + self._buffer[until:], 0
            if not self._read_more():
                self.advance(len(self._buffer))
                self.ended_in_a_value = True
                return ", and the file ends inside it"

    def _read_more(self) -> bool:
        kept = self._buffer[self.at :]
        more = self._text.read(max(_BLOCK, min(len(kept), 8 * limits.MIB)))
        self._buffer, self.at = kept + more, 0
        return bool(more)
