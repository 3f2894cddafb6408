"""Recall on one embedded store, whose stages are stepped by hand."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.operations.erasure import erase, erase_before, erasure
from keelwatch.recall.index import CallIndex
from keelwatch.recall.pages import page_of_calls
from keelwatch.recall.search import SHOWN_CHARS, RecallQuery, recall
from keelwatch.recall.terms import Term
from keelwatch.sinks import authentic
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call

WHO = {"operator": "privacy", "reason": "a request"}
REFUSED = {"gates": [{"name": "destructive", "phase": "pre", "passed": False, "message": "recursive deletion"}]}
CALLS = [
    tool_call("look", "list_folder", {"folder": "game"}, ["README"]),
    tool_call("read", "read_file", {"path": "src/player.c"}, "struct Player {\n\tint health;\n};"),
    tool_call("build", "shell", {"command": "make"}, "ok"),
    tool_call("test", "shell", {"command": "make check"}, "12 passed"),
    tool_call("late", "shell", {"command": "date"}, "Monday"),
    tool_call("edit", "write_file", {"path": "src/player.c", "text": "int armour;"}, conversation="c2"),
    tool_call("there", "findFlights", {"origin": "Oslo", "destination": "Lima"}, [], conversation="c3", agent="trips"),
    tool_call("back", "findFlights", {"origin": "Lima", "destination": "Oslo"}, [], conversation="c4", agent="trips"),
    tool_call("bags", "add_baggage", {"count": 2}, "added", conversation="c5", agent="trips"),
    tool_call("wipe", "shell", {"command": "rm -rf /srv"}, conversation=None, status="blocked", use=REFUSED),
    tool_call("hanzi", "note", "明天北京的天气很好", "x " * SHOWN_CHARS, conversation=None),
    tool_call("faked", "quote", {"symbol": "ACME"}, {"price": 3}, conversation="c6", injected=True),
    {"id": "chat", "agent_id": "bot", "conversation_id": "c1", "request": "Player struct?", "response": "Here."},
]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("recall")) as pipeline:
        pipeline.take([tool_call("theirs", "read_file", {"path": "src/player.c"}, "struct Player")], tenant="other")
        pipeline.send([*CALLS, CALLS[1], tool_call("read", "read_file", {"path": "impostor"})])
        yield pipeline


def ask(pipeline, tenant="default", **question):
    store = pipeline.store
    return recall(store.clickhouse, store.keys, store.settings.encoder, tenant, RecallQuery(**question))


def ids(pipeline, tenant="default", **question):
    return [call["id"] for call in ask(pipeline, tenant, **question)]


@pytest.mark.parametrize(
    ("query", "best", "why"),
    [
        ("player struct", "read", "words: player, struct"),
        ("the STRUCTS of players", "read", "words: structs, players"),
        ("health int", "read", "words: health, int"),
        ("luggage", "bags", "meaning: baggage for luggage"),
        ("find a flight", "back", "words: find, flight"),
        ("recursive deletion", "wipe", "words: recursive, deletion"),
        ("北京", "hanzi", "words: 北京, 北, 京"),
    ],
)
def test_a_call_is_found_by_its_words_in_any_order_and_by_their_meaning(pipeline, query, best, why):
    found = ask(pipeline, query=query)
    assert (found[0]["id"], found[0]["why"][0]) == (best, why)
    assert [call["score"] for call in found] == sorted((call["score"] for call in found), reverse=True)
    assert 0 < found[0]["score"] <= 1


def test_activation_spreads_to_neighbours_and_to_calls_on_the_same_file(pipeline):
    found = ask(pipeline, query="health")
    near = ["linked: near read in its conversation"]
    assert [(call["id"], call["why"]) for call in found[1:]] == [
        ("edit", ["linked: shares src/player.c with read"]),
        ("build", near),
        ("look", near),
        ("test", near),
    ]
    assert ids(pipeline, query="health", tool="read_file") == ["read"]


@pytest.mark.parametrize("arguments", [{"destination": "Lima", "origin": "Oslo"}, '{"origin": "Oslo"}'])
def test_similar_arguments_tell_a_trip_from_its_way_back(pipeline, arguments):
    assert ids(pipeline, similar=arguments)[:2] == ["there", "back"]


def test_context_is_what_touched_the_same_file_then_the_tool_and_the_conversation(pipeline):
    found = ids(
        pipeline, context={"tool": "shell", "arguments": {"command": "cc src/player.c"}, "conversation_id": "c5"}
    )
    assert set(found[:2]) == {"read", "edit"}
    assert {"build", "bags"} < set(found) and "there" not in found


def test_with_nothing_to_rank_by_the_latest_come_first(pipeline):
    assert ids(pipeline, tool="shell", limit=3) == ["wipe", "late", "test"]
    assert ids(pipeline, conversation_id="c1", query=" ") == ["late", "test", "build", "read", "look"]
    assert ids(pipeline, agent_id="trips") == ["bags", "back", "there"]
    (long,) = ask(pipeline, tool="note")
    assert (len(long["result"]), long["arguments"], long["score"]) == (SHOWN_CHARS, "明天北京的天气很好", None)


@pytest.mark.parametrize("query", ["impostor", "ACME", "zzzqqq", "?!", "') --\\"])
def test_copies_injected_faults_and_unknown_words_find_nothing(pipeline, query):
    assert ids(pipeline, query=query) == []


def test_a_tenant_recalls_its_own_calls_only(pipeline):
    assert ids(pipeline, "other", query="player struct") == ids(pipeline, "other") == ["theirs"]
    assert ids(pipeline, "nobody", query="player") == []


def test_a_batch_that_is_indexed_again_changes_no_answer(pipeline):
    before = ids(pipeline, query="health"), ids(pipeline, tool="read_file")
    (event,) = pipeline.store.history.events([("default", "bot", "read")]).values()
    CallIndex(pipeline.store.clickhouse).add(
        [(pipeline.value("SELECT offset FROM call_rows WHERE id = 'read'"), event)]
    )
    assert (ids(pipeline, query="health"), ids(pipeline, tool="read_file")) == before


def test_the_view_has_a_row_for_each_call(pipeline):
    assert pipeline.value("SELECT count() FROM tool_calls WHERE tenant = 'default'") == len(CALLS) - 1
    assert pipeline.rows(
        "SELECT tool, arguments, result, status, gates[1].message FROM tool_calls WHERE id = 'wipe'"
    ) == [("shell", '{"command": "rm -rf /srv"}', None, "blocked", "recursive deletion")]


JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(st.characters() | st.sampled_from('\ud800{["\\')),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(JSON)
def test_any_arguments_can_be_asked_about(pipeline, arguments):
    found = ids(pipeline, similar=arguments, context={"tool": "write_file", "arguments": arguments})
    assert "edit" in found


@pytest.mark.parametrize("how", ["user", "age"])
def test_erased_text_leaves_the_index_and_does_not_come_back(pipeline, how, monkeypatch):
    monkeypatch.setattr(erasure, "wait_until_gone", lambda _: None)
    secret = tool_call("s", "note", {"text": f"llamas {how}"}, user_id="u7")
    pipeline.send([secret], how)
    assert ids(pipeline, how, query="llamas") == ["s"]
    if how == "user":
        erase(pipeline, how, None, "user", "u7", **WHO)
    else:
        erase_before(pipeline, how, datetime.now(UTC), **WHO)
    pipeline.send([secret, tool_call("later", "note", {"text": "alpaca"})], how)
    assert ids(pipeline, how) == ["later"]
    assert pipeline.value(f"SELECT count() FROM call_terms WHERE term = {Term('word', 'llama').number}") == 0
    assert ids(pipeline, query="player struct")[0] == "read"
    assert pipeline.problems() == []


def test_the_terms_of_many_erased_calls_go_even_behind_a_deletion_that_is_stuck(pipeline, monkeypatch):
    monkeypatch.setattr(erasure, "wait_until_gone", lambda _: None)
    monkeypatch.setattr("keelwatch.sinks.erasure._CALLS_A_DELETION", 2)
    calls = [tool_call(f"c{n}", "note", {"text": f"vicunas {n}"}, user_id="u8" if n else "u9") for n in range(6)]
    pipeline.send(calls, "many")
    clickhouse = pipeline.store.clickhouse
    failing = "call IN (SELECT throwIf(number = 0) FROM numbers(1))"
    clickhouse.command(f"ALTER TABLE call_terms DELETE WHERE {failing} SETTINGS mutations_sync = 0")
    erase(pipeline, "many", None, "user", "u8", **WHO)
    assert ids(pipeline, "many", query="vicunas") == ["c0"]
    assert pipeline.value("SELECT uniqExact(call) FROM call_terms WHERE tenant = 'many'") == 1


def test_calls_that_arrive_in_the_second_of_the_first_page_do_not_change_the_later_ones(pipeline):
    store, second = pipeline.store, datetime.now(UTC).replace(microsecond=0)

    def index(numbers, microsecond):
        calls = [tool_call(f"n{n}", "order", f"{'teapot' if n % 2 else 'spout'} {n}") for n in numbers]
        pipeline.take(calls, tenant="paged")
        pipeline.step("seal")
        sealed = authentic.events(store.clickhouse, [("paged", "bot", each["id"]) for each in calls], store.keys)
        moment = {"received": second.replace(microsecond=microsecond)}
        CallIndex(store.clickhouse).add([(int(event.id[1:]), event.model_copy(update=moment)) for _, event in sealed])

    def page(cursor):
        question = RecallQuery(query="teapot spout", limit=8)
        return page_of_calls(store.clickhouse, store.keys, store.settings.encoder, "paged", question, cursor)[0]

    index(range(100, 112), 1)
    first = page(None)
    index(range(201, 221, 2), 2)
    found = [*first.rows, *page(first.next).rows]
    assert sorted(each.call.id for each in found) == [f"n{n}" for n in range(100, 112)]
