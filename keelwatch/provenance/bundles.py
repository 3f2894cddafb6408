"""The files that an auditor checks offline: an export of the ledger, an event's proof, a conversation's audit report.

All are JSON Lines. The first line says which, checkpoints come before the entries that they cover, and the
last line signs a digest of all the others. docs/ledger.md gives each line's fields.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from keelwatch.errors import BadInputError
from keelwatch.provenance import merkle
from keelwatch.provenance.attribution import Attribution, attributions
from keelwatch.provenance.chain import FORMAT, Entry, entry_hash, leaf_of
from keelwatch.provenance.notes import Checkpoint, PublicKey, Signer, Trust, lines_of
from keelwatch.provenance.verifier import ChainVerifier
from keelwatch.records.base import Text

VERSION = 1
_END = "keelwatch file 1"

BundleKind = Literal["export", "proof", "audit"]
Line = dict[str, Any]


def checkpoint_line(checkpoint: Checkpoint, signer: Signer) -> Line:
    return {"type": "checkpoint", "note": checkpoint.signed_by(signer)}


def entry_line(entry: Entry, text: Text | None) -> Line:
    place = {"chain": entry.chain, "seq": entry.seq, "offset": entry.offset, "format": entry.format}
    line = {"type": "entry", **place, "record": entry.record.decode(), "hash": entry.hash}
    return line | ({"text": text.model_dump()} if text else {})


def proven_line(entry: Entry, text: Text | None, previous: str, path: Sequence[bytes]) -> Line:
    return entry_line(entry, text) | {"previous": previous, "path": [base64.b64encode(h).decode() for h in path]}


def record_in(line: Line) -> dict[str, Any]:
    """An entry's record, with its text or None."""
    return {**json.loads(line["record"]), "text": line.get("text")}


def write_bundle(
    kind: BundleKind, lines: Iterable[Line], signer: Signer, handovers: Sequence[str], subject: Line | None = None
) -> Iterator[bytes]:
    """If `lines` raises, no last line is written, and the file does not verify."""
    digest = hashlib.sha256()

    def encoded(line: Line) -> bytes:
        data = json.dumps(line, ensure_ascii=True, separators=(",", ":")).encode() + b"\n"
        digest.update(data)
        return data

    first = {"type": kind, "v": VERSION, "handovers": list(handovers)}
    yield encoded(first | ({"subject": subject} if subject else {}))
    yield from map(encoded, lines)
    yield encoded({"type": "end", "note": signer.sign(_END, digest.hexdigest())})


@dataclass
class Verification:
    """The result of checking an export, a proof or an audit report."""

    kind: str = "export"
    entries: int = 0
    chains: int = 0
    problems: list[str] = field(default_factory=list)
    proven: list[dict[str, Any]] = field(default_factory=list)
    """For a proof or an audit report: each record, with its text if that came along."""
    subject: dict[str, Any] | None = None
    """For an audit report: its conversation, and the agent that it was narrowed to."""
    releases: list[Attribution] = field(default_factory=list)
    """For a proof or an audit report that verifies: the release behind each event."""


def verify_bundle(lines: Iterable[bytes], key: PublicKey, kept: Sequence[str] = ()) -> Verification:
    """`kept` are checkpoints from earlier, which an export must extend. It stops at the first problem."""
    reader = _Reader(key, kept)
    for number, raw in enumerate(lines, 1):
        # Line ends and a byte order mark are not content: mail and Windows change them.
        if data := raw.removeprefix(b"\xef\xbb\xbf").strip():
            try:
                problem = reader.take(data)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                problem = "it is not a line of an export, a proof or an audit report"
            if problem:
                reader.result.problems.append(f"line {number}: {problem}")
                return reader.result
    if not reader.ended:
        reader.result.problems.append(reader.unfinished() or "the file was cut: its signed last line is missing")
    reader.give_events_their_redacted_texts()
    if not reader.result.problems:
        reader.result.releases = attributions(reader.by_place)
    return reader.result


