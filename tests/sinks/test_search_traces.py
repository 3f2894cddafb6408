"""What someone searches for is in none of ClickHouse's logs, even where it keeps them all."""

import contextlib

import chdb

from keelwatch.provenance.keys import Keys
from keelwatch.queries.search import EventSearch, SearchQuery
from keelwatch.records.masking.settings import MaskingSettings
from keelwatch.sinks.clickhouse import schema
from keelwatch.sinks.clickhouse.connection import ClickHouse
from tests.sinks.test_traces import LOGS

# A pattern spells each letter in both cases, and a digit as itself.
PHRASE, IN_A_PATTERN, USER = "quixote 4711", "[4][7][1][1]", "zelda"


def test_no_phrase_reaches_the_query_logs(tmp_path):
    tables = "".join(f"<{name}><database>system</database><table>{name}</table></{name}>" for name in LOGS)
    logger = f"<logger><level>trace</level><log>{tmp_path}/log</log></logger>"
    (config := tmp_path / "config.xml").write_text(f"<clickhouse>{logger}{tables}</clickhouse>")
    with (
        contextlib.closing(
            chdb.connect(f"{tmp_path}/engine?config-file={config}&memory_worker_period_ms=1000")
        ) as other,
        contextlib.closing(ClickHouse(tmp_path / "engine", "keelwatch")) as clickhouse,
    ):
        schema.migrate(clickhouse)
        for table in ("texts", "event_rows"):
            clickhouse.insert(table, ["chain", "tenant", "agent_id", "id"], [("events/1/0", "default", "bot", "e1")])
        keys = Keys(tmp_path / "keys", create=True)
        for query in (SearchQuery(phrase=PHRASE), SearchQuery(phrase=PHRASE, user_id=USER, agent_id="bot")):
            assert EventSearch(clickhouse, keys, MaskingSettings(), "default", query).page().rows == []
        other.query("SELECT 'by another client'")
        other.query("SYSTEM FLUSH LOGS")
        logged = "".join(str(other.query(f"SELECT * FROM system.{name}")) for name in LOGS)
    assert "by another client" in logged
    assert [line for line in logged.splitlines() if any(each in line for each in (PHRASE, IN_A_PATTERN, USER))] == []
