"""What someone searches for is in none of ClickHouse's logs, even where it keeps them all."""

from keelwatch.provenance.keys import Keys
from keelwatch.queries.search import EventSearch, SearchQuery
from keelwatch.records.masking.settings import MaskingSettings
from keelwatch.sinks.clickhouse import schema
from tests.support.query_logs import LOGS, logging_engine

# A pattern spells each letter in both cases, and a digit as itself.
PHRASE, IN_A_PATTERN, USER = "quixote 4711", "[4][7][1][1]", "zelda"


def test_no_phrase_reaches_the_query_logs(tmp_path):
    with logging_engine(tmp_path) as (other, clickhouse):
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
