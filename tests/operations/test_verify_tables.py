"""Every row that can be shown is accounted for."""

import contextlib
import random

import pytest

from keelwatch.operations.erasure import erase, erasure, keep_erased
from keelwatch.operations.verify_rollups import wrong_derived_table
from keelwatch.queries.overview import Overview
from keelwatch.recall.index import CallIndex
from keelwatch.records.base import Agent, Text
from keelwatch.records.decisions import Judgement
from keelwatch.records.releases import ReleaseApproval
from keelwatch.sinks.clickhouse.schema import refill_derived_tables
from keelwatch.stream_agents.stages.score import scorer
from tests.support.model_calls import seal_calls
from tests.support.releases import answer, release, seal
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic

WHO = {"operator": "privacy", "reason": "a request"}
# The rollups come last, since rows that are put back feed them.
TABLES = (
    *("ledger", "texts", "snapshots", "event_rows", "score_rows", "finding_rows", "call_rows", "call_terms"),
    *("event_rollups", "score_rollups"),
)
FORGED_ERASURE = (
    "INSERT INTO finding_rows SELECT * REPLACE ({place}, 'forged' AS id, replace(record, {change}) AS record) "
    "FROM kept_finding_rows WHERE kind = 'erasure' LIMIT 1"
)


def fill(pipeline):
    said = [{"role": "user", "content": "Llamas?"}, {"role": "assistant", "content": "No."}]
    chat = {"agent_id": "a", "conversation_id": "c", "parent_id": "b", "model": "m"}
    calls = [tool_call(f"t{n}", "read", {"path": f"src/{n}.py"}, agent_id="a") for n in range(3)]
    events = traffic("a", 8)
    events[5]["response"] = None
    pipeline.send([*events, *traffic("b", 3), *calls, {"no": "agent"}, events[0], events[1] | {"response": "Other."}])
    pipeline.send([chat | {"id": "gone", "messages": said}])
    pipeline.send([chat | {"id": "next", "messages": [*said, {"role": "user", "content": "Why?"}], "response": "So."}])
    verdict = {"id": Judgement.id_of("e2"), "event_id": "e2", "text": Text.of(reason="It is fine.")}
    pipeline.decide(Judgement.now(Agent("default", "a"), trigger="sample", verdict="aligned", **verdict))
    answer(pipeline, ["v1", "v2"], "r1", agent_id="a", version="1.0", step="chat")
    answer(pipeline, ["s1"], "r2", agent_id="a", environment="staging", model="next")
    answer(pipeline, ["s2"], "r1", agent_id="c", environment="staging")
    seal_calls(pipeline, "c", [{"id": "cut", "faults": ("cut",), "seconds": 1.5, "input_tokens": 9}])
    named = release(3, agent=Agent("default", "a"), event_ids=["v2"], text={"template": "Be brief."})
    seal(pipeline, named, ReleaseApproval.now(named.agent, **WHO))
    erase(pipeline, "default", "a", "event", "gone", **WHO)
    pipeline.log.begin_epoch()
    pipeline.send([events[3]])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("agreement")) as pipeline:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(erasure, "wait_until_gone", lambda _: None)
            patch.setattr(scorer, "SNAPSHOT_EVERY", 3)
            fill(pipeline)
        for table in TABLES:
            run(
                pipeline,
                f"OPTIMIZE TABLE {table} FINAL",
                f"CREATE TABLE kept_{table} ENGINE = Memory AS SELECT * FROM {table}",
            )
        assert pipeline.problems() == []
        yield pipeline


def run(pipeline, *statements):
    for sql in statements:
        pipeline.store.clickhouse.command(sql + " SETTINGS mutations_sync = 2" * sql.startswith("ALTER"))


@contextlib.contextmanager
def put_back(pipeline, *tables):
    try:
        yield
    finally:
        fed = [name.replace("rows", "rollups") for name in tables if name in ("event_rows", "score_rows")]
        for table in (*tables, *fed):
            run(pipeline, f"TRUNCATE TABLE {table}", f"INSERT INTO {table} SELECT * FROM kept_{table}")


