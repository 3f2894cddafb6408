"""Pages of a list that grows while it is read.

A page is named by the row beside it. With a page number, each new row would push one that was read onto the next page.
"""

import base64
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

from keelwatch.errors import BadInputError
from keelwatch.records.plain import canonical, encodable
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row

T = TypeVar("T")
U = TypeVar("U")

SortKey = tuple[Any, ...]
"""Numbers and strings that put a row in its place. No two rows of a list have the same."""

CURSOR_CHARS = 4_000

_FOREIGN = "page: this is no place in this list. Start again from its first page"
_RANGES = {"Int64": range(-(2**63), 2**63), "UInt64": range(2**64)}
# Until its parts are merged, a table has the rows of a batch that was done again more than once.
_COPIES = 4


class PageCursor(NamedTuple):
    """A place in a list: just after the row with this key, or with `back` just before it."""

    key: SortKey
    back: bool = False

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(canonical([self.back, *self.key]).encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        """None is the start of the list."""
        if not text:
            return None
        try:
            found = json.loads(base64.urlsafe_b64decode(text + "=="))
        except (ValueError, RecursionError):
            raise BadInputError(_FOREIGN) from None
        if not (isinstance(found, list) and found and isinstance(found[0], bool) and all(map(_is_sortable, found))):
            raise BadInputError(_FOREIGN)
        return cls(tuple(found[1:]), found[0])

    def require(self, *types: str) -> None:
        """Refuses a key that does not have these of ClickHouse's types."""
        if len(self.key) != len(types) or not all(
            isinstance(value, str) if kind == "String" else type(value) is int and value in _RANGES[kind]
            for value, kind in zip(self.key, types, strict=True)
        ):
            raise BadInputError(_FOREIGN)


@dataclass(frozen=True)
class Page(Generic[T]):
    """Some rows of a list, with the places of the pages on either side if there are any."""

    rows: list[T]
    previous: PageCursor | None = None
    next: PageCursor | None = None

    def holding(self, rows: Iterable[U]) -> "Page[U]":
        """The same page, with what its rows stand for."""
        return Page(list(rows), self.previous, self.next)


@dataclass(frozen=True)
class SortOrder:
    """The order of a list in ClickHouse: the expressions of its key, each with its type (Int64, UInt64 or String)."""

    key: dict[str, str]
    descending: bool = True

    def page(
        self,
        clickhouse: ClickHouse,
        columns: str,
        source: str,
        cursor: PageCursor | None,
        size: int,
        settings: str = "",
        /,
        **parameters: Any,
    ) -> Page[Row]:
        """Of `SELECT columns FROM source`, where `source` ends in a WHERE clause that an AND can follow."""
        key, falling = ", ".join(self.key), self.descending != bool(cursor and cursor.back)
        if cursor:
            cursor.require(*self.key.values())
            place = ", ".join(f"{{cursor_{n}:{kind}}}" for n, kind in enumerate(self.key.values()))
            source += f" AND ({key}) {'<' if falling else '>'} ({place})"
            parameters |= {f"cursor_{n}": value for n, value in enumerate(cursor.key)}
        order = ", ".join(f"{each} {'DESC' if falling else 'ASC'}" for each in self.key)
        # The engine finds a bounded number of rows without sorting them all, but not if it must drop copies too.
        most, width = (size + 1) * _COPIES, len(self.key)
        named = ", ".join(f"{each} AS sort_key_{n}" for n, each in enumerate(self.key))
        sql = f"SELECT {named}, {columns} FROM {source} ORDER BY {order} LIMIT {most} {settings}"
        rows = clickhouse.rows(sql, **parameters)
        found = list({tuple(row[:width]): row[width:] for row in rows}.items())
        return _page(found[:size], cursor, more=len(found) > size or len(rows) == most)


def page_of(
    items: Iterable[T], key: Callable[[T], SortKey], cursor: PageCursor | None, size: int, *, descending: bool = False
) -> Page[T]:
    """For a list that is in memory, in any order."""
    falling = descending != bool(cursor and cursor.back)
    found = sorted(((key(item), item) for item in items), key=lambda pair: pair[0], reverse=falling)
    if cursor and found:
        if [isinstance(value, str) for value in cursor.key] != [isinstance(value, str) for value in found[0][0]]:
            raise BadInputError(_FOREIGN)
        found = [pair for pair in found if (pair[0] < cursor.key if falling else pair[0] > cursor.key)]
    return _page(found[:size], cursor, more=len(found) > size)


def _page(found: Sequence[tuple[SortKey, T]], cursor: PageCursor | None, *, more: bool) -> Page[T]:
    """`found` leads away from the cursor, and `more` says whether the list goes on that way."""
    if not found:
        return Page([])
    has_previous, has_next = cursor is not None, more
    if cursor and cursor.back:
        found, has_previous, has_next = found[::-1], more, True
    return Page(
        [row for _, row in found],
        PageCursor(found[0][0], back=True) if has_previous else None,
        PageCursor(found[-1][0]) if has_next else None,
    )


def _is_sortable(value: object) -> bool:
    if isinstance(value, str):
        return value == encodable(value)
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
