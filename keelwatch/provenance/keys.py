"""The store's secret keys. They live in files that only their owner can read, never in a database."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import hashes, hmac

from keelwatch.errors import ConfigError


class Key:
    """An HMAC-SHA256 key."""

    def __init__(self, secret: bytes) -> None:
        self._hmac = hmac.HMAC(secret, hashes.SHA256())
        self.id = self.sign(b"keelwatch key id")[:16]

    def sign(self, data: bytes) -> str:
        signer = self._hmac.copy()
        signer.update(data)
        return signer.finalize().hex()

    @classmethod
    def load(cls, path: Path, *, create: bool) -> Self:
        if create:
            write_once(path, secrets.token_hex(32))
        try:
            secret = bytes.fromhex(path.read_text("ascii"))
        except FileNotFoundError:
            raise ConfigError(
                f"the key {path} is missing, and this store was made with it. Restore the file, or set "
                "keys_dir to the folder that holds it"
            ) from None
        except ValueError:
            secret = b""
        if len(secret) != 32:
            raise ConfigError(f"{path} is not a key: it must hold 64 hexadecimal digits")
        return cls(secret)


class Keys:
    def __init__(self, folder: Path, *, create: bool) -> None:
        self.chain = Key.load(folder / "chain.key", create=create)
        # Apart from the chain's key, so that replacing that one changes no id.
        self.digest = Key.load(folder / "digest.key", create=create)


def write_once(path: Path, secret: str) -> None:
    """Make a private file, unless it exists. Of processes that race, one wins and all see its secret."""
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secret + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(draft.name)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
