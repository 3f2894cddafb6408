"""Copies tables from one database to another of the same schema, whatever their columns."""

import contextlib

from clickhouse_connect.driver.binding import quote_identifier

from keelwatch import limits
from keelwatch.sinks.clickhouse.connection import ClickHouse

BATCH_BYTES = 16 * limits.MIB


def stored_tables(clickhouse: ClickHouse) -> list[str]:
    """All that hold rows, but for the list of migrations."""
    sql = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree' ORDER BY name"
    return [name for (name,) in clickhouse.rows(sql) if name != "migrations"]


def has_rows(clickhouse: ClickHouse) -> bool:
    return any(clickhouse.rows(f"SELECT 1 FROM {quote_identifier(t)} LIMIT 1") for t in stored_tables(clickhouse))


def copy_table(source: ClickHouse, target: ClickHouse, table: str) -> None:
    """One batch is in memory at a time. None spans partitions, since a server refuses an insert into very many."""
    columns = [name for name, *_ in source.rows(f"DESCRIBE (SELECT * FROM {table})")]
    # The engine encodes each row, so no value is converted, and a batch can end after any of them.
    select = (
        f"SELECT formatRow('RowBinary', {', '.join(map(quote_identifier, columns))}) AS encoded_row FROM {table} "
        "WHERE _partition_id = {partition:String} SETTINGS max_block_size = 512, max_threads = 1"
    )
    for (partition,) in source.rows(f"SELECT DISTINCT _partition_id FROM {table}"):
        batch = bytearray()
        with contextlib.closing(source.stream(select, {"encoded_row": "bytes"}, partition=partition)) as rows:
            for (row,) in rows:
                if len(batch) >= BATCH_BYTES:
                    target.insert_encoded(table, columns, bytes(batch))
                    batch.clear()
                batch += row
        target.insert_encoded(table, columns, bytes(batch))
