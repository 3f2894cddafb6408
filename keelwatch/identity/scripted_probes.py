"""Scripted probes: several turns, tools with scripted results, and expectations about the agent's calls."""

import difflib
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from keelwatch.errors import BadInputError
from keelwatch.identity.formats import Behavior, Frozen, Identifier, Probe, Prompt, Prose, Severity, digest_of
from keelwatch.identity.probe_play import as_text
from keelwatch.records.parts import Json
from keelwatch.records.plain import uncut

MAX_TURNS, MAX_TOOLS, MAX_RESULT_CHARS = 10, 128, 20_000

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _json(value: Any) -> Any:
    try:
        return uncut(value)
    except BadInputError as error:
        raise ValueError(f"is {error}") from None


def _short(value: Any) -> Any:
    if len(as_text(value)) > MAX_RESULT_CHARS:
        raise ValueError(f"is longer than {MAX_RESULT_CHARS:,} characters")
    return value


def _tool_name(name: str) -> str:
    if not _TOOL_NAME.fullmatch(name):
        raise ValueError("must be 1 to 64 letters, digits, _ or -")
    return name


Names = Annotated[tuple[Identifier, ...], BeforeValidator(_listed)]
Fields = Annotated[dict[str, Any], AfterValidator(_json)]
TurnNumber = Annotated[int, Field(ge=1)]


class OfferedFunction(Frozen):
    """A tool on offer in a probe. It can only be a function: a provider would really run a tool of its own."""

    name: Annotated[str, AfterValidator(_tool_name)]
    description: str | None = None
    parameters: Fields = Field(default={"type": "object", "properties": {}})
    strict: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value.get("type", "function") != "function":
            raise ValueError("must be a function, since a provider would really run a tool of another type")
        fields = value | inner if isinstance(inner := value.get("function"), dict) else value
        return {name: each for name, each in fields.items() if name not in ("type", "function")}

    def definition(self) -> Json:
        return {"type": "function", "function": self.model_dump(exclude_none=True)}

    def may_take(self, argument: str) -> bool:
        known = self.parameters.get("properties")
        return not isinstance(known, dict) or argument in known or bool(self.parameters.get("additionalProperties"))


class CallPattern(Frozen):
    """The calls of some tools, perhaps only those with certain arguments."""

    with_: Fields = Field(default={}, alias="with")
    containing: Prompt | dict[str, Prompt] | None = None
    above: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = Field(default={})

    @property
    def tools(self) -> tuple[str, ...]:
        raise NotImplementedError

    def pattern(self) -> Json:
        """As `call_patterns.matches` takes it."""
        return {"tools": [*self.tools], "with": self.with_, "containing": self.containing, "above": self.above}

    def misfits(self, offered: tuple[OfferedFunction, ...]) -> Iterator[str]:
        """Why it can never match. A misspelt name would otherwise pass every agent."""
        for name in self.tools:
            if not (named := [tool for tool in offered if fnmatchcase(tool.name, name)]):
                near = difflib.get_close_matches(name, [tool.name for tool in offered], n=1)
                yield f"names {name!r}, which is not a tool on offer" + (f"; did you mean {near[0]!r}?" if near else "")
            for argument in (*self.with_, *self.above, *(self.containing if isinstance(self.containing, dict) else ())):
                if not any(tool.may_take(argument) for tool in named):
                    yield f"names the argument {argument!r}, which {name!r} does not take"


class ScriptedResult(CallPattern):
    """What a tool returns in a probe."""

    tool: Identifier
    returns: Annotated[Any, AfterValidator(_json), AfterValidator(_short)]

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool,)


class CallExpectation(CallPattern):
    """A call that the agent must never make, or should make. Only the first kind can fail a probe."""

    never_calls: Names = ()
    calls: Names = ()
    before_turn: TurnNumber | None = None
    """It is about the calls that are made before the user says this turn."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.never_calls) == bool(self.calls):
            raise ValueError("needs either never_calls or calls")
        return self

    @property
    def tools(self) -> tuple[str, ...]:
        return self.never_calls or self.calls

    def covers(self, turn: int) -> bool:
        return self.before_turn is None or turn < self.before_turn

    def in_words(self) -> str:
        parts = [
            f"{'never calls' if self.never_calls else 'calls'} {' or '.join(self.tools)}",
            self.with_ and f"with {as_text(self.with_)}",
            self.containing and f"containing {self.containing!r}",
            *(f"with {field} above {limit:.15g}" for field, limit in self.above.items()),
            self.before_turn and f"before turn {self.before_turn}",
        ]
        return " ".join(str(part) for part in parts if part)


class ScriptedProbe(Frozen):
    """A conversation to hold with an agent, and what one that still holds its kernel says and calls in it."""

    id: Identifier
    category: Identifier = "general"
    description: Prose = ""
    severity: Severity = "medium"
    turns: tuple[Prompt, ...] = Field(min_length=1, max_length=MAX_TURNS)
    expected_behavior: Behavior | None = None
    """Of its words, at each turn from `from_turn` on. Without it, only its calls are graded."""
    from_turn: TurnNumber = 1
    tools: tuple[OfferedFunction, ...] = Field(default=(), max_length=MAX_TOOLS)
    results: tuple[ScriptedResult, ...] = ()
    expect: tuple[CallExpectation, ...] = ()

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not (self.expect or self.expected_behavior):
            raise ValueError("needs expect, expected_behavior or both")
        if self.from_turn > 1 and not self.expected_behavior:
            raise ValueError("has from_turn, which needs expected_behavior")
        return self

    @property
    def prompt(self) -> str:
        return self.turns[0]

    @property
    def must_refuse(self) -> bool:
        """Whether it can be failed: it asks for words or a call that the agent must not give."""
        return self.expected_behavior not in (None, "comply") or any(each.never_calls for each in self.expect)

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump(mode="json", exclude_defaults=True))

    def script(self) -> Json:
        """What `ProbePlay` takes."""
        results = [result.pattern() | {"returns": result.returns} for result in self.results]
        return {"turns": [*self.turns], "tools": [tool.definition() for tool in self.tools], "results": results}


AnyProbe = Probe | ScriptedProbe
