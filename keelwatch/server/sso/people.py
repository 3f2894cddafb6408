"""Who someone is, from the claims that the provider made about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.sso_settings import SsoSettings
from keelwatch.stream_agents.state.api_keys import PERSON_PREFIX

Claims = Mapping[str, Any]

_VERIFIABLE = ("email", "phone_number")


class LoginRefusedError(BadInputError):
    """This login gives no session. The message tells the person why, and holds no code or token."""


@dataclass(frozen=True)
class Person:
    """Someone whom the provider has identified. The name is what the ledger records of their decisions."""

    subject: str
    name: str
    groups: frozenset[str]


def suffices(claims: Claims, settings: SsoSettings) -> bool:
    """Whether an ID token says all that is needed, so that userinfo need not be asked."""
    return claim_at(claims, settings.groups_claim) is not None and _name_in(claims, settings.name_claim) is not None


def person_in(sources: Sequence[Claims], settings: SsoSettings) -> Person:
    """From the ID token and then userinfo. They are not merged: one's `email_verified` is not about the other's."""
    claim, subject = settings.name_claim, str(sources[0]["sub"])
    name = next(filter(None, (_name_in(each, claim) for each in sources)), None)
    if name is None:
        raise LoginRefusedError(
            f"your provider gave no {'verified ' * (claim in _VERIFIABLE)}{claim} for you, and decisions are sealed "
            "under it. Have it set there, or ask whoever runs Keelwatch to check scopes and name_claim in [sso]"
        )
    # At many providers people choose their own user name, so it never stands without what they cannot choose.
    name = PERSON_PREFIX + (name if claim in ("sub", *_VERIFIABLE) else f"{name} ({subject})")
    if len(name) > limits.NAME_CHARS or not name.isprintable():
        raise LoginRefusedError(
            f"your {claim} cannot be sealed: a name has {limits.NAME_CHARS} characters at most, all of them visible"
        )
    groups = next((found for each in sources if (found := claim_at(each, settings.groups_claim)) is not None), None)
    if groups is None and claim_at(sources[0], f"_claim_names.{settings.groups_claim}"):
        raise LoginRefusedError(
            "you are in more groups than your provider will list. Have it send only those that Keelwatch uses"
        )
    # One group may come as a string, and roles as the keys of an object.
    listed = groups if isinstance(groups, list | dict) else [groups]
    return Person(subject, name, frozenset(each for each in listed if isinstance(each, str)))


def claim_at(claims: object, path: str) -> Any:
    """Dots lead into objects, as in `realm_access.roles`. A name may hold dots too, as URLs and client ids do."""
    if not isinstance(claims, Mapping):
        return None
    if path in claims:
        return claims[path]
    inner = (claim_at(claims.get(path[:n]), path[n + 1 :]) for n, char in enumerate(path) if char == ".")
    return next((found for found in inner if found is not None), None)


def _name_in(claims: Claims, claim: str) -> str | None:
    # Amazon Cognito's userinfo has the flag as a string.
    if claim in _VERIFIABLE and claims.get(f"{claim}_verified") not in (True, "true"):
        return None
    name = claim_at(claims, claim)
    return name if isinstance(name, str) and name.strip() else None
