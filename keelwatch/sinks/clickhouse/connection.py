"""The connection to ClickHouse, embedded or remote."""

import contextlib
import io
import queue
import shutil
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import quote_identifier
from clickhouse_connect.driver.query import QueryResult

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.sinks.clickhouse import native
from keelwatch.sinks.clickhouse.errors import inserting, translated
from keelwatch.sinks.clickhouse.failed_writes import WriteGuard

Row = tuple[Any, ...]
Block = Sequence[Sequence[Any]]
"""Some rows, as columns."""

OLDEST_VERSION = "26.3"
"""The oldest that the tests run on."""

UNLOGGED = {
    "log_queries": 0,
    "log_query_threads": 0,
    "log_query_views": 0,
    "log_processors_profiles": 0,
    "opentelemetry_start_trace_probability": 0,
    # The server's own log and text_log take each query whatever log_queries says. Zero would mean no cut.
    "log_queries_cut_to_length": 1,
    # It logs each condition with its values.
    "use_query_condition_cache": 0,
}
"""A query may hold a user's id or words, and what a server has logged cannot be erased."""

_PREFERRED = {
    **UNLOGGED,
    # A filter on a view would turn its merge join, which streams, into a kind that only a hash join does.
    "query_plan_convert_any_join_to_semi_or_anti_join": 0,
    # The seal stage reads what it has just written, and on ClickHouse Cloud another replica may answer.
    "select_sequential_consistency": 1,
    # The engine compiles a query when it meets it for the fourth time, which takes longer than our queries do.
    **dict.fromkeys(("compile_expressions", "compile_aggregate_expressions", "compile_sort_description"), 0),
}
# Queries mean the same on a host in any time zone. An asynchronous insert would only delay what is a batch already.
_SETTINGS = {"session_timezone": "UTC", "async_insert": 0}
# By default the embedded engine measures its memory 20 times a second, which is most of what it does when idle.
_ENGINE = {"memory_worker_period_ms": 1000}


def server_at(url: str) -> dict[str, Any]:
    """clickhouse-connect ignores the scheme, and on most ports would send the password in the clear."""
    return {"dsn": url, "secure": url.lower().startswith("https://")}