class _Reader:
    def __init__(self, key: PublicKey, kept: Sequence[str]) -> None:
        self._key, self._kept = key, kept
        self._trust: Trust | None = None
        self._digest = hashlib.sha256()
        self._checkpoints: dict[str, Checkpoint] = {}
        self._verifiers: dict[str, ChainVerifier] = {}
        self._earlier = [Checkpoint.parse(note) for note in kept]
        self.by_place: dict[tuple[str, int], dict[str, Any]] = {}
        self.result, self.ended = Verification(), False

    def give_events_their_redacted_texts(self) -> None:
        for record in self.result.proven:
            if record.get("kind") == "redaction" and record["text"]:
                self.by_place.get((record["event_chain"], record["event_seq"]), {})["text"] = record["text"]

    def take(self, data: bytes) -> str | None:
        line, digest = json.loads(data), self._digest.hexdigest()
        self._digest.update(data + b"\n")
        if self._trust is None:
            return self._begin(line)
        if self.ended:
            return "it comes after the signed last line"
        if line["type"] == "entry":
            return self._entry(line)
        if line["type"] not in ("checkpoint", "end"):
            raise KeyError
        if not self._trust.vouches_for(line["note"]):
            return "it is not signed with this key"
        if line["type"] == "checkpoint":
            return self._checkpoint(line["note"])
        self.ended = True
        if data != json.dumps({"type": "end", "note": line["note"]}, separators=(",", ":")).encode():
            return "the last line was changed"
        matches = lines_of(line["note"]) == [_END, digest]
        return self.unfinished() or (None if matches else "the file is not the one that its last line signs")

    def unfinished(self) -> str | None:
        for checkpoint in self._earlier:
            if checkpoint.chain not in self._checkpoints:
                return f"{checkpoint.chain}: the whole chain is gone, and a checkpoint that you kept names it"
        unfinished = ((chain, verifier.finish()) for chain, verifier in self._verifiers.items())
        return next((f"{chain}: {problem}" for chain, problem in unfinished if problem), None)

    def _begin(self, line: Line) -> str | None:
        if line["type"] not in get_args(BundleKind):
            return "the first line of an export, a proof or an audit report is missing"
        if line["v"] != VERSION:
            return f"the file is not of version {VERSION}, which is the one that this release reads"
        self.result.kind, self._trust = line["type"], Trust(self._key, line["handovers"])
        self.result.subject = line.get("subject")
        if self._kept and line["type"] != "export":
            raise BadInputError("this file covers only some entries; check kept checkpoints against an export")
        if not all(map(self._trust.once_vouched_for, self._kept)):
            return "a checkpoint that you kept is not signed with this key, or one that it replaced"
        return None

    def _checkpoint(self, note: str) -> str | None:
        try:
            checkpoint = Checkpoint.parse(note)
        except BadInputError as error:
            return str(error)
        chain = checkpoint.chain
        self._checkpoints[chain] = checkpoint
        self.result.chains = len(self._checkpoints)
        if self.result.kind == "export":
            self._verifiers[chain] = ChainVerifier(chain, [checkpoint, *(c for c in self._earlier if c.chain == chain)])
        return None

    def _entry(self, line: Line) -> str | None:
        chain, seq, record = line["chain"], line["seq"], line["record"].encode()
        checkpoint = self._checkpoints.get(chain)
        if checkpoint is None or seq > checkpoint.size:
            problem: str | None = f"entry {seq} is under no checkpoint"
        elif self.result.kind == "export":
            problem = self._verifiers[chain].check(seq, line["offset"], line["format"], record, line["hash"])
        else:
            problem = None if _is_proven(line, checkpoint) else f"entry {seq} is not in the signed tree"
            self.by_place[chain, seq] = record_in(line)
            self.result.proven.append(self.by_place[chain, seq])
        if not problem and "text" in line and Text(**line["text"]).commitment() != json.loads(record)["commitment"]:
            problem = f"the text of entry {seq} is not the one that was sealed"
        self.result.entries += not problem
        return problem and f"{chain}: {problem}"


def _is_proven(line: Mapping[str, Any], checkpoint: Checkpoint) -> bool:
    digest = entry_hash(line["previous"], line["chain"], line["seq"], line["offset"], line["record"].encode())
    path = [base64.b64decode(node, validate=True) for node in line["path"]]
    included = merkle.is_included(leaf_of(digest), line["seq"] - 1, checkpoint.size, path, checkpoint.root)
    return included and (line["hash"], line["format"]) == (digest, FORMAT)
