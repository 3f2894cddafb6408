"""Where signed checkpoints go: a folder outside ClickHouse, with each chain's latest, and a webhook."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import httpx2
from filelock import FileLock, Timeout

from keelwatch.errors import UnavailableError
from keelwatch.provenance.keys import sync_folder

_SUFFIX = ".checkpoint"


class CheckpointFolder:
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
    def hold(self, chain: str, wait: float) -> Iterator[bool]:
        """Whether we have the chain to ourselves. A signer that stalls keeps it, so none signs past its back."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = FileLock(self._path(chain).with_suffix(".lock"))
            try:
                lock.acquire(timeout=wait)
            except Timeout:
                yield False
                return
            try:
                yield True
            finally:
                lock.release()
        except OSError as error:
            raise UnavailableError(f"cannot write checkpoints to {self._folder}: {error.strerror}") from None

    def replace(self, chain: str, note: str) -> None:
        """While holding the chain."""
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
    """The URL may hold a secret, so no error quotes it."""
    try:
        response = httpx2.post(url, content=note.encode(), headers={"Content-Type": "text/plain; charset=utf-8"})
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise UnavailableError(f"the checkpoint webhook did not answer ({type(error).__name__})") from None
    if not response.is_success:
        raise UnavailableError(f"the checkpoint webhook answered with status {response.status_code}")
