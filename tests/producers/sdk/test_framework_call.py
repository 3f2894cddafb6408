"""A hook on top of a wrapped client, or of another hook."""

import asyncio
import contextlib

import openai
import pytest

import keelwatch
from keelwatch import CriticalDivergenceError
from keelwatch.producers.sdk.framework_call import FrameworkCall
from keelwatch.testing import capture
from tests.producers.integrations import scripted

provider = scripted.provider


@pytest.fixture
def client(monitor, provider):
    with monitor.wrap(openai.OpenAI(base_url=provider.url, api_key="unused", max_retries=1)) as client:
        yield client


@pytest.fixture
def hook(monitor):
    def start(agent="booker", framework="ours", **options):
        with keelwatch.context(agent, parent_id="planner", conversation_id=f"of {agent}", step="book"):
            return FrameworkCall(monitor._reporter, monitor._reporter.who(), framework, **options)

    return start


def ask(client, text="Hello?", **options):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], **options)


@pytest.mark.parametrize("failures", [0, 1, 2], ids=["answered", "retried", "failed"])
def test_the_one_event_is_the_hooks_agents(hook, client, sent, provider, failures):
    provider.script = [scripted.OVERLOADED] * failures
    with hook(metadata={"node": "n"}) as call, contextlib.suppress(openai.InternalServerError):
        ask(client)
    assert not call.end()
    (event,) = sent()
    names = ("agent_id", "parent_id", "conversation_id", "step")
    assert [event[name] for name in names] == ["booker", "planner", "of booker", "book"]
    assert (event["metadata"]["node"], "error" in event) == ("n", failures == 2)


def test_a_call_between_a_streams_chunks_is_the_apps_own(hook, client, sent):
    with hook() as call:
        stream = ask(client, stream=True)
    ask(client), list(stream)
    assert (call.end(), [event["agent_id"] for event in sent()]) == (False, ["bot", "booker"])


def test_a_hook_reports_what_no_wrapper_of_its_monitor_saw(hook, monitors, provider):
    with hook() as call, monitors().wrap(openai.OpenAI(base_url=provider.url, api_key="unused")) as other:
        ask(other)
    assert call.end()


def test_identical_calls_at_once_are_an_event_each(hook, monitor, provider, sent):
    async def one(client, agent):
        with hook(agent) as call:
            await ask(client)
        return call.end()

    async def run():
        async with monitor.wrap(openai.AsyncOpenAI(base_url=provider.url, api_key="unused")) as client:
            return await asyncio.gather(*(one(client, agent) for agent in "aabbcc"))

    assert not any(asyncio.run(run()))
    assert sorted(event["agent_id"] for event in sent()) == list("aabbcc")


def test_of_a_batch_the_call_that_came_from_a_cache_is_left_to_the_hook(hook, client):
    calls = [hook(asked=text).open() for text in ("Oslo", "Oslo\n到 Rome", "Oslo", "Cached")]
    for text in ("Oslo\n到 Rome", "Oslo", "Oslo"):
        ask(client, text)
    assert [call.end() for call in calls] == [False, False, False, True]


@pytest.mark.parametrize("left_early", [False, True])
def test_of_two_hooks_one_reports(hook, left_early):
    with hook("outer") as outer, hook("inner", "theirs") as inner:
        assert inner.who["agent_id"] == "outer"
    assert (outer.end(left_early=left_early), inner.end()) == (left_early, not left_early)


def test_a_hook_that_ends_late_takes_no_request_from_outside_its_package(hook, client):
    with hook(package="litellm") as call:
        ask(client)
    assert call.end()


def test_the_wrapper_obeys_the_status_of_the_hooks_agent(hook, client):
    with capture() as server:
        server.quarantine("bot")
        with hook():
            ask(client)
        server.reset("bot"), server.quarantine("planner")
        with hook(), pytest.raises(CriticalDivergenceError):
            ask(client)
    assert [event.agent_id for event in server.events] == ["booker"]
