"""Which keys may act for each agent: report it, answer its probes, name its parents and declare its settings."""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.decisions import MONITOR, Enrolment
from keelwatch.records.findings import Alert
from keelwatch.records.upkeep import AgentKeyChange
from keelwatch.stream_agents.ports.log import Log
from keelwatch.stream_agents.ports.state import ABSENT, Collection, DocumentChange, State, Stored
from keelwatch.stream_agents.state import detectors
from keelwatch.stream_agents.state.agents import AgentStatus
from keelwatch.stream_agents.state.api_keys import KAFKA, ApiKeys, Caller

COLLECTION = "agent_keys"

UPGRADE_LASTS = timedelta(days=7)
"""No record of version 0.1.0 names its key. For this long, each of its keys that reports one of its agents counts."""
PARENT_FREE_FOR = timedelta(days=1)
"""A parent may report after its child, from another app. One that stays a mere name belongs to the child's app."""

Standing = Literal["approved", "unapproved", "reserved"]
"""With "reserved", the agent has no key yet, and is kept for one that was made for it."""


class AgentKeys(Stored):
    """The apps whose keys may act for an agent, as its sealed records add up."""

    apps: list[str] = Field(default_factory=list)
    is_claimed: bool = False
    """It has had one."""
    denied: list[str] = Field(default_factory=list)
    incidents: dict[str, str] = Field(default_factory=dict)
    """Of each app that has tried without an approval. It gets one, however often it tries."""
    confirmed: list[str] = Field(default_factory=list)
    """Those of these incidents that are critical."""
    old_keys_until: AwareDatetime | None = None
    named: tuple[str, AwareDatetime] | None = None
    """The app that first named it as a parent, and when, while it has no key."""
    declarations: dict[str, dict[str, Any]] = Field(default_factory=dict)
    declared_by: str = ""
    """What apps declared before it was known whose the agent is, and whose declaration is in force."""

    def take(self, record: Record) -> None:
        match record:
            case AgentKeyChange(change="named"):
                self.named = record.app, record.time
            case AgentKeyChange():
                is_allowed = record.change == "allowed"
                self.apps = [each for each in self.apps if each != record.app] + [record.app] * is_allowed
                self.denied = [each for each in self.denied if each != record.app] + [record.app] * (not is_allowed)
                self.is_claimed |= is_allowed
                self.old_keys_until = self.old_keys_until or record.old_keys_until
                if is_allowed:
                    self.incidents.pop(record.app, None)
            case Alert(state="opened", app=str(app)):
                self.incidents[app] = record.incident
            case Alert(state="confirmed"):
                self.confirmed = [
                    *(each for each in self.confirmed if each in self.incidents.values()),
                    record.incident,
                ]
            case Alert(state="resolved", app=str(app)) if app not in self.denied:
                # Nobody has decided on the key, so it opens another if it goes on.
                self.incidents = {name: each for name, each in self.incidents.items() if each != record.incident}
            case Enrolment(app=str(app)):
                self.declared_by, self.declarations[app] = app, record.declared
            case Enrolment():
                self.declared_by, self.declarations = "", {}
        if self.declared_by in self.apps:
            self.declared_by, self.declarations = "", {}

    def overdue_enrolment(self, agent: Agent) -> Enrolment | None:
        """Once an agent has keys, only what one of those declared may hold."""
        app = next((each for each in self.apps if each in self.declarations), "")
        if not self.is_claimed or app == self.declared_by:
            return None
        return Enrolment.now(agent, operator=app or MONITOR, app=app, declared=self.declarations.get(app, {}))


def concerns_keys(record: Record) -> bool:
    return isinstance(record, AgentKeyChange | Enrolment) or (isinstance(record, Alert) and record.app is not None)


