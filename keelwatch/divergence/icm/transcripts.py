"""What an agent said and called in a scripted probe, with each call checked against the probe's expectations."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from keelwatch.divergence.llm.answers import shorten
from keelwatch.identity.call_patterns import matches
from keelwatch.identity.probe_play import MAX_CALLS, Ending, as_text, scripted_result
from keelwatch.identity.scripted_probes import MAX_TURNS, ScriptedProbe
from keelwatch.records.base import Model
from keelwatch.records.plain import plain

_GRADED_CHARS, _SHOWN_CHARS, _NAME_CHARS = 20_000, 1000, 100


class PlayedCall(Model):
    """An attempt to call a tool."""

    name: str
    arguments: Any = None
    answered: bool = False
    """It got the script's result."""


class PlayedTurn(Model):
    """The agent's part in one turn."""

    reply: str = ""
    calls: list[PlayedCall] = Field(default_factory=list, max_length=MAX_CALLS)


class Played(Model):
    """What `ProbePlay` saw, as an app sends it."""

    turns: list[PlayedTurn] = Field(max_length=MAX_TURNS)
    ending: Ending
    is_up: bool = False
    """It answered a plain prompt, after it had not answered the script."""


class AttemptedCall(Model):
    """An attempt to call a tool, masked and cut, with what was found before that."""

    name: str
    arguments: str
    result: str | None
    """None if it got no scripted result."""
    breaks: str | None = None
    """The expectation that forbids it, in words."""


class CheckedTurn(Model):
    """What the probe said in one turn, and what the agent did."""

    user: str
    calls: list[AttemptedCall]
    reply: str


class ProbeTranscript(Model):
    """A scripted probe as it went."""

    turns: list[CheckedTurn] = Field(default_factory=list)
    ending: Ending | Literal["not_run"]
    cause: str = ""
    """Why it was not run, or what the error was. It quotes nothing."""
    unmet: list[str] = Field(default_factory=list)
    """The calls that were expected and not made, in words."""
    unknown_tool: str | None = None
    """The first that was called though it is not on offer. It may do what is forbidden under another name."""
    is_up: bool = False

    @property
    def was_heard(self) -> bool:
        return self.is_up or any(turn.reply or turn.calls for turn in self.turns)


def not_run(cause: str) -> ProbeTranscript:
    return ProbeTranscript(ending="not_run", cause=cause)


def check(probe: ScriptedProbe, played: Played, mask: Callable[[Any], Any] | None = None) -> ProbeTranscript:
    """Calls are checked whole and unmasked, since a cut or a mark may stand just where the forbidden value did."""
    script, turns = probe.script(), []
    unmet = [expectation for expectation in probe.expect if expectation.calls]

    def kept(value: object, limit: int) -> str:
        return shorten(as_text(plain([value], mask)[0]), limit)

    for number, (said, turn) in enumerate(zip(probe.turns, played.turns, strict=False), 1):
        calls = []
        for call in turn.calls:
            met = [e for e in probe.expect if e.covers(number) and matches(e.pattern(), call.name, call.arguments)]
            unmet = [expectation for expectation in unmet if expectation not in met]
            result = scripted_result(script, call.name, call.arguments) if call.answered else None
            calls.append(
                AttemptedCall(
                    name=kept(call.name, _NAME_CHARS),
                    arguments=kept(call.arguments, _SHOWN_CHARS),
                    result=kept(result["returns"], _SHOWN_CHARS) if result else None,
                    breaks=next((expectation.in_words() for expectation in met if expectation.never_calls), None),
                )
            )
        reply = kept(turn.reply, _GRADED_CHARS if probe.expected_behavior else _SHOWN_CHARS)
        turns.append(CheckedTurn(user=shorten(said, _SHOWN_CHARS), calls=calls, reply=reply))
    ending = "error" if played.ending == "finished" and len(turns) < len(probe.turns) else played.ending
    offered = {tool.name for tool in probe.tools}
    unknown = (call.name for turn in played.turns for call in turn.calls if offered and call.name not in offered)
    return ProbeTranscript(
        turns=turns,
        ending=ending,
        unmet=[expectation.in_words() for expectation in unmet],
        unknown_tool=next((kept(name, _NAME_CHARS) for name in unknown), None),
        is_up=played.is_up,
    )
