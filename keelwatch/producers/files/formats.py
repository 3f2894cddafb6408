"""Tells a file's format by its first bytes and its name, and reads it."""

import contextlib
import gzip
import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal

from keelwatch.errors import BadInputError
from keelwatch.producers.files.columns import Columns
from keelwatch.producers.files.json_text import PAGE, read_documents, read_lines
from keelwatch.producers.files.rows import RawRow, ReadOptions, bad, wrong_encoding
from keelwatch.producers.files.tables import read_csv, read_parquet

_HEAD = 64 * 1024
_UNREAD = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; decompress it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; decompress it, or use gzip",
    b"BZh91AY": "compressed with bzip2; decompress it, or use gzip",
}


class Source:
    """A file that is being read. It may be a pipe."""

    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self._file = file
        self._suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        self._share: float | None = None

    @property
    def position(self) -> int:
        if self._share is not None:
            return round(self._share * os.fstat(self._file.fileno()).st_size)
        return self._file.tell() if self._file.seekable() else 0

    def read(self, options: ReadOptions, columns: Columns) -> Iterator[RawRow]:
        """What is wrong with the file as a whole comes last, as a row with a fault."""
        last = None
        try:
            with contextlib.ExitStack() as opened:
                for last in self._read(options, columns, opened):
                    yield last
            return
        except BadInputError as error:
            fault = str(error)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            fault = "its gzip stream is damaged or cut short"
        except UnicodeError:
            fault = wrong_encoding(options)
        yield bad(
            "", "", fault + (f"; nothing after {last.at.lstrip(', ').replace(':', 'line ')} was read" if last else "")
        )

    def _read(self, options: ReadOptions, columns: Columns, opened: contextlib.ExitStack) -> Iterator[RawRow]:
        stream: Any = self._file
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = opened.enter_context(gzip.GzipFile(fileobj=stream))
        magic = stream.peek(8)
        for start, what in _UNREAD.items():
            if magic.startswith(start):
                raise BadInputError(f"it is {what}")
        if magic.startswith(b"PAR1"):
            return read_parquet(self._seekable(stream, opened), options, columns, self._note_share)
        text = io.TextIOWrapper(stream, options.encoding, errors="surrogateescape", newline="")
        opened.callback(text.detach)
        first = line = text.readline(_HEAD)
        while line and not first.strip() and len(first) < _HEAD:
            first += (line := text.readline(_HEAD))
        if "\0" in first[:8]:
            raise BadInputError(wrong_encoding(options))
        match _layout(first.strip(), self._suffix):
            case "csv":
                return read_csv(first, text, options, columns)
            case "documents":
                return read_documents(first, text, options)
        return read_lines(first, text, options)

    def _note_share(self, share: float) -> None:
        self._share = share

    def _seekable(self, stream: IO[bytes], opened: contextlib.ExitStack) -> IO[bytes]:
        """Parquet is read from its end."""
        if stream is self._file and stream.seekable():
            return stream
        copy = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        return copy


def _layout(line: str, suffix: str) -> Literal["lines", "documents", "csv"]:
    """By the first line that is not blank. The name decides where that line may be a title, or a bad row."""
    named_lines = suffix in (".jsonl", ".ndjson")
    if suffix in (".csv", ".tsv") and line and not line.startswith('{"'):
        return "csv"
    if line.startswith("{"):
        continued = line == "{" or (not named_lines and line.endswith((",", "[", "{")))
        is_long_page = len(line) >= _HEAD - 2 and not named_lines and PAGE.match(line)
        return "documents" if continued or is_long_page else "lines"
    if not line or (named_lines and re.match(r'\[\s*\{\s*"(role|content)"', line)):
        return "lines"
    if suffix == ".json" or re.match(r"\[\s*(\{|\]$|$)", line):
        return "documents"
    return "lines" if named_lines else "csv"
