"""What an administrator of ClickHouse can do to the ledger, and what `verify` says of each."""

import pytest

from keelwatch.errors import BrokenLedgerError
from keelwatch.operations import audit
from keelwatch.provenance.chain import Entry, Head, link
from keelwatch.sinks.clickhouse.schema import restore_views
from tests.support.stores import stepped
from tests.support.traffic import traffic

TABLES = ("ledger", "texts", "event_rows", "score_rows", "finding_rows")
ROLLUPS = ("event_rollups", "score_rollups")
EVENTS = "startsWith(chain, 'events/')"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("audit")) as pipeline:
        pipeline.send([*traffic("a", 30), {"no": "agent"}, *traffic("a", 1)])
        pipeline.store.checkpoints.sign()
        for table in TABLES:
            pipeline.store.clickhouse.command(f"CREATE TABLE kept_{table} ENGINE = Memory AS SELECT * FROM {table}")
        yield pipeline


@pytest.fixture
def pipeline(original):
    yield original
    run(original, *(f"TRUNCATE TABLE {table}" for table in (*TABLES, *ROLLUPS)))
    run(original, *(f"INSERT INTO {table} SELECT * FROM kept_{table}" for table in TABLES))


def run(pipeline, *statements):
    for sql in statements:
        pipeline.store.clickhouse.command(sql + " SETTINGS mutations_sync = 2" * sql.startswith("ALTER"))


def test_an_untouched_ledger_verifies_also_with_a_replays_identical_rows(pipeline):
    run(pipeline, *(f"INSERT INTO {table} SELECT * FROM kept_{table}" for table in TABLES))
    assert pipeline.problems() == []


@pytest.mark.parametrize(
    "change",
    [
        "record = replace(record, 'e6', 'e9')",
        "offset = offset + 1",
        "format = 2",
        "peak = 'ff'",
        "key_id = 'other'",
        "mac = reverse(mac)",
    ],
)
def test_an_edit_of_any_column_names_the_entry(pipeline, change):
    run(pipeline, f"ALTER TABLE ledger UPDATE {change} WHERE {EVENTS} AND seq = 7")
    (problem,) = pipeline.problems()
    assert "entry 7 " in problem


@pytest.mark.parametrize(
    ("statements", "named"),
    [
        ([f"ALTER TABLE ledger DELETE WHERE {EVENTS} AND seq = 7"], "entry 7 is missing"),
        ([f"DELETE FROM ledger WHERE {EVENTS} AND seq = 1"], "entry 1 is missing"),
        ([f"ALTER TABLE {t} DELETE WHERE {EVENTS} AND seq > 28" for t in TABLES], "29 to 31 are missing from the end"),
        ([f"ALTER TABLE {t} DELETE WHERE {EVENTS}" for t in TABLES], "the whole chain is gone"),
        ([f"TRUNCATE TABLE {t}" for t in TABLES], "the whole chain is gone"),
        (
            [
                f"ALTER TABLE ledger DELETE WHERE {EVENTS} AND seq IN (7, 8)",
                "INSERT INTO ledger SELECT * REPLACE (15 - seq AS seq) "
                f"FROM (SELECT * FROM kept_ledger WHERE {EVENTS} AND seq IN (7, 8))",
            ],
            "entry 7 was changed or moved",
        ),
        (
            [f"INSERT INTO ledger SELECT * REPLACE ('ab' AS hash) FROM kept_ledger WHERE {EVENTS} AND seq = 7"],
            "entry 7 has two different rows",
        ),
        (
            [f"INSERT INTO ledger SELECT * REPLACE (32 AS seq) FROM kept_ledger WHERE {EVENTS} LIMIT 1"],
            "entry 32 was changed or moved",
        ),
        (["ALTER TABLE texts UPDATE response = 'nothing' WHERE id = 'e6'"], "entry 7 in texts is not what was sealed"),
        (["ALTER TABLE texts DELETE WHERE id = 'e6'"], "entry 7 has lost its row in texts"),
        (
            ["ALTER TABLE score_rows UPDATE score = 0.123 WHERE event_id = 'e20'"],
            "in score_rows is not what was sealed",
        ),
        (["ALTER TABLE event_rows UPDATE model = 'other' WHERE id = 'e6'"], "entry 7 in event_rows"),
        (["ALTER TABLE event_rows UPDATE copy = 'duplicate' WHERE id = 'e6'"], "does not count the event of entry 7"),
        (
            ["INSERT INTO event_rows SELECT * REPLACE ('duplicate' AS copy) FROM kept_event_rows WHERE id = 'e6'"],
            "does not count the event of entry 7",
        ),
        (["ALTER TABLE finding_rows DELETE WHERE kind = 'rejection'"], "has lost its row in finding_rows"),
        (
            ["INSERT INTO event_rows SELECT * REPLACE ('x' AS id, 99 AS seq) FROM kept_event_rows LIMIT 1"],
            "event_rows has rows that were never sealed",
        ),
        (
            ["INSERT INTO score_rows SELECT * REPLACE ('made/up/0' AS chain) FROM kept_score_rows LIMIT 1"],
            "made/up/0: score_rows has rows that were never sealed",
        ),
    ],
)
def test_tampering_is_named(pipeline, statements, named):
    run(pipeline, *statements)
    assert named in pipeline.problems()[0]


