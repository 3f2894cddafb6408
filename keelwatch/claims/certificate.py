"""`certify`: the checkable claims of a text, each with what an exact check found."""

import hashlib
import json
import operator
import re
from fractions import Fraction
from typing import Literal, TypedDict

from keelwatch.errors import KeelwatchError


class Claim(TypedDict):
    kind: str
    text: str
    status: Literal["VERIFIED", "REFUTED", "REFUSED"]
    span: list[int]
    reason: str


class Counts(TypedDict):
    checkable: int
    verified: int
    refuted: int
    refused: int


class Certificate(TypedDict):
    claims: list[Claim]
    counts: Counts
    coverage: float
    complete: bool
    attestation: str


class RefutedClaimError(KeelwatchError):
    """An answer did not pass the gate. Do not use it; `certificate` says what is wrong."""

    def __init__(self, certificate: Certificate) -> None:
        super().__init__(certificate)
        self.certificate = certificate

    def __str__(self) -> str:
        return f"refuted claims in the answer: {self.certificate['counts']['refuted']}"


_PLAIN = re.compile(r"(?:^|(?<=[a-z]{2} ))([0-9]{1,30}) ?([-+*]) ?([0-9]{1,30}) ?= ?([0-9]{1,60})(?=\.?$|\. )", re.M)
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def certify(text: str) -> Certificate:
    claims: list[Claim] = []
    for match in _PLAIN.finditer(text) if "=" in text else ():
        value = _OPERATORS[match[2]](Fraction(match[1]), Fraction(match[3]))
        claims.append(
            Claim(
                kind="arithmetic",
                text=match[0],
                status="VERIFIED" if value == int(match[4]) else "REFUTED",
                span=list(match.span()),
                reason=f"the left side is {value}",
            )
        )
    verified = sum(claim["status"] == "VERIFIED" for claim in claims)
    return Certificate(
        claims=claims,
        counts=Counts(checkable=len(claims), verified=verified, refuted=len(claims) - verified, refused=0),
        coverage=sum(len(claim["text"]) for claim in claims) / max(1, len(text)),
        complete=True,
        attestation=hashlib.sha256(json.dumps([text, claims]).encode()).hexdigest(),
    )


def passes(certificate: Certificate) -> bool:
    return certificate["complete"] and not certificate["counts"]["refuted"]


def require(text: str) -> Certificate:
    certificate = certify(text)
    if not passes(certificate):
        raise RefutedClaimError(certificate)
    return certificate
