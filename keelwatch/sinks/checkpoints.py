"""Where signed checkpoints go: a folder outside ClickHouse, with each chain's latest, and a webhook."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from keelwatch.errors import StorageError, UnavailableError
from keelwatch.provenance.keys import sync_folder
from keelwatch.sinks.notifiers.base import UndeliveredError, new_client, request

_SUFFIX = ".checkpoint"
_TIMEOUT = 5.0


class CheckpointFolder:
    """A folder with one file for each chain, which holds its latest checkpoint."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def notes(self) -> dict[str, str]:
        chains = (path.stem.replace(".", "/") for path in sorted(self._folder.glob(f"*{_SUFFIX}")))
        return {chain: note for chain in chains if (note := self.note(chain)) is not None}

    def note(self, chain: str) -> str | None:
        try:
            return self._path(chain).read_text("utf-8", errors="replace")
        except FileNotFoundError:
            return None

    @contextlib.contextmanager
    def lock(self, chain: str, wait: float) -> Iterator[bool]:
        """Whether we have the chain to ourselves. A signer that stalls keeps it, so none signs past its back."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._path(chain).with_suffix(".lock"), timeout=wait):
                yield True
        except Timeout:
            yield False
        except OSError as error:
            raise StorageError(f"cannot write checkpoints to {self._folder}: {error.strerror}") from None

    def keep(self, chain: str, note: str) -> None:
        """Only with the chain's lock."""
        draft = self._path(chain).with_suffix(".draft")
        with draft.open("w", encoding="utf-8") as file:
            file.write(note)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path(chain))
        sync_folder(self._folder)

    def _path(self, chain: str) -> Path:
        return self._folder / (chain.replace("/", ".") + _SUFFIX)


def post_checkpoint(url: str, note: str) -> None:
    headers = {"Content-Type": "text/plain; charset=utf-8"}
    try:
        with new_client(_TIMEOUT) as client, request(client, "POST", url, content=note.encode(), headers=headers):
            pass
    except UndeliveredError as error:
        raise UnavailableError(f"the checkpoint webhook: {error}") from None
