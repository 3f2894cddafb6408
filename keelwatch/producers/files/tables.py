"""CSV and Parquet, a row at a time."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any, TextIO

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.files.columns import Columns
from keelwatch.producers.files.history.readers import reader_of
from keelwatch.producers.files.json_text import bounded_lines
from keelwatch.producers.files.rows import NULLS, RawRow, ReadOptions, bad, encoding_fault, too_large
from keelwatch.records.plain import canonical, parse_json, uncut

_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
_EXCHANGE = ("request", "response", "messages", "tool_calls")
_PARQUET_ROWS = 128


def read_csv(first: str, text: TextIO, options: ReadOptions, columns: Columns) -> Iterator[RawRow]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.EVENT_BYTES))
    lines = _Lines(first, text)
    header, dialect = _header(lines, columns, options)
    fields = {column: field for field, column in _fields_of(header, columns, options).items()}
    # Spreadsheets leave out the empty cells at a row's end, but a row without its texts was cut short.
    needed = 1 + max((n for n, name in enumerate(header) if fields.get(name) in ("request", "response")), default=0)
    needed = needed if fields else len(header) - 1
    rows = csv.reader(lines, strict=True, **dialect)
    while True:
        start, lines.row = lines.number + 1, []
        try:
            cells, fault = next(rows), None
        except StopIteration:
            return
        except csv.Error as error:
            cells, fault = [], f"not valid CSV: {error}" + f" (up to line {lines.number})" * (lines.number > start)
        at, source = f":{start}", "".join(lines.row)
        fault = too_large(limits.EVENT_BYTES) if lines.overran() else encoding_fault(source, options) or fault
        named = [cell.strip("\ufeff\x1a \t") for cell in cells]
        if not fault and (not any(named) or _named(named) == header):
            continue
        if not fault and (len(cells) < needed or any(named[len(header) :])):
            fault = f"the header has {len(header)} cells, and this row {len(cells)}"
            fault += "; a text with a delimiter or a line break needs quotes"
        if fault:
            yield bad(at, source, fault)
            continue
        try:
            row = dict(zip(header, cells + [""] * (len(header) - len(cells)), strict=False))
            is_exported = reader_of(row, options) is not None
            yield RawRow(
                at, row if is_exported else _typed(dict(zip(header, cells, strict=False)), fields), len(source)
            )
        except BadInputError as error:
            yield bad(at, source, str(error))


def _fields_of(header: list[str], columns: Columns, options: ReadOptions) -> dict[str, str]:
    """Each field's column. None for another tool's export, which has a reader of its own."""
    return {} if reader_of(dict.fromkeys(header), options) else columns.of_table(header)


class _Lines:
    """Feeds the csv module, and keeps what it took for the current row."""

    def __init__(self, first: str, text: TextIO) -> None:
        self._lines = bounded_lines(first, text)
        self._overran = False
        self._size = 0
        self.number = 0
        self.row: list[str] = []

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        line, is_whole = next(self._lines)
        self.number += 1
        self._size = len(line) + (self._size if self.row else 0)
        self.row.append(line)
        if not is_whole or self._size > limits.EVENT_BYTES:
            self._overran = True
            # The rest of a quoted text must not be read as rows.
            quotes = sum(part.count('"') for part in self.row)
            while quotes % 2 and (rest := next(self._lines, None)):
                self.number, quotes = self.number + 1, quotes + rest[0].count('"')
            raise csv.Error
        return line

    def overran(self) -> bool:
        overran, self._overran = self._overran, False
        return overran


def _header(lines: _Lines, columns: Columns, options: ReadOptions) -> tuple[list[str], dict[str, Any]]:
    """The first line that names an exchange's columns. Titles may stand above it."""
    widest: list[str] = []
    try:
        for line in itertools.islice(lines, _TITLE_LINES):
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                header = _named(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
                is_export = reader_of(dict.fromkeys(header), options)
                if is_export or columns.has_an_exchange(header):
                    # pandas writes an index that is a column too a second time.
                    if not is_export and (twice := [name for name, count in Counter(header).items() if count > 1]):
                        raise BadInputError(f"the header has the column {twice[0]!r} twice")
                    return header, {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in line}
                if len(header) > len(widest) and lines.number <= 3 and all(map(_looks_like_a_name, header)):
                    widest = header
    except csv.Error:
        pass
    seen = f" Its columns seem to be {', '.join(widest[:20])}." if widest else ""
    raise BadInputError(
        f"it is not JSON or Parquet, and as CSV it has no header with a request and a response.{seen} "
        "Name them with --map request=COLUMN --map response=COLUMN"
    )


def _looks_like_a_name(cell: str) -> bool:
    """The message must not quote a prompt, if the file has no header."""
    return re.fullmatch(r"[\w.@-]{1,30}(?: [\w()-]{1,15}){0,2}", cell) is not None


def _named(cells: list[str]) -> list[str]:
    return [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)]


def _typed(row: dict[str, str], fields: dict[str, str]) -> dict[str, Any]:
    """A cell is text, whatever it stands for."""
    typed: dict[str, Any] = {}
    for name, cell in row.items():
        field, bare = fields.get(name), cell.strip()
        if field in ("request", "response"):
            typed[name] = cell
        elif not bare or (field and bare.lower() in NULLS):
            continue
        elif field in ("messages", "tool_calls", "metadata", "v"):
            try:
                typed[name] = parse_json(bare)
            except BadInputError as error:
                if field != "metadata":
                    raise BadInputError(f"{name}: {error}") from None
                typed[name] = {name: cell}
        else:
            typed[name] = bare if field else cell
    if not any(value for name, value in typed.items() if fields.get(name) in _EXCHANGE):
        raise BadInputError("its request and its response are both empty")
    # Beside messages, an empty cell was not given.
    has_messages = any(fields.get(name) == "messages" for name in typed)
    return {name: value for name, value in typed.items() if value != "" or not has_messages}


def read_parquet(
    file: IO[bytes], options: ReadOptions, columns: Columns, done: Callable[[float], None]
) -> Iterator[RawRow]:
    """`done` is told what share of the rows has been read."""
    import pyarrow
    from pyarrow import parquet

    number = 0
    try:
        table = parquet.ParquetFile(file, buffer_size=limits.MIB, pre_buffer=False)
        _fields_of(table.schema_arrow.names, columns, options)
        for batch in table.iter_batches(_PARQUET_ROWS, use_threads=False):
            done((number + len(batch)) / table.metadata.num_rows)
            try:
                rows = batch.to_pylist(maps_as_pydicts="strict")
            except (ValueError, OverflowError, KeyError):
                rows = None
            for index in range(len(batch)):
                number += 1
                at = f", row {number}"
                try:
                    row = uncut(rows[index] if rows else batch.slice(index, 1).to_pylist(maps_as_pydicts="strict")[0])
                    yield RawRow(at, row, len(canonical(row)))
                except (ValueError, OverflowError, KeyError, BadInputError) as error:
                    yield bad(at, "", f"a value cannot be read ({type(error).__name__})")
    except (pyarrow.ArrowException, OSError):
        raise BadInputError("not a whole Parquet file" + f" after row {number}" * bool(number)) from None