def settable(client: Client, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that this server has, and lets this user set or has set already."""
    known = client.server_settings
    return {
        name: value
        for name, value in settings.items()
        if name in known and (not known[name].readonly or known[name].value == str(value))
    }


def too_old(client: Client) -> str | None:
    """What to tell the operator, if it is."""
    if client.min_version(OLDEST_VERSION):
        return None
    return f"ClickHouse {client.server_version} is older than {OLDEST_VERSION}, the oldest that Keelwatch is tested on"


class ClickHouse:
    """One database, in an embedded engine or on a server. Each call borrows a client, so threads may share it."""

    def __init__(
        self, location: Path | str, database: str, prepare: "Callable[[ClickHouse], None] | None" = None
    ) -> None:
        """`location` is the folder of an embedded engine, or a server's URL.

        Given `prepare`, it connects when it is first used, and runs that before any other call goes through.
        """
        self.database = database
        self._folder = location if isinstance(location, Path) else None
        self._where: dict[str, Any] = (
            {"interface": "chdb", "path": str(location), "chdb_options": _ENGINE}
            if isinstance(location, Path)
            else {**server_at(location), "autogenerate_session_id": False, "form_encode_query_params": True}
        )
        self._idle: dict[frozenset[tuple[str, Any]], queue.SimpleQueue[Client]] = {}
        self._types: dict[str, dict[str, str]] = {}
        self._prepare, self._connecting, self._closed = prepare, threading.RLock(), False
        # Kept open: an embedded engine shuts down with its last client.
        self._first: Client | None = None
        self.guard: WriteGuard | None = None
        if not prepare:
            self.connect()

    def connect(self) -> None:
        with self._connecting, contextlib.ExitStack() as on_failure:
            if self._first:
                return
            on_failure.callback(self._disconnect)
            with translated():
                self._first = first = clickhouse_connect.get_client(**self._where)
                self.guard = WriteGuard(first, self._folder) if self._folder else None
                self.too_old, self._preferred = too_old(first), settable(first, _PREFERRED)
                self._has_headers = not self._folder and any(first.query("SELECT 1").summary.values())
                first.command(f"CREATE DATABASE IF NOT EXISTS `{self.database}`")
            if self._prepare:
                self._prepare(self)
            on_failure.pop_all()

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        first, self._first = self._first, None
        if self.guard:
            self.guard.close()
        self._close_idle()
        if first:
            first.close()

    def _close_idle(self) -> None:
        for idle in [*self._idle.values()]:
            with contextlib.suppress(queue.Empty):
                while True:
                    idle.get_nowait().close()

    @contextlib.contextmanager
    def client(self, settings: Mapping[str, Any] | None = None, *, writes: bool = False) -> Iterator[Client]:
        """It is lent again only for the same settings, since an embedded session cannot take some back."""
        if not self._closed:
            self.connect()
        idle = self._idle.setdefault(frozenset((settings or {}).items()), queue.SimpleQueue())
        with self._writing() if writes else translated():
            if self.guard:
                self.guard.mark()
            try:
                client = idle.get_nowait()
            except queue.Empty:
                client = self._new_client(settings or {})
            try:
                yield client
            finally:
                idle.put(client)
                # One that was out at the time would keep an embedded engine, and its folder, open.
                if self._closed:
                    self._close_idle()

    def _new_client(self, settings: Mapping[str, Any]) -> Client:
        assert self._first
        chosen = {**_SETTINGS, **self._preferred, **settings}
        # The client would refuse too, with an error that has no code.
        if locked := (chosen.keys() & self._first.server_settings.keys()) - settable(self._first, chosen).keys():
            raise ConfigError(f"ClickHouse does not let the user in clickhouse_url set {min(locked)}")
        return clickhouse_connect.get_client(**self._where, database=self.database, settings=chosen, tz_mode="aware")

    def command(self, sql: str, /, **parameters: object) -> None:
        with self.client(writes=True) as client, translated(sql, parameters):
            client.command(sql, parameters)

    def dump(self, table: str, file: IO[bytes]) -> None:
        with self.client() as client, client.raw_stream(f"SELECT * FROM {table}", fmt="Native") as rows:
            shutil.copyfileobj(cast(BinaryIO, rows), file)

    def load(self, table: str, file: IO[bytes]) -> None:
        """What `dump` wrote, into an embedded engine."""
        assert self._folder
        with self.client(writes=True) as client:
            native.feed(client, table, file, self._folder)

    def ping(self) -> bool:
        """True, or else it raises UnavailableError."""
        return bool(self.rows("SELECT 1"))

    def rows(self, sql: str, /, **parameters: object) -> list[Row]:
        return self._query(sql, parameters)[1]

    def dicts(self, sql: str, /, **parameters: object) -> list[dict[str, Any]]:
        names, rows = self._query(sql, parameters)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _query(self, sql: str, parameters: dict[str, object]) -> tuple[Sequence[str], list[Row]]:
        with self.client() as client, translated(sql, parameters):
            result = client.query(sql, parameters)
            self._check_origin(result.summary)
            return result.column_names, [tuple(row) for row in result.result_rows]

    def stream(self, sql: str, formats: dict[str, Any], /, **parameters: object) -> Generator[Row]:
        with contextlib.closing(self.blocks(sql, formats, **parameters)) as blocks:
            for columns in blocks:
                yield from zip(*columns, strict=True)

    def blocks(self, sql: str, formats: dict[str, Any], /, **parameters: object) -> Generator[Block]:
        with (
            self.client() as client,
            translated(sql, parameters),
            client.query_column_block_stream(sql, parameters, column_formats=formats) as blocks,
        ):
            self._check_origin(cast(QueryResult, blocks.source).summary)
            yield from blocks

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        self.insert_all([(table, columns, rows)])

    def insert_columns(self, table: str, names: Sequence[str], columns: Sequence[Sequence[object]]) -> None:
        with self._writing():
            self._insert(table, names, columns, by_column=True)

    def insert_encoded(self, table: str, columns: Sequence[str], rows: bytes) -> None:
        """Rows in the format RowBinary, into a server."""
        assert not self._folder
        with self.client(writes=True) as client, inserting(table):
            self._check_origin(client.raw_insert(table, columns, rows, fmt="RowBinary").summary)

    def insert_all(self, *steps: Sequence[tuple[str, Sequence[str], Sequence[Row]]]) -> None:
        """Step by step. The inserts of one step go side by side, since a small insert mostly waits."""
        if due := [inserts for step in steps if (inserts := [each for each in step if each[2]])]:
            with self._writing(), ThreadPoolExecutor() as threads:
                for first, *rest in due:
                    # A pool takes no work once the process is ending, when an app's last events are still to be sealed.
                    each_of = threads.map if threading.main_thread().is_alive() else map
                    others = each_of(lambda each: self._insert(*each), rest)
                    self._insert(*first)
                    list(others)

    def _insert(
        self, table: str, columns: Sequence[str], data: Sequence[Sequence[object]], by_column: bool = False
    ) -> None:
        types = self._types_of(table, columns)
        with self.client() as client, inserting(table):
            if self._folder:
                rows = io.BytesIO(native.encoded(client, table, types, data, by_column))
                native.feed(client, f"{table} ({', '.join(map(quote_identifier, types))})", rows, self._folder)
                return
            try:
                answer = client.insert(context=native.context_for(client, table, types, data, by_column))
            except Exception:
                # The client encodes as it sends, so its error does not show whether the rows were at fault.
                native.encoded(client, table, types, data, by_column)
                raise
            self._check_origin(answer.summary)

    def _check_origin(self, summary: Mapping[str, Any]) -> None:
        """A proxy's own page with status 200 would pass for an insert that was stored, or for no rows."""
        if self._has_headers and not any(summary.values()):
            raise UnavailableError("ClickHouse failed (something else answered in its place)")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with translated():
            mark = self.guard.mark() if self.guard else 0
            yield
            if self.guard:
                self.guard.check(mark)

    def _types_of(self, table: str, columns: Sequence[str]) -> dict[str, str]:
        if not self._types.get(table, {}).keys() >= set(columns):
            self._types[table] = {row[0]: row[1] for row in self.rows(f"DESCRIBE TABLE {table}")}
        if absent := set(columns) - self._types[table].keys():
            raise ConfigError(f"ClickHouse's table {table} has no column {min(absent)}")
        return {column: self._types[table][column] for column in columns}
