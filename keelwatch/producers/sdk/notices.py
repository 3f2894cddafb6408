"""What the SDK says in the app's log: each problem once, and never a prompt or a key."""

import logging
import time

from keelwatch.errors import KeelwatchError, UnavailableError

logger = logging.getLogger("keelwatch")

SENDER_THREAD, STATUS_THREAD = "keelwatch-sender", "keelwatch-status"

_NEW_AFTER = 600.0
_MOST_KINDS = 100
_CHATTY = (
    "aiokafka",
    *(f"aiokafka.{n}" for n in ("conn", "cluster", "producer.sender", "producer.producer")),
)


class Notices:
    """The SDK's warnings to the app's log, without repeats."""

    def __init__(self) -> None:
        self._seen: dict[str, float] = {}

    def say(self, message: str, kind: str | None = None) -> None:
        """A problem is said again only if it comes back after ten minutes without it."""
        kind, now = kind or message, time.monotonic()
        if kind not in self._seen and len(self._seen) >= _MOST_KINDS:
            return
        last, self._seen[kind] = self._seen.get(kind), now
        if last is None or now - last > _NEW_AFTER:
            logger.warning("Keelwatch: %s", message)

    def cannot_reach(self, error: Exception, failures: int) -> None:
        """The sender and the poller meet the same outage, and it is said once for both."""
        outage = isinstance(error, UnavailableError)
        # One failure may be no more than a kept-alive connection that the other side closed.
        if failures > 1 or not outage:
            message = f"{safe_message(error)}. Events wait, and the last known status holds."
            self.say(message, "outage" if outage else None)


def safe_message(error: BaseException) -> str:
    """The error in words fit for the app's log. Only Keelwatch's own messages are known to quote no prompt."""
    if isinstance(error, KeelwatchError):
        return str(error)
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__


def _is_the_apps(record: logging.LogRecord) -> bool:
    return record.threadName not in (SENDER_THREAD, STATUS_THREAD)


# These log every request or retry, which for the SDK's threads is several lines a second.
for _name in _CHATTY:
    logging.getLogger(_name).addFilter(_is_the_apps)
