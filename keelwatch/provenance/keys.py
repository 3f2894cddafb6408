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
    A generation is first staged, with its chain key in next-chain-N.key: it then verifies, and does not yet sign. So
    processes that each have a copy of the folder can all learn of it before any uses it.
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
        generation = self.generation
        try:
            return Signer(_secret(self._path("signing", generation)))
        except ConfigError:
            if self.generation == generation:
                raise
            return self.signer

    @property
    def is_staged(self) -> bool:
        return self._path("next-chain", self.generation + 1).exists()

    @property
    def handovers(self) -> list[str]:
        return [_read(self._handover(n)) for n in range(2, self.generation + 1)]

    @property
    def trust(self) -> Trust:
        staged = self._handover(self.generation + 1)
        return Trust(self.signer.public, [*self.handovers, *([_read(staged)] if staged.exists() else [])])

    def knows(self, key_id: str) -> Key | None:
        for key in self._chain_keys:
            if key.id == key_id:
                return key
        staged = []
        # Before the others are looked for, since it may become one of them at any moment.
        with contextlib.suppress(ConfigError):
            staged.append(Key(_secret(self._path("next-chain", self.generation + 1))))
        return next((key for key in (*staged, *self._current()) if key.id == key_id), None)

    def made(self, key_id: str, data: bytes, mac: str) -> bool:
        key = self.knows(key_id)
        return key is not None and compare_digest(key.sign(data).encode(), mac.encode())

    def rotate(self) -> None:
        self.stage()
        self.promote()

    def stage(self) -> None:
        """Makes the next generation, unless it is there."""
        new, signer = self.generation + 1, self.signer
        write_once(path := self._path("signing", new), secrets.token_hex(32))
        write_once(self._handover(new), signer.hand_over(Signer(_secret(path))).rstrip("\n"))
        write_once(self._path("next-chain", new), secrets.token_hex(32))

    def promote(self) -> None:
        """Old chain keys stay, to verify old entries. The old signing key goes: its handover vouches for the new."""
        new = self.generation + 1
        if (staged := self._path("next-chain", new)).exists():
            # This file is what makes the generation count.
            write_once(self._path("chain", new), _secret(staged).hex())
        elif not self._path("next-chain", new - 1).exists():
            raise ConfigError(f"no new keys are staged in {self._folder}: run `keelwatch keys stage` first")
        # Of every generation, since an earlier run may have been cut short here.
        for old in range(1, self.generation):
            self._path("signing", old).unlink(missing_ok=True)
            self._path("next-chain", old + 1).unlink(missing_ok=True)

    def _current(self) -> list[Key]:
        """Another process may have rotated."""
        keys = self._chain_keys
        while (path := self._path("chain", len(keys) + 1)).exists():
            self._chain_keys = keys = [*keys, Key(_secret(path))]
        return keys

    def _path(self, use: str, generation: int) -> Path:
        return self._folder / f"{use}-{generation}.key"

    def _handover(self, generation: int) -> Path:
        return self._folder / f"handover-{generation}.note"


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except FileNotFoundError:
        raise ConfigError(
            f"the key {path} is missing. Restore the file, or set keys_dir to the folder that holds it. "
            "For a new store whose keys are read-only, `keelwatch keys generate` makes them"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot read the key {path}: {error.strerror}") from None


def _secret(path: Path) -> bytes:
    try:
        secret = bytes.fromhex(_read(path))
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