@pytest.mark.parametrize(("digest", "named"), [("hash", None), ("'0'", "two different"), ("'z'", "two different")])
def test_an_entrys_two_rows_may_lie_in_two_blocks(pipeline, monkeypatch, digest, named):
    def rows_as_blocks(sql, formats, **asked):
        rows = (row for block in blocks(sql, formats, **asked) for row in zip(*block, strict=True))
        return ([[value] for value in row] for row in rows)

    blocks = pipeline.store.clickhouse.blocks
    monkeypatch.setattr(pipeline.store.clickhouse, "blocks", rows_as_blocks)
    run(pipeline, f"INSERT INTO ledger SELECT * REPLACE ({digest} AS hash) FROM kept_ledger WHERE {EVENTS} AND seq = 7")
    found = pipeline.problems()
    assert f"entry 7 has {named}" in found[0] if named else found == []


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE OR REPLACE VIEW scores AS {query}",
        "CREATE OR REPLACE VIEW scores ({columns}) AS {same}",
        "DROP VIEW scores",
    ],
)
def test_a_redefined_view_is_named_until_it_is_put_back(pipeline, statement):
    same = pipeline.value("SELECT as_select FROM system.tables WHERE database = currentDatabase() AND name = 'scores'")
    columns = ", ".join(f"{name} {kind}" for name, kind, *_ in pipeline.rows("DESCRIBE scores"))
    changed = {"query": same.replace("'critical'", "'ok'"), "columns": columns.replace("Float64", "UInt8")}
    run(pipeline, statement.format(same=same, **changed))
    (problem,) = pipeline.problems()
    assert "the view scores was redefined" in problem
    restore_views(pipeline.store.clickhouse)
    assert pipeline.problems() == []


def test_a_history_rewritten_with_the_hmac_key_fails_its_checkpoint(pipeline):
    clickhouse, head, rows = pipeline.store.clickhouse, Head(), []
    for chain, offset, record, received in pipeline.rows(
        f"SELECT chain, offset, record, received FROM ledger WHERE {EVENTS} ORDER BY seq"
    ):
        entry, head = link(
            chain, head, offset, record.replace('"model":null', '"model":"x"').encode(), pipeline.store.keys.chain
        )
        rows.append((*entry, received))
    run(pipeline, f"ALTER TABLE ledger DELETE WHERE {EVENTS}", "ALTER TABLE event_rows UPDATE model = 'x' WHERE 1")
    clickhouse.insert("ledger", (*Entry._fields, "received"), rows)
    (problem,) = pipeline.problems()
    assert "the history was rewritten" in problem
    with pytest.raises(BrokenLedgerError, match="rewritten"):
        list(audit.export(pipeline.store, with_text=False))


def test_going_on_from_the_last_run_skips_old_entries_but_never_forgets_a_problem(pipeline):
    assert pipeline.problems() == []
    *_, resumed = audit.verify(pipeline.store, resume=True)
    assert (resumed.entries, resumed.problems) == (0, [])
    run(pipeline, f"ALTER TABLE ledger DELETE WHERE {EVENTS} AND seq = 7")
    assert pipeline.problems()
    assert pipeline.problems(resume=True)


def test_no_key_is_stored_in_clickhouse(pipeline):
    stored = repr([pipeline.rows(f"SELECT * FROM {table}") for table in TABLES])
    secrets = [file.read_text().strip() for file in pipeline.store.settings.keys_folder.glob("*.key")]
    assert len(secrets) == 3
    assert not [secret for secret in secrets if secret in stored]
