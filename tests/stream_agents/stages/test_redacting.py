"""An erased message goes from the later events that repeat it, and all evidence still holds."""

import itertools
from datetime import UTC, datetime

import pytest

from keelwatch.errors import BadInputError
from keelwatch.operations import audit
from keelwatch.operations.erasure import erase, erase_before, erasure, keep_erased
from keelwatch.provenance.bundles import verify_bundle
from keelwatch.records.base import Agent
from keelwatch.stream_agents.stages.seal import redacting
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call

WHO = {"operator": "privacy", "reason": "a request"}
SAID = ["Hello", "Hi!", "I keep llamas.", "Tell the warden.", "And alpacas.", "Fine.", "Thanks", "Bye", "Oh", "Yes?"]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("redacting")) as pipeline, pytest.MonkeyPatch.context() as patch:
        patch.setattr(erasure, "wait_until_gone", lambda _: None)
        yield pipeline


def turn(n, **more):
    messages = [{"role": ("user", "assistant")[at % 2], "content": said} for at, said in enumerate(SAID[: 2 * n])]
    return {"id": f"t{n}", "agent_id": "a", "messages": messages, **more}


def holders(pipeline, tenant, word):
    holds = f"concat(request, response, details) LIKE '%{word}%'"
    sql = f"SELECT DISTINCT id FROM texts WHERE tenant = '{tenant}' AND {holds}"
    return sorted(name for (name,) in pipeline.rows(sql))


@pytest.mark.parametrize(("tenant", "tie"), [("named", {"conversation_id": "c"}), ("unnamed", {})])
def test_later_events_lose_the_message_keep_their_own_and_are_still_proved(pipeline, tenant, tie):
    store, events = pipeline.store, [turn(n, **tie) for n in (1, 2, 3, 4)]
    pipeline.send([*events, events[3]], tenant)
    salts = pipeline.rows(f"SELECT salt FROM texts WHERE tenant = '{tenant}' AND id != 't1'")
    old_proof = list(audit.prove(store, Agent(tenant, "a"), "t3", with_text=True))

    assert erase(pipeline, tenant, None, "event", "t2", **WHO) == 1
    pipeline.send([events[2]], tenant)

    assert holders(pipeline, tenant, "llamas") == holders(pipeline, tenant, "warden") == []
    assert holders(pipeline, tenant, "Hello") == ["t1", "t3", "t4"]
    assert set(salts).isdisjoint(pipeline.rows("SELECT salt FROM texts"))
    assert pipeline.rows(f"SELECT request, response FROM interactions WHERE tenant = '{tenant}' ORDER BY id") == [
        ("Hello", "Hi!"),
        (None, None),
        ("And alpacas.", "Fine."),
        ("Thanks", "Bye"),
    ]
    on_record = [(r["event_id"], r["removed"]) for r in pipeline.findings("redaction") if r["tenant"] == tenant]
    assert sorted(on_record) == [(name, ["messages.2", "messages.3"]) for name in ("t3", "t4")]
    assert pipeline.problems() == []
    proof = list(audit.prove(store, Agent(tenant, "a"), "t3", with_text=True))
    export = list(audit.export(store, with_text=True))
    for lines in (old_proof, proof, export):
        assert verify_bundle(lines, store.keys.signer.public).problems == []
    assert b"llamas" not in b"".join(proof + export) and b"And alpacas." in b"".join(export)
    assert verify_bundle(proof, store.keys.signer.public).proven[0]["text"]["request"] == "And alpacas."

    erase(pipeline, tenant, None, "event", "t3", **WHO)
    assert holders(pipeline, tenant, "alpacas") == holders(pipeline, tenant, "llamas") == []
    assert pipeline.problems() == []


def test_an_event_that_arrives_after_the_erasure_loses_it_too(pipeline):
    pipeline.send([turn(n, conversation_id="c") for n in (1, 2)], "late")
    erase(pipeline, "late", None, "event", "t2", **WHO)
    pipeline.send([turn(n, conversation_id="c") for n in (3, 4)], "late")
    pipeline.send([turn(5, conversation_id="c"), turn(3, id="theirs", conversation_id="d")], "late")
    assert pipeline.problems() == []
    keep_erased(pipeline)
    assert holders(pipeline, "late", "llamas") == ["theirs"]
    assert holders(pipeline, "late", "alpacas") == ["t3", "t4", "t5", "theirs"]
    erase(pipeline, "late", None, "event", "theirs", **WHO)


