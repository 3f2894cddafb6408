"""Cursors, on a list in memory. tests/dashboard/test_lists.py pages the tables."""

import base64
import random

import pytest

from keelwatch.errors import BadInputError
from keelwatch.queries.paging import PageCursor, page_of


@pytest.mark.parametrize("seed", range(30))
def test_a_list_that_changes_is_read_once_in_each_direction(seed):
    rng, descending = random.Random(seed), seed % 2 == 0
    items = {(rng.randrange(4), f"é{n}") for n in range(rng.randrange(10, 60))}

    def walk(cursor, way):
        staying, seen = set(items), []
        while True:
            page = page_of(items, lambda item: item, PageCursor.parse(cursor and str(cursor)), 7, descending=descending)
            seen = seen + page.rows if way == "next" else page.rows + seen
            if not (cursor := getattr(page, way)):
                assert seen == sorted(set(seen), reverse=descending)
                assert staying & items <= set(seen)
                return
            items.remove(rng.choice(sorted(items)))
            items.update((rng.randrange(4), str(rng.random())) for _ in range(3))

    walk(None, "next")
    walk(PageCursor((-1 if descending else 9, ""), back=True), "previous")


@pytest.mark.parametrize(
    "content",
    [b"2", b"[]", b"[1,1]", b"[true]", b'[true,"a"]', b"[true,[1]]", b"[true,NaN]", b'[true,"\\ud800"]', b"[" * 3000],
    ids=range(9),
)
def test_a_cursor_that_is_not_of_the_list_is_refused(content):
    with pytest.raises(BadInputError, match="no place in this list"):
        page_of([1], lambda item: (item,), PageCursor.parse(base64.urlsafe_b64encode(content).decode()), 5)
