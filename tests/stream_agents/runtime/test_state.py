"""One contract, held by SQLite and by Redis."""

import random
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.stream_agents.ports.state import ABSENT, Collection, DocumentChange, GatedState, Stored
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
