"""What notifiers share: a request whose failure can be shown, though its URL and its body hold secrets."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import httpx2

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.receivers import Receiver
from keelwatch.sinks.notifiers.notice import Notice

_LONGEST_ASKED_WAIT = 600

# The client logs each request's URL, and inside a user's app its log may be on.
_notifying = contextvars.ContextVar("notifying", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _notifying.get())


class UndeliveredError(UnavailableError):
    """The receiver did not take a notice. Send it again, after the seconds that the receiver asked for."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def new_client(timeout: float) -> httpx2.Client:
    # A proxy from the environment cannot reach this machine.
    direct = {f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")}
    return httpx2.Client(timeout=timeout, mounts=direct)


@contextlib.contextmanager
def request(client: httpx2.Client, method: str, url: httpx2.URL | str, **sent: Any) -> Iterator[httpx2.Response]:
    """Only 2xx is success, and no redirect is followed. The body is left unread, since it may quote ours."""
    token = _notifying.set(True)
    try:
        with client.stream(method, url, **sent) as response:
            if not response.is_success:
                asked = response.headers.get("retry-after", "")
                wait = min(float(asked), _LONGEST_ASKED_WAIT) if asked.isdecimal() else 0
                raise UndeliveredError(f"it answered with status {response.status_code}", wait)
            yield response
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise UndeliveredError(f"it did not answer ({type(error).__name__})") from None
    finally:
        _notifying.reset(token)


class Notifier:
    """Sends notices to one receiver, in that receiver's own format."""

    default_url: ClassVar[str] = ""
    pause: ClassVar[float] = 0
    """Seconds to leave after each notice."""
    repeat_every: ClassVar[float | None] = None
    """Seconds between repeats, for a receiver that forgets."""

    def __init__(self, receiver: Receiver) -> None:
        self._name, self._secret = receiver.name, receiver.reveal("secret")
        try:
            self._url = httpx2.URL(receiver.reveal("url") or self.default_url)
            if self._url.scheme not in ("http", "https") or not self._url.host or (self._url.port or 0) > 65_535:
                raise ValueError
        except (ValueError, httpx2.InvalidURL):
            raise self._wrong("url must be an http:// or https:// URL") from None
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise self._wrong("secret must be printable ASCII")
        self._http = new_client(receiver.timeout)

    def send(self, notice: Notice, before: Notice | None) -> None:
        """`before` is the last notice of this incident that the receiver is known to have taken."""
        raise NotImplementedError

    def repeat(self, notices: Sequence[Notice]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._http.close()

    def _post(self, url: httpx2.URL, **sent: Any) -> None:
        with request(self._http, "POST", url, **sent):
            pass

    def _wrong(self, cause: str) -> ConfigError:
        return ConfigError(f"in the receiver {self._name!r}: {cause}")
