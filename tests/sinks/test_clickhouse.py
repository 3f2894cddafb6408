import contextlib
import socket
import threading

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.sinks.clickhouse.connection import ClickHouse


def test_an_https_url_speaks_tls_on_any_port():
    heard = []

    def listen(listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    heard.append(connection.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, args=(listener,), daemon=True).start()
        with pytest.raises(UnavailableError):
            ClickHouse(f"https://user:hunter2@127.0.0.1:{listener.getsockname()[1]}", "keelwatch")
    assert heard and all(first.startswith(b"\x16\x03") for first in heard)


def test_a_client_that_is_out_when_the_store_closes_does_not_keep_the_engine_open(tmp_path):
    first = ClickHouse(tmp_path / "first", "keelwatch")
    with first.client():
        first.close()
    with contextlib.closing(ClickHouse(tmp_path / "second", "keelwatch")) as second:
        assert second.rows("SELECT 1") == [(1,)]
