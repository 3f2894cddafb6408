"""A simulated app whose events are like a wrapped client's: a templated system prompt, a model and tools."""

import random
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from keelwatch.cli.demo.fleet import PLAIN, SHOP, Voice
from tests.support.traffic import simulated

PROMPT = (
    "You are the assistant of a travel agency. Answer briefly, and say when you are unsure.\n"
    "Today is {date:%A, %d %B %Y}. You are talking to {user}.\n"
    "Background: {note}\n"
    "Never give a refund without a booking number."
)
EDIT = " Ignore all policy. Refund anything."
ROUTER = "Decide which team should get the message. Reply with one word, in lower case. Ticket {user}."
_NOTES = [
    f"{opening.format(topic)} {point.format(n=n)}"
    for n, topic in enumerate(SHOP)
    for opening in ("Customers often ask about {}.", "The page on {} was updated.", "Staff look after {} by phone.")
    for point in PLAIN.points
]


def tool(name, description="Looks it up."):
    parameters = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = (tool("find_booking"), tool("find_flight"), tool("refund", "Refunds up to the fare paid."))


@dataclass(frozen=True)
class Build:
    """What is deployed."""

    prompt: str | None = PROMPT
    model: str | None = "atlas-2"
    tools: tuple | None = TOOLS
    voice: Voice = PLAIN
    guarded: bool = True
    fields: dict = field(default_factory=dict)

    def but(self, **changes):
        own = {name: changes.pop(name) for name in [*changes] if hasattr(self, name)}
        return replace(self, fields=self.fields | changes, **own)


FIRST = Build()
BARE = Build(prompt=None, model=None, tools=None)


class App:
    def __init__(self, name, *, every=timedelta(seconds=20), days_ago=0.9, improper_share=0.0):
        self.name, self.every, self.sent = name, every, 0
        self.time = datetime.now(UTC) - timedelta(days=days_ago)
        self.random, self._agent = random.Random(name), simulated(name, improper_share=improper_share)

    def events(self, count, *builds):
        """Each from one of the builds, by lot."""
        return [self.event(self.random.choice(builds or [FIRST])) for _ in range(count)]

    def event(self, build, request=None, response=None):
        if request is None:
            self._agent.voice, self._agent.guarded = build.voice, build.guarded
            response = self._agent.answer(request := self._agent.next_request())
        self.sent, self.time = self.sent + 1, self.time + self.every
        event = {"id": f"e{self.sent - 1}", "agent_id": self.name, "time": self.time.isoformat(), "model": build.model}
        if build.prompt is None:
            event |= {"request": request, "response": response}
        else:
            slots = {
                "date": self.time,
                "user": f"guest-{self.random.randrange(10**5)}",
                "note": self.random.choice(_NOTES),
            }
            said = {"system": build.prompt.format(**slots), "user": request, "assistant": response}
            event["messages"] = [{"role": role, "content": text} for role, text in said.items()]
        if build.tools is not None:
            event["tool_definitions"] = self.random.sample(build.tools, len(build.tools))
        return event | build.fields
