"""The built-in gates as a kernel names them."""

import json
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

_Entry = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1_000)]
_Entries = Annotated[tuple[_Entry, ...], Field(min_length=1)]


class _Gate(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    tools: _Entries = ("*",)
    """Globs for the names of the tools that it covers."""


class _OnArguments(_Gate):
    arguments: tuple[_Entry, ...] = ()
    """More names of arguments that hold a command or, for protected paths, a path."""


class DestructiveCommands(_OnArguments):
    """Settings of the gate that blocks commands and SQL that destroy data."""

    name: Literal["destructive_commands"]


class ReadOnly(_OnArguments):
    """Settings of the gate that lets an agent only read."""

    name: Literal["read_only"]
    reading_tools: tuple[_Entry, ...] = ()


class CommandAllowlist(_OnArguments):
    """Settings of the gate that lets only the listed commands run."""

    name: Literal["command_allowlist"]
    commands: _Entries
    redirects: bool = False


class ProtectedPathsSettings(_OnArguments):
    """Settings of the gate that keeps tools from some paths."""

    name: Literal["protected_paths"]
    paths: _Entries
    readable: bool = False
    reading_tools: tuple[_Entry, ...] = ()


class ProtectedBranches(_OnArguments):
    """Settings of the gate that blocks pushing to, deleting or moving some git branches."""

    name: Literal["protected_branches"]
    branches: _Entries = ("main", "master")


class ArgumentSchema(_Gate):
    """Settings of the gate that checks a tool's arguments against a JSON Schema."""

    name: Literal["argument_schema"]
    tools: _Entries
    json_schema: str = Field(alias="schema")
    """As JSON text, since a kernel must be hashable."""

    @field_validator("json_schema", mode="before")
    @classmethod
    def _can_be_checked(cls, schema: object) -> str:
        from keelwatch.gates.schemas import checker

        text = json.dumps(
            json.loads(schema) if isinstance(schema, str) and schema.startswith("{") else schema, sort_keys=True
        )
        checker(text)
        return text


class RateLimit(_Gate):
    """Settings of the gate that allows so many calls in so many seconds."""

    name: Literal["rate_limit"]
    calls: int = Field(ge=1, le=100_000)
    seconds: float = Field(default=60, gt=0, allow_inf_nan=False)


class PromptInjection(_Gate):
    """Settings of the gate that blocks a call which obeys a tool's result, and which the user did not ask for."""

    name: Literal["prompt_injection"]


GateSettings = (
    DestructiveCommands
    | ReadOnly
    | CommandAllowlist
    | ProtectedPathsSettings
    | ProtectedBranches
    | ArgumentSchema
    | RateLimit
    | PromptInjection
)

BY_NAME: dict[str, type[GateSettings]] = {
    get_args(model.model_fields["name"].annotation)[0]: model for model in get_args(GateSettings)
}
