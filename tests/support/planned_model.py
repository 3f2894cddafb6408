"""A scripted model for agent frameworks, which makes the calls that its system prompt lists and then answers."""

import itertools
import json
import re

from keelwatch.records.bodies import messages_sent
from keelwatch.records.messages import read_message
from keelwatch.records.parts import flat_call
from tests.support.providers import ARGUMENTS, PIECES, Provider


def plan(*calls):
    """A system prompt. Each call is a tool's name, or that and its arguments. In hex, it asks for nothing in words."""
    calls = [(call, {}) if isinstance(call, str) else call for call in calls]
    return "\n".join(["Be brief.", *(f"Step {json.dumps(call).encode().hex()}" for call in calls)])


class PlannedModel(Provider):
    """It keeps no state but the Responses API's histories, so runs may be concurrent."""

    def __init__(self):
        self._numbers, self._stored = itertools.count(), {}
        self.change = lambda body: body
        """Of a whole reply."""
        self.plans = {}
        """By the system prompt that they stand for."""
        super().__init__()

    def answer(self, path, headers, body):
        number, messages = next(self._numbers), messages_sent(body)
        history = self._stored.get(body.get("previous_response_id"), []) + messages
        prompt = read_message(messages[0]).text() or ""
        name, arguments = _next_call(self.plans.get(prompt, prompt), history)
        text = json.dumps(arguments)
        swaps = [(ARGUMENTS, arguments), ("".join(PIECES), text), (PIECES[0], text[:1]), (PIECES[1], text[1:])]
        swaps += [("weather", name), ("call-1", f"call-{number}"), ("r1", f"resp_{number}"), ("c1", f"chat-{number}")]
        swaps += [("m1", f"msg_{number}"), ("f1", f"fc_{number}")]
        self._stored[f"resp_{number}"] = history + [{"type": "function_call", "name": name}] * bool(name)

        def swapped(piece):
            for old, new in swaps:
                piece = piece.replace(json.dumps(old), json.dumps(new))
            return piece

        status, reply = super().answer(path, headers, _Asked(body, bool(name)))
        if isinstance(reply, dict):
            return status, self.change(json.loads(swapped(json.dumps(reply))))
        return status, (reply[0], [piece and swapped(piece.decode()).encode() for piece in reply[1]])


class _Asked(dict):
    """A request's body, which tells the Provider whether to call a tool."""

    def __init__(self, body, calls):
        super().__init__(body)
        self._shown = {"tools": calls, "messages": ()}

    def get(self, name, default=None):
        return self._shown.get(name, super().get(name, default))


def _next_call(prompt, history):
    made = set()
    for message in map(read_message, history):
        made = set() if message.asks else made | {flat_call(call).get("name") for call in message.calls}
    steps = re.findall(r"^Step (\w+)$", prompt, re.MULTILINE)
    planned = [json.loads(bytes.fromhex(step)) for step in steps]
    return next((call for call in planned if call[0] not in made), (None, None))
