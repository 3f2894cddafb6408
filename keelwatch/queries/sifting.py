"""Pages of a list whose rows ClickHouse can only narrow down, since the last word on each is Python's."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from keelwatch.queries.paging import Page, PageCursor, SortKey

T = TypeVar("T")

_LARGEST_CHUNK = 500


def sifted_page(
    candidates: Callable[[PageCursor | None], Page[SortKey]],
    sift: Callable[[Sequence[SortKey]], Sequence[T | None]],
    cursor: PageCursor | None,
    size: int,
    *,
    rounds: int | None = None,
) -> Page[T]:
    """`sift` gives a row for each key, or None. After `rounds` pages of candidates, it gives what it has so far."""
    back, onward = bool(cursor and cursor.back), cursor
    found: list[tuple[SortKey, T]] = []
    done = 0
    while len(found) <= size and done != rounds and (onward or not done):
        page, done = candidates(onward), done + 1
        onward = page.previous if back else page.next
        found += islice(_kept(page.rows[::-1] if back else page.rows, sift, size + 1), size + 1 - len(found))
    if len(found) > size:
        onward = PageCursor(found[size - 1][0], back)
    rows = [row for _, row in found[:size]]
    behind = PageCursor(found[0][0], not back) if cursor and found else None
    return Page(rows[::-1], onward, behind) if back else Page(rows, behind, onward)


def _kept(
    keys: Sequence[SortKey], sift: Callable[[Sequence[SortKey]], Sequence[T | None]], count: int
) -> Iterator[tuple[SortKey, T]]:
    """It reads `count` at first, which is mostly enough, and then ever more."""
    while keys:
        some, keys, count = keys[:count], keys[count:], min(2 * count, _LARGEST_CHUNK)
        yield from ((key, row) for key, row in zip(some, sift(some), strict=True) if row is not None)
