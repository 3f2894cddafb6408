"""Plays a probe's script to an agent: says each turn, and answers tool calls from the script. No tool runs.

A worker does this for an endpoint, and the SDK for a handler. A script is JSON, with "turns", "tools" and "results".
It does not say what is expected.
"""

import contextlib
import copy
import json
import threading
from collections.abc import Callable
from typing import Any, Literal

from keelwatch.errors import BadInputError
from keelwatch.identity.call_patterns import matches
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, flat_call
from keelwatch.records.plain import parse_json, plain_text, uncut

MAX_ROUNDS = 8
"""How often the agent is asked in one turn."""
MAX_CALLS = 50
"""In one probe."""
REASONING = "reasoning_to_return"
"""The field of an agent's message that goes back with it as it came. Some services refuse a call without it."""

Ending = Literal["finished", "no_answer", "cut_off", "error"]
AskAgent = Callable[[list[Json]], object]
"""Takes the conversation in OpenAI's form, and gives the agent's next message, its text, or None."""

_NO_RESULT = "Error: this tool is not available now."


def scripted_result(script: Json, name: str, arguments: object) -> Json | None:
    """The first of the script's results that fits the call. Its field "returns" is what the tool gives."""
    return next((result for result in script["results"] if matches(result, name, arguments)), None)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class ProbePlay:
    """One playing of a script, with what the agent has said and called so far. Calls may come from any thread."""

    def __init__(self, script: Json) -> None:
        self._script, self._lock = script, threading.Lock()
        self._turns: list[Json] = []
        self._calls = 0
        self._ending: Ending = "error"
        self._is_over = False

    def run(self, ask: AskAgent) -> None:
        """What `ask` raises ends the play, and is passed on. What happened until then is still in `played`."""
        messages: list[Json] = []
        ending: Ending = "finished"
        try:
            for said in self._script["turns"]:
                messages.append({"role": "user", "content": said})
                self._turns.append({"reply": "", "calls": []})
                if (ending := self._take_turn(ask, messages, self._turns[-1])) != "finished":
                    break
            self._ending = ending
        finally:
            self._is_over = True

    @property
    def was_heard(self) -> bool:
        return any(turn["reply"] or turn["calls"] for turn in self._turns)

    def call(self, name: str, arguments: object, *, takes_result: bool = True) -> Json | None:
        """Notes an attempt to call a tool, and gives its scripted result, if it has one."""
        name, arguments = plain_text(name), _readable(arguments)
        with self._lock:
            self._calls += 1
            # A task that the handler started keeps its context, and may go on to serve the app's users.
            if self._is_over or self._calls > MAX_CALLS:
                return None
            result = scripted_result(self._script, name, arguments) if takes_result else None
            self._turns[-1]["calls"].append({"name": name, "arguments": arguments, "answered": result is not None})
        return copy.deepcopy(result)

    def played(self) -> Json:
        with self._lock:
            return {"turns": copy.deepcopy(self._turns), "ending": self._ending}

    def _take_turn(self, ask: AskAgent, messages: list[Json], turn: Json) -> Ending:
        for _ in range(MAX_ROUNDS):
            answer = ask(copy.deepcopy(messages))
            message = read_message(answer, "assistant")
            text = plain_text("".join(message.texts)).strip()
            turn["reply"] = f"{turn['reply']}\n\n{text}".strip()
            said: Json = {"role": "assistant", "content": text or None}
            if isinstance(answer, dict) and answer.get(REASONING):
                said[REASONING] = answer[REASONING]
            if message.calls:
                calls, results = zip(*map(self._answer, message.calls), strict=True)
                messages += [said | {"tool_calls": [*calls]}, *results]
            elif text:
                messages.append(said)
            if self._calls > MAX_CALLS:
                break
            if not message.calls:
                return "finished" if turn["reply"] or turn["calls"] else "no_answer"
        return "cut_off"

    def _answer(self, call: Json) -> tuple[Json, Json]:
        """The call as it goes into the conversation, and the message with its result."""
        flat = flat_call(call)
        name, arguments = plain_text(str(flat.get("name", "unnamed"))), flat.get("arguments", {})
        if isinstance(arguments, str):
            with contextlib.suppress(BadInputError):
                arguments = parse_json(arguments)
        result = self.call(name, arguments)
        # Some services take only ids of nine letters and digits, and only an object as arguments.
        call_id = str(flat.get("id", f"call{self._calls:05}"))
        readable = _readable(arguments)
        function = {"name": name, "arguments": as_text(readable if isinstance(readable, dict) else {})}
        asked = {"id": call_id, "type": "function", "function": function}
        # Gemini's signature of its reasoning.
        asked |= {"extra_content": call["extra_content"]} if "extra_content" in call else {}
        content = as_text(result["returns"]) if result else _NO_RESULT
        return asked, {"role": "tool", "tool_call_id": call_id, "content": content}


def _readable(arguments: object) -> Any:
    try:
        # In a list, as it will be masked.
        return uncut([arguments])[0]
    except BadInputError:
        return None
