"""The findings that name who decided them, for the ledger's page."""

from collections.abc import Sequence
from typing import cast

from keelwatch.queries.history import kind_name
from keelwatch.queries.listings import NEWEST_FIRST, Sealed
from keelwatch.queries.paging import Page, PageCursor, SortKey
from keelwatch.records.base import Record
from keelwatch.records.findings import Finding
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import TENANT

_AT_ONCE = 1_000
_STALE = f"SELECT JSONExtractString(record, 'action_id') FROM finding_rows WHERE {TENANT} AND kind = 'stale_action'"
# One that was sealed twice stands where its first copy does. One that did nothing leaves its place to its StaleAction.
_FIRST_COPIES = (
    f"(SELECT record, received, seq, chain FROM finding_rows WHERE {TENANT} AND kind IN {{kinds:Array(String)}} "
    f"AND JSONExtractString(record, 'operator') != '' AND id NOT IN ({_STALE}) "
    "ORDER BY received, seq LIMIT 1 BY agent_id, kind, id) WHERE true"
)


class SealedDecisions:
    """A tenant's decisions of some kinds, newest first. A record is decoded only when it is asked for."""

    def __init__(self, clickhouse: ClickHouse, tenant: str, kinds: Sequence[type[Record]]) -> None:
        self._clickhouse, self._asked = clickhouse, {"tenant": tenant, "kinds": [*map(kind_name, kinds)]}
        self._records: dict[SortKey, str] = {}

    def places(self, cursor: PageCursor | None) -> Page[SortKey]:
        columns = f"{', '.join(NEWEST_FIRST.key)}, record"
        page = NEWEST_FIRST.page(self._clickhouse, columns, _FIRST_COPIES, cursor, _AT_ONCE, **self._asked)
        self._records = {row[:-1]: row[-1] for row in page.rows}
        return page.holding(self._records)

    def at(self, places: Sequence[SortKey]) -> list[Sealed]:
        """Some of the last `places`."""
        return [Sealed(cast(Finding, decode_header(self._records[place])), place[2], place[1]) for place in places]
