"""The timeline of releases, from scores that say which release answered what."""

from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.queries.release_runs import ReleaseRuns
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import Agent
from keelwatch.records.findings import Score
from keelwatch.server.dashboard.timeline import timeline_of
from tests.support.releases import release, seal
from tests.support.stores import stepped

START = datetime(2026, 3, 1, tzinfo=UTC)
READING = {"score": 0.1, "tier": "ok", "provisional": False, "identity_distance": None, "trend": 0.1}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("timeline")) as pipeline:
        yield pipeline


class History:
    """An agent whose events were answered by the releases with these numbers, in this order."""

    def __init__(self, pipeline, name, numbers, *, apart=timedelta(minutes=10), **of_releases):
        self.agent, self._clickhouse = Agent("default", name), pipeline.store.clickhouse
        releases = {n: release(n, agent=self.agent, **of_releases.get(f"r{n}", {})) for n in numbers}
        events = pipeline.take(
            [
                {"agent_id": name, "request": "q", "response": "a", "time": (START + n * apart).isoformat()}
                | {"id": f"e{n}", "environment": releases[number].environment}
                for n, number in enumerate(numbers)
            ]
        )
        scores = (
            Score.caused_by(event, event_id=event.id, release=f"r{number}", thresholds=(0.3, 0.5, 0.7), **READING)
            for event, number in zip(events, numbers, strict=True)
        )
        seal(pipeline, *releases.values(), *scores)

    def timeline(self, span=None):
        summaries = ReleaseHistory(self._clickhouse).of(self.agent)
        return timeline_of(ReleaseRuns(self._clickhouse), self.agent, summaries, span)

    def rows(self, span=None):
        return {
            (lane.environment, lane.step): [[bar.release.number for bar in row] for row in lane.rows]
            for lane in self.timeline(span).lanes
        }


def test_a_rollback_is_a_second_bar_in_the_same_row(pipeline):
    history = History(pipeline, "rolled back", [1] * 40 + [2] * 40 + [1] * 41)
    ((first, second, third),) = history.timeline().lanes[0].rows
    assert [(bar.release.number, bar.events) for bar in (first, second, third)] == [(1, 40), (2, 40), (1, 41)]
    assert [round(bar.x) for bar in (first, second, third)] == [0, 33, 67] and third.x + third.width == pytest.approx(
        100
    )


def test_releases_that_ran_side_by_side_are_stacked(pipeline):
    history = History(pipeline, "split", [1] * 40 + [2, 1, 1, 1, 1] * 20)
    assert history.rows() == {(None, "step 1"): [[1], [2]]}


def test_each_environment_and_step_has_a_lane_and_production_comes_first(pipeline):
    history = History(pipeline, "lanes", [3, 1, 2] * 5, r2={"step": "router"}, r3={"environment": "dev"})
    assert [*history.rows().items()] == [
        ((None, "router"), [[2]]),
        ((None, "step 1"), [[1]]),
        (("dev", "step 1"), [[3]]),
    ]


def test_events_of_one_moment_are_laid_out_in_their_order(pipeline):
    history = History(pipeline, "one batch", [1] * 30 + [2] * 30, apart=timedelta())
    assert history.rows() == {(None, "step 1"): [[1, 2]]}
    assert history.timeline().ticks[::4] == ["1", "60"]


def test_hundreds_of_releases_take_one_row_and_a_span_shows_the_latest(pipeline):
    history = History(pipeline, "busy", [n for n in range(1, 301) for _ in "ab"], apart=timedelta(hours=3))
    assert history.rows() == {(None, "step 1"): [[*range(1, 301)]]}
    assert history.rows(timedelta(days=1)) == {(None, "step 1"): [[296, 297, 298, 299, 300]]}
