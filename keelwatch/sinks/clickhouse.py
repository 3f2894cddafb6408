"""The connection to ClickHouse, embedded or remote."""

import contextlib
import queue
import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.sinks.failed_writes import WriteGuard

Row = tuple[Any, ...]

# Queries mean the same on a host in any time zone.
_SETTINGS = {"session_timezone": "UTC"}
# By default the embedded engine measures its memory 20 times a second, which is most of what it does when idle.
_ENGINE = {"memory_worker_period_ms": 1000}
_REFUSED = {"AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "ACCESS_DENIED"}


def server_at(url: str) -> dict[str, Any]:
    """clickhouse-connect ignores the scheme, and on most ports would send the password in the clear."""
    return {"dsn": url, "secure": url.lower().startswith("https://")}


class ClickHouse:
    """Safe to share between threads: each call borrows a client of its own."""

    def __init__(self, location: Path | str, database: str) -> None:
        """`location` is the folder of an embedded engine, or a server's URL."""
        self.database = database
        self._where: dict[str, Any] = (
            {"interface": "chdb", "path": str(location), "chdb_options": _ENGINE}
            if isinstance(location, Path)
            else {**server_at(location), "autogenerate_session_id": False, "form_encode_query_params": True}
        )
        self._idle: dict[frozenset[tuple[str, Any]], queue.SimpleQueue[Client]] = {}
        self._types: dict[str, dict[str, str]] = {}
        self._closed = False
        with _translated():
            # Kept open: an embedded engine shuts down with its last client.
            self._first = clickhouse_connect.get_client(**self._where)
            self.guard = WriteGuard(self._first, location) if isinstance(location, Path) else None
            self._first.command(f"CREATE DATABASE IF NOT EXISTS `{database}`")

    def close(self) -> None:
        self._closed = True
        if self.guard:
            self.guard.close()
        self._close_idle()
        self._first.close()

    def _close_idle(self) -> None:
        for idle in [*self._idle.values()]:
            with contextlib.suppress(queue.Empty):
                while True:
                    idle.get_nowait().close()

    @contextlib.contextmanager
    def client(self, settings: Mapping[str, Any] | None = None, *, writes: bool = False) -> Iterator[Client]:
        """It is lent again only for the same settings, since an embedded session cannot take some back."""
        idle = self._idle.setdefault(frozenset((settings or {}).items()), queue.SimpleQueue())
        with self._writing() if writes else _translated():
            if self.guard:
                self.guard.mark()
            try:
                client = idle.get_nowait()
            except queue.Empty:
                client = self._connect(settings or {})
            try:
                yield client
            finally:
                idle.put(client)
                # One that was out at the time would keep an embedded engine, and its folder, open.
                if self._closed:
                    self._close_idle()

    def _connect(self, settings: Mapping[str, Any]) -> Client:
        return clickhouse_connect.get_client(
            **self._where, database=self.database, settings={**_SETTINGS, **settings}, tz_mode="aware"
        )

    def command(self, sql: str, /, **parameters: object) -> None:
        with self.client(writes=True) as client:
            client.command(sql, parameters)

    def dump(self, table: str, file: IO[bytes]) -> None:
        with self.client() as client, client.raw_stream(f"SELECT * FROM {table}", fmt="Native") as rows:
            shutil.copyfileobj(cast(BinaryIO, rows), file)

    def load(self, table: str, file: IO[bytes]) -> None:
        with self.client(writes=True) as client:
            client.raw_insert(
                table, insert_block=cast(BinaryIO, file), fmt="Native", settings={"max_partitions_per_insert_block": 0}
            )

    def rows(self, sql: str, /, **parameters: object) -> list[Row]:
        with self.client() as client:
            return [tuple(row) for row in client.query(sql, parameters).result_rows]

    def stream(self, sql: str, formats: dict[str, Any], /, **parameters: object) -> Generator[Row]:
        with (
            self.client() as client,
            client.query_row_block_stream(sql, parameters, column_formats=formats) as blocks,
        ):
            for block in blocks:
                yield from block

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        self.insert_all([(table, columns, rows)])

    def insert_all(self, inserts: Sequence[tuple[str, Sequence[str], Sequence[Row]]]) -> None:
        """Side by side, since a small insert mostly waits."""
        if not (due := [each for each in inserts if each[2]]):
            return
        with self._writing(), ThreadPoolExecutor(len(due)) as threads:
            others = [threads.submit(self._insert, *each) for each in due[1:]]
            self._insert(*due[0])
            for other in others:
                other.result()

    def _insert(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        types = [self._column_types(table)[column] for column in columns]
        with self.client() as client:
            # An asynchronous insert would only add delay: rows come in batches already.
            client.insert(table, rows, columns, column_type_names=types, settings={"async_insert": 0})

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with _translated():
            mark = self.guard.mark() if self.guard else 0
            yield
            if self.guard:
                self.guard.check(mark)

    def _column_types(self, table: str) -> Mapping[str, str]:
        if table not in self._types:
            self._types[table] = {row[0]: row[1] for row in self.rows(f"DESCRIBE TABLE {table}")}
        return self._types[table]


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    """Only the error's name is passed on: ClickHouse's messages quote rows, and its URL has a password."""
    try:
        yield
    except ClickHouseError as error:
        name = getattr(error, "name", None)
        if name in _REFUSED:
            raise ConfigError(f"ClickHouse refused the user in clickhouse_url ({name})") from None
        raise UnavailableError(f"ClickHouse failed ({name or 'no answer'})") from None
    except OSError as error:
        # The embedded engine takes an insert from a temporary file.
        raise UnavailableError(f"ClickHouse failed ({error.strerror or type(error).__name__})") from None
