import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from keelwatch.client.api import Api
from keelwatch.errors import UnavailableError
from tests.support.processes import free_port


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path}\n{self.headers['Proxy-Authorization']}\n{'é' * 100_000}\u2028end".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_a_query_is_encoded_and_only_a_line_feed_ends_a_line(port, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    path, _, long = Api(f"http://127.0.0.1:{port}/under/", "key").lines("/v1/x", a="é &", b=True, c=None, d=["1", "2"])
    assert path == "/under/v1/x?a=%C3%A9+%26&b=true&d=1&d=2"
    assert long == f"{'é' * 100_000}\u2028end"


def test_another_host_is_reached_through_the_proxy_that_the_environment_names(port, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:p%40ss@127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "")
    path, login, _ = Api("http://keelwatch.invalid:8750", "key").lines("/v1/x")
    assert (path, login) == ("http://keelwatch.invalid:8750/v1/x", "Basic bWU6cEBzcw==")


def test_a_server_that_is_not_there_is_an_outage():
    with pytest.raises(UnavailableError, match="ConnectError"):
        Api(f"http://127.0.0.1:{free_port()}", "key").get("/v1/report")
