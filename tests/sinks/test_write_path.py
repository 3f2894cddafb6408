"""No query of the write path reads more as the history grows, and the indexes that see to it hide nothing."""

import contextlib
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.operations import audit
from keelwatch.operations.erasure import erase, erasure, keep_erased
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement
from keelwatch.records.upkeep import Erasure
from keelwatch.records.wire import encode
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.schema import migrate, migrations, refill_derived_tables
from keelwatch.stream_agents.pipeline import make_stages
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call

AGENT, WHO = Agent("default", "a"), {"operator": "privacy", "reason": "a request"}
GRANULE = 8_192
ROWS_READ = "SELECT sum(value) FROM system.events WHERE event IN ('RowsReadByMainReader', 'RowsReadByPrewhereReaders')"
CALL = {"id": "call1", "function": {"name": "get_order", "arguments": "{}"}}
ASKED = [{"role": "user", "content": "Where is my order of llama food?"}]
GOES_ON = [
    *ASKED,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call1", "content": "In Oslo."},
]


def exchange(event_id, **fields):
    return {"id": event_id, "agent_id": "a", "conversation_id": "c", "request": "Hello?", "response": "Yes."} | fields


def add_history(pipeline, count):
    """So many events, entries, certificates, erasures and redactions, of the agent and the chain under test."""
    store = pipeline.store
    ((chain, (revision, head)),) = store.heads.checkout(store.heads.get()).items()
    own = f"'{chain}', number, 'default', 'a', lower(hex(sipHash64(number))) AS name, now64(6) - 60"
    each, place = f"FROM numbers(2, {count})", "chain, seq, tenant, agent_id, id, received"
    by_name, by_age = (
        """concat('{"ids":["', name, '"]}')""",
        """concat('{"before":"', toString(toDateTime(number)), 'Z"}')""",
    )
    for sql in (
        f"ledger (chain, seq, offset, hash, received) SELECT '{chain}', number, {head.offset}, '{head.hash}', now()",
        f"event_rows ({place}, conversation_id) SELECT {own}, toString(intDiv(number, 10))",
        f"texts ({place}) SELECT {own}",
        f"finding_rows ({place}, event_id, record, kind) SELECT {own}, name, if(number % 2, {by_name}, {by_age}), "
        "['erasure', 'erasure', 'redaction', 'certificate', 'suspect_result', 'verdict'][number % 6 + 1]",
    ):
        store.clickhouse.command(f"INSERT INTO {sql} {each}")
    peaks = (bytes(32),) * (count + 1).bit_count()
    assert store.heads.commit({chain: (revision, head._replace(seq=count + 1, peaks=peaks))})


def rows_read(folder, history):
    """For each query that the stages make of a late event in an erased conversation, the most rows that it read."""
    most = Counter()
    with stepped(folder) as pipeline, pytest.MonkeyPatch.context() as patch:
        store, seal, rows = pipeline.store, pipeline.stages["seal"], pipeline.store.clickhouse.rows
        store.clickhouse.command("SYSTEM STOP MERGES")
        pipeline.take([exchange("first")])
        pipeline.step("seal")
        add_history(pipeline, history)

        def counted(ask):
            def run(sql, /, *formats, **parameters):
                ((before,),), found = rows(ROWS_READ), list(ask(sql, *formats, **parameters))
                most[sql] = max(most[sql], rows(ROWS_READ)[0][0] - before)
                return found

            return run

        for name in ("rows", "stream"):
            patch.setattr(store.clickhouse, name, counted(getattr(store.clickhouse, name)))
        expired = Erasure.now(AGENT, before=datetime.now(UTC) - timedelta(days=1), **WHO)
        pipeline.log.append([expired, Erasure.now(AGENT, ids=["gone"], conversations=["c"], unfinished=["c"], **WHO)])
        pipeline.step("seal")
        pipeline.step("tools")
        pipeline.take([exchange("late", messages=GOES_ON, request=ASKED[0]["content"])])
        pipeline.take([tool_call("call", "get_order", {}, agent="a", conversation="c")])
        batch = pipeline.read("seal")
        once, again = ([*map(encode, seal.process(batch).records)] for _ in range(2))
        assert once == again and [json.loads(each.split(b"\n")[0])["kind"] for each in once] == ["redaction", "erasure"]
        pipeline.step("seal")
        pipeline.step("tools")
        seal.process(batch)
        seal.tick()
        assert store.history.events([(*AGENT, "late")]) and not store.history.existing(Judgement, [(*AGENT, "late")])
        store.clickhouse.command("SYSTEM START MERGES")
    return most


