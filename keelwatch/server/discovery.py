"""How the processes that want one embedded store find its server, or learn that one is about to start.

One process holds a store. A server claims it before its slow start, so that commands leave it free, and then writes a
file with its address, so that they go through it. This module is quick to import.
"""

import contextlib
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from keelwatch.errors import ConfigError

POLL = 0.1
GRACE = 1.5
"""How much later than a command a process that was started just before it may get to the store."""

_CLAIM = "server.lock"


class ServerAddress(NamedTuple):
    """Where a store's server listens, with an admin key for whoever can read the store's files."""

    url: str
    key: str


def address_file_in(folder: Path) -> Path:
    return folder / "live" / "server.json"


def server_of(folder: Path) -> ServerAddress | None:
    """Only one that listens: a server that was killed leaves its address file."""
    try:
        found = ServerAddress(**json.loads(address_file_in(folder).read_text("ascii")))
    except FileNotFoundError:
        return None
    return found if listens(found.url) else None


def listens(url: str) -> bool:
    parts = urlsplit(url)
    try:
        socket.create_connection((parts.hostname, parts.port or 80), timeout=5).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """It excludes nobody, and ends with the process."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = os.fdopen(os.open(folder / _CLAIM, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError as error:
        raise ConfigError(f"cannot keep a store in {folder}: {error.strerror}") from None
    with file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_claimed(folder: Path) -> bool:
    try:
        with (folder / _CLAIM).open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def await_start(folder: Path, seconds: float) -> None:
    """Returns once no server of this store is on its way up or down."""
    deadline = time.monotonic() + seconds
    while is_claimed(folder) and not server_of(folder) and time.monotonic() < deadline:
        time.sleep(POLL)
