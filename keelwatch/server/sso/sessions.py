"""The sessions of people who logged in at the provider. Like those of keys, they are in the live state."""

import json
import secrets
import time
from datetime import UTC, datetime

from pydantic import AwareDatetime

from keelwatch.records.base import Model
from keelwatch.server.sessions import Session, digest_in
from keelwatch.server.sso.people import Person
from keelwatch.sso_settings import SsoSettings
from keelwatch.stream_agents.ports.state import Collection, Stored
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.store import Store

SESSIONS_A_PERSON = 20
_SWEEP_SECONDS = 3_600


class PersonLogin(Model):
    """One session: when it began and ends, and the tenant that was chosen for it."""

    began: AwareDatetime
    ends: AwareDatetime
    tenant: str


class PersonLogins(Stored):
    """What the provider last said of a person, and their sessions, oldest first, by a keyed digest of each token."""

    name: str
    groups: list[str]
    logins: dict[str, PersonLogin]


class PersonSessions:
    """People's sessions. They keep groups and not roles, so each request follows the settings as they are now."""

    def __init__(self, store: Store, settings: SsoSettings) -> None:
        self.settings, self._key = settings, store.keys.digest
        self._people = Collection(store.state, "sso_sessions", PersonLogins)
        self._sweep_at = 0.0

    def open(self, person: Person, tenant: str) -> str:
        """The person's other sessions take on the groups of this login."""
        self._sweep()
        token, now = f"{self._digest('person', person.subject)}.{secrets.token_urlsafe(32)}", datetime.now(UTC)
        new = (self._digest("session", token), PersonLogin(began=now, ends=now + self.settings.lifetime, tenant=tenant))

        def add(found: PersonLogins | None) -> PersonLogins:
            logins = dict([*self._live(found).items(), new][-SESSIONS_A_PERSON:])
            return PersonLogins(name=person.name, groups=sorted(person.groups), logins=logins)

        self._people.update(digest_in(token), add)
        return token

    def find(self, token: str) -> Session | None:
        person = self._people.get(digest_in(token))
        login = self._live(person).get(self._digest("session", token))
        if not (person and login and (roles := self.settings.roles_of(set(person.groups)))):
            return None
        tenant = login.tenant if login.tenant in roles else next(iter(roles))
        caller = Caller(name=person.name, tenant=tenant, role=roles[tenant], created=login.began)
        # Tenants may have agents of the same name, so a form that was loaded for one must not act on another.
        return Session(token, caller, self._digest(f"csrf {tenant}", token), roles)

    def choose(self, token: str, tenant: str) -> None:
        def change(found: PersonLogins | None) -> PersonLogins | None:
            if found and (name := self._digest("session", token)) in found.logins:
                found.logins[name] = found.logins[name].model_copy(update={"tenant": tenant})
            return found

        self._people.update(digest_in(token), change)

    def close(self, token: str) -> None:
        def remove(found: PersonLogins | None) -> PersonLogins | None:
            if found:
                found.logins.pop(self._digest("session", token), None)
            return found if self._live(found) else None

        self._people.update(digest_in(token), remove)

    def close_all(self, person: Person) -> None:
        self._people.update(self._digest("person", person.subject), lambda _: None)

    def _live(self, person: PersonLogins | None) -> dict[str, PersonLogin]:
        """A shorter `session_hours` cuts the sessions that are open, and a longer one revives none."""
        now, logins = datetime.now(UTC), person.logins if person else {}
        return {
            name: each for name, each in logins.items() if now < min(each.ends, each.began + self.settings.lifetime)
        }

    def _sweep(self) -> None:
        """Forgets the people whose sessions have all ended."""
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
            people = self._people.checkout(self._people.names()).items()
            self._people.commit({name: (revision, None) for name, (revision, each) in people if not self._live(each)})

    def _digest(self, use: str, text: str) -> str:
        """With what gives a session's name and groups their meaning, so that a change of any of it ends the session."""
        sso = self.settings
        parts = ["sso", use, sso.issuer, sso.client_id, sso.name_claim, sso.groups_claim, text]
        return self._key.sign(json.dumps(parts).encode())
