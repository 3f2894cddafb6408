import contextlib
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from keelwatch.client.api import Api
from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from tests.support.certificates import certificate
from tests.support.processes import free_port


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path}\n{self.headers['Proxy-Authorization']}\n{'é' * 100_000}\u2028end".encode())

    def log_message(self, *_):
        pass


class KeptOpen(Echo):
    """It answers with the path and the client's port. As a proxy, it is itself the server behind the tunnel."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self, status, said, missing=0):
        body = json.dumps(said).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + missing))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.connection, self.close_connection = self.connection, self.path == "/cut"
        self.answer(200, [self.path, self.client_address[1]], missing=self.close_connection)

    def do_POST(self):
        self.close_connection = True
        self.answer(413, {"detail": "too large"})

    def do_CONNECT(self):
        self.server.tunnel = (self.path, self.headers["Proxy-Authorization"], self.headers["Authorization"])
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
            KeptOpen(inner, self.client_address, self.server)


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def port():
    with serving(Echo) as server:
        yield server.server_port


@pytest.fixture
def server():
    with serving(KeptOpen) as server:
        yield server


@pytest.fixture
def api(server):
    with contextlib.closing(Api(f"http://127.0.0.1:{server.server_port}", "key")) as api:
        yield api


@pytest.fixture
def trusted(server, tmp_path):
    """The file of the certificate that the server has."""
    public, private = certificate(tmp_path, "keelwatch.invalid")
    server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.load_cert_chain(private)
    return str(public)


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
    with pytest.raises(UnavailableError, match="ConnectionRefusedError"):
        Api(f"http://127.0.0.1:{free_port()}", "key").get("/v1/report")


def test_a_connection_is_used_again_until_the_server_hangs_up(api, server):
    first = api.get("/a")
    assert api.get("/a") == first
    server.connection.shutdown(socket.SHUT_RDWR)
    assert api.get("/a") != first


def test_threads_get_their_own_answers(api):
    paths = [f"/{n}" for n in range(100)]
    with ThreadPoolExecutor(4) as threads:
        assert [path for path, _ in threads.map(api.get, paths)] == paths


@pytest.mark.parametrize("read", [Api.get, Api.download, lambda api, path: list(api.lines(path))])
def test_an_answer_that_breaks_off_is_an_outage(api, read):
    with pytest.raises(UnavailableError, match="IncompleteRead"):
        read(api, "/cut")


def test_a_refusal_is_heard_though_the_body_was_never_read(api):
    with pytest.raises(BadInputError, match="too large"):
        api.post("/a", b" " * 30_000_000)


def test_tls_needs_a_trusted_certificate(server, trusted, monkeypatch):
    server.socket = server.tls.wrap_socket(server.socket, server_side=True)
    url = f"https://127.0.0.1:{server.server_port}"
    with pytest.raises(UnavailableError, match="SSLCertVerificationError"):
        Api(url, "key").get("/a")
    monkeypatch.setenv("SSL_CERT_FILE", trusted)
    with contextlib.closing(Api(url, "key")) as api:
        assert api.get("/a") == api.get("/a")


def test_a_proxy_tunnels_tls_and_never_sees_the_key(server, trusted, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", trusted)
    monkeypatch.setenv("https_proxy", f"http://me:p%40ss@127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "")
    with contextlib.closing(Api("https://keelwatch.invalid", "key")) as api:
        assert api.get("/a")[0] == "/a"
    assert server.tunnel == ("keelwatch.invalid:443", "Basic bWU6cEBzcw==", None)


def test_another_kind_of_proxy_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://me:hunter2@127.0.0.1:1080")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(ConfigError, match="must look like http://HOST:PORT") as refusal:
        Api("https://keelwatch.invalid", "key")
    assert "hunter2" not in str(refusal.value)
