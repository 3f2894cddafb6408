"""The schema, the views and free SQL."""

import json
import socket

import pytest

from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from keelwatch.queries.user_sql import run_query
from keelwatch.sinks.clickhouse.schema import changed_view, migrate, migrations
from tests.support.processes import until
from tests.support.stores import stepped
from tests.support.traffic import traffic

AWKWARD = "a'b\\\t\n{x:String}%s 你好"


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("queries")) as pipeline:
        pipeline.send(
            [
                {"id": AWKWARD, "agent_id": AWKWARD, "request": AWKWARD, "response": "NUL\0", "user_id": "u"},
                {"id": AWKWARD, "agent_id": AWKWARD, "request": AWKWARD, "response": "NUL\0", "user_id": "u"},
                {"id": "late", "agent_id": "a", "request": "q", "response": None, "time": "2201-01-01T00:00:00Z"},
                {"id": "early", "agent_id": "a", "request": None, "response": "", "time": "1970-01-01T01:00:00+01:00"},
                {"id": "early", "agent_id": "a", "request": "other", "response": "content"},
            ]
        )
        pipeline.send([{"id": "late", "agent_id": "a", "request": "q", "response": "theirs"}], tenant="other")
        yield pipeline


def rows(pipeline, query):
    return json.loads(run_query(pipeline.store.clickhouse, query))["rows"]


def test_text_stays_text_and_an_event_counts_once(pipeline):
    assert rows(pipeline, "SELECT id, agent_id, request, response FROM interactions WHERE user_id = 'u'") == [
        [AWKWARD, AWKWARD, AWKWARD, "NUL\0"]
    ]
    assert pipeline.value("SELECT count() FROM ledger WHERE startsWith(chain, 'events/')") == 6
    assert pipeline.problems() == []


def test_a_wrong_clock_is_kept_and_a_missing_text_is_neither_empty_nor_healthy(pipeline):
    query = (
        "SELECT time, request, response, tier FROM interactions WHERE agent_id = 'a' AND tenant = 'default' ORDER BY 1"
    )
    assert rows(pipeline, query) == [
        ["1970-01-01T00:00:00.000000Z", None, "", "learning"],
        ["2201-01-01T00:00:00.000000Z", "q", None, "unscored"],
    ]
    assert pipeline.value("SELECT uniqExact(partition) FROM system.parts WHERE table = 'event_rows' AND active") == 1


def test_an_id_used_again_for_other_content_is_reported_and_another_tenants_is_its_own(pipeline):
    assert rows(pipeline, "SELECT place FROM rejected") == [["http, agent a, id early"]]
    assert rows(pipeline, "SELECT response FROM interactions WHERE tenant = 'other'") == [["theirs"]]


@pytest.mark.parametrize(
    "query",
    [
        "SHOW TABLES",
        "describe interactions;",
        "WITH a AS (SELECT * FROM keelwatch.interactions) SELECT 'file(' FROM a -- DROP TABLE ledger",
        "SELECT * FROM numbers(2)",
    ],
)
def test_reading_is_allowed(pipeline, query):
    assert rows(pipeline, query)


@pytest.mark.parametrize(
    "query",
    [
        "DROP TABLE ledger",
        "SELECT 1; TRUNCATE TABLE ledger",
        "INSERT INTO migrations VALUES (9)",
        "ALTER TABLE texts DELETE WHERE 1",
        "SELECT file('{file}')",
        "SELECT * FROM file('{file}', 'LineAsString')",
        "SELECT * FROM '{file}'",
        "SELECT * FROM default.`{file}`",
        "SELECT 'x' IN default.`{file}`",
        "SELECT 'x' IN `{file}`",
        "SELECT 'x' IN file('{file}', 'LineAsString')",
        "SELECT (SELECT * FROM view(SELECT file('{file}')))",
        "SELECT * APPLY file FROM (SELECT '{file}' AS a)",
        "SELECT * APPLY (x -> file(x)) FROM (SELECT '{file}' AS a)",
        "SELECT arrayMap(file, ['{file}'])",
        "SELECT * APPLY (x -> (SELECT * FROM `default`.`{file}`)) FROM numbers(1)",
        "SELECT `file`('{file}')",
        "SELECT * FROM merge('system', 'settings')",
        "DESCRIBE file('{file}')",
        "SELECT 1 INTO OUTFILE '{file}.out'",
        "SELECT 1 SETTINGS readonly = 0",
        "SELECT * FROM system.settings",
        "SELEKT",
    ],
)
def test_nothing_else_is(pipeline, tmp_path, query):
    (file := tmp_path / "private.csv").write_text("a private line\n")
    with pytest.raises(BadInputError) as refusal:
        rows(pipeline, query.format(file=file))
    assert "a private line" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == [file]
    assert pipeline.value("SELECT count() FROM ledger") > 6


@pytest.mark.parametrize(
    "source",
    [
        "url('http://{address}/a.csv')",
        "s3('http://{address}/bucket/a.csv')",
        "remote('{address}', system.one)",
        "mysql('{address}', 'd', 't', 'u', 'p')",
        "'http://{address}/a.csv'",
    ],
)
def test_a_query_does_not_reach_the_network(pipeline, source):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        with pytest.raises(BadInputError):
            rows(pipeline, "SELECT * FROM " + source.format(address=f"127.0.0.1:{listener.getsockname()[1]}"))
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_failed_insert_does_not_quote_its_rows(pipeline):
    clickhouse = pipeline.store.clickhouse
    clickhouse.command("CREATE TABLE picky (text String, CONSTRAINT no CHECK text = '') ENGINE = Memory")
    with pytest.raises(UnavailableError) as failure:
        clickhouse.insert("picky", ["text"], [("a secret prompt",)])
    assert (str(failure.value), failure.value.__cause__) == ("ClickHouse failed (VIOLATED_CONSTRAINT)", None)


def test_a_trickle_of_events_does_not_pile_up_parts(pipeline):
    for event in traffic("trickle", 60):
        pipeline.take([event])
        pipeline.step("seal")
    most = "SELECT max(parts) FROM (SELECT count() AS parts FROM system.parts WHERE active GROUP BY table)"
    assert until(lambda: pipeline.value(most) < 20, "the parts to be merged")


def test_a_process_that_is_overtaken_in_its_migrations_never_puts_an_older_view_back(pipeline, monkeypatch):
    clickhouse, command = pipeline.store.clickhouse, pipeline.store.clickhouse.command
    # It found none applied, and another process has since applied them all.
    command("TRUNCATE TABLE migrations")
    sql = "SELECT name, as_select FROM system.tables WHERE database = currentDatabase() AND engine = 'View' ORDER BY 1"
    newest = clickhouse.rows(sql)

    def watched(statement):
        command(statement)
        assert clickhouse.rows(sql) == newest

    monkeypatch.setattr(clickhouse, "command", watched)
    assert migrate(clickhouse) == list(migrations())
    assert changed_view(clickhouse) is None


def test_migrations_apply_once_can_be_repeated_and_refuse_a_newer_store(pipeline):
    clickhouse = pipeline.store.clickhouse
    assert migrate(clickhouse) == []
    clickhouse.command("TRUNCATE TABLE migrations")
    assert migrate(clickhouse) == list(migrations()) == list(range(1, len(migrations()) + 1))
    clickhouse.insert("migrations", ["number"], [(999,)])
    with pytest.raises(ConfigError, match="schema 999, from a newer Keelwatch"):
        migrate(clickhouse)
