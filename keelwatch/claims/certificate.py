"""`certify`: the checkable claims of a text, each with what an exact check found."""

import hashlib
import json
from typing import TypedDict

from keelwatch import limits
from keelwatch.claims.bounds import MAX_CLAIMS, OutOfStepsError, WorkLimit
from keelwatch.claims.checks import check
from keelwatch.claims.claim import ClaimStatus
from keelwatch.claims.passages import Passages
from keelwatch.claims.stance import apply_stance
from keelwatch.errors import KeelwatchError
from keelwatch.precedence import give_way


class Claim(TypedDict):
    """One checkable statement of a text, with where it stands and what the check found."""

    kind: str
    text: str
    status: ClaimStatus
    span: list[int]
    reason: str


class Counts(TypedDict):
    """How many claims a text has, in all and by status."""

    checkable: int
    verified: int
    refuted: int
    refused: int


class Certificate(TypedDict):
    """The result of `certify`: a text's claims, their counts, and a digest that ties them to the text."""

    claims: list[Claim]
    counts: Counts
    coverage: float
    """The share of the text's characters that lie in a verified or refuted claim."""
    complete: bool
    """False if a bound kept any part of the text from being checked."""
    attestation: str
    """SHA-256 of the text in UTF-8, followed by the other fields as JSON with sorted keys and no spaces."""


class RefutedClaimError(KeelwatchError):
    """An answer did not pass the gate. Do not use it; `certificate` says what is wrong."""

    def __init__(self, certificate: Certificate) -> None:
        super().__init__()
        self.certificate = certificate

    def __reduce__(self) -> tuple[type["RefutedClaimError"], tuple[Certificate]]:
        # The certificate quotes the answer, so it is kept out of `args`, which a repr shows.
        return type(self), (self.certificate,)

    def __str__(self) -> str:
        counts = self.certificate["counts"]
        if counts["refuted"]:
            return f"refuted claims in the answer: {counts['refuted']} of {counts['checkable']}"
        return "the answer is past the bounds of what is checked, so a false claim may be left in it"


def certify(text: str) -> Certificate:
    """Checks each claim that can be checked exactly. It never raises, whatever the text."""
    is_whole = len(text) <= limits.TEXT_CHARS
    if is_whole and not _has_digit(text):
        return _without_claims(text)
    # Cut at a line's end, so that no claim is cut in two.
    passages = Passages(text if is_whole else text[: text.rfind("\n", 0, limits.TEXT_CHARS) + 1])
    budget, claims, complete = WorkLimit(), list[Claim](), is_whole
    try:
        for checked in check(passages, budget):
            give_way()
            if len(claims) == MAX_CLAIMS:
                raise OutOfStepsError
            budget.spend(150 if checked.verdict.status == "REFUTED" else 20)
            verdict = apply_stance(checked, passages)
            complete &= not verdict.bounded
            kind, start, end, _ = checked
            claims.append(
                Claim(kind=kind, text=text[start:end], status=verdict.status, span=[start, end], reason=verdict.reason)
            )
    except OutOfStepsError:
        complete = False
    return _without_claims(text) if complete and not claims else _certificate(text, claims, complete)


def passes(certificate: Certificate) -> bool:
    return certificate["complete"] and not certificate["counts"]["refuted"]


def require(text: str) -> Certificate:
    """The gate: the certificate of an answer that passes, or else RefutedClaimError."""
    certificate = certify(text)
    if not passes(certificate):
        raise RefutedClaimError(certificate)
    return certificate


def _has_digit(text: str) -> bool:
    # Ten scans for one character each are several times quicker than one scan for a class.
    return any(map(text.__contains__, "1234567890"))


def _certificate(text: str, claims: list[Claim], complete: bool) -> Certificate:
    claims.sort(key=lambda claim: claim["span"])
    statuses = [claim["status"] for claim in claims]
    covered = reached = 0
    for start, end in (claim["span"] for claim in claims if claim["status"] != "REFUSED"):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    counts = Counts(
        checkable=len(claims),
        verified=statuses.count("VERIFIED"),
        refuted=statuses.count("REFUTED"),
        refused=statuses.count("REFUSED"),
    )
    coverage = round(covered / len(text), 4)
    attestation = _attest(text, _fields(claims, counts, coverage, complete))
    return Certificate(claims=claims, counts=counts, coverage=coverage, complete=complete, attestation=attestation)


def _fields(claims: list[Claim], counts: Counts, coverage: float, complete: bool) -> bytes:
    fields = {"claims": claims, "counts": counts, "coverage": coverage, "complete": complete}
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def _attest(text: str, fields: bytes) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass") + fields).hexdigest()


_NO_COUNTS = Counts(checkable=0, verified=0, refuted=0, refused=0)
_NO_CLAIMS = _fields([], _NO_COUNTS, 0.0, True)


def _without_claims(text: str) -> Certificate:
    """Most answers end here, so their fields are serialised only once."""
    attestation = _attest(text, _NO_CLAIMS)
    return {"claims": [], "counts": _NO_COUNTS.copy(), "coverage": 0.0, "complete": True, "attestation": attestation}
