"""Takes the calls that the hook spooled to a server, and brings back the status of their agents."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from keelwatch.errors import KeelwatchError
from keelwatch.producers.claude_code.hook import FORWARDER_LOCK, destination, folder_for
from keelwatch.producers.sdk.encoded import Encoded
from keelwatch.producers.sdk.folder import Folder
from keelwatch.producers.sdk.spool import SPOOL_BYTES, Spool

PAUSE, LINGER = 0.5, 10.0


class SpoolForwarder:
    """A sender for one of the hook's spools, which also refreshes the status that the hook reads from disk."""

    def __init__(self, folder: Folder, url: str, key: str) -> None:
        # Imported late, so that a process which finds another forwarder at work ends at once.
        from keelwatch.producers.sdk.notices import Notices
        from keelwatch.producers.sdk.status import StatusPoller
        from keelwatch.producers.sdk.transports import is_kafka, transport_for

        self.sent = 0
        self.notices = Notices()
        self._spool = Spool(folder, SPOOL_BYTES)
        self._transport = transport_for(url, key)
        self._poller = None if is_kafka(url) else StatusPoller(url, key, folder, self.notices)

    def deliver(self) -> None:
        """All that waits now. Raises KeelwatchError or OSError."""
        for _ in self._spool.numbers():
            while not self._spool.send_oldest(self._send):
                time.sleep(0.05)

    def close(self) -> None:
        self._transport.close()
        if self._poller:
            self._poller.close()

    def _send(self, events: list[Encoded], damaged: int) -> None:
        refused = self._transport.send(events) if events else []
        self.sent += len(events) - len(refused)
        self._spool.add_dropped(damaged + len(refused))
        for agent_id in {event.agent_id for event in events}:
            if self._poller:
                self._poller.track(agent_id, None, uses_tools=True).asked.wait(LINGER)


def local_folders(data: Path | None) -> Sequence[Folder]:
    """Where a hook with no KEELWATCH_URL leaves its calls: in a store that it was given, or else for any."""
    return [folder_for(None), *([folder_for(data)] if data else [])]


@contextlib.contextmanager
def collecting(data: Path | None, url: str, key: str) -> Iterator[None]:
    """Delivers from the local folders for as long as a server runs."""
    forwarders, stopped = [SpoolForwarder(folder, url, key) for folder in local_folders(data)], threading.Event()

    def collect() -> None:
        while not stopped.wait(PAUSE):
            for forwarder in forwarders:
                try:
                    forwarder.deliver()
                except (KeelwatchError, OSError) as error:
                    forwarder.notices.say(f"the hook's calls wait in their spool: {error}")

    thread = threading.Thread(target=collect, name="keelwatch-forwarder", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(LINGER)
        for forwarder in forwarders:
            forwarder.close()


def main() -> None:
    """What the hook starts. It ends once it has had nothing to send, or no answer, for a while."""
    url, key = destination(None)
    folder = folder_for(None, url, key)
    with folder.lock(FORWARDER_LOCK, PAUSE / 5):
        forwarder, deadline = SpoolForwarder(folder, url, key), time.monotonic() + LINGER
        while time.monotonic() < deadline and folder.exists():
            before = forwarder.sent
            with contextlib.suppress(KeelwatchError):
                forwarder.deliver()
            deadline = deadline if forwarder.sent == before else time.monotonic() + LINGER
            time.sleep(PAUSE)
    # A hook that saw the lock a moment ago has left its call to us.
    forwarder.deliver()


if __name__ == "__main__":
    main()
