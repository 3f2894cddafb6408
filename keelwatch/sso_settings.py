"""The settings of single sign-on: the OpenID Connect provider, and what its groups may do."""

from collections.abc import Collection
from datetime import timedelta
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, StringConstraints, field_validator, model_validator

from keelwatch.records.base import DEFAULT_TENANT, Tenant

PersonRole = Literal["read", "operate", "admin"]
LOOPBACK = ("localhost", "127.0.0.1", "::1")

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_STRICT = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class GroupAccess(BaseModel):
    """The role that the members of one of the provider's groups have in some tenants."""

    model_config = _STRICT

    name: _Text
    role: PersonRole
    tenants: tuple[Tenant, ...] = Field(default=(DEFAULT_TENANT,), min_length=1)

    @model_validator(mode="after")
    def _admins_are_of_the_store(self) -> Self:
        if self.role == "admin" and DEFAULT_TENANT not in self.tenants:
            raise ValueError(f"an admin sees the whole store, so its tenants must include {DEFAULT_TENANT!r}")
        return self


class SsoSettings(BaseModel):
    """The provider at which people log in to the dashboard, and how its claims are read."""

    model_config = _STRICT

    issuer: _Text
    client_id: _Text
    client_secret: SecretStr | None = None
    scopes: tuple[_Text, ...] = ("email", "profile")
    """Those that are asked for besides `openid`."""
    groups_claim: _Text = "groups"
    name_claim: _Text = "email"
    groups: tuple[GroupAccess, ...] = Field(min_length=1)
    session_hours: float = Field(default=8, gt=0, le=168)
    key_login: bool = True

    @field_validator("issuer")
    @classmethod
    def _is_an_issuer(cls, url: str) -> str:
        parts = urlsplit(url)
        if not is_protected(url):
            raise ValueError("must be an https:// URL, or http:// on this machine")
        if "@" in parts.netloc or parts.query or parts.fragment or "/.well-known/" in parts.path:
            raise ValueError("must be the issuer alone, with no credentials, query or /.well-known/ path")
        return url

    @property
    def lifetime(self) -> timedelta:
        return timedelta(hours=self.session_hours)

    def roles_of(self, groups: Collection[str]) -> dict[str, PersonRole]:
        """By tenant, in the order of the settings: the highest role that any of these groups has there."""
        roles: dict[str, PersonRole] = {}
        for group in (each for each in self.groups if each.name in groups):
            for tenant in group.tenants:
                roles[tenant] = max(roles.get(tenant, "read"), group.role, key=get_args(PersonRole).index)
        return roles


def is_protected(url: str) -> bool:
    """Whether what is sent there is kept from the network: by TLS, or by staying on this machine."""
    parts = urlsplit(url)
    return bool(parts.hostname) and (parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK))
