"""A failure of the service is waited out, and only data that can never be stored is bad input."""

import contextlib
import sqlite3
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx2
import pytest

from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from keelwatch.queries.user_sql import run_query
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.stream_agents.runtime.embedded.database import Database
from tests.support import services

SECRET = "a secret prompt"
TABLE = "CREATE OR REPLACE TABLE t (text String, n UInt8, at DateTime64(6, 'UTC')) ENGINE = MergeTree ORDER BY n"
COLUMNS, NOW = ("text", "n", "at"), datetime(2026, 1, 1, tzinfo=UTC)
USES = {
    "insert": lambda clickhouse: clickhouse.insert("t", COLUMNS, [(SECRET, 1, NOW)]),
    "rows": lambda clickhouse: clickhouse.rows("SELECT {text:String} FROM t", text=SECRET),
    "stream": lambda clickhouse: list(clickhouse.stream("SELECT {text:String} FROM t", {}, text=SECRET)),
    "sql": lambda clickhouse: run_query(clickhouse, "SELECT * FROM t"),
}


class Proxy(BaseHTTPRequestHandler):
    """Passes requests on, until it is given an answer of its own."""

    def do_POST(self):
        if self.headers.get("Transfer-Encoding"):
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not (answer := self.server.answer):
            asked = {name: value for name, value in self.headers.items() if name != "Transfer-Encoding"}
            real = self.server.onward.post(self.path, content=body, headers=asked)
            answer = real.status_code, {k: v for k, v in real.headers.items() if k.startswith("x-")}, real.content
        status, headers, page = answer
        self.send_response(status)
        for name, value in {"Content-Length": len(page), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    behind = services.ClickHouse(tmp_path_factory.mktemp("behind"), stand_in=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.onward = httpx2.Client(base_url=f"http://127.0.0.1:{behind.port}", trust_env=False, timeout=None)
        server.url = behind.url.replace(f":{urlsplit(behind.url).port}", f":{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
    behind.process.kill()


@pytest.fixture(scope="module")
def proxied(proxy):
    proxy.answer = None
    with contextlib.closing(ClickHouse(proxy.url, "keelwatch")) as clickhouse:
        clickhouse.command(TABLE)
        for use in USES.values():
            use(clickhouse)
        yield clickhouse


@pytest.fixture(params=["embedded", "server"])
def either(request, tmp_path):
    if request.param == "server":
        request.getfixturevalue("proxy").answer = None
        opened = contextlib.nullcontext(request.getfixturevalue("proxied"))
    else:
        opened = contextlib.closing(ClickHouse(tmp_path / "it's {a,b}*", "keelwatch"))
    with opened as clickhouse:
        clickhouse.command(TABLE)
        yield clickhouse
        clickhouse.command(TABLE)


def reported(code, name):
    return 500, {"X-ClickHouse-Exception-Code": code}, f"Code: {code}. DB::Exception: {SECRET}. ({name})".encode()


PAGE = b"<html><body><h1>Back soon (DECIMAL_OVERFLOW)</h1></body></html>"
NOT_CLICKHOUSE = {
    **{f"status {status}": (status, {}, PAGE) for status in (200, 400, 403, 404, 413, 502)},
    "empty": (200, {}, b""),
    "cut short": (200, {"Content-Length": 1000}, b"\x01\x00"),
    "garbled": (200, {"Content-Encoding": "lz4"}, PAGE),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("answer", NOT_CLICKHOUSE)
def test_an_answer_that_is_not_clickhouses_is_an_outage(proxy, proxied, answer, use):
    proxy.answer = NOT_CLICKHOUSE[answer]
    with pytest.raises(UnavailableError):
        USES[use](proxied)


def test_a_proxys_page_at_the_start_is_an_outage(proxy):
    proxy.answer = NOT_CLICKHOUSE["status 200"]
    with pytest.raises(UnavailableError):
        ClickHouse(proxy.url, "keelwatch")


@pytest.mark.parametrize(
    ("code", "name", "kind"),
    [
        (159, "TIMEOUT_EXCEEDED", UnavailableError),
        (164, "READONLY", UnavailableError),
        (241, "MEMORY_LIMIT_EXCEEDED", UnavailableError),
        (242, "TABLE_IS_READ_ONLY", UnavailableError),
        (243, "NOT_ENOUGH_SPACE", UnavailableError),
        (252, "TOO_MANY_PARTS", UnavailableError),
        (33, "CANNOT_READ_ALL_DATA", UnavailableError),
        (9999, "NOT_YET_INVENTED", UnavailableError),
        (497, "ACCESS_DENIED", ConfigError),
    ],
)
def test_what_the_server_says_of_itself_is_no_records_fault(proxy, proxied, code, name, kind):
    proxy.answer = reported(code, name)
    for use in ("insert", "rows", "stream"):
        with pytest.raises(kind, match=name) as error:
            USES[use](proxied)
        assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "change",
    ["DROP TABLE t", "ALTER TABLE t DROP COLUMN at", "ALTER TABLE t MODIFY SETTING parts_to_throw_insert = 1"],
)
@pytest.mark.parametrize("used_before", [False, True])
def test_a_table_that_takes_no_rows_is_no_records_fault(either, change, used_before):
    either.command("INSERT INTO t (n) SELECT 1")
    if used_before:
        USES["insert"](either)
    either.command(change)
    with pytest.raises((UnavailableError, ConfigError)):
        USES["insert"](either)


def test_a_value_that_can_never_be_stored_is_bad_input_and_stores_nothing(either):
    for row in [(SECRET + "\ud800", 1, NOW), (SECRET, 256, NOW), (SECRET, -1, NOW), (SECRET, 1, "x"), (None, 1, NOW)]:
        with pytest.raises(BadInputError, match="a row of t") as error:
            either.insert("t", COLUMNS, [("good", 1, NOW), row])
        assert SECRET not in str(error.value)
    for kind, value in [("String", "\ud800"), ("UInt8", SECRET), ("DateTime64(6)", SECRET)]:
        with pytest.raises(BadInputError, match="a value in a query"):
            either.rows(f"SELECT {{value:{kind}}}", value=value)
    either.insert_columns("t", COLUMNS, [["a\n\0", "b"], [1, 2], [NOW, NOW]])
    assert either.rows("SELECT * FROM t ORDER BY n") == [("a\n\0", 1, NOW), ("b", 2, NOW)]


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(tmp_path / "test.db", "CREATE TABLE t (value)")) as opened:
        yield opened


def store(database, value):
    with database.transaction() as db:
        db.execute("INSERT INTO t VALUES (?)", (value,))


@pytest.mark.parametrize("value", ["\ud800", 2**70, "long" * 1000])
def test_a_value_that_sqlite_can_never_hold_is_bad_input(database, value):
    with database.transaction() as db:
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
    with pytest.raises(BadInputError):
        store(database, value)


@pytest.mark.parametrize("fault", ["PRAGMA query_only = ON", "PRAGMA max_page_count = 1", "DROP TABLE t", "damaged"])
def test_a_sqlite_file_that_takes_no_writes_is_an_outage(database, tmp_path, fault):
    database.scrub()
    with database.transaction() as db:
        if fault == "damaged":
            (file := tmp_path / "test.db").write_bytes(file.read_bytes()[:4096].ljust(file.stat().st_size, b"\xff"))
        db.execute("PRAGMA shrink_memory" if fault == "damaged" else fault)
    with pytest.raises(UnavailableError):
        store(database, "x" * 100_000)
