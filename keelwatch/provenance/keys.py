"""The store's secret keys. They live in files that only their owner can read, never in a database."""

import contextlib
import os
import secrets
import tempfile
from hmac import compare_digest
from pathlib import Path

from cryptography.hazmat.primitives import hashes, hmac

from keelwatch.errors import ConfigError
from keelwatch.provenance.notes import Signer, Trust


class Key:
    """An HMAC-SHA256 key."""

    def __init__(self, secret: bytes) -> None:
        self._hmac = hmac.HMAC(secret, hashes.SHA256())
        self.id = self.sign(b"keelwatch key id")[:16]

    def sign(self, data: bytes) -> str:
        signer = self._hmac.copy()
        signer.update(data)
        return signer.finalize().hex()


class Keys:
    """A store's secret keys, in generations. A rotation adds one.

    Generation N has chain-N.key for entries and signing-N.key for checkpoints. digest.key stays: ids derive from it.
    """

    def __init__(self, folder: Path, *, create: bool) -> None:
        self._folder = folder
        if create and not self._path("chain", 1).exists():
            for path in (folder / "digest.key", self._path("signing", 1), self._path("chain", 1)):
                write_once(path, secrets.token_hex(32))
        self.digest = Key(_secret(folder / "digest.key"))
        self._chain_keys = [Key(_secret(self._path("chain", 1)))]

    @property
    def chain(self) -> Key:
        return self._current()[-1]

    @property
    def generation(self) -> int:
        return len(self._current())

    @property
    def signer(self) -> Signer:
        return Signer(_secret(self._path("signing", self.generation)))

    @property
    def handovers(self) -> list[str]:
        return [(self._folder / f"handover-{n}.note").read_text("utf-8") for n in range(2, self.generation + 1)]

    @property
    def trust(self) -> Trust:
        return Trust(self.signer.public, self.handovers)

    def knows(self, key_id: str) -> Key | None:
        for key in self._chain_keys:
            if key.id == key_id:
                return key
        return next((key for key in self._current() if key.id == key_id), None)

    def made(self, key_id: str, data: bytes, mac: str) -> bool:
        key = self.knows(key_id)
        return key is not None and compare_digest(key.sign(data).encode(), mac.encode())

    def rotate(self) -> None:
        """Old chain keys stay, to verify old entries. The old signing key goes: its handover vouches for the new."""
        old, signer = self.generation, self.signer
        write_once(path := self._path("signing", old + 1), secrets.token_hex(32))
        write_once(self._folder / f"handover-{old + 1}.note", signer.hand_over(Signer(_secret(path))).rstrip("\n"))
        # Last, because this file is what makes the generation count.
        write_once(self._path("chain", old + 1), secrets.token_hex(32))
        self._path("signing", old).unlink(missing_ok=True)

    def _current(self) -> list[Key]:
        """Another process may have rotated."""
        keys = self._chain_keys
        while (path := self._path("chain", len(keys) + 1)).exists():
            self._chain_keys = keys = [*keys, Key(_secret(path))]
        return keys

    def _path(self, use: str, generation: int) -> Path:
        return self._folder / f"{use}-{generation}.key"


def _secret(path: Path) -> bytes:
    try:
        secret = bytes.fromhex(path.read_text("ascii"))
    except FileNotFoundError:
        raise ConfigError(
            f"the key {path} is missing, and this store was made with it. Restore the file, or set "
            "keys_dir to the folder that holds it"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot read the key {path}: {error.strerror}") from None
    except ValueError:
        secret = b""
    if len(secret) != 32:
        raise ConfigError(f"{path} is not a key: it must hold 64 hexadecimal digits")
    return secret


def write_once(path: Path, secret: str) -> None:
    """Make a private file, unless it exists. Of processes that race, one wins and all see its secret."""
    if path.exists():
        return
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent) as draft:
            draft.write(secret + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):
                path.hardlink_to(draft.name)
        sync_folder(path.parent)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
