"""Signed notes and checkpoints, in the C2SP formats that transparency logs use, with Ed25519."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from keelwatch.errors import BadInputError

NAME = "keelwatch"
_ED25519 = b"\x01"
_ORIGIN = f"{NAME}/"
_HANDOVER = "keelwatch key handover 1"
_NOTE = re.compile(r"(?:[^\n]+\n)+\n(?:— [^\n]+\n)+")


class PublicKey(NamedTuple):
    """A named Ed25519 key that checks signed notes."""

    name: str
    raw: bytes

    @property
    def id(self) -> bytes:
        return hashlib.sha256(self.name.encode() + b"\n" + _ED25519 + self.raw).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{base64.b64encode(_ED25519 + self.raw).decode()}"

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            name, _, encoded = text.strip().split("+", 2)
            key = cls(name, base64.b64decode(encoded, validate=True)[1:])
            if len(key.raw) == 32 and str(key) == text.strip():
                return key
        except ValueError:
            pass
        raise BadInputError("that is not a public key as `keelwatch keys public` prints it")

    def signed(self, note: str) -> bool:
        text, _, signatures = note.rpartition("\n\n")
        for encoded in re.findall(rf"^— {re.escape(self.name)} (\S+)$", signatures, re.MULTILINE):
            try:
                signature = base64.b64decode(encoded, validate=True)
                if signature[:4] == self.id:
                    Ed25519PublicKey.from_public_bytes(self.raw).verify(signature[4:], f"{text}\n".encode())
                    return True
            except (InvalidSignature, ValueError):
                continue
        return False


class Signer:
    """A private Ed25519 key that signs notes."""

    def __init__(self, secret: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(secret)
        self.public = PublicKey(NAME, self._key.public_key().public_bytes_raw())

    def sign(self, *lines: object) -> str:
        text = "".join(f"{line}\n" for line in lines)
        return f"{text}\n{self._signature(text)}"

    def hand_over(self, successor: "Signer") -> str:
        """A note, signed by both, by which whoever trusts this key can trust the next."""
        note = self.sign(_HANDOVER, self.public, successor.public)
        return note + successor._signature(note.rpartition("\n\n")[0] + "\n")

    def _signature(self, text: str) -> str:
        return f"— {NAME} {base64.b64encode(self.public.id + self._key.sign(text.encode())).decode()}\n"


def lines_of(note: str) -> list[str]:
    return note.rpartition("\n\n")[0].split("\n")


def split_notes(text: str) -> list[str]:
    """The notes in a file that holds one after another."""
    return _NOTE.findall(text + "\n")


class Trust:
    """The keys that follow from one key and the handovers."""

    def __init__(self, key: PublicKey, handovers: Sequence[str]) -> None:
        pairs = [pair for note in handovers if (pair := _handover(note))]
        self._onwards = _closure(key, pairs)
        self._ever = self._onwards | _closure(key, [(new, old) for old, new in pairs])

    def vouches_for(self, note: str) -> bool:
        """By the key or a successor. An earlier key may have been replaced because it leaked."""
        return any(key.signed(note) for key in self._onwards)

    def once_vouched_for(self, note: str) -> bool:
        return any(key.signed(note) for key in self._ever)


def _handover(note: str) -> tuple[PublicKey, PublicKey] | None:
    try:
        title, *keys = lines_of(note)
        old, new = map(PublicKey.parse, keys)
    except (BadInputError, ValueError):
        return None
    return (old, new) if title == _HANDOVER and old.signed(note) and new.signed(note) else None


def _closure(start: PublicKey, links: Iterable[tuple[PublicKey, PublicKey]]) -> set[PublicKey]:
    found = {start}
    while reached := {to for source, to in links if source in found} - found:
        found |= reached
    return found


class Checkpoint(NamedTuple):
    """A chain's size, and the root of the Merkle tree over its entries' hashes."""

    chain: str
    size: int
    root: bytes

    def signed_by(self, signer: Signer) -> str:
        return signer.sign(_ORIGIN + self.chain, self.size, base64.b64encode(self.root).decode())

    @classmethod
    def parse(cls, note: str) -> Self:
        """It checks no signature."""
        try:
            origin, size, root = lines_of(note)
            if origin.startswith(_ORIGIN) and int(size) > 0:
                return cls(origin.removeprefix(_ORIGIN), int(size), base64.b64decode(root, validate=True))
        except ValueError:
            pass
        raise BadInputError("that is not a checkpoint of Keelwatch")
