"""One contract, held by SQLite and by Redis."""

import random
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.stream_agents.ports.state import ABSENT, JOURNAL, Cached, Collection, DocumentChange, GatedState, Stored
from keelwatch.stream_agents.runtime.cluster.state import RedisState
from keelwatch.stream_agents.runtime.embedded.state import SqliteState


class Count(Stored):
    n: int = 0


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.cluster)])
def state(request, tmp_path):
    if request.param == "sqlite":
        state = SqliteState(tmp_path / "state.db")
    else:
        state = RedisState(request.getfixturevalue("redis").url, secrets.token_hex(4))
    yield state
    state.close()


def test_a_cache_follows_random_writes_also_past_the_end_of_the_journal(state):
    draw, counts = random.Random(0), Collection(state, "counts", Count)
    cached, odd = Cached(state, "counts", Count), counts.shortlist(lambda _, count: count.n % 2)
    for step in range(200):
        value = draw.choice([None, Count(n=step)])
        counts.update(draw.choice(["a", "b", "a\0b", "你好", ""]), lambda _, value=value: value)
        if step == 100:
            cached.current()
            counts.update("early", lambda _: Count(n=1))
            state.write("counts", [DocumentChange("passing", ABSENT, None)] * (JOURNAL + 200))
        if step == 100 or draw.random() < 0.3:
            assert cached.current() == counts.all()
            assert odd.current() == {name: each for name, each in counts.all().items() if each.n % 2}


def test_the_journal_names_only_what_was_written_since(state):
    counts = Collection(state, "counts", Count)
    counts.update("old", lambda _: Count())
    point, names = state.written_since("counts", "")
    assert names is None and state.written_since("counts", point) == (point, [])
    counts.update("new", lambda _: Count())
    assert state.written_since("counts", point).names == ["new"]


def test_random_writes_behave_like_a_dictionary_that_refuses_stale_revisions(state):
    draw, names = random.Random(0), ["a", "a:b", "a\0b", "你好/*"]
    expected = {}
    for _ in range(400):
        name, stale = draw.choice(names), draw.random() < 0.25
        revision, parts = expected.get(name, (ABSENT, {}))
        changed = {draw.choice("xyz"): draw.choice([None, b"", draw.randbytes(9)]) for _ in range(2)}
        change = DocumentChange(name, "stale" if stale else revision, None if draw.random() < 0.1 else changed)
        assert state.write("things", [change]) == [not stale]
        if not stale and change.parts is None:
            expected.pop(name, None)
        elif not stale:
            expected[name] = change.revision, {k: v for k, v in (parts | changed).items() if v is not None}
        assert state.read("things", names) == [expected.get(each, (ABSENT, {})) for each in names]
        assert sorted(state.names("things")) == sorted(expected)
    assert state.names("other") == []


def test_updates_that_race_all_count(state):
    counts = Collection(state, "counts", Count)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: counts.update("c", lambda found: Count(n=(found or Count()).n + 1)), range(80)))
    assert counts.get("c").n == 80


def test_a_document_from_a_newer_release_is_refused(state):
    state.write("counts", [DocumentChange("c", ABSENT, {"json": b'{"v": 2}'})])
    with pytest.raises(ConfigError, match="upgrade"):
        Collection(state, "counts", Count).get("c")


def test_a_lost_state_gives_no_answers_until_it_is_whole(state):
    gated = GatedState(state)
    with pytest.raises(UnavailableError):
        gated.read("statuses", ["a"])
    assert gated.names("heads") == []
    gated.mark_whole()
    assert gated.read("statuses", ["a"]) == [(ABSENT, {})]
    GatedState(state).mark_lost()
    with pytest.raises(UnavailableError):
        gated.write("statuses", [DocumentChange("a", ABSENT, {})])
