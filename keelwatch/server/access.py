"""API keys, and who may do what. Only a key's hash is stored."""

import hashlib
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from keelwatch.errors import BadInputError
from keelwatch.provenance.keys import write_once
from keelwatch.records.base import DEFAULT_TENANT, Agent
from keelwatch.stream_agents.state import Collection, Stored
from keelwatch.stream_agents.store import Store

Role = Literal["emit", "read", "operate", "admin"]

INCLUDES: dict[Role, set[Role]] = {
    "emit": {"emit"},
    "read": {"read"},
    "operate": {"emit", "read", "operate"},
    "admin": {"emit", "read", "operate", "admin"},
}


class Caller(Stored):
    """A key's owner. The name is what the ledger records of their decisions."""

    name: str
    tenant: str
    role: Role
    created: AwareDatetime
    revoked: bool = False

    def agent(self, agent_id: str) -> Agent:
        return Agent(self.tenant, agent_id)


class ApiKeys:
    def __init__(self, store: Store) -> None:
        self._settings = store.settings
        self._keys = Collection(store.state, "api_keys", Caller)
        self._local: dict[str, Caller] = {}

    def owner_of(self, key: str) -> Caller | None:
        caller = self._local.get(_hashed(key)) or self._keys.get(_hashed(key))
        return None if caller is None or caller.revoked else caller

    def owners(self) -> list[Caller]:
        return sorted(self._keys.all().values(), key=lambda caller: caller.created)

    def create(self, name: str, role: Role, tenant: str) -> str:
        if any(caller.name == name and not caller.revoked for caller in self.owners()):
            raise BadInputError(f"there is a key named {name!r} already")
        if role == "admin" and tenant != DEFAULT_TENANT:
            raise BadInputError("an admin key opens the whole store, so it cannot be made for one tenant")
        self._add(key := _new_key(), name, role, tenant)
        return key

    def revoke(self, name: str) -> None:
        named = [hashed for hashed, caller in self._keys.all().items() if caller.name == name and not caller.revoked]
        if not named:
            raise BadInputError(f"there is no key named {name!r}")
        for hashed in named:
            self._keys.update(hashed, lambda caller: caller and caller.model_copy(update={"revoked": True}))

    def found_store(self, *, make_one: bool) -> Path | None:
        """Gives a store with no keys its first. Returns the file that holds it, if it was made here."""
        if self._keys.names():
            return None
        if self._settings.api_key:
            self._add(self._settings.api_key.get_secret_value().strip(), "admin", "admin", DEFAULT_TENANT)
        elif make_one:
            write_once(path := self._settings.keys_folder / "admin.key", _new_key())
            self._add(path.read_text("ascii").strip(), "admin", "admin", DEFAULT_TENANT)
            return path
        return None

    def lend(self, name: str) -> str:
        """An admin key that lasts as long as this process, for a user who can read the store's files anyway."""
        key = _new_key()
        self._local[_hashed(key)] = Caller(name=name, tenant=DEFAULT_TENANT, role="admin", created=datetime.now(UTC))
        return key

    def _add(self, key: str, name: str, role: Role, tenant: str) -> None:
        caller = Caller(name=name, tenant=tenant, role=role, created=datetime.now(UTC))
        self._keys.update(_hashed(key), lambda found: found or caller)


def _new_key() -> str:
    return "kw_" + secrets.token_urlsafe(32)


def _hashed(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
