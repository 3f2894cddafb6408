"""Rows in ClickHouse's Native format, and their way into the embedded engine."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.insert import InsertContext
from clickhouse_connect.driver.transform import NativeTransform

from keelwatch.errors import BadInputError


def encoded(
    client: Client, table: str, types: dict[str, str], data: Sequence[Sequence[object]], by_column: bool
) -> bytes:
    """It needs no server, so whatever fails here is the fault of the rows."""
    try:
        context = context_for(client, table, types, data, by_column)
        statement_and_rows = b"".join(NativeTransform.build_insert(context))
        if context.insert_exception:
            raise context.insert_exception
    except MemoryError:
        raise
    except Exception as error:
        raise BadInputError(f"ClickHouse cannot take a row of {table} ({type(error).__name__})") from None
    return statement_and_rows.partition(b"\n")[2]


def context_for(
    client: Client, table: str, types: dict[str, str], data: Sequence[Sequence[object]], by_column: bool
) -> InsertContext:
    kinds = [*types.values()]
    return client.create_insert_context(table, [*types], column_type_names=kinds, column_oriented=by_column, data=data)


def feed(client: Client, target: str, rows: IO[bytes], folder: Path) -> None:
    """Through a file with no name, inside the store.

    The client's own way is a named file in the system's temporary folder, which a crash leaves and no erasure finds.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        shutil.copyfileobj(rows, file)
        file.seek(0)
        client.command(
            f"INSERT INTO {target} FROM INFILE '/dev/fd/{file.fileno()}' "
            "SETTINGS async_insert = 0, max_partitions_per_insert_block = 0 FORMAT Native"
        )
