"""`make test-oldest-clickhouse` runs these on the oldest engine too."""

import contextlib
import os
import re

import clickhouse_connect
import pytest

from keelwatch.cli.doctor.services import service_checks
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse import connection
from keelwatch.sinks.clickhouse.connection import OLDEST_VERSION
from keelwatch.sinks.clickhouse.schema import migrations
from keelwatch.stream_agents.store import open_store
from tests.support.data import ROOT
from tests.support.services import COMPOSE
from tests.support.stores import stepped
from tests.support.traffic import traffic


def test_compose_pins_the_oldest_version_and_the_engine_is_the_one_asked_for():
    assert COMPOSE["clickhouse"]["image"].endswith(f":{OLDEST_VERSION}")
    with contextlib.closing(clickhouse_connect.get_client(interface="chdb")) as client:
        assert client.min_version(OLDEST_VERSION)
        if os.environ.get("KEELWATCH_TEST_OLDEST"):
            assert client.server_version.startswith(f"{OLDEST_VERSION}.")


def test_no_migration_hides_another_of_the_same_number():
    assert len([*(ROOT / "keelwatch" / "sinks" / "clickhouse" / "migrations").iterdir()]) == len(migrations())


FILTERS = {
    "scores": ["score > 0.1", "score IS NULL", "verdict = 'aligned'", "tier = 'l3_icm'", "kernel != ''", "provisional"],
    "interactions": ["score > 0.1", "user_id = 'u1'", "request LIKE '%a%'", "verdict != 'unjudged'", "tool_calls = ''"],
    "verdicts": ["reason = ''"],
}


@pytest.mark.parametrize("who", ["keelwatch", "an outside client"])
def test_a_filter_on_a_view_keeps_the_rows_that_meet_it(tmp_path, who):
    with stepped(tmp_path) as pipeline:
        events = [event | {"user_id": f"u{n % 3}"} for n, event in enumerate(traffic("bot", 80))]
        pipeline.send([*events, *events[:5], *traffic("new", 3)])
        verdicts = [
            Judgement.now(Agent("default", "bot"), event_id=f"e{n}", trigger="sample", verdict="aligned", judge="j")
            for n in range(3)
        ]
        pipeline.decide(*verdicts, *verdicts)
        where = {"interface": "chdb", "path": str(tmp_path / "clickhouse"), "chdb_options": connection._ENGINE}
        with contextlib.closing(clickhouse_connect.get_client(**where, database="keelwatch")) as outside:
            rows = pipeline.rows if who == "keelwatch" else lambda sql: outside.query(sql).result_rows
            for view, conditions in FILTERS.items():
                (expected,) = rows(f"SELECT {', '.join(f'countIf({each})' for each in conditions)} FROM {view}")
                assert [rows(f"SELECT count() FROM {view} WHERE {each}")[0][0] for each in conditions] == [*expected]
                assert expected[0]


def test_our_own_queries_stream_through_the_views_joins(tmp_path):
    with stepped(tmp_path) as pipeline:
        pipeline.send(traffic("bot", 3))
        plan = str(pipeline.rows("EXPLAIN PIPELINE SELECT * FROM interactions WHERE score > 0.1"))
    assert set(re.findall(r"(?:MergeJoin|Joining)Transform", plan)) == {"MergeJoinTransform"}


def test_an_older_server_is_flagged_at_the_start_and_by_the_doctor(clickhouse, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(connection, "OLDEST_VERSION", "99.1")
    with open_store(Settings(data=tmp_path)):
        assert "is older than 99.1" in caplog.text
    settings = Settings(kafka="unused:1", redis_url="redis://unused", clickhouse_url=clickhouse.url)
    (outcome,) = (check.run() for check in service_checks(settings) if check.name == "clickhouse")
    assert outcome.status == "warning" and "is older than 99.1" in outcome.detail


def test_every_client_asks_a_replica_for_all_that_was_written(tmp_path):
    with contextlib.closing(connection.ClickHouse(tmp_path, "replicated")) as clickhouse:
        for settings in (None, {"max_threads": 1}):
            with clickhouse.client(settings) as client:
                assert client.query("SELECT getSetting('select_sequential_consistency')").first_row[0] == 1
