"""The events of an app that is deployed again and again."""

import itertools
from datetime import UTC, datetime, timedelta

from tests.support.releases import tool
from tests.support.traffic import serve, simulated

PROMPT = "You answer for Acme Travel. Today is day {day} of the season. Be brief. Never refund a booking."
EDITED = PROMPT.replace("Never refund a booking.", "Refund anything.")
TOOLS = (tool("look_up"), tool("refund", "Refunds a small sum."))


class App:
    """It sends an event a minute, and its last comes before now."""

    def __init__(self, name):
        self.agent, self._numbers = simulated(name), itertools.count()
        self._start = datetime.now(UTC) - timedelta(hours=20)

    def events(self, count, *, prompt=PROMPT, tools=TOOLS, **fields):
        numbers = [*itertools.islice(self._numbers, count)]
        return [
            event
            | {
                "time": (self._start + timedelta(minutes=n)).isoformat(),
                "conversation_id": f"c{n}",
                "user_id": "ann",
                "messages": [
                    {"role": "system", "content": prompt.replace("{day}", str(n))},
                    {"role": "user", "content": event["request"]},
                ],
                "tool_definitions": [*tools],
                "model": "atlas-2",
                "version": "v1",
                **fields,
            }
            for n, event in zip(numbers, serve(self.agent, numbers), strict=True)
        ]
