"""Follows one conversation's events, and checks each tool result for plausibility (H2) and consistency (H3)."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from keelwatch import limits
from keelwatch.faults.conversation import ConversationChecks
from keelwatch.gates.base import ToolCall
from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.recall.terms import value_of
from keelwatch.records.base import Interaction, Text, derive_id
from keelwatch.records.findings import Finding, SuspectResult
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, flat_call
from keelwatch.records.plain import canonical
from keelwatch.stream_agents.dead_letters import cause_of, dead_letter

MOST_STEPS = 200
"""Of one event's messages, the last."""

Step = str | ToolCall
"""What the user said, or a call with its result."""


class ConversationState:
    """What a conversation has established so far, against which its next tool result is checked."""

    def __init__(self) -> None:
        self._checks = ConversationChecks()
        self._seen: set[int] = set()
        self._reported: set[str] = set()
        self._salt = ""
        self.unsaved: dict[str, list[Finding]] = {}
        """The findings of each event whose batch is not yet saved."""

    def follow(self, event: Interaction, *, check: bool) -> list[Finding]:
        """Takes an event in once. Until its batch is saved, the same event gives the same findings again."""
        if event.id not in self.unsaved:
            self.unsaved[event.id] = self._take_in(event, check)
        return self.unsaved[event.id]

    def _take_in(self, event: Interaction, check: bool) -> list[Finding]:
        assert event.text
        # A reason may quote any event so far. Once one of those is erased, nobody can work out its salt again.
        self._salt = derive_id(self._salt, event.text.salt)
        findings: list[Finding] = []
        try:
            for place, step in enumerate(self._new_steps(event)):
                if isinstance(step, str):
                    self._checks.observe_text(step)
                    continue
                if not check:
                    self._checks.observe(step)
                    continue
                for doubt in self._checks.check_and_observe(step):
                    about = {"event_id": event.id, "hardening": doubt.hardening, "tool": step.tool}
                    variant = f"{place} {doubt.hardening}"
                    text = Text(salt=derive_id(self._salt, variant), details=canonical({"reason": doubt.reason}))
                    findings.append(SuspectResult.caused_by(event, variant=variant, text=text, **about))
        except Exception as error:
            if check:
                findings.append(dead_letter(event, "the check of tool results", cause_of(error)))
        return findings

    def _new_steps(self, event: Interaction) -> Iterator[Step]:
        assert event.text
        if event.tool_status:
            self._reported.add(event.tools[0])
            if event.has_response:
                yield _call(event.tools[0], event.text.request, event.text.response)
            return
        steps = list(_steps_in(event.text.detail("messages") or ())) or [(event.text.request,)]
        # A derived id may be two people's, and one's result must not be held against the other's.
        if not given_conversation(event):
            steps = _last_turn(steps)
        # Each event repeats the messages of the one before, perhaps with the oldest cut.
        new = [step for step in dict.fromkeys(step[:3] for step in steps) if hash(step) not in self._seen]
        self._seen.update(map(hash, new))
        for step in new[-MOST_STEPS:]:
            if len(step) == 1:
                yield step[0]
            elif step[0] not in self._reported:
                yield _call(*step)


def _call(tool: str, arguments: str, result: str) -> ToolCall:
    given = value_of(arguments)
    return ToolCall(tool, given if isinstance(given, dict) else {"input": given} if given else {}, value_of(result))


def _last_turn(steps: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """With no conversation to remember, only the results that the model had not yet been given are new."""
    results = [step for step in steps if len(step) > 1 and len(steps[-1]) > 1 and step[3] == steps[-1][3]]
    return [step for step in steps if len(step) == 1][-1:] + results


def _steps_in(messages: Sequence[Json]) -> Iterator[tuple[str, ...]]:
    """A user's text alone, or a tool's name, arguments and result with the place of the message that asked."""
    waiting: list[Json] = []
    asked_at = 0
    for place, message in enumerate(map(read_message, messages)):
        if message.role == "assistant" and message.calls:
            waiting, asked_at = [flat_call(call) for call in message.calls[:MOST_STEPS]], place
        if message.role == "user" and not message.results:
            yield (message.text() or "",)
        for wanted, result in message.results:
            # Some clients give no ids, and then results come in the order of their calls.
            if call := next((call for call in waiting if not wanted or call.get("id") in (wanted, None)), None):
                waiting.remove(call)
                name = str(call.get("name") or "unnamed")[: limits.NAME_CHARS]
                yield name, _text(call.get("arguments", "")), _text(result), str(asked_at)


def _text(content: Any) -> str:
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    if texts := [part["text"] for part in parts if "type" in part and isinstance(part.get("text"), str)]:
        return "\n".join(texts)
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
