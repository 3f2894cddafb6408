from keelwatch.records.base import Agent
from keelwatch.sinks.overview import Overview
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

        overview = Overview(clickhouse)
        activity, latest = overview.activity("default", ["bot"])["bot"], overview.latest("default")
        rows = pipeline.rows("SELECT score, trend, time FROM interactions ORDER BY toUInt32(substring(id, 2))")
        assert (activity.events, activity.last_event) == (230, rows[-1][2])
        assert list(activity.scores) == [score for score, _, _ in rows[-200:]]
        assert (latest.models, latest.trends, latest.learning) == ({"bot": "new"}, {"bot": rows[-1][1]}, set())
        assert [point.score for point in overview.points(Agent("default", "bot"), last=500)] == [r[0] for r in rows]