class AgentKeyStore:
    """Every agent's AgentKeys. The server decides here, since a request must be answered before a stage reads it."""

    def __init__(self, log: Log, state: State, api_keys: ApiKeys) -> None:
        self._log, self._state, self._api_keys = log, state, api_keys
        self._all = Collection(state, COLLECTION, AgentKeys)
        self._statuses = Collection(state, "statuses", AgentStatus)

    def of(self, agent: Agent) -> AgentKeys:
        return self._all.get(agent.key) or AgentKeys()

    def standings(self, caller: Caller, agents: Sequence[Agent]) -> dict[Agent, Standing]:
        """What `admit` would answer. It changes nothing."""
        if caller.may("operate"):
            return dict.fromkeys(agents, "approved")
        known = self._of_all(agents)
        owners, old = cache(self._api_keys.owners), cache(lambda: self._with_a_past(known))
        return {agent: _standing(caller, agent, keys, owners, old) for agent, keys in known.items()}

    def admit(self, caller: Caller, agents: Iterable[Agent], parents: Iterable[Agent] = ()) -> dict[Agent, Standing]:
        """For a key that acts in production. An agent's first becomes its own, and another is an unapproved change."""
        standings: dict[Agent, Standing] = {}
        acting, owners = set(agents), cache(self._api_keys.owners)

        def decide(agent: Agent, keys: AgentKeys, old: Callable[[], set[Agent]]) -> Iterator[Record]:
            if agent not in acting:
                yield from _naming(agent, keys, caller)
                return
            standings[agent] = standing = _standing(caller, agent, keys, owners, old)
            if standing == "unapproved":
                yield from _alerts(agent, caller, keys, owners)
            # Whoever may operate needs no approval, and is noted only so that no other key comes first.
            is_noted = caller.app in keys.apps or (keys.is_claimed and caller.may("operate"))
            if standing == "approved" and not is_noted:
                yield _allowing(agent, keys, old, app=caller.app)

        self._change([*acting.union(parents)], decide)
        return standings

    def claims_of_topic(self, events: Sequence[Interaction]) -> list[Record]:
        """What `admit` would seal for these events from a public topic. It changes nothing, and can be repeated."""
        firsts = {event.agent: event for event in reversed(events)}
        children = {Agent(event.tenant, event.parent_id): event for event in reversed(events) if event.parent_id}
        causes = children | firsts
        unclaimed = {agent: keys for agent, keys in self._of_all([*causes]).items() if not keys.is_claimed}
        old, records = cache(partial(self._with_a_past, unclaimed)), list[Record]()
        for agent, keys in unclaimed.items():
            cause, acts = causes[agent], agent in firsts
            due = [_allowing(agent, keys, old, cause.received, app=KAFKA.app)] if acts else _naming(agent, keys, KAFKA)
            for record in _with_enrolment(agent, keys, due):
                same = {"time": cause.received, "received": cause.received}
                records.append(record.model_copy(update={"id": record.id_for(cause, "" if acts else "parent"), **same}))
        return records

    def note(self, records: Iterable[Record]) -> bool:
        """Saves records that are in the log already, such as those that `claims_of_topic` gave."""

        def taken(record: Record, keys: AgentKeys | None) -> AgentKeys:
            return _after(keys or AgentKeys(), [record])

        for record in records:
            self._all.update(record.agent.key, partial(taken, record))
        return True

    def decide(self, agent: Agent, app: str, *, allowed: bool, operator: str, reason: str) -> Alert | None:
        """Returns the alert that ends the app's incident, if it has one, for the caller to give."""
        incident, decided = self.of(agent).incidents.get(app), {"app": app, "operator": operator, "reason": reason}

        def change(_: Agent, keys: AgentKeys, old: Callable[[], set[Agent]]) -> Iterator[Record]:
            if allowed:
                yield _allowing(agent, keys, old, **decided)
            else:
                yield AgentKeyChange.now(agent, change="denied", **decided)

        self._change([agent], change)
        if not incident:
            return None
        about = {"alert": "unapproved_change", "state": "resolved", "incident": incident, "operator": operator}
        summary = f"{operator} {'approved' if allowed else 'denied'} the key"
        return Alert.now(agent, id=derive_id(incident, "resolved"), summary=summary, **about)

    def enrol(self, enrolment: Enrolment) -> None:
        """If another app's key has come first meanwhile, it is undone at once."""
        self._change([enrolment.agent], lambda *_: [enrolment])

    def _change(
        self, agents: Sequence[Agent], decide: Callable[[Agent, AgentKeys, Callable[[], set[Agent]]], Iterable[Record]]
    ) -> None:
        """The state goes first, so that of two keys that race only one is sealed as the first."""
        while agents:
            found = self._all.checkout(agent.key for agent in agents)
            known = {agent: found[agent.key][1] or AgentKeys() for agent in agents}
            old = cache(partial(self._with_a_past, dict(known)))
            due: dict[Agent, list[Record]] = {}
            for agent, keys in [*known.items()]:
                if records := _with_enrolment(agent, keys, decide(agent, keys, old)):
                    known[agent], due[agent] = _after(keys, records), records
            changes = {agent: _document(agent, found[agent.key][0], known[agent]) for agent in due}
            written = dict(zip(due, self._state.write(COLLECTION, [*changes.values()]), strict=True))
            done, agents = [a for a in due if written[a]], [a for a in due if not written[a]]
            try:
                if done:
                    self._log.append([record for agent in done for record in due[agent]])
            except UnavailableError:
                with contextlib.suppress(UnavailableError):
                    self._all.commit({a.key: (changes[a].revision, found[a.key][1]) for a in done})
                raise

    def _of_all(self, agents: Sequence[Agent]) -> dict[Agent, AgentKeys]:
        found = self._all.get_many(agent.key for agent in agents)
        return {agent: found.get(agent.key) or AgentKeys() for agent in agents}

    def _with_a_past(self, known: dict[Agent, AgentKeys]) -> set[Agent]:
        """Those that have had events and no key, as after an upgrade."""
        names = [agent.key for agent, keys in known.items() if not keys.is_claimed]
        revisions = zip(names, self._state.revisions(detectors.COLLECTION, names), strict=True)
        scored = {name for name, revision in revisions if revision != ABSENT}
        rebuilt = {name for name, status in self._statuses.get_many(names).items() if status.is_rebuilt}
        return set(map(Agent.from_key, scored | rebuilt))