def test_ten_times_the_history_and_the_erasures_make_no_query_read_more(tmp_path):
    small, large = (rows_read(tmp_path / str(history), history) for history in (3 * GRANULE, 30 * GRANULE))
    assert len(small) > 10 and small.keys() == large.keys() and small.total() > 0
    # A key may fall at the edge of a granule, and a table's last granule is of any size.
    assert {sql: (small[sql], read) for sql, read in large.items() if read > small[sql] + 2 * GRANULE} == {}


def test_a_migration_that_was_cut_short_anywhere_indexes_the_old_erasures(tmp_path):
    old = Erasure.now(AGENT, ids=["e1"], conversations=["c"], before=datetime.fromtimestamp(1, UTC), **WHO)
    with contextlib.closing(ClickHouse(tmp_path, "keelwatch")) as clickhouse:
        migrate(clickhouse, up_to=6)
        row = ("events/x/0", 1, *AGENT, "erasure", old.model_dump_json())
        clickhouse.insert("finding_rows", ("chain", "seq", "tenant", "agent_id", "kind", "record"), [row])
        # Each statement has run before, as it has after a crash that followed it.
        for statement in filter(str.strip, migrations()[7].split(";\n")):
            clickhouse.command(statement)
            clickhouse.command(statement)
        assert 7 in migrate(clickhouse)
        indexed = clickhouse.rows("SELECT name, before FROM tombstones FINAL ORDER BY name")
    assert indexed == [("", 10**6), ("c", 0), ("e1", 0)]


def test_the_index_of_erasures_can_neither_hide_one_nor_invent_one(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure, "wait_until_gone", lambda _: None)
    with stepped(tmp_path) as pipeline:
        command, stored = pipeline.store.clickhouse.command, "SELECT DISTINCT id FROM texts"
        pipeline.send([exchange("gone")])
        command("DROP VIEW tombstones_feed")
        erase(pipeline, "default", "a", "event", "gone", **WHO)
        assert pipeline.rows(stored) == []

        command("TRUNCATE TABLE tombstones")
        assert "the index of erasures has lost entry 2" in pipeline.problems()[0]
        refill_derived_tables(pipeline.store.clickhouse)
        command("INSERT INTO tombstones SELECT * REPLACE ('kept' AS name) FROM tombstones")
        pipeline.send([exchange("gone"), exchange("kept")])
        keep_erased(pipeline)
        assert pipeline.rows(stored) == [("kept",)] and pipeline.problems() == []


def test_findings_that_are_sealed_before_their_event_verify_and_are_erased_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure, "wait_until_gone", lambda _: None)
    with stepped(tmp_path) as pipeline:
        (seal,) = make_stages(pipeline.store, ["seal"])
        pipeline.take([exchange("sums", response="17 * 3 = 52")])
        assert pipeline.step("score") and seal.process(pipeline.read("seal", "findings")).save()
        assert pipeline.value("SELECT count(certificate) FROM certificates") == 1
        assert pipeline.value("SELECT count() FROM event_rows") == 0
        *_, result = audit.verify(pipeline.store)
        assert result.problems == []
        with pytest.raises(UnavailableError, match="being sealed"):
            audit.prove(pipeline.store, AGENT, "sums", with_text=True)

        assert erase(pipeline, "default", "a", "event", "sums", **WHO) == 1
        assert pipeline.value("SELECT count() FROM texts") == 0 and pipeline.problems() == []
