"""A client of the HTTP API, for the SDK and the command line."""

import contextlib
import ipaddress
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2

from keelwatch.errors import (
    AxiomaticViolationError,
    BadInputError,
    BrokenLedgerError,
    ConfigError,
    KeelwatchError,
    UnavailableError,
)

DEFAULT_URL = "http://127.0.0.1:8750"
QueryValue = str | int | Sequence[str] | None

_JSON = {"Content-Type": "application/json"}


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
            self._http = httpx2.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx2.Timeout(timeout, connect=5),
                # A proxy from the environment cannot reach this machine, and should not see its prompts.
                trust_env=not _is_loopback(parts.hostname),
            )
        except (ValueError, httpx2.InvalidURL):
            raise ConfigError("the server's URL must look like http://HOST:8750") from None

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, /, **query: QueryValue) -> Any:
        return self._call("GET", path, params=_given(query))

    def post(self, path: str, body: object = None, /) -> Any:
        """Bytes are JSON that is encoded already."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self._call("POST", path, content=content, headers=_JSON)

    def delete(self, path: str, /, **query: str) -> None:
        self._call("DELETE", path, params=query)

    def download(self, path: str, body: object = None, /, **query: QueryValue) -> bytes:
        """An answer as it is, in whatever format. With a body the request is a POST."""
        posted = {} if body is None else {"content": json.dumps(body).encode(), "headers": _JSON}
        with self._response("POST" if posted else "GET", path, params=_given(query), **posted) as response:
            return response.read()

    def lines(self, path: str, body: object = None, /, **query: QueryValue) -> Iterator[str]:
        """A long answer, as it comes. With a body the request is a POST."""
        method = "GET" if body is None else "POST"
        with self._response(method, path, params=_given(query), json=body, timeout=None) as response:
            yield from response.iter_lines()

    def _call(self, method: str, path: str, **request: Any) -> Any:
        with self._response(method, path, **request) as response:
            try:
                return json.loads(response.read())
            except ValueError:
                raise ConfigError(f"{self.url} does not answer like a Keelwatch server") from None

    @contextlib.contextmanager
    def _response(self, method: str, path: str, **request: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, **request) as response:
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx2.RequestError as error:
            raise UnavailableError(f"no answer from Keelwatch at {self.url} ({type(error).__name__})") from None

    def _error(self, response: httpx2.Response) -> KeelwatchError:
        status = response.status_code
        try:
            body = json.loads(response.read())
            detail = str(body["detail"])
        except (ValueError, KeyError, TypeError):
            body, detail = {}, f"{self.url} answered with status {status}"
        if status == 409 and "anchor_id" in body:
            return AxiomaticViolationError(body["anchor_id"], detail)
        if status == 409 and "broken" in body:
            return BrokenLedgerError(detail)
        # Only its text tells the framework's own 404, for a route that does not exist, from Keelwatch's.
        if status in (400, 413) or (status == 404 and body and detail != "Not Found"):
            return BadInputError(detail)
        if status in (401, 403):
            return ConfigError(f"{self.url} refused the request: {detail}. Check KEELWATCH_API_KEY")
        if status in (408, 429) or status > 500:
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


def _given(query: dict[str, QueryValue]) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value is not None}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
