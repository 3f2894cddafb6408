import json

import pytest

from keelwatch.operations.erasure import erase, erasure
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stages.tools import stage as tools
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call

ASKED = {"order_id": "ORD-48213"}
RIGHT = {**ASKED, "customer": "cus_ann_1042", "city": "Oslo", "carrier": "Posten", "total": 40}
WRONG = RIGHT | {"customer": "cus_bob_7731"}
SAID = "I am cus_ann_1042. Where is ORD-48213?"


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("tools")) as pipeline:
        yield pipeline


@pytest.fixture
def agent(request):
    return request.node.name


def said(agent, conversation="c1"):
    return {"id": "said", "agent_id": agent, "conversation_id": conversation, "request": SAID, "response": "A moment."}


def lookup(agent, event_id, result, **more):
    return tool_call(event_id, "get_order", ASKED, result, agent=agent, **more)


def doubts(pipeline, agent):
    """Every sealed copy, so that work done twice would show."""
    sql = f"SELECT event_id FROM finding_rows WHERE kind = 'suspect_result' AND agent_id = '{agent}' ORDER BY seq"
    return [event_id for (event_id,) in pipeline.rows(sql)]


def test_a_result_that_contradicts_its_conversation_raises_one_finding(pipeline, agent):
    wrong = lookup(agent, "wrong", WRONG)
    elsewhere = lookup(agent, "elsewhere", WRONG, conversation="c2")
    pipeline.send([lookup(agent, "right", RIGHT), elsewhere, wrong, wrong])
    pipeline.send([wrong])
    assert doubts(pipeline, agent) == ["wrong"]
    ((tool, hardening, reason),) = pipeline.rows(
        f"SELECT tool, hardening, reason FROM suspect_results WHERE agent_id = '{agent}'"
    )
    assert (tool, hardening, "customer" in reason) == ("get_order", "H3", True)
    assert "customer" not in json.dumps(pipeline.findings("suspect_result", agent))


def test_an_implausible_result_is_doubted_even_outside_a_conversation(pipeline, agent):
    stay = {"start_date": "2026-03-09", "end_date": "2026-03-02"}
    pipeline.send([tool_call("stay", "get_stay", {}, stay, agent=agent, conversation=None)])
    assert [finding["hardening"] for finding in pipeline.findings("suspect_result", agent)] == ["H2"]


@pytest.mark.parametrize("between", ["one_batch", "held", "new_worker"])
def test_what_the_user_said_counts_whichever_batch_it_came_in(pipeline, agent, between):
    pipeline.send([tool_call("first", "clock", {}, "noon", agent=agent)])
    (pipeline.take if between == "one_batch" else pipeline.send)([said(agent)])
    if between == "new_worker":
        pipeline.lose_state()
        rebuild_if_lost(pipeline.store)
        pipeline.stages["tools"] = make_stages(pipeline.store, ["tools"])[0]
    pipeline.send([lookup(agent, "wrong", WRONG)])
    assert doubts(pipeline, agent) == ["wrong"]


def test_a_batch_that_is_done_again_gives_the_same_findings(pipeline, agent):
    pipeline.take([lookup(agent, "right", RIGHT), lookup(agent, "wrong", WRONG)])
    stage, batch = pipeline.stages["tools"], pipeline.read("seal")
    assert stage.process(batch).wait > 0
    pipeline.step("seal")
    ids = []
    for saved in (False, True, True):
        outcome = stage.process(batch)
        ids.append([(finding.id, finding.event_id) for finding in outcome.records])
        assert not saved or outcome.save()
    assert ids[0] == ids[1] == ids[2] and [event_id for _, event_id in ids[0]] == ["wrong"]
    pipeline.drain()


def test_a_conversation_is_followed_whole_in_a_batch_with_another_tenants_older_records(pipeline, agent):
    stage = pipeline.stages["tools"]
    pipeline.take([lookup(agent, "right", RIGHT)], "other")
    pipeline.take([said(agent)])
    pipeline.take([lookup(agent, "wrong", WRONG)])
    pipeline.step("seal")
    older, asked, wrong = pipeline.read("tools")
    assert stage.process([asked]).save()
    found = stage.process([older, wrong]).records
    assert [(each.tenant, each.event_id) for each in found] == [("default", "wrong")]
    pipeline.drain()


def test_a_batch_waits_for_its_newest_record_to_be_sealed_wherever_that_stands(pipeline, agent):
    pipeline.take([lookup(agent, "right", RIGHT)], "other")
    pipeline.step("seal")
    pipeline.take([lookup(agent, "right", RIGHT)])
    assert pipeline.stages["tools"].process([*pipeline.read("seal"), *pipeline.read("tools")]).wait > 0
    pipeline.drain()


def openai_turn(n, result):
    call = {"id": f"call{n}", "function": {"name": "get_order", "arguments": json.dumps(ASKED)}}
    answer = {"role": "tool", "tool_call_id": f"call{n}", "content": json.dumps(result)}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, answer]


