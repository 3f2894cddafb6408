"""The SDK's folder on disk: one for each destination and key, private to the user, shared by their processes."""

import contextlib
import errno
import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_held: dict[Path, object] = {}
"""A POSIX lock belongs to the whole process, so its threads take turns here first."""


class Folder:
    """A private folder on disk, created when there is something to keep. Every method may raise OSError."""

    def __init__(self, root: str | os.PathLike[str] | None, *identity: str | None) -> None:
        self.path = _root(root) / digest(*identity)

    def exists(self) -> bool:
        try:
            found = self.path.lstat()
        except FileNotFoundError:
            return False
        if sys.platform != "win32":
            # Whoever else could write here could make up events, or a quarantine.
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
                raise PermissionError(errno.EACCES, "it is not a folder of this user's")
            if found.st_mode & 0o077:
                self.path.chmod(0o700)
        return True

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path)) if self.exists() else []  # noqa: PTH208

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return (self.path / name).read_bytes() if self.exists() else None
        return None

    def open_to_append(self, name: str) -> BinaryIO:
        """Unbuffered, since a forked child would write a buffer a second time."""
        if not self.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.mkdir(mode=0o700, exist_ok=True)
            self.exists()
        return open(self.path / name, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600))

    def append(self, name: str, content: bytes) -> None:
        with self.open_to_append(name) as file:
            if file.write(content) != len(content):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def replace(self, name: str, content: bytes) -> None:
        """A reader sees the old content or the new."""
        draft = f"{os.urandom(8).hex()}.draft"
        try:
            self.append(draft, content)
            (self.path / draft).replace(self.path / name)
        finally:
            self.remove(draft)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def lock(self, name: str, timeout: float) -> Iterator[None]:
        """Raises TimeoutError if it stays taken. It ends with its process, and a forked child does not inherit it."""
        path, me, deadline = self.path / name, object(), time.monotonic() + timeout

        def wait() -> None:
            if time.monotonic() >= deadline:
                raise TimeoutError(errno.ETIMEDOUT, "another process holds it")
            time.sleep(0.002)

        while _held.setdefault(path, me) is not me:
            wait()
        try:
            with self.open_to_append(name) as file:
                while not _try_to_lock(file):
                    wait()
                yield
        finally:
            _held.pop(path, None)


def digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _root(given: str | os.PathLike[str] | None) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.local/state"
    root = given or os.environ.get("KEELWATCH_SPOOL_DIR") or Path(state, "keelwatch", "spool")
    try:
        return Path(root).expanduser().resolve()
    except (RuntimeError, OSError):
        # A user with no home. Every use of this path fails, so events wait in memory.
        return Path(os.devnull)


def _try_to_lock(file: BinaryIO) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

    os.register_at_fork(after_in_child=_held.clear)
