"""Who is logged in. Sessions are in the live state, so every server of a cluster knows them."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, Field

from keelwatch.stream_agents.ports.state import Collection, Stored
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.store import Store

LIFETIME = timedelta(hours=12)
SESSIONS_A_KEY = 100


class Logins(Stored):
    """One key's sessions, oldest first: when each ends, by a keyed digest of its token."""

    ends: dict[str, AwareDatetime] = Field(default_factory=dict)


@dataclass(frozen=True)
class Session:
    """One login, with the token that its forms must carry."""

    token: str
    caller: Caller
    csrf: str
    tenants: Mapping[str, str] = field(default_factory=dict)
    """After single sign-on, the person's role in each tenant that they may choose. A key's session has none."""


class Sessions:
    """The dashboard's sessions. A token names its API key, which each request looks up, so a revoked one is out."""

    def __init__(self, store: Store) -> None:
        self._api_keys, self._key = store.api_keys, store.keys.digest
        self._logins = Collection(store.state, "sessions", Logins)
        self.key_login = not store.settings.sso or store.settings.sso.key_login
        # Browsers share cookies between the ports of a host, and two stores may be served there.
        self.cookie = f"keelwatch_{self._key.id[:8]}"

    def open(self, key_digest: str) -> str:
        token, now = f"{key_digest}.{secrets.token_urlsafe(32)}", datetime.now(UTC)

        def add(found: Logins | None) -> Logins:
            live = [(name, end) for name, end in (found or Logins()).ends.items() if end > now]
            return Logins(ends=dict([*live, (self._digest("session", token), now + LIFETIME)][-SESSIONS_A_KEY:]))

        self._logins.update(key_digest, add)
        return token

    def find(self, token: str) -> Session | None:
        key_digest = digest_in(token)
        caller = self._api_keys.owner_by_digest(key_digest)
        logins = self._logins.get(key_digest) if caller and (self.key_login or caller.local) else None
        end = logins.ends.get(self._digest("session", token)) if logins else None
        if caller and end and datetime.now(UTC) < end:
            return Session(token, caller, self._digest("csrf", token))
        return None

    def close(self, token: str) -> None:
        def remove(found: Logins | None) -> Logins | None:
            (logins := found or Logins()).ends.pop(self._digest("session", token), None)
            return logins if logins.ends else None

        self._logins.update(digest_in(token), remove)

    def _digest(self, use: str, token: str) -> str:
        return self._key.sign(f"{use} {token}".encode(errors="replace"))


def digest_in(token: str) -> str:
    return token.partition(".")[0].encode(errors="replace").decode()