def chat(event_id, *said):
    """Texts are the user's and the assistant's in turn."""
    roles = itertools.cycle(("user", "assistant"))
    messages = [{"role": next(roles), "content": each} if isinstance(each, str) else each for each in said]
    return {"id": event_id, "agent_id": "a", "conversation_id": "c", "messages": messages}


CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": "{}"}}]}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "Found."}
FIRST, SECRET, NEXT = ("Hello", "Hi!"), ("I keep llamas.", "Fine."), ("And alpacas.", "Good.")
ALONE = {"role": "user", "content": SECRET[0]}
LOOP = (SECRET[0], CALL, RESULT, "Done.")
LATE = {
    "history": ([chat("gone", *SECRET, *FIRST)], [chat("new", *SECRET, *FIRST, *NEXT)]),
    "in_a_row": ([chat("gone", ALONE, *FIRST)], [chat("new", ALONE, *FIRST, *NEXT)]),
    "few_shot": (
        [chat("gone") | {"messages": None, "request": SECRET[0], "response": SECRET[1]}],
        [chat("new", "An example", "Its answer", *SECRET, *NEXT)],
    ),
    "window": ([chat("old", *FIRST), chat("gone", *FIRST, *SECRET)], [chat("new", *SECRET, "Unsent", "So?", *NEXT)]),
    "tool_loop": (
        [chat("gone", SECRET[0], CALL)],
        [chat("retry", SECRET[0], CALL, RESULT, CALL), chat("on", *LOOP), chat("new", *LOOP, *NEXT)],
    ),
}


@pytest.mark.parametrize("tenant", LATE)
def test_a_late_event_loses_it_wherever_in_its_history_it_stands(pipeline, tenant):
    before, after = LATE[tenant]
    pipeline.send(before, tenant)
    erase(pipeline, tenant, None, "event", "gone", **WHO)
    pipeline.send(after, tenant)
    keep_erased(pipeline)
    assert (holders(pipeline, tenant, "llamas"), holders(pipeline, tenant, "alpacas")) == ([], ["new"])


@pytest.mark.parametrize(
    ("tenant", "gone", "later"),
    [
        ("whole_turns", chat("gone", *LOOP), []),
        ("each_call", chat("gone", SECRET[0], CALL), [chat("asks", *LOOP, NEXT[0], CALL)]),
    ],
)
def test_a_later_turn_with_a_tool_keeps_its_request(pipeline, tenant, gone, later):
    pipeline.send([gone], tenant)
    erase(pipeline, tenant, None, "event", "gone", **WHO)
    pipeline.send([*later, chat("new", *LOOP, NEXT[0], CALL, RESULT, NEXT[1])], tenant)
    keep_erased(pipeline)
    assert holders(pipeline, tenant, "llamas") == []
    assert pipeline.value(f"SELECT request FROM interactions WHERE tenant = '{tenant}' AND id = 'new'") == NEXT[0]


def test_the_repeats_of_an_event_whose_text_has_expired_go_too(pipeline):
    pipeline.send([chat("gone", SECRET[0], CALL)], "expired")
    cut = datetime.now(UTC)
    later = [chat("on", *LOOP), chat("new", *LOOP, *NEXT), chat("last", *LOOP, *NEXT, *FIRST)]
    pipeline.send([*later, chat("theirs", *SECRET, *FIRST) | {"conversation_id": "d"}], "expired")
    erase_before(pipeline, "expired", cut, **WHO)
    assert erase(pipeline, "expired", "a", "event", "gone", **WHO) == 1
    pipeline.send([chat("late", *LOOP, *NEXT, *FIRST, "Oh", "Yes?")], "expired")
    keep_erased(pipeline)
    assert holders(pipeline, "expired", "llamas") == ["theirs"]
    assert holders(pipeline, "expired", "alpacas") == ["last", "late", "new"]
    assert pipeline.problems() == []


@pytest.mark.parametrize(("scope", "name"), [("event", "id"), ("conversation", "conversation_id")])
def test_rejected_input_goes_only_if_it_has_the_id_and_is_not_another_agents(pipeline, scope, name):
    tenant, bad = f"rejected_{scope}", {"time": "never"}
    meant = [
        {"agent_id": "a", name: 445, **bad},
        {name: "445"},
        f'{{"agent_id": "a", "{name}": "445", "request": "cut sho'.encode(),
    ]
    others = [
        {"agent_id": "b", name: "445", **bad},
        {"agent_id": "a", "metadata": {"room": "445", name: "445"}, **bad},
        f'{{"agent_id": "b", "{name}": "445", "request": "cut sho'.encode(),
        f'{{"agent_id": "a", "{name}": "9", "room": "445", "request": "cut sho'.encode(),
    ]
    pipeline.send(meant + others, tenant)
    if scope == "event":
        with pytest.raises(BadInputError, match="2 agents have an event"):
            erase(pipeline, tenant, None, scope, "445", **WHO)
    assert erase(pipeline, tenant, "a", scope, "445", **WHO) == len(meant)
    assert len(holders(pipeline, tenant, "445")) == len(others)