def shown(pipeline):
    """All that the views, the dashboard and recall read."""
    views = pipeline.rows("SELECT name FROM system.tables WHERE database = currentDatabase() AND engine = 'View'")
    rows = [f"* FROM {name}" for (name,) in views] + ["DISTINCT * FROM ledger", "DISTINCT * FROM call_terms"]
    overview = Overview(pipeline.store.clickhouse)
    return (
        [
            sorted(map(repr, pipeline.rows(f"SELECT {each}")))
            for each in (*rows, "DISTINCT * EXCEPT mac FROM call_rows")
        ],
        overview.latest("default"),
        overview.activity("default", "abc"),
        overview.children(Agent("default", "b")),
    )


def tamper(pipeline, draw, table, action):
    columns = {name: kind for name, kind, *_ in pipeline.rows(f"DESCRIBE {table}")}
    plain = ", ".join(name for name, kind in columns.items() if not kind.startswith("AggregateFunction"))
    mark = f"sipHash64(toString(({plain})))"
    one, other = (draw.choice(pipeline.rows(f"SELECT {mark} FROM kept_{table} ORDER BY 1"))[0] for _ in range(2))
    changes = {}
    for name in draw.sample(sorted(columns), draw.randint(1, 3)):
        values = [f"other.{name}"]
        if not columns[name].startswith("AggregateFunction"):
            values.append(f"defaultValueOfArgumentType(one.{name})")
        if "Array" not in columns[name] and not columns[name].startswith(("AggregateFunction", "Enum", "Bool")):
            values.append(f"concat(one.{name}, 'x')" if "String" in columns[name] else f"one.{name} + 1")
        changes[name] = draw.choice(values)
    if action != "insert":
        run(pipeline, f"ALTER TABLE {table} DELETE WHERE {mark} = {one}")
        assert pipeline.value(f"SELECT count() FROM {table}") < pipeline.value(f"SELECT count() FROM kept_{table}")
    if action != "delete":
        row = f"(SELECT * FROM kept_{table} WHERE {mark} = {{}} LIMIT 1)"
        values = ", ".join(changes.get(name, f"one.{name}") for name in columns)
        run(
            pipeline, f"INSERT INTO {table} SELECT {values} FROM {row.format(one)} AS one, {row.format(other)} AS other"
        )
    if draw.random() < 0.5:
        run(pipeline, f"OPTIMIZE TABLE {table} FINAL")
    return action, changes


@pytest.fixture(scope="module")
def untouched(original):
    return shown(original)


@pytest.mark.parametrize("table", TABLES)
def test_whenever_a_random_change_shows_verify_fails(original, untouched, table):
    draw = random.Random(table)
    for action in ("insert", "edit", "delete"):
        with put_back(original, table):
            done = tamper(original, draw, table, action)
            assert original.problems() or shown(original) == untouched, done


@pytest.mark.parametrize(
    ("table", "change", "where", "named"),
    [
        ("event_rows", "'a' AS chain, 0 AS seq, 'invented' AS id", "id = 'e2'", "a: event_rows has rows that were"),
        ("score_rows", "0 AS seq, 0.01 AS score", "event_id = 'e2'", "score_rows has rows that were never sealed"),
        ("texts", "'a' AS redaction_chain, 1 AS redaction_seq", "id = 'e2'", "a: texts has rows that were never"),
        ("event_rollups", "'a' AS chain", "agent_id = 'b'", "a: event_rollups has rows that were never sealed"),
    ],
)
def test_a_row_that_belongs_to_no_entry_is_found_also_when_going_on(original, table, change, where, named):
    assert original.problems() == []
    with put_back(original, table):
        run(
            original, f"INSERT INTO {table} SELECT * REPLACE ({change}) FROM (SELECT * FROM kept_{table} WHERE {where})"
        )
        assert named in original.problems(resume=True)[0]