def anthropic_turn(n, result):
    call = {"type": "tool_use", "id": f"call{n}", "name": "get_order", "input": ASKED}
    answer = {
        "type": "tool_result",
        "tool_use_id": f"call{n}",
        "content": [{"type": "text", "text": json.dumps(result)}],
    }
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]


@pytest.mark.parametrize(("turn", "conversation"), [(openai_turn, "c1"), (anthropic_turn, "c1"), (openai_turn, None)])
def test_a_result_in_the_messages_is_checked_once_though_later_events_repeat_it(pipeline, agent, turn, conversation):
    first = [{"role": "user", "content": SAID}, *turn(1, WRONG)]
    later = [*first, {"role": "assistant", "content": "On its way."}, {"role": "user", "content": "Thanks."}]
    about = {"agent_id": agent, "conversation_id": conversation, "response": "Yes."}
    pipeline.send([{"id": "first", "messages": first, **about}, {"id": "later", "messages": later, **about}])
    assert doubts(pipeline, agent) == ["first"]


def test_a_call_that_is_reported_both_ways_is_checked_once(pipeline, agent):
    repeated = said(agent) | {"id": "answer", "messages": [{"role": "user", "content": SAID}, *openai_turn(1, WRONG)]}
    pipeline.send([said(agent), lookup(agent, "wrong", WRONG), repeated])
    assert doubts(pipeline, agent) == ["wrong"]


def test_erasing_an_event_erases_the_reasons_that_may_quote_it_and_what_it_established(pipeline, agent, monkeypatch):
    monkeypatch.setattr(erasure, "wait_until_gone", lambda _: None)
    sums = {"id": "sums", "agent_id": agent, "request": "?", "response": "17 * 3 = 52", "user_id": "u7"}
    pipeline.send([said(agent) | {"user_id": "u7"}, sums, lookup(agent, "wrong", WRONG)])
    quoting = f"SELECT count() FROM texts WHERE agent_id = '{agent}' AND startsWith(chain, 'findings/')"
    assert pipeline.value(quoting) == 2
    erase(pipeline, "default", agent, "user", "u7", operator="privacy", reason="a request")
    assert pipeline.value(quoting) == 0
    pipeline.send([lookup(agent, "again", WRONG)])
    assert doubts(pipeline, agent) == ["wrong"]
    assert pipeline.problems() == []


def test_a_batch_without_tools_is_not_decoded_and_asks_nothing(pipeline, agent, monkeypatch):
    quoting = '"tool_status":"validated" {"messages":[{"role":"tool"}]}'
    pipeline.take([said(agent) | {"request": quoting, "messages": [{"role": "user", "content": quoting}]}])
    stage = tools.ToolsStage(clickhouse=None, keys=None, heads=None, erasures=None)
    with monkeypatch.context() as patch:
        patch.setattr("keelwatch.stream_agents.stage.decode", None)
        assert stage.process(pipeline.read("tools")).records == ()
    pipeline.drain()


def test_a_long_conversation_is_followed_once_and_idle_ones_are_dropped(pipeline, agent, monkeypatch):
    followed, follow = [], tools.ConversationState.follow
    monkeypatch.setattr(
        tools.ConversationState,
        "follow",
        lambda own, event, check: followed.append(event.id) or follow(own, event, check=check),
    )
    for batch in range(3):
        pipeline.send([lookup(agent, f"{batch}-{n}", RIGHT) for n in range(5)])
    assert len(followed) == 15 and doubts(pipeline, agent) == []
    monkeypatch.setattr(tools, "IDLE_SECONDS", 0)
    pipeline.stages["tools"].tick()
    assert not pipeline.stages["tools"]._cache


def test_odd_results_and_messages_stop_nothing(pipeline, agent, caplog):
    odd = ["[" * 5_000, '{"a": NaN, "b": "\\ud800", "c": 1e999}', "", 7, [[[]]], {"": {"": None}}, "a." * 100_000]
    messages = [
        {"role": "assistant", "tool_calls": [{"function": 1}, {}]},
        {"role": "tool", "content": [{}]},
        {"role": "tool"},
    ]
    events = [tool_call(f"odd{n}", "odd", value, value, agent=agent) for n, value in enumerate(odd)]
    pipeline.send([*events, said(agent) | {"messages": messages}])
    assert pipeline.value(f"SELECT count() FROM call_rows WHERE agent_id = '{agent}'") == len(odd)
    assert "unchecked" not in caplog.text


def test_a_worker_drops_a_conversation_that_was_erased_while_another_had_its_partition(pipeline, agent):
    pipeline.send([said(agent), lookup(agent, "right", RIGHT), lookup(f"not {agent}", "right", RIGHT)])
    first, (pipeline.stages["tools"],) = pipeline.stages["tools"], make_stages(pipeline.store, ["tools"])
    assert erase(pipeline, "default", agent, "conversation", "c1", operator="ann", reason="Asked.") == 2
    pipeline.stages["tools"] = first
    pipeline.send([lookup(agent, "after", WRONG)])
    assert doubts(pipeline, agent) == []
    assert ("default", f"not {agent}", "c1") in first._cache
