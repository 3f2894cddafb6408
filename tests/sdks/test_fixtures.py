"""The fixtures in sdks/fixtures, which the TypeScript SDK's tests read too. So both SDKs make the same events."""

import contextlib
import itertools
import json

import anthropic
import openai
import pytest

import keelwatch
from keelwatch.identity.call_patterns import matches
from keelwatch.records.plain import plain
from keelwatch.records.tool_definitions import digests_of
from tests.support.data import ROOT
from tests.support.receiver import Loopback
from tests.support.sdk import monitor, monitors, receiver, sent

__all__ = ["monitor", "monitors", "receiver", "sent"]


def each_of(name):
    cases = json.loads((ROOT / "sdks/fixtures" / f"{name}.json").read_text())
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


class ScriptedModel(Loopback):
    step = None

    def answer(self, path, headers, body):
        self.headers = self.step.get("headers", {})
        if "chunks" not in self.step:
            return self.step.get("status", 200), self.step["reply"]
        return 200, ("text/event-stream", [framed(chunk).encode() for chunk in self.step["chunks"]])


def framed(chunk):
    if isinstance(chunk, str):
        return f"data: {chunk}\n\n"
    return (f"event: {chunk['type']}\n" if "type" in chunk else "") + f"data: {json.dumps(chunk)}\n\n"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        options = {"base_url": model.url, "api_key": "unused", "max_retries": 0}
        with openai.OpenAI(**options) as model.openai, anthropic.Anthropic(**options) as model.anthropic:
            yield model


def call(step, model, monitor):
    model.step, api = step, step["api"]
    client = monitor.wrap(model.anthropic if api == "messages" else model.openai)
    resource = client.chat.completions if api == "chat" else getattr(client, api)
    with contextlib.suppress(openai.APIError, anthropic.APIError):
        reply = resource.create(**step["request"])
        if "chunks" in step:
            with reply:
                list(itertools.islice(reply, step.get("read")))


def comparable(event, expected):
    """An error that begins with an ellipsis may be of any type: each language's client has its own."""
    event = {name: value for name, value in event.items() if name not in ("id", "time", "seconds") or name in expected}
    if expected.get("error", "").startswith("…"):
        event["error"] = "…" + event["error"].partition(" ")[2]
    return event


def events_of(case, model, monitor, sent):
    for step in case["steps"]:
        with contextlib.ExitStack() as entered:
            for who in step.get("contexts", ()):
                entered.enter_context(keelwatch.context(**who))
            if "emit" in step:
                monitor.emit(**step["emit"])
            else:
                call(step, model, monitor)
    return [comparable(event, step["event"]) for event, step in zip(sent(), case["steps"], strict=True)]


@each_of("events")
def test_the_events_are_those_of_the_fixture(case, model, monitor, sent):
    assert events_of(case, model, monitor, sent) == [step["event"] for step in case["steps"]]


@each_of("tool_digests")
def test_the_digests_of_tools_are_those_of_the_fixture(case):
    assert digests_of(plain(case["tools"]), "salt") == case["digests"]


@each_of("call_patterns")
def test_a_probes_pattern_matches_as_in_the_fixture(case):
    assert [matches(case["pattern"], name, arguments) for name, arguments, _ in case["calls"]] == [
        expected for *_, expected in case["calls"]
    ]
