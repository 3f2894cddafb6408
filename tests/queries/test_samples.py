import pytest

from keelwatch.queries.samples import ExchangeSample
from keelwatch.records.base import Agent
from keelwatch.records.upkeep import Erasure
from keelwatch.sinks.erasure import remove_erased
from tests.support.comparing import said
from tests.support.releases import BOT, answer, release, seal, tool
from tests.support.stores import stepped

LOOKUP, REFUND = tool("lookup"), tool("refund")


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("store")) as pipeline:

        def ask(name, release_id, request=None, **fields):
            fields = {"request": request or name, "messages": said(request or name, system="Be kind."), **fields}
            return answer(pipeline, [name], release_id, **fields)[0]

        first = ask("old", "r1", version="v1", tool_definitions=[LOOKUP, REFUND])
        ask("routed", "r4", step_scored="router")
        ask("subset", "r2", version="v2", tool_definitions=[LOOKUP])
        for name in ("turn 1", "turn 2", "turn 3"):
            ask(name, "r2", version="v2", conversation_id="c1")
        ask("repeat", "r2", request="subset", version="v2", tool_definitions=[LOOKUP])
        ask("gone", "r2", version="v2")
        ask("redacted", "r2", version="v2", messages=said("[erased]", "[erased]", "redacted"))
        ask("broken", "r2", version="v2", response="It left", error="ReadTimeout")
        ask("left", "r2", version="v2", response="It left", metadata={"incomplete": True})
        ask("swapped", "r3", version="v2")
        ask("staged", "r5", version="v2", environment="staging")
        ask("probed", "r2", version="v2", probe=True)
        tools = {name: [digest] for name, digest in first.tool_digests.items()}
        seal(
            pipeline,
            release(1, tools=tools, text={"tool_definitions": [LOOKUP, REFUND]}),
            release(2, tools=tools, status="announced"),
            release(3, status="unapproved"),
            release(4, step="router"),
            Erasure.now(BOT, operator="me", reason="asked", ids=["gone"]),
        )
        remove_erased(pipeline.store.clickhouse, pipeline.store.keys)
        yield pipeline


def drawn(pipeline, count=100, agent=BOT, **chosen):
    return {event["request"]: event for event in ExchangeSample(pipeline.store.clickhouse, agent).draw(count, **chosen)}


def test_it_draws_what_the_last_approved_release_of_each_step_answered_in_production(pipeline):
    assert set(drawn(pipeline)) == {"routed", "subset", "turn 1", "turn 2", "turn 3"}
    assert set(drawn(pipeline, step="router")) == {"routed"}
    assert set(drawn(pipeline, version="v1")) == {"old"}
    assert drawn(pipeline, agent=Agent("other", BOT.id)) == {}


def test_each_conversation_comes_once_before_any_comes_twice(pipeline):
    assert sorted(request[:4] for request in drawn(pipeline, 3)) == ["rout", "subs", "turn"]


def test_an_event_has_its_messages_and_just_the_tools_that_it_was_offered(pipeline):
    events = drawn(pipeline)
    assert (events["subset"]["messages"], events["subset"]["tool_definitions"]) == (
        said("subset", system="Be kind."),
        [LOOKUP],
    )
    assert "tool_definitions" not in events["routed"]
