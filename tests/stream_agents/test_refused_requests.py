"""The record of refused requests stays small, and loses no count."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from keelwatch.stream_agents.ports.state import GatedState
from keelwatch.stream_agents.runtime.embedded.state import SqliteState
from keelwatch.stream_agents.state.refused_requests import KEPT, KEPT_OF_A_KEY, RefusedGroup, RefusedRequests


@pytest.fixture
def state(tmp_path):
    state = GatedState(SqliteState(tmp_path / "state.db"))
    state.mark_whole()
    yield state
    state.close()


def refusal(key, reason):
    now = datetime.now(UTC)
    return RefusedGroup(key=key, route="/v1/events", status=429, reason=reason, count=1, first=now, last=now)


def test_two_servers_count_a_flood_together_and_through_an_outage(state):
    servers = [RefusedRequests(state), RefusedRequests(state)]

    def refuse(n):
        servers[n % 2].note("t", refusal("app", f"the stages are {n * 700:,} messages behind"))
        servers[n % 2].save()

    state.mark_lost()
    refuse(0)
    state.mark_whole()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(refuse, range(1, 60)))
    assert [group.count for group in RefusedRequests(state).of("t")] == [60]


def test_a_key_with_many_causes_pushes_out_only_its_own(state):
    refused = RefusedRequests(state)
    refused.note("t", refusal("quiet", "once"), *(refusal("loud", "x" * n) for n in range(300)))
    assert [group.key for group in refused.of("t")].count("quiet") == 1 and len(refused.of("t")) == KEPT_OF_A_KEY + 1
    refused.note("t", *(refusal(f"key {n}", "once") for n in range(300)))
    assert len(refused.of("t")) == KEPT