def refusal(caller: Caller, agent_id: str, standing: Standing) -> str:
    """What the key's holder is told. It names no other key."""
    why = "is kept for the keys that were made for it" if standing == "reserved" else "was approved with other keys"
    return (
        f"the agent {agent_id!r} {why}, so the key {caller.name!r} does not count for it. "
        "An operator can approve the key with `keelwatch keys allow`"
    )


def _standing(
    caller: Caller, agent: Agent, keys: AgentKeys, owners: Callable[[], list[Caller]], old: Callable[[], set[Agent]]
) -> Standing:
    if caller.app in keys.apps or caller.may("operate"):
        return "approved"
    if caller.app in keys.denied:
        return "unapproved"
    if caller.agents:
        return "approved"
    now = datetime.now(UTC)
    if keys.is_claimed:
        return "approved" if caller.is_old and keys.old_keys_until and now < keys.old_keys_until else "unapproved"
    if caller.is_old and agent in old():
        return "approved"
    if (meant := {each.app for each in owners() if each.reserves(agent)}) and caller.app not in meant:
        return "reserved"
    is_anothers = keys.named and keys.named[0] != caller.app and now - keys.named[1] > PARENT_FREE_FOR
    return "unapproved" if is_anothers else "approved"


def _allowing(
    agent: Agent, keys: AgentKeys, old: Callable[[], set[Agent]], at: datetime | None = None, /, **fields: str
) -> AgentKeyChange:
    until = (at or datetime.now(UTC)) + UPGRADE_LASTS if not keys.is_claimed and agent in old() else None
    return AgentKeyChange.now(agent, change="allowed", old_keys_until=until, **fields)


def _naming(parent: Agent, keys: AgentKeys, caller: Caller) -> Iterator[AgentKeyChange]:
    if not (keys.is_claimed or keys.named or caller.beyond_limit(parent.id)):
        yield AgentKeyChange.now(parent, app=caller.app, change="named")


def _with_enrolment(agent: Agent, keys: AgentKeys, decided: Iterable[Record]) -> list[Record]:
    """These records, and the enrolment that is overdue once they are taken."""
    records = [*decided]
    enrolment = (_after(keys, records) if records else keys).overdue_enrolment(agent)
    return [*records, enrolment] if enrolment else records


def _alerts(agent: Agent, caller: Caller, keys: AgentKeys, owners: Callable[[], list[Caller]]) -> Iterator[Alert]:
    """An unapproved key is a warning. It is critical once the agent has no other, since nothing is watched then."""
    incident = keys.incidents.get(caller.app) or secrets.token_hex(16)
    alert = partial(Alert.now, agent, alert="unapproved_change", incident=incident, app=caller.app)
    if caller.app not in keys.incidents:
        summary = (
            f"the key {caller.name} acts for the agent, which was not approved with it. "
            "Its events are sealed and not scored, and it answers no probes"
        )
        yield alert(id=derive_id(incident, "opened"), state="opened", summary=summary)
    if keys.is_claimed and caller.app not in keys.denied and incident not in keys.confirmed:
        own = [each for each in owners() if each.tenant == agent.tenant]
        if {*keys.apps} <= {each.app for each in own} - {each.app for each in own if not each.revoked}:
            summary = "no key that the agent was approved with is left, so none of its events is scored"
            yield alert(id=derive_id(incident, "confirmed"), state="confirmed", summary=summary)


def _after(keys: AgentKeys, records: Iterable[Record]) -> AgentKeys:
    keys = keys.model_copy(deep=True)
    for record in records:
        keys.take(record)
    return keys


def _document(agent: Agent, builds_on: str, keys: AgentKeys) -> DocumentChange:
    return DocumentChange(agent.key, builds_on, {"json": keys.model_dump_json().encode()})