@pytest.mark.parametrize(
    "change",
    [
        "copy = 'conflict' WHERE copy = 'duplicate' AND id = 'e0'",
        "copy = if(copy = 'first', 'duplicate', 'first') WHERE id = 'e3' AND agent_id = 'a'",
    ],
)
def test_which_copy_counts_cannot_be_changed(original, change):
    with put_back(original, "event_rows"):
        run(original, f"ALTER TABLE event_rows UPDATE {change}")
        assert "does not count the event" in original.problems()[0]


@pytest.mark.parametrize(
    ("place", "change"),
    [
        ("'a' AS chain, 0 AS seq", "'gone', 't1'"),
        ("seq AS seq", """'"before":null', '"before":"2200-01-01T00:00:00Z"'"""),
    ],
)
def test_a_forged_erasure_makes_keelwatch_delete_nothing(original, place, change):
    stored = "SELECT (SELECT uniqExact(chain, seq) FROM texts), (SELECT uniqExact(call) FROM call_terms)"
    before = original.rows(stored)
    with put_back(original, "finding_rows"):
        run(original, FORGED_ERASURE.format(place=place, change=change))
        keep_erased(original)
        assert original.rows(stored) == before
        assert original.problems()


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("event_rows", "version = '2.0' WHERE id = 'v1'"),
        ("event_rows", "environment = NULL WHERE id = 's1'"),
        ("event_rows", "step = 'router' WHERE id = 'v1'"),
        ("score_rows", "environment = 'staging' WHERE event_id = 'v1'"),
        ("score_rows", "step = 'router' WHERE event_id = 'v1'"),
        ("score_rows", "release = 'r3' WHERE event_id = 'v1'"),
        ("event_rollups", "other_seqs = seqs WHERE agent_id = 'b'"),
    ],
)
def test_an_event_cannot_be_moved_to_another_release_or_environment(original, table, change):
    with put_back(original, table):
        run(original, f"ALTER TABLE {table} UPDATE {change}")
        assert table in original.problems()[0]


@pytest.mark.parametrize(
    "change", ["faults = []", "faults_checked = false", "seconds = 1.4", "input_tokens = 8", "output_tokens = 0"]
)
def test_what_was_found_in_a_model_call_cannot_be_changed(original, change):
    with put_back(original, "score_rows"):
        run(original, f"ALTER TABLE score_rows UPDATE {change} WHERE event_id = 'cut'")
        assert "in score_rows is not what was sealed" in original.problems()[0]


def test_rollups_that_are_wrong_can_be_filled_again(original, untouched):
    clickhouse = original.store.clickhouse
    run(original, "DROP VIEW event_rollups_feed", "ALTER TABLE event_rollups UPDATE parents = [] WHERE 1")
    assert "event_rollups does not hold what was sealed of the agent 'a'" in wrong_derived_table(clickhouse)
    refill_derived_tables(clickhouse)
    assert wrong_derived_table(clickhouse) is None and shown(original) == untouched


def test_a_signed_call_is_verified_without_its_text_and_an_unsigned_one_with_it(original, monkeypatch):
    store = original.store
    offsets = dict(original.rows("SELECT id, offset FROM call_rows"))
    events = store.history.events([("default", "a", name) for name in offsets]).values()
    for event in events:
        event.commitment = event.text.commitment()
    for key in (None, store.keys.chain):
        with put_back(original, "call_rows", "call_terms"), monkeypatch.context() as patch:
            run(original, "TRUNCATE TABLE call_rows")
            CallIndex(store.clickhouse).add([(offsets[event.id], event) for event in events], key)
            with patch.context() as unread:
                if key:
                    unread.delattr("keelwatch.operations.verify_index.indexed")
                assert original.problems() == []
            run(original, "ALTER TABLE call_terms UPDATE weight = 1 WHERE weight = 255")
            assert "the index of tool calls does not hold what was sealed" in original.problems()[0]
