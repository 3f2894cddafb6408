"""API keys. Only a keyed digest of each is kept, and each change is sealed, so that they survive lost state."""

import secrets
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime

from keelwatch.errors import BadInputError, ConfigError
from keelwatch.provenance.keys import Keys, write_once
from keelwatch.records.base import DEFAULT_TENANT, Agent
from keelwatch.records.decisions import MONITOR
from keelwatch.records.upkeep import ApiKeyChange
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.log import Log
from keelwatch.stream_agents.ports.state import Cached, State, Stored

Role = Literal["emit", "read", "operate", "admin"]

PERSON_PREFIX = "sso:"
"""It begins the name of everyone who came by single sign-on, and that of no key."""

MOST_PATTERNS = 100

_ADMIN_KEY = "admin.key"
_KEPT = {"name", "role", "first_key", "agents"}
_INCLUDES: dict[Role, set[Role]] = {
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
    local: bool = False
    """They reached the store through its files."""
    first_key: str | None = None
    agents: tuple[str, ...] = ()
    """Both as in an `ApiKeyChange`."""

    @classmethod
    def of(cls, change: ApiKeyChange) -> Self:
        return cls(created=change.time, **change.model_dump(include={"tenant", "revoked", *_KEPT}))

    @property
    def app(self) -> str:
        """The name by which agents know this key, and all others of the same app."""
        return self.first_key or self.name

    @property
    def is_old(self) -> bool:
        """Whether it is from before agents were tied to keys."""
        return self.first_key is None

    def beyond_limit(self, agent_id: str) -> str | None:
        """Why it may not even ask about this agent, if so."""
        if not self.agents or any(_matches(agent_id, each) for each in self.agents):
            return None
        return f"the key {self.name!r} is limited to other agents than {agent_id!r}"

    def reserves(self, agent: Agent) -> bool:
        """Whether it was made for this agent. A key for all agents keeps none from another."""
        meant = (each for each in self.agents if each.strip("*"))
        return not self.revoked and self.tenant == agent.tenant and any(_matches(agent.id, each) for each in meant)

    def agent(self, agent_id: str) -> Agent:
        return Agent(self.tenant, agent_id)

    def may(self, role: Role) -> bool:
        return role in _INCLUDES[self.role]


KAFKA = Caller(name="(Kafka)", tenant="", role="operate", created=datetime.fromtimestamp(0, UTC))
"""Stands for whoever writes to a tenant's topic. That takes no key, so Kafka's own access rules must guard it."""


class ApiKeys:
    """Creates and revokes API keys, and finds the caller that a key belongs to."""

    def __init__(self, log: Log, state: State, settings: Settings, keys: Keys) -> None:
        self._log, self._settings, self._digest_key = log, settings, keys.digest
        self._keys = Cached(state, "api_keys", Caller)
        self._local: dict[str, Caller] = {}

    def owner_of(self, key: str) -> Caller | None:
        return self.owner_by_digest(self.digest(key))

    def owner_by_digest(self, digest: str) -> Caller | None:
        caller = self._local.get(digest) or self._keys.get(digest)
        return None if caller is None or caller.revoked else caller

    def digest(self, key: str) -> str:
        return self._digest_key.sign(b"api key " + key.strip().encode(errors="replace"))

    def owners(self) -> list[Caller]:
        return sorted(self._keys.current().values(), key=lambda caller: caller.created)

    def named(self, name: str, tenant: str) -> Caller | None:
        return next(
            (key for key in self.owners() if (key.name, key.tenant, key.revoked) == (name, tenant, False)), None
        )

    def create(
        self,
        name: str,
        role: Role,
        tenant: str,
        *,
        operator: str,
        agents: Sequence[str] = (),
        same_app_as: str | None = None,
    ) -> str:
        """With `same_app_as`, which may be revoked, it has that key's agents and, unless given one, its limit."""
        if any(caller.name == name and not caller.revoked for caller in self.owners()):
            raise BadInputError(f"there is a key named {name!r} already")
        if _reads_as_a_person(name):
            raise BadInputError(f"a key's name cannot begin with {PERSON_PREFIX!r}, which marks single sign-on")
        if role == "admin" and tenant != DEFAULT_TENANT:
            raise BadInputError("an admin key opens the whole store, so it cannot be made for one tenant")
        if role != "emit" and (agents or same_app_as):
            raise BadInputError("only an emit key can be limited to agents, or belong to an app")
        fields = {"name": name, "role": role, "first_key": name, "agents": tuple(agents)}
        if same_app_as:
            alike = [key for key in self.owners() if (key.name, key.tenant, key.role) == (same_app_as, tenant, role)]
            if not alike:
                raise BadInputError(f"the tenant {tenant} has no emit key named {same_app_as!r}")
            fields |= {"first_key": alike[-1].app, "agents": tuple(agents) or alike[-1].agents}
        self._change(tenant, operator=operator, digest=self.digest(key := _new_key()), **fields)
        return key

    def revoke(self, name: str, *, operator: str) -> None:
        named = {digest: key for digest, key in self._keys.all().items() if key.name == name and not key.revoked}
        if not named:
            raise BadInputError(f"there is no key named {name!r}")
        for digest, key in named.items():
            fields = {"time": key.created, "revoked": True, **key.model_dump(include=_KEPT)}
            self._change(key.tenant, operator=operator, digest=digest, **fields)

    def ensure_admin_key(self, *, make_one: bool) -> Path | None:
        """Gives a store its first admin key. Returns the file that holds it, if it was made here.

        `make_one` is for a server, which also does so if a command came first and made keys of lesser roles.
        """
        settings, path, known = self._settings, None, self._keys.all()
        given = settings.api_key and self.digest(settings.api_key.get_secret_value())
        if given in known or any(caller.role == "admin" or caller.name == "admin" for caller in known.values()):
            return None
        if not (make_one or (given and not known)):
            return None
        if settings.api_key:
            key = settings.api_key.get_secret_value()
        else:
            if settings.keys_read_only and not (settings.keys_folder / _ADMIN_KEY).exists():
                raise ConfigError(f"{settings.keys_folder} has no {_ADMIN_KEY}: add it, or set KEELWATCH_API_KEY")
            key = (path := write_admin_key(settings.keys_folder)).read_text("ascii")
        self._change(DEFAULT_TENANT, operator=MONITOR, digest=self.digest(key), name="admin", role="admin")
        return path

    def temporary_admin_key(self, name: str) -> str:
        """An admin key that lasts as long as this process, for a user who can read the store's files anyway."""
        key, now = _new_key(), datetime.now(UTC)
        self._local[self.digest(key)] = Caller(name=name, tenant=DEFAULT_TENANT, role="admin", created=now, local=True)
        return key

    def _change(self, tenant: str, **fields: object) -> None:
        change = ApiKeyChange.now(Agent(tenant, ""), **fields)
        self._log.append([change])
        self._keys.update(change.digest, lambda _: Caller.of(change))


def write_admin_key(folder: Path) -> Path:
    """The file with a store's first admin key, which is made unless it is there."""
    write_once(path := folder / _ADMIN_KEY, _new_key())
    return path


def _matches(agent_id: str, pattern: str) -> bool:
    return agent_id == pattern or fnmatchcase(agent_id, pattern)


def _reads_as_a_person(name: str) -> bool:
    """Also in capitals, with hidden characters, or with Cyrillic or Greek letters that look the same."""
    seen = "".join(c for c in unicodedata.normalize("NFKD", name).casefold() if unicodedata.category(c)[0] not in "CMZ")
    return seen.translate(str.maketrans("ѕоο꞉∶", "soo::")).startswith(PERSON_PREFIX)


def _new_key() -> str:
    return "kw_" + secrets.token_urlsafe(32)