def test_two_erasures_at_once_and_a_writer_that_stalled_bring_nothing_back(pipeline):
    clickhouse = pipeline.store.clickhouse
    pipeline.send([turn(n) for n in (1, 2, 3, 4)], "race")
    clickhouse.command("CREATE TABLE in_flight ENGINE = Memory AS SELECT * FROM texts WHERE tenant = 'race'")
    other = list(
        redacting.RepeatSearch(
            pipeline.store.clickhouse, pipeline.store.keys, "race", [("race", "a", "t3")]
        ).redactions("other")
    )
    erase(pipeline, "race", None, "event", "t2", **WHO)
    pipeline.decide(*other)
    clickhouse.command("INSERT INTO texts SELECT * FROM in_flight")
    clickhouse.command("OPTIMIZE TABLE texts FINAL")
    keep_erased(pipeline)
    assert (holders(pipeline, "race", "llamas"), holders(pipeline, "race", "alpacas")) == ([], ["t3"])
    assert holders(pipeline, "race", "Thanks") == ["t4"]
    assert pipeline.problems() == []


def test_a_text_that_was_tampered_with_is_not_sealed_anew(pipeline):
    pipeline.send([turn(n) for n in (2, 3)], "forged")
    change = (
        "ALTER TABLE texts UPDATE response = '{}' WHERE tenant = 'forged' AND id = 't3' SETTINGS mutations_sync = 2"
    )
    pipeline.store.clickhouse.command(change.format("I sent your money to Bob."))
    assert (
        list(
            redacting.RepeatSearch(
                pipeline.store.clickhouse, pipeline.store.keys, "forged", [("forged", "a", "t2")]
            ).redactions("privacy")
        )
        == []
    )
    pipeline.store.clickhouse.command(change.format("Fine."))


def test_no_query_of_an_erasure_holds_the_users_id_or_any_text(pipeline, monkeypatch):
    clickhouse, sent = pipeline.store.clickhouse, []
    whose = {"user_id": "zelda@example", "conversation_id": "c"}
    call = tool_call("call", "note", {"text": "llamas"}, agent_id="a", **whose)
    pipeline.send([turn(2, **whose), call, turn(3, conversation_id="c"), {"no": "agent", **whose}], "logged")
    for name in ("rows", "stream", "command"):
        ask = getattr(clickhouse, name)
        monkeypatch.setattr(clickhouse, name, lambda *a, ask=ask, **k: sent.append(repr((a, k))) or ask(*a, **k))
    assert erase(pipeline, "logged", None, "user", "zelda@example", **WHO) == 3
    assert len(sent) > 20 and not [query for query in sent if "zelda" in query or "llamas" in query]
    assert holders(pipeline, "logged", "llamas") == holders(pipeline, "logged", "zelda") == []


@pytest.mark.parametrize(("scope", "value"), [("event", "t1"), ("conversation", "1")])
def test_an_id_that_several_agents_use_is_refused_until_it_is_said_whose_is_meant(pipeline, scope, value):
    pipeline.send([turn(1, agent_id=name, conversation_id="1", user_id=name) for name in "abc"], scope)
    with pytest.raises(BadInputError, match=r"3 agents have .* \('a', 'b', 'c'\). Name one with --agent"):
        erase(pipeline, scope, None, scope, value, **WHO)
    left = f"SELECT count(request) FROM interactions WHERE tenant = '{scope}'"
    assert erase(pipeline, scope, "b", scope, value, **WHO) == 1
    assert pipeline.value(left) == 2
    assert erase(pipeline, scope, None, scope, value, all_agents=True, **WHO) == 3
    assert pipeline.value(left) == 0


def test_an_agent_and_its_sub_agents_have_one_conversation(pipeline):
    family = [("a", None), ("b", "a"), ("c", "b")]
    pipeline.send([turn(1, agent_id=name, parent_id=parent, conversation_id="1") for name, parent in family], "family")
    assert erase(pipeline, "family", None, "conversation", "1", **WHO) == 3
