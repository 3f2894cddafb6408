"""What every sealed record has: a text-free header, and text that is kept apart from it."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from keelwatch.records.plain import canonical

Topic = Literal["events", "findings", "judge", "icm"]
Purpose = Literal["live", "seed", "probe", "injected", "unapproved"]
ToolStatus = Literal["validated", "blocked", "failed"]
Tenant = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")]
DEFAULT_TENANT = "default"
PRODUCTION = "production"
"""How people are shown the environment None."""

LeftOutIfNone = Field(exclude_if=lambda value: value is None)
"""Marks a field that most records do not have, so that it costs them no bytes."""


class Agent(NamedTuple):
    """An agent's identity: its tenant, and its id within that."""

    tenant: str
    id: str

    @property
    def key(self) -> str:
        """Unambiguous, since no tenant's name holds a slash."""
        return f"{self.tenant}/{self.id}"

    @classmethod
    def from_key(cls, key: str) -> Self:
        return cls(*key.split("/", 1))


FLEET = Agent(DEFAULT_TENANT, "")
"""Whom a finding about Keelwatch itself is filed under."""


class Model(BaseModel):
    """The base of Keelwatch's pydantic models. Its errors quote no input, which may be a prompt."""

    model_config = ConfigDict(hide_input_in_errors=True)


class Body(Model):
    """The body of a request to the API. A field that it does not have is an error."""

    model_config = ConfigDict(extra="forbid")


class Text(Model):
    """What people or models wrote, kept apart from its record's header so that it can be erased.

    The header commits to it with a salt. Once both are erased, no guess at the text can be checked.
    """

    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    request: str = ""
    response: str = ""
    details: str = "{}"

    @classmethod
    def of(cls, **details: object) -> Self:
        return cls(details=canonical(details))

    def detail(self, name: str) -> Any:
        return json.loads(self.details).get(name)

    def commitment(self) -> str:
        parts = (hashlib.sha256(part.encode()).digest() for part in (self.request, self.response, self.details))
        return hashlib.sha256(self.salt.encode() + b"".join(parts)).hexdigest()


class Record(Model):
    """Anything that travels on the log: an event, a finding or a task.

    A field that the record's kind does not have is an error, since it would be missing from the ledger for good.
    Only decoding passes over unknown fields, which a newer release may have written.
    """

    model_config = ConfigDict(extra="forbid")

    topic: ClassVar[Topic]

    v: Literal[1] = 1
    kind: str
    tenant: str
    agent_id: str
    id: str
    time: AwareDatetime
    """When it happened, by the app's clock, which may be far off."""
    received: AwareDatetime
    """When it, or its cause, reached Keelwatch."""
    environment: Annotated[str | None, LeftOutIfNone] = None
    """Its own or its cause's. None is production, and nothing that happens in another counts against that."""
    commitment: str | None = None
    text: Text | None = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="after")
    def _commit_to_text(self) -> Self:
        if self.text is not None:
            self.commitment = self.text.commitment()
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Pydantic's own checks no names."""
        if update and (unknown := update.keys() - type(self).model_fields.keys()):
            raise ValueError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        return super().model_copy(update=update, deep=deep)

    @property
    def agent(self) -> Agent:
        return Agent(self.tenant, self.agent_id)

    @classmethod
    def id_for(cls, cause: "Record", variant: str = "") -> str:
        return derive_id(cls.model_fields["kind"].default, variant, cause.kind, cause.id)

    @classmethod
    def caused_by(cls, cause: "Record", /, *, variant: str = "", **fields: Any) -> Self:
        """A record whose id follows from its cause, so that redoing the work makes no second one."""
        derived = cls.id_for(cause, variant)
        inherited: dict[str, object] = {"tenant": cause.tenant, "agent_id": cause.agent_id, "time": cause.time}
        inherited |= {"received": cause.received, "environment": cause.environment}
        return cls(**{**inherited, "id": derived, **fields})

    @classmethod
    def now(cls, agent: Agent, /, **fields: Any) -> Self:
        """A record that no other record caused, such as an operator's decision."""
        time = datetime.now(UTC)
        own = {"id": secrets.token_hex(16), "time": time, "received": time}
        return cls(**{"tenant": agent.tenant, "agent_id": agent.id, **own, **fields})


class Interaction(Record):
    """An event after intake. Its user, metadata and tool arguments are among the text's details."""

    topic = "events"

    kind: Literal["interaction"] = "interaction"
    source: str
    """How it came in: "http", "kafka", or one run of `replay`."""
    key: Annotated[str | None, LeftOutIfNone] = None
    """The name of the API key that sent it. Kafka's topics have none."""
    digest: str
    """A keyed digest of the content, which tells a duplicate from an id used again."""
    conversation_id: str | None = None
    """The app's, or else one that intake derived from the messages. The digest covers only the app's."""
    parent_id: str | None = None
    model: str | None = None
    tools: tuple[str, ...] = ()
    tool_status: ToolStatus | None = None
    """Set if the event is one call of a tool. Its request is then the arguments, and its response the result."""
    has_request: bool = True
    has_response: bool = True
    purpose: Purpose = "live"
    """Only live traffic is scored. A seed is known-good traffic for a baseline. "unapproved" is said of its key."""
    dropped: int = 0
    """How many events its sender lost before it."""
    version: Annotated[str | None, LeftOutIfNone] = None
    step: Annotated[str | None, LeftOutIfNone] = None
    call_key: Annotated[str | None, LeftOutIfNone] = None
    """Keyed digests by which another report of the same call is known."""
    reported_as: Annotated[tuple[str, str] | None, LeftOutIfNone] = None
    """The agent and the id that it came with, if another way in reported the call first. It has that one's instead."""
    tool_digests: Annotated[dict[str, str] | None, LeftOutIfNone] = None
    """Of the tools on offer, by name. None if they were not reported."""
    tool_definitions: str | None = Field(default=None, exclude=True, repr=False)
    """As JSON. They travel on the log, and are not sealed with the event: its release stores them once."""


def derive_id(*parts: object) -> str:
    return hashlib.sha256(canonical(parts).encode()).hexdigest()[:32]
