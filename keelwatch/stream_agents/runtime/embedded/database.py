"""A SQLite file that threads share, and whose commits survive a power cut."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from keelwatch.errors import BadInputError, ConfigError, UnavailableError

VERSION = 1


class Database:
    """One connection to a SQLite file, lent to one thread at a time. It turns SQLite's errors into ours."""

    def __init__(self, path: Path, schema: str) -> None:
        self._lock = threading.Lock()
        self._name = path.name
        try:
            self._connection = sqlite3.connect(path, check_same_thread=False)
            (version,) = self._connection.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise ConfigError(f"{path} has format {version}, from a newer Keelwatch. Upgrade to open it")
            self._connection.executescript(
                # With secure_delete, a prompt does not linger in the file once it has been sealed.
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA temp_store = MEMORY;"
                f"PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 0; {schema}; PRAGMA user_version = {VERSION}"
            )
        except sqlite3.Error as error:
            raise ConfigError(f"cannot open {path}: {error}") from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection:
                yield self._connection
        except (sqlite3.DataError, UnicodeEncodeError, OverflowError) as error:
            raise BadInputError(f"{self._name} cannot hold a value ({type(error).__name__})") from None
        except (sqlite3.Error, MemoryError) as error:
            # A file that is damaged, full, locked or closed is no record's fault.
            raise UnavailableError(f"cannot use {self._name}: {str(error) or 'out of memory'}") from None

    def scrub(self) -> None:
        with self.transaction() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self._connection.close()
