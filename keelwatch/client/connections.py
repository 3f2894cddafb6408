"""A pool of connections to one server.

They are the standard library's, since httpcore or urllib3 would add 1 MB, and take the plain install past its 30.
"""

import base64
import contextlib
import ipaddress
import os
import ssl
import sys
import time
import urllib.request
from collections import deque
from collections.abc import Iterator, Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from urllib.parse import SplitResult, unquote, urlsplit

from keelwatch.errors import ConfigError

if sys.platform != "linux":
    import truststore

NO_ANSWER = (OSError, HTTPException)
"""What a request raises if the server cannot be reached, or breaks off."""

_CONNECT_WITHIN, _KEPT_IDLE, _CHUNK = 5, 4, 65_536


class ConnectionPool:
    """Connections that are kept open between requests. Threads may share it."""

    def __init__(self, url: SplitResult) -> None:
        self._url, self._proxy, self._is_tls = url, _proxy_for(url), url.scheme == "https"
        self._idle: deque[tuple[HTTPConnection, float]] = deque()
        self._tls: ssl.SSLContext | None = None

    @contextlib.contextmanager
    def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None, timeout: float | None
    ) -> Iterator[HTTPResponse]:
        """`target` is a path with its query. The timeout holds for the sending, and for each wait for the answer."""
        if self._proxy and not self._is_tls:
            target, headers = f"http://{self._url.netloc}{target}", {**headers, **_login(self._proxy)}
        connection, is_read = self._reused() or self._new(), False
        try:
            if not connection.sock:
                connection.connect()
            connection.sock.settimeout(timeout)
            # A server that refuses a large body may answer, and hang up, before all of it is sent.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                connection.request(method, target, body, headers)
            with connection.getresponse() as response:
                yield response
                is_read = response.isclosed()
        finally:
            if is_read and connection.sock:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def close(self) -> None:
        while connection := self._reused():
            connection.close()

    def _reused(self) -> HTTPConnection | None:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _KEPT_IDLE and _is_open(connection):
                    return connection
                connection.close()
        return None

    def _new(self) -> HTTPConnection:
        host, port = self._url.hostname or "", self._url.port or (443 if self._is_tls else 80)
        first_hop = (self._proxy.hostname or "", self._proxy.port or 80) if self._proxy else (host, port)
        if not self._is_tls:
            return HTTPConnection(*first_hop, timeout=_CONNECT_WITHIN)
        self._tls = self._tls or _tls_context()
        connection = HTTPSConnection(*first_hop, timeout=_CONNECT_WITHIN, context=self._tls)
        if self._proxy:
            connection.set_tunnel(host, port, _login(self._proxy))
        return connection


def chunks_of(response: HTTPResponse) -> Iterator[bytes]:
    """Its body, as it comes."""
    yield from iter(lambda: response.read1(_CHUNK), b"")
    if response.length:
        raise IncompleteRead(b"", response.length)


def _tls_context() -> ssl.SSLContext:
    """It trusts what the system does. Outside Linux, OpenSSL does not know where that is kept."""
    if sys.platform != "linux" and not os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:
        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()


def _is_open(idle: HTTPConnection) -> bool:
    """An idle connection has nothing to read, unless the server has hung up."""
    try:
        idle.sock.setblocking(False)
        idle.sock.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False


def _proxy_for(url: SplitResult) -> SplitResult | None:
    """As HTTPS_PROXY and the like say. A proxy cannot reach this machine, and should not see its prompts."""
    proxies = {} if _is_loopback(url.hostname or "") else urllib.request.getproxies()
    named = proxies.get(url.scheme) or proxies.get("all")
    if not named or urllib.request.proxy_bypass(url.netloc):
        return None
    proxy = urlsplit(named if "://" in named else f"http://{named}")
    if proxy.scheme != "http" or not proxy.hostname or proxy.port == 0:
        raise ConfigError(f"the proxy for {url.hostname} must look like http://HOST:PORT; or add that name to NO_PROXY")
    return proxy


def _login(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
