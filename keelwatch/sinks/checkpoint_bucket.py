"""Checkpoints in S3-compatible storage, where each is an object that is written once.

An object is named `PREFIX/CHAIN/COUNTDOWN-ROOT.checkpoint`. The countdown falls as the chain grows, so the longest
checkpoint is listed first, whatever is added later. The name holds all that the checkpoint says, so a listing is enough
to check them all. Versions are listed, so an object that was deleted or overwritten still counts.
"""

import base64
import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from keelwatch.errors import BadInputError, ConfigError, StorageError
from keelwatch.provenance.notes import Checkpoint
from keelwatch.settings import BucketSettings
from keelwatch.threads import in_background

_COUNTDOWN_FROM = 10**18 - 1
_NAME = re.compile(r"(\d{18})-([0-9a-f]{64})\.checkpoint")
_FIRST_PAGE, _PAGE, _AT_ONCE, _NOTE_BYTES = 8, 1_000, 16, 4_096
_MARKERS = ("KeyMarker", "VersionIdMarker")
_TIMEOUT = 5.0


class StoredCheckpoint(NamedTuple):
    """A checkpoint as the bucket lists it."""

    checkpoint: Checkpoint
    version: str | None
    """The object's first version. None if only the marker of its deletion is left."""
    disturbed: bool
    """Whether it was deleted or overwritten."""


