"""Writes a private file whole or not at all, so that a crash leaves no copy of its text for an erasure to miss."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[IO[bytes]]:
    """The draft has no name until it is whole. Where a file system cannot do that, it is PATH.partial meanwhile."""
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)
    with contextlib.ExitStack() as opened:
        opened.callback(partial.unlink, missing_ok=True)
        try:
            draft, named = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600), False
        except (AttributeError, OSError):
            draft, named = os.open(partial, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), True
        file = opened.enter_context(os.fdopen(draft, "wb"))
        yield file
        file.flush()
        os.fsync(draft)
        if not named:
            # Given a descriptor, Python calls linkat, which follows the link. It is ignored for an absolute path.
            os.link(f"/proc/self/fd/{draft}", partial, src_dir_fd=draft, follow_symlinks=True)
        partial.replace(path)
