import random

import pytest

from keelwatch.stream_agents.state import recent_ids
from keelwatch.stream_agents.state.recent_ids import RecentIds


@pytest.mark.parametrize("seed", range(5))
def test_through_any_saves_and_loads_the_latest_ids_are_known_and_the_store_stays_bounded(seed, monkeypatch):
    monkeypatch.setattr(recent_ids, "KEPT", 300)
    draw, stored, used = random.Random(seed), {}, []
    ids = RecentIds({}, new_agent=True)
    for _ in range(60):
        for _ in range(draw.choice([1, 1, 7, 125, 400])):
            used.append(f"e{len(used)}")
            assert ids.add(used[-1])
        changed = ids.dump(everything=draw.random() < 0.2)
        stored = {name: part for name, part in (stored | changed).items() if part is not None}
        if draw.random() < 0.5:
            ids = RecentIds(stored)
        assert not any(ids.add(each) for each in used[-300:])
        kept = sum(map(len, stored.values())) // 8
        assert kept < 300 + 125 and ids.complete == (kept == len(used))


def test_an_agent_that_had_events_before_its_ids_were_kept_never_counts_as_complete():
    ids = RecentIds({})
    ids.add("e0")
    assert not ids.complete and not RecentIds(ids.dump(everything=True)).complete