class CheckpointBucket:
    """The checkpoints of one deployment in a bucket. It needs no right to delete."""

    def __init__(self, settings: BucketSettings, namespace: str) -> None:
        self._bucket, self._prefix = settings.name, f"{(settings.prefix or namespace).strip('/')}/"
        self._client = _client(settings)
        self._newest: dict[str, tuple[Checkpoint, str]] = {}
        """The longest that this process has seen of each chain."""

    def notes(self) -> dict[str, str]:
        chains, notes = sorted({*self.chains(), *self._newest}), dict[str, str]()
        for start in range(0, len(chains), _AT_ONCE):
            asked = {chain: in_background(partial(self.note, chain)) for chain in chains[start : start + _AT_ONCE]}
            notes |= {chain: note for chain, answer in asked.items() if (note := answer.result()) is not None}
        return notes

    def note(self, chain: str) -> str | None:
        """The longest checkpoint as it was first written. It is empty if the object is not what its name says."""
        seen, note = self._newest.get(chain, (None, ""))
        listed = next((stored for stored in self.history(chain) if stored.version), None)
        if seen and (listed is None or listed.checkpoint.size < seen.size):
            # It was removed without a trace.
            self.keep(chain, note)
        elif listed is None:
            return None
        elif listed.checkpoint != seen and (note := self._read(listed)):
            self._newest[chain] = listed.checkpoint, note
        return note

    def lock(self, chain: str, wait: float) -> contextlib.AbstractContextManager[bool]:
        """None is needed: a signer that stalled can only add a checkpoint, and all are checked."""
        return contextlib.nullcontext(True)

    def keep(self, chain: str, note: str) -> None:
        checkpoint, body = Checkpoint.parse(note), note.encode()
        with self._asking("write to"):
            try:
                self._client.put_object(
                    Bucket=self._bucket,
                    Key=self._key(checkpoint),
                    Body=body,
                    ContentType="text/plain; charset=utf-8",
                    # Object Lock demands a checksum, and this is the one that every server knows.
                    ContentMD5=base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode(),
                    IfNoneMatch="*",
                )
            except ClientError as error:
                if _code(error) != "PreconditionFailed":
                    raise
        if chain not in self._newest or self._newest[chain][0].size < checkpoint.size:
            self._newest[chain] = checkpoint, note

    def chains(self) -> list[str]:
        pages = self._pages(Prefix=self._prefix, Delimiter="/", MaxKeys=_PAGE)
        folders = {each["Prefix"] for page in pages for each in page.get("CommonPrefixes", ())}
        return sorted(folder.removeprefix(self._prefix).rstrip("/").replace(".", "/") for folder in folders)

    def history(self, chain: str, at_least: int = 0) -> Iterator[StoredCheckpoint]:
        """Every checkpoint that the chain has had, the longest first. Objects with other names are passed over."""
        folder = self._folder(chain)
        listed = (
            each
            for page in self._pages(Prefix=folder, MaxKeys=_FIRST_PAGE)
            for each in sorted((*page.get("DeleteMarkers", ()), *page.get("Versions", ())), key=lambda v: v["Key"])
        )
        for key, versions in itertools.groupby(listed, lambda each: each["Key"]):
            if (name := _NAME.fullmatch(key.removeprefix(folder))) and (size := _COUNTDOWN_FROM - int(name[1])):
                if size < at_least:
                    return
                first, changes = None, -1
                # The newest version is listed first, and a marker of deletion has no size.
                for each in versions:
                    changes += 1
                    if "Size" in each:
                        first = each.get("VersionId") or "null"
                yield StoredCheckpoint(Checkpoint(chain, size, bytes.fromhex(name[2])), first, changes > 0 or not first)

    def protection(self) -> tuple[bool, bool]:
        """Whether the bucket keeps versions, and whether it locks new objects by default."""
        with self._asking("read the settings of"):
            versioned = self._client.get_bucket_versioning(Bucket=self._bucket).get("Status") == "Enabled"
            try:
                lock = self._client.get_object_lock_configuration(Bucket=self._bucket)
            except ClientError as error:
                if _code(error) not in ("ObjectLockConfigurationNotFoundError", "NotImplemented"):
                    raise
                return versioned, False
        return versioned, bool(lock.get("ObjectLockConfiguration", {}).get("Rule"))

    def _read(self, stored: StoredCheckpoint) -> str:
        version = {} if stored.version == "null" else {"VersionId": stored.version}
        with self._asking("read from"):
            answer = self._client.get_object(Bucket=self._bucket, Key=self._key(stored.checkpoint), **version)
            with contextlib.closing(answer["Body"]) as body:
                note: str = body.read(_NOTE_BYTES).decode(errors="replace")
        with contextlib.suppress(BadInputError):
            if Checkpoint.parse(note) == stored.checkpoint:
                return note
        return ""

    def _pages(self, **query: object) -> Iterator[dict[str, Any]]:
        onwards: dict[str, object] = {}
        while True:
            with self._asking("list"):
                page = self._client.list_object_versions(Bucket=self._bucket, **query | onwards)
            yield page
            if not page.get("IsTruncated"):
                return
            onwards = {name: page[f"Next{name}"] for name in _MARKERS if page.get(f"Next{name}")}
            onwards["MaxKeys"] = _PAGE

    def _folder(self, chain: str) -> str:
        return f"{self._prefix}{chain.replace('/', '.')}/"

    def _key(self, checkpoint: Checkpoint) -> str:
        name = f"{_COUNTDOWN_FROM - checkpoint.size:018}-{checkpoint.root.hex()}.checkpoint"
        return self._folder(checkpoint.chain) + name

    @contextlib.contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        """A refusal counts as an outage too: it is mended at the storage, and must not end a worker."""
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            cause = _code(error) if isinstance(error, ClientError) else type(error).__name__
            raise StorageError(f"cannot {what} the checkpoint bucket {self._bucket} ({cause})") from None


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _client(settings: BucketSettings) -> Any:
    config = Config(
        connect_timeout=_TIMEOUT,
        read_timeout=_TIMEOUT,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=_AT_ONCE,
        s3={"addressing_style": settings.addressing},
        # Many servers do not know the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        return botocore.session.Session().create_client(
            "s3",
            region_name=settings.region,
            endpoint_url=settings.endpoint,
            verify=settings.ca_file and str(settings.ca_file),
            aws_access_key_id=settings.access_key_id,
            aws_secret_access_key=settings.secret_access_key and settings.secret_access_key.get_secret_value(),
            config=config,
        )
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(
            f"the endpoint, region or credentials of checkpoint_bucket cannot be used ({type(error).__name__})"
        ) from None
