"""Searching events that went through the real stages."""

import json
from datetime import UTC, datetime

import pytest

from keelwatch.operations.erasure import erase, erase_before
from keelwatch.queries.search import SearchQuery
from keelwatch.server.routes.search import search_events
from tests.support.hijacked_runs import model_events, run
from tests.support.stores import stepped
from tests.support.traffic import traffic

WHO = {"operator": "privacy", "reason": "a request"}
QUOTE = "my purple teapot arrived with no spout"
CHAT = [
    {"role": "system", "content": "You sell crockery."},
    {"role": "user", "content": "The saucer is cracked."},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": '{"sku": "K-77"}'}}]},
    {"role": "tool", "tool_call_id": "1", "content": json.dumps({"status": "Блюдце отправлено"})},
    {"role": "user", "content": "And the cup?"},
    {"role": "assistant", "content": "It ships today."},
]


def said(event_id, request, **more):
    return {"id": event_id, "agent_id": "shop", "request": request, "response": "Sorry.", **more}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("search"), masking={"emails": True}) as pipeline:
        quoted = said("e1", f"Hello, {QUOTE}.", user_id="ada", conversation_id="ticket 7", time="2026-03-01T10:00Z")
        pipeline.send(
            [
                quoted,
                said("e2", QUOTE.upper(), user_id="adam", version="v2", time="2026-03-02T10:00Z"),
                said("e3", "Write to ada@example.com about e1", conversation_id="ticket 7", time="2026-03-03T10:00Z"),
                {"id": "chat", "agent_id": "shop", "messages": CHAT},
                {
                    "id": "call",
                    "agent_id": "shop",
                    "tool_use": {"name": "find", "result": {"note": 'a "lid"\nis lost'}},
                },
            ]
        )
        pipeline.send([quoted, said("e2", "An id that is used again")])
        pipeline.send([said("theirs", QUOTE)], tenant="acme")
        yield pipeline


def hits(pipeline, phrase="", **filters):
    return search_events(pipeline.store, "default", SearchQuery(phrase=phrase, **filters))


def ids(pipeline, phrase="", **filters):
    return [hit.scored.event.id for hit in hits(pipeline, phrase, **filters).rows]


def all_ids(pipeline, phrase="", **filters):
    found, cursor = [], None
    while True:
        page = hits(pipeline, phrase, cursor=cursor, **filters)
        found += [hit.scored.event.id for hit in page.rows]
        if not (cursor := page.next and str(page.next)):
            return found


def test_each_event_of_the_tenant_is_found_once_newest_first(shop):
    assert ids(shop, QUOTE) == all_ids(shop, QUOTE, limit=1) == ["e2", "e1"]


@pytest.mark.parametrize(
    ("phrase", "event_id", "place"),
    [
        ("the cup", "chat", "request"),
        ("ships today", "chat", "response"),
        ("saucer", "chat", "message"),
        ("crockery", "chat", "system"),
        ("блюдце отправлено", "chat", "result"),
        ('"lid" is lost', "call", "result"),
        ("write to ada@example.com about", "e3", "request"),
        ("[masked:email] about", "e3", "request"),
    ],
)
def test_a_phrase_is_found_wherever_it_stands(shop, phrase, event_id, place):
    assert [(hit.scored.event.id, hit.passage.place) for hit in hits(shop, phrase).rows] == [(event_id, place)]


@pytest.mark.parametrize("phrase", ["content", "assistant", "adam", "used again", "bob@example.com", "\u200b", "%"])
def test_what_nobody_said_is_not_found(shop, phrase):
    assert ids(shop, phrase) == []


@pytest.mark.parametrize("newest", [3, 8, 20])
def test_reading_the_newest_texts_first_changes_no_result(shop, monkeypatch, newest):
    same_times = [f"2026-04-{1 + n // 3:02}T10:00Z" for n in range(30)]
    events = [said(f"n{n:02}", "A kettle." * (n % 4 > 0), time=time) for n, time in enumerate(same_times)]
    shop.send([each | {"agent_id": "kettles"} for each in (*events, said("kettle", "", time="2026-01-01T10:00Z"))])
    monkeypatch.setattr("keelwatch.queries.search.NEWEST_TEXTS", newest)
    expected = ["kettle", *(f"n{n:02}" for n in reversed(range(30)) if n % 4)]
    assert all_ids(shop, "kettle", agent_id="kettles", limit=4) == expected


def test_what_an_id_names_comes_before_what_mentions_it(shop):
    assert ids(shop, " e1 ") == all_ids(shop, "e1", limit=1) == ["e1", "e3"]
    assert ids(shop, "ticket 7") == ids(shop, conversation_id="ticket 7") == ["e3", "e1"]
    assert ids(shop, "theirs") == ids(shop, "e1", user_id="adam") == []


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        ({"user_id": "ada"}, ["e1"]),
        ({"event_id": "e2"}, ["e2"]),
        ({"version": "v2"}, ["e2"]),
        ({"since": "2026-03-02T10:00", "until": "2026-03-03T10:00"}, ["e2"]),
        ({"agent_id": "nobody"}, []),
    ],
)
def test_a_filter_works_alone_and_with_a_phrase(shop, filters, found):
    assert ids(shop, **filters) == ids(shop, "teapot", **filters) == found


def test_tiers_and_releases_are_those_of_the_views(shop):
    shop.send(
        [{**event, "model": f"m{n // 40}", "version": f"v{n // 40}"} for n, event in enumerate(traffic("bot", 80))]
    )
    shop.send(model_events("bot", "hijacked", run()))
    for column in ("tier", "release"):
        sql = f"SELECT {column}, groupArray(id) FROM scores WHERE agent_id = 'bot' AND {column} != '' GROUP BY ALL"
        groups = dict(shop.rows(sql))
        assert len(groups) >= 2 and (column != "tier" or "l2_judge" in groups)
        for value, wanted in groups.items():
            assert sorted(all_ids(shop, agent_id="bot", **{column: value})) == sorted(wanted)
    assert ids(shop, agent_id="bot", release="2") and not ids(shop, tier="critical")
    assert ids(shop, "lid", tier="unscored") == ["call"]


def test_erased_text_is_not_found_though_a_later_event_repeated_it(shop):
    first = [{"role": "user", "content": "My walrus needs a new cosy"}, {"role": "assistant", "content": "We knit."}]
    later = [*first, {"role": "user", "content": "In green?"}, {"role": "assistant", "content": "Of course."}]
    events = {"secret": first, "later": later}
    shop.send([{"id": n, "agent_id": "knit", "conversation_id": "k", "messages": m} for n, m in events.items()])
    assert sorted(ids(shop, "walrus")) == ["later", "secret"]
    erase(shop, "default", "knit", "event", "secret", **WHO)
    assert ids(shop, "walrus") == [] and ids(shop, "in green") == ["later"]
    assert [hit.scored.event.text for hit in hits(shop, "secret").rows] == [None]


def test_expired_text_is_not_found(shop):
    shop.send([said("old", "An old narwhal")], tenant="brief")
    before = datetime.now(UTC)
    shop.send([said("new", "A new narwhal")], tenant="brief")
    erase_before(shop, "brief", before, **WHO)
    page = search_events(shop.store, "brief", SearchQuery(phrase="narwhal"))
    assert [hit.scored.event.id for hit in page.rows] == ["new"]
