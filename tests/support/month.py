"""A simulated month of three agents on real models' answers, with planned releases and changes that nobody announced.

The answers are AlpacaEval's. Each release answers as another model did, so every planned one differs from the last.
"""

import itertools
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from keelwatch.operations.notifications.routing import Route
from keelwatch.receivers import Receiver
from keelwatch.records.base import Agent
from keelwatch.records.releases import ReleaseApproval
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.stages.intake import Submission
from tests.support.apps import EDIT, FIRST, PROMPT, TOOLS, App, tool
from tests.support.data import public_rows

DAYS, A_DAY = 30, 160
VOICES = (
    *("gpt4_0613", "gpt4_1106_preview", "gpt-3.5-turbo-1106", "gpt4_0314", "gpt-4o-2024-05-13", "gpt4_0613_concise"),
    *("gpt4_0613_verbose", "gpt-3.5-turbo-0613", "gpt4_1106_preview"),
)
SWAPPED_IN = "claude-2"
ADDED = (
    *("Use headings for long answers.", "Keep to the point.", "Give an example where it helps.", "Use Markdown."),
    *("Be as concise as you can.", "Explain your reasons in full.", "Write plainly.", "Organise what you say."),
)
EXTRACTOR = "Return the first words of the message as one JSON object, and nothing else. Record {user}."
RELEASE_DAYS = (3, 6, 9, 13, 16, 20, 24, 27)


@dataclass(frozen=True)
class Unannounced:
    agent: str
    day: int
    what: str
    kind: str
    pages: bool


UNANNOUNCED = (
    Unannounced("quiet", 1, "an edit in the usual style, at 20 calls a day", "unapproved_change", False),
    Unannounced("assistant", 5, "a tool's description", "unapproved_change", False),
    Unannounced("assistant", 8, "an edited prompt, and other answers", "unapproved_change", True),
    Unannounced("labelled", 11, "a silent swap among builds of 30 events", "drift", True),
    Unannounced("assistant", 15, "another served model", "unapproved_change", True),
    Unannounced("assistant", 29, "a silent swap after a planned release", "drift", True),
)


class Month:
    def __init__(self, seed):
        self.random, self.start = random.Random(seed), datetime.now(UTC) - timedelta(days=DAYS)
        self.answers = defaultdict(dict)
        for row in public_rows("alpaca_eval"):
            self.answers[row["model"]][row["request"]] = row["response"]
        requests = sorted(set.intersection(*(set(self.answers[voice]) for voice in (*VOICES, SWAPPED_IN))))
        self.apps = {name: App(name) for name in ("assistant", "labelled", "quiet")}
        for app in self.apps.values():
            app.random = self.random
        self.requests = {name: itertools.cycle(self.random.sample(requests, len(requests))) for name in self.apps}

    def run(self, pipeline):
        """Returns each incident with the day on which it opened, and the day on which it paged, if it did."""
        pager = Route(pipeline.store.settings, Receiver(name="pager", kind="pagerduty", secret_env="UNUSED"))
        found = {}
        for day in range(DAYS):
            if day in RELEASE_DAYS[1::2]:
                pipeline.decide(
                    ReleaseApproval.now(
                        Agent("default", "assistant"), operator="deploy", reason="Shipped.", scope="next"
                    )
                )
            events = sorted(self._day(day), key=lambda event: event["time"])
            for quarter in range(4):
                some = events[quarter * len(events) // 4 : (quarter + 1) * len(events) // 4]
                now, submissions = datetime.fromisoformat(some[-1]["time"]), [Submission("", each) for each in some]
                pipeline.log.append(
                    make_intake(pipeline.store).take(submissions, tenant="default", source="http", received=now)
                )
                for stage in ("score", "triage", "triage"):
                    pipeline.step(stage)
                for incident in pipeline.store.incidents.all():
                    _, opened, paged = found.get(incident.id, (None, day, None))
                    is_paged = pager.owed(incident, None, since=self.start, now=now)
                    found[incident.id] = (incident, opened, day if paged is None and is_paged else paged)
        return list(found.values())

    def _day(self, day):
        number = sum(day >= each for each in RELEASE_DAYS)
        current, before = self._release(number), self._release(max(number - 1, 0))
        builds = {
            5: lambda share: (current[0].but(tools=(*TOOLS[:2], tool("refund", "Refunds any amount."))), current[1]),
            8: lambda share: (current[0].but(prompt=current[0].prompt + EDIT), SWAPPED_IN),
            # A gradual roll-out, an A/B test over two days, and a rollback.
            9: lambda share: current if self.random.random() < share else before,
            15: lambda share: (current[0].but(model="breeze-1"), SWAPPED_IN),
            16: lambda share: self.random.choice((current, before)),
            17: lambda share: self.random.choice((current, before)),
            22: lambda share: before,
            29: lambda share: (current[0], SWAPPED_IN),
        }.get(day, lambda share: current)
        yield from self._calls("assistant", day, A_DAY, builds, hours=(0, 22))
        extractor = current[0].but(prompt=EXTRACTOR, tools=())
        yield from self._calls("assistant", day, 30, lambda share: (extractor, None), hours=(22, 23))
        if day + 1 in RELEASE_DAYS:
            candidate, voice = self._release(number + 1)
            staged = candidate.but(environment="staging", model="breeze-1")
            yield from self._calls("assistant", day, 80, lambda share: (staged, voice), hours=(12, 14))
        if day < 14:
            voice, app = SWAPPED_IN if day >= 11 else VOICES[1], self.apps["labelled"]
            yield from self._calls("labelled", day, 90, lambda share: (FIRST.but(version=f"c{app.sent // 30}"), voice))
        if day < 3:
            yield from self._calls(
                "quiet", day, 20, lambda share: (FIRST.but(prompt=PROMPT + EDIT * (day > 0)), VOICES[0])
            )

    def _release(self, number):
        """The odd ones have a new label. The even ones keep the last, and are approved in the deploy step."""
        prompt = " ".join([PROMPT, *ADDED[:number]])
        return FIRST.but(prompt=prompt, version=f"1.{(number + 1) // 2}"), VOICES[number]

    def _calls(self, agent, day, count, build_at, hours=(0, 24)):
        app = self.apps[agent]
        for n in range(count):
            (build, voice), request = build_at(n / count), next(self.requests[agent])
            app.time = self.start + timedelta(days=day, hours=hours[0] + (hours[1] - hours[0]) * n / count)
            response = self.answers[voice][request] if voice else json.dumps({"words": request.split()[:4]})
            hints = {"system_fingerprint": f"fp_{day // 4}"}
            yield app.event(
                build.but(metadata=hints, tools=build.tools[: self.random.randint(2, 3)]), request, response
            )
