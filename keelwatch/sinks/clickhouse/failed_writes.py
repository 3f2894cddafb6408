"""Makes up for a fault of the embedded engine: when a write to a file fails, it carries on as if it had not.

On a full disk an insert then succeeds with empty files, and a merge replaces sound parts with them. The engine
does count such failures. And when it loads a table, it sets damaged parts aside and takes back those that they
replaced, which the schema keeps for a few seconds.
"""

import contextlib
import logging
import os
import tempfile
import threading
import time
from pathlib import Path

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from keelwatch import limits
from keelwatch.errors import UnavailableError

logger = logging.getLogger(__name__)

LOOK_EVERY, LOOK_EVERY_IF_IDLE = 0.5, 2.0
"""Well within the tables' old_parts_lifetime."""

_IDLE_AFTER = 10.0
_FAILURES = "SELECT sum(value) FROM system.events WHERE event = 'WriteBufferFromFileDescriptorWriteFailed'"
_ROOM_BYTES = 4 * limits.MIB


class WriteGuard:
    """Notices a failed write of the embedded engine, refuses its use, and reloads the tables once there is room."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._mended = self._failures()
        self.damaged = False
        self._written_at = time.monotonic()
        self._thread = threading.Thread(target=self._poll, name="write-guard", daemon=True)
        self._thread.start()

    def mark(self) -> int:
        """To give to `check` after a write. While the tables cannot be trusted, it refuses."""
        mended = self._mended
        if self.damaged:
            raise UnavailableError(f"a write to {self._folder} failed; is the disk full?")
        return mended

    def check(self, mark: int) -> None:
        """Refuses if any write has failed since the mark, also if that was mended meanwhile."""
        self._written_at = time.monotonic()
        if self._look() != mark:
            raise UnavailableError(f"a write to {self._folder} failed; is the disk full?")

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _failures(self) -> int:
        return int(self._client.query(_FAILURES).result_rows[0][0])

    def _look(self) -> int:
        with self._lock:
            failures = self._failures()
            if failures != self._mended and not self.damaged:
                self.damaged = True
                self._client.command("SYSTEM STOP CLEANUP")
                self._client.command("SYSTEM STOP MERGES")
            return failures

    def _pause(self) -> float:
        return LOOK_EVERY_IF_IDLE if time.monotonic() - self._written_at > _IDLE_AFTER else LOOK_EVERY

    def _poll(self) -> None:
        while not self._closed.wait(self._pause()):
            with contextlib.suppress(ClickHouseError, OSError):
                failures = self._look()
                if self.damaged:
                    self._mend(failures)

    def _mend(self, failures: int) -> None:
        with tempfile.TemporaryFile(dir=self._folder) as room:
            room.write(os.urandom(_ROOM_BYTES))
            room.flush()
            os.fsync(room.fileno())
        with self._lock:
            loaded = self._client.query("SELECT database, name FROM system.tables WHERE engine LIKE '%MergeTree'")
            for database, table in loaded.result_rows:
                self._client.command(f"DETACH TABLE `{database}`.`{table}` SYNC")
            for database, table in self._client.query("SELECT database, table FROM system.detached_tables").result_rows:
                self._client.command(f"ATTACH TABLE `{database}`.`{table}`")
            self._client.command("SYSTEM START MERGES")
            self._client.command("SYSTEM START CLEANUP")
            self._mended, self.damaged = failures, False
        logger.warning("the disk takes writes again, and the tables were loaded anew")
