"""A client of the HTTP API, for the SDK and the command line."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPResponse
from typing import Any, Self
from urllib.parse import quote, urlencode, urlsplit

from keelwatch.client.connections import NO_ANSWER, ConnectionPool, chunks_of
from keelwatch.errors import (
    AxiomaticViolationError,
    BadInputError,
    BrokenLedgerError,
    ConfigError,
    KeelwatchError,
    SlowDownError,
    StaleActionError,
    UnavailableError,
)

DEFAULT_URL = "http://127.0.0.1:8750"
QueryValue = str | int | Sequence[str] | None

_JSON = {"Content-Type": "application/json"}
_IN_A_PATH = "/%:@?=&"


def url_and_key(url: str | None, key: str | None) -> tuple[str, str]:
    """Where a client goes, and as whom: as it was told, or else as the environment says."""
    url = url or os.environ.get("KEELWATCH_URL") or DEFAULT_URL
    return url.strip().rstrip("/"), (key or os.environ.get("KEELWATCH_API_KEY") or "").strip()


class Api:
    """A connection to the HTTP API, safe to share between threads. Its errors are Keelwatch's own, and hold no key."""

    def __init__(self, url: str, key: str | None, *, timeout: float | None = None) -> None:
        self.key = key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("the API key must be printable ASCII")
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
            host = urlsplit(self.url).netloc.encode("idna").decode()
            self._base = quote(parts.path.rstrip("/"), safe=_IN_A_PATH)
            self._pool = ConnectionPool(urlsplit(f"{parts.scheme}://{host}"))
        except (ValueError, TypeError):
            raise ConfigError("the server's URL must look like http://HOST:8750") from None
        self._timeout, self._headers = timeout, {"Host": host, "User-Agent": "keelwatch"}
        self._headers |= {"Authorization": f"Bearer {key}"} if key else {}

    def close(self) -> None:
        self._pool.close()

    def get(self, path: str, /, **query: QueryValue) -> Any:
        return self._call("GET", path, query)

    def post(self, path: str, body: object = None, /) -> Any:
        """Bytes are JSON that is encoded already."""
        return self._call("POST", path, {}, body if isinstance(body, bytes) else json.dumps(body).encode())

    def delete(self, path: str, /, **query: str) -> None:
        self._call("DELETE", path, query)

    def download(self, path: str, body: object = None, /, **query: QueryValue) -> bytes:
        """An answer as it is, in whatever format. With a body the request is a POST."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        with self._response(method, path, query, content, self._timeout) as response:
            return response.read()

    def lines(self, path: str, body: object = None, /, **query: QueryValue) -> Iterator[str]:
        """A long answer, as it comes. With a body the request is a POST."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        with self._response(method, path, query, content, None) as response:
            line = bytearray()
            for chunk in chunks_of(response):
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield (line + end).decode(errors="replace")
                    line.clear()
                line += rest
            if line:
                yield line.decode(errors="replace")

    def _call(self, method: str, path: str, query: Mapping[str, QueryValue], content: bytes | None = None) -> Any:
        with self._response(method, path, query, content, self._timeout) as response:
            try:
                return json.loads(response.read())
            except ValueError:
                raise ConfigError(f"{self.url} does not answer like a Keelwatch server") from None

    @contextlib.contextmanager
    def _response(
        self, method: str, path: str, query: Mapping[str, QueryValue], content: bytes | None, timeout: float | None
    ) -> Iterator[HTTPResponse]:
        target = f"{self._base}{quote(path, safe=_IN_A_PATH)}?{_encoded(query)}".removesuffix("?")
        headers = self._headers if content is None else self._headers | _JSON
        try:
            with self._pool.request(method, target, headers, content, timeout) as response:
                if not 200 <= response.status < 300:
                    raise self._error(response)
                yield response
        except NO_ANSWER as error:
            raise UnavailableError(f"no answer from Keelwatch at {self.url} ({type(error).__name__})") from None

    def _error(self, response: HTTPResponse) -> KeelwatchError:
        status = response.status
        try:
            body = json.loads(response.read())
            detail = str(body["detail"])
        except (ValueError, KeyError, TypeError):
            body, detail = {}, f"{self.url} answered with status {status}"
        if status == 409 and "anchor_id" in body:
            return AxiomaticViolationError(body["anchor_id"], detail)
        if status == 409 and "broken" in body:
            return BrokenLedgerError(detail)
        if status == 409 and "stale" in body:
            return StaleActionError(detail)
        # Only its text tells the framework's own 404, for a route that does not exist, from Keelwatch's.
        if status in (400, 413) or (status == 404 and body and detail != "Not Found"):
            return BadInputError(detail)
        if status in (401, 403):
            return ConfigError(f"{self.url} refused the request: {detail}. Check KEELWATCH_API_KEY")
        if status == 429:
            return SlowDownError(detail)
        if status == 408 or status > 500:
            return UnavailableError(detail)
        if status == 500:
            return KeelwatchError(detail)
        return ConfigError(f"{self.url} does not answer like a Keelwatch server (status {status})")


class ApiClient:
    """The base of the classes that ask a server for an app. A `with` block closes their connections."""

    def __init__(self, url: str | None = None, *, api_key: str | None = None, timeout: float | None = None) -> None:
        self._api = Api(*url_and_key(url, api_key), timeout=timeout)

    def close(self) -> None:
        self._api.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _encoded(query: Mapping[str, QueryValue]) -> str:
    given = {name: json.dumps(v) if isinstance(v, bool) else v for name, v in query.items() if v is not None}
    return urlencode(given, doseq=True)
