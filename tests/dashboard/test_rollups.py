from datetime import UTC, datetime, timedelta

from keelwatch.queries.overview import Overview
from keelwatch.queries.score_points import ScorePoints
from keelwatch.records.ages import happened
from keelwatch.records.base import Agent
from tests.support.stores import stepped
from tests.support.traffic import traffic


def test_the_rollups_say_what_the_rows_do_also_after_a_replay_and_in_a_new_epoch(tmp_path):
    with stepped(tmp_path) as pipeline:
        clickhouse, events = pipeline.store.clickhouse, traffic("bot", 230)
        pipeline.send([*events[:220], events[0]])
        for table in ("event_rows", "score_rows"):
            clickhouse.command(f"INSERT INTO {table} SELECT * FROM {table} ORDER BY seq LIMIT 10")
        pipeline.log.begin_epoch()
        pipeline.send([event | {"model": "new"} for event in events[220:]])
        assert pipeline.value("SELECT uniqExact(chain) FROM event_rows") == 2

        overview, scores = Overview(clickhouse), ScorePoints(clickhouse, Agent("default", "bot"))
        activity, latest = overview.activity("default", ["bot"])["bot"], overview.latest("default")
        rows = pipeline.rows("SELECT score, trend, time FROM interactions ORDER BY toUInt32(substring(id, 2))")
        assert (activity.events, activity.last_event) == (230, rows[-1][2])
        assert list(activity.scores) == [score for score, _, _ in rows[-200:]]
        assert (latest.models, latest.trends, latest.learning) == ({"bot": "new"}, {"bot": rows[-1][1]}, set())
        assert [point.score for point in scores.latest(500)] == [r[0] for r in rows]

        def shown():
            return (
                overview.activity("default", ["bot"]),
                scores.latest(50),
                pipeline.store.history.activity("default", "bot"),
            )

        before = shown()
        clickhouse.command("SYSTEM STOP MERGES score_rows")
        clickhouse.command(
            "INSERT INTO score_rows SETTINGS optimize_on_insert = 0 SELECT s.* "
            "FROM (SELECT * FROM score_rows ORDER BY seq DESC LIMIT 1) s CROSS JOIN numbers(250) n"
        )
        assert shown() == before
        assert pipeline.problems() == []


def test_an_agents_last_event_is_its_latest_and_a_wrong_clock_counts_as_the_arrival(tmp_path):
    now = datetime.now(UTC)
    recent, old = now - timedelta(hours=1), now - timedelta(days=180)
    times = {"replayed": [recent, old], "ahead": [now + timedelta(days=9)], "unset": [old, now.replace(2008)]}
    with stepped(tmp_path) as pipeline:
        said = {"request": "Hello", "response": "Hi!"}
        pipeline.send([{"agent_id": name, "time": t.isoformat(), **said} for name in times for t in times[name]])
        received = pipeline.value("SELECT max(received) FROM event_rows")
        activity = pipeline.store.history.activity("default", None)
    for name, given in times.items():
        assert activity[name]["last_event"] == max(happened(t, received) for t in given)
