"""Model calls as the health tests get them, with no store behind them."""

from keelwatch.divergence.drift.detector import DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.divergence.health.calls import read_call
from keelwatch.divergence.health.signals import EventMark
from keelwatch.divergence.health.suite import CallOrigin
from keelwatch.records.base import Interaction, Text
from keelwatch.records.event import Event
from keelwatch.records.plain import canonical
from keelwatch.records.tool_definitions import digests_of
from keelwatch.releases.configuration import details_of

THRESHOLD = DriftDetector(false_alarm_every=DEFAULT_FALSE_ALARM_EVERY).threshold


def interaction(request="Where is my parcel?", response="It left today.", metadata=None, **fields):
    event = Event.parse({"agent_id": "a", "request": request, "response": response, **fields})
    details = {"messages": event.messages, "tool_calls": event.tool_calls, "metadata": metadata}
    tools = event.tool_definitions
    return Interaction(
        tenant="default",
        agent_id="a",
        id="e",
        source="test",
        digest="",
        **dict.fromkeys(("time", "received"), "2026-01-05T00:00:00Z"),
        text=Text(request=event.request or "", response=event.response or "", details=canonical(details)),
        tools=event.tool_names(),
        has_response=event.response is not None,
        tool_definitions=None if tools is None else canonical(tools),
        tool_digests=None if tools is None else digests_of(tools, "salt"),
    )


def model_call(*texts, **fields):
    event = interaction(*texts, **fields)
    return read_call(event, details_of(event))


class Feed:
    """Gives calls to a release's health tests, `every` seconds apart, and keeps the signals."""

    def __init__(self, tests, every=20.0):
        self.tests, self.every, self.sent, self.time, self.signals = tests, every, 0, 1.7e9, []

    def give(self, call, conversation=None, request=None):
        name = f"e{self.sent}"
        origin = CallOrigin(EventMark(name, self.time), conversation or name, request or f"asks {name}")
        self.signals += [(self.sent, *each) for each in self.tests.step(call, origin, THRESHOLD).items()]
        self.sent, self.time = self.sent + 1, self.time + self.every

    def give_all(self, calls):
        for call in calls:
            self.give(call)
        return self

    def steps(self):
        return [(test, signal.state) for _, test, signal in self.signals]
