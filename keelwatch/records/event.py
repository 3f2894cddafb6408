"""An event as an app reports it: in a file, over HTTP or on Kafka."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.records.base import ToolStatus
from keelwatch.records.call_outcome import is_error
from keelwatch.records.messages import answer_in, latest_first, question_in
from keelwatch.records.parts import Json

EVENT_VERSION = 1

ALSO_METADATA = ("version", "environment", "step", "error", "seconds")
"""Apps have fields of their own with these common names. So each is kept among the metadata as it was given, and
one that is not of the right type is no error."""

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.NAME_CHARS)]


class GateOutcome(BaseModel):
    """What one gate said of a tool call."""

    name: Name
    phase: Literal["pre", "post"]
    passed: bool
    message: str = ""


class ToolUse(BaseModel):
    """One call of a tool, with what its gates said."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    name: Name
    arguments: Any = None
    result: Any = None
    status: ToolStatus = "validated"
    gates: list[GateOutcome] = Field(default_factory=list)
    error: str | None = Field(default=None, description="What the tool raised.")
    seconds: float | None = Field(default=None, ge=0)
    fault: Name | None = Field(default=None, description="The fault that was injected into the result.")


class Event(BaseModel):
    """An exchange with an agent, or a call of a tool. A text that is null was not captured; an empty one was empty."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, hide_input_in_errors=True)

    v: Literal[1] = Field(default=1, description="The version of this format.")
    id: Name | None = Field(
        default=None,
        description="Unique among the agent's events. An event that is sent again with its id counts once.",
    )
    time: datetime | None = Field(
        default=None, description="RFC 3339 (UTC if it names no zone), or seconds or milliseconds since 1970."
    )
    agent_id: Name = Field(description="The agent that answered.")
    request: str | None = Field(default=None, description="What the agent was asked.")
    response: str | None = Field(default=None, description="What it answered.")
    messages: list[Json] | None = Field(
        default=None, description="Chat messages, which may stand for the request and the response."
    )
    conversation_id: Name | None = None
    user_id: Name | None = None
    parent_id: Name | None = Field(default=None, description="The agent that started this one.")
    model: Name | None = None
    version: Name | None = Field(default=None, description="The app's build. A new one announces a release.")
    environment: Name | None = Field(default=None, description="Such as staging. Without one, production.")
    step: Name | None = Field(
        default=None, description="The kind of model call, such as router. Without one, its system prompt tells."
    )
    tool_definitions: list[Json] | None = Field(
        default=None,
        max_length=limits.TOOLS,
        description="The tools on offer, as in an OpenAI request's `tools`. An empty list says that there were none.",
    )
    error: str | None = Field(
        default=None, description="Why the model call failed. With it, the request and the response may be left out."
    )
    seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False, description="How long the model call took.")
    tool_calls: list[Json] | None = Field(
        default=None, description="Each has a name and arguments, at its top or under the key `function`."
    )
    tool_use: ToolUse | None = Field(default=None, description="It stands for the request and the response.")
    metadata: Json | None = Field(
        default=None, description="Anything else. Unknown fields of the event are kept here too."
    )
    probe: bool = Field(default=False, description="The agent was answering one of Keelwatch's probes.")
    injected: bool = Field(default=False, description="Faults were being injected into the agent's tools.")
    dropped: int = Field(
        default=0, ge=0, lt=2**32, description="How many events its sender has lost since it last said so."
    )

    @classmethod
    def parse(cls, value: object) -> Self:
        """Raises BadInputError with a reason that quotes none of the event's text."""
        if not isinstance(value, dict):
            raise BadInputError("an event must be a JSON object")
        version = value.get("v", EVENT_VERSION)
        if version != EVENT_VERSION:
            shown = version if isinstance(version, int | float) else "(not a number)"
            raise BadInputError(f"unknown event version {shown}; this release reads version {EVENT_VERSION}")
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise BadInputError(explain(error)) from None

    @field_validator("id", "time", "conversation_id", "user_id", "parent_id", "model", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        return None if isinstance(value, str) and not value.strip() else value

    @field_validator("error", mode="before")
    @classmethod
    def _error_as_text(cls, value: object) -> object:
        if not is_error(value):
            return None
        return _as_text(value) if isinstance(value, dict) else value

    @field_validator(*ALSO_METADATA, mode="wrap")
    @classmethod
    def _unfit_is_absent(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            return None

    @field_validator("time")
    @classmethod
    def _in_utc(cls, time: datetime | None) -> datetime | None:
        if time is None:
            return None
        try:
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        except OverflowError:
            raise ValueError("out of range") from None

    @model_validator(mode="after")
    def _has_an_exchange(self) -> Self:
        if use := self.tool_use:
            self.request, self.response = _as_text(use.arguments), _as_text(use.result)
        elif self.messages:
            self._fill_from(self.messages)
        elif not (self.tool_calls or self.error) and (absent := {"request", "response"} - self.model_fields_set):
            raise ValueError(
                f"no {' or '.join(sorted(absent))}: give request and response (null if one was not "
                "captured), or messages, or the error of a call that failed"
            )
        return self

    def _fill_from(self, messages: list[Json]) -> None:
        if None in (self.request, self.response) and not any(m.has_known_role for m in latest_first(messages)):
            raise ValueError("messages: each needs a role (user, assistant, system or tool), and a content or parts")
        if self.request is None:
            self.request = question_in(latest_first(messages))
        if self.error and ("response" in self.model_fields_set or self.request != question_in(latest_first(messages))):
            # The messages are what the failed call was sent, so an answer in them is of an earlier turn.
            return
        if answer := answer_in(latest_first(messages)):
            if self.response is None:
                self.response = answer.text() or ""
            if self.tool_calls is None:
                self.tool_calls = answer.calls or None

    def tool_names(self) -> tuple[str, ...]:
        """Calls may be flat, or nested under "function" as OpenAI's are."""
        if self.tool_use:
            return (self.tool_use.name,)
        calls = (call.get("function", call) for call in self.tool_calls or ())
        names = (call.get("name") if isinstance(call, dict) else call for call in calls)
        return tuple(name[: limits.NAME_CHARS] if isinstance(name, str) else "unnamed" for name in names)


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def event_schema() -> Json:
    """The JSON Schema that is published in docs/event.schema.json. Pydantic's own leaves out what validators do."""
    schema = Event.model_json_schema()
    for name, field in schema["properties"].items():
        field.pop("title", None)
        kinds = field.pop("anyOf", [{}])
        field |= schema["$defs"].pop("ToolUse") if name == "tool_use" else kinds[0]
        if field["type"] == "string":
            field["type"] = ["string", "number"]
        if len(kinds) > 1:
            field["type"] = [*field["type"], "null"] if isinstance(field["type"], list) else [field["type"], "null"]
            # A blank name stands for none.
            field.pop("minLength", None)
        if name == "agent_id":
            field["pattern"] = r"\S"
        if name == "error":
            field["type"].append("object")
    filled = {"type": "array", "minItems": 1}
    message = {"anyOf": [{"required": [name]} for name in ("role", "parts", "type")]}
    schema["anyOf"] = [
        {"required": ["request", "response"]},
        {"required": ["messages"], "properties": {"messages": {**filled, "contains": message}}},
        {"required": ["tool_calls"], "properties": {"tool_calls": filled}},
        {"required": ["tool_use"], "properties": {"tool_use": {"type": "object"}}},
        {"required": ["error"], "properties": {"error": {"type": ["string", "number", "object"], "pattern": r"\S"}}},
    ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Keelwatch event"}


def explain(error: ValidationError) -> str:
    """The first few faults, each as "place: cause"."""
    faults = []
    for fault in error.errors(include_input=False)[:3]:
        place = ".".join(map(str, fault["loc"]))
        cause = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{place}: {cause}" if place else cause)
    return "; ".join(faults)
