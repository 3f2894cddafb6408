"""Work that is under way, or was cut short, raises no alarm, and a forged row does not steer it."""

from datetime import datetime

from keelwatch.errors import UnavailableError
from keelwatch.operations import audit
from keelwatch.records.base import Agent
from keelwatch.records.findings import Rejection
from keelwatch.records.upkeep import Erasure, Gap
from keelwatch.stream_agents.ports.log import SLOTS
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic

WHO = {"operator": "privacy", "reason": "a request"}


def run(pipeline, *statements):
    for sql in statements:
        pipeline.store.clickhouse.command(sql + " SETTINGS mutations_sync = 2" * sql.startswith("ALTER"))


def test_a_forged_erasure_keeps_no_new_text_from_being_stored(tmp_path):
    with stepped(tmp_path) as pipeline:
        forged = Erasure.now(
            Agent("default", "a"), before=datetime.fromisoformat("9999-12-31T23:00:00-12:00"), ids=["e0"], **WHO
        )
        row = ("a", 1, "default", "a", "erasure", forged.model_dump_json())
        pipeline.store.clickhouse.insert(
            "finding_rows", ("chain", "seq", "tenant", "agent_id", "kind", "record"), [row]
        )
        pipeline.send(traffic("a", 2))
        assert pipeline.value("SELECT count(request) FROM interactions") == 2


def test_work_that_was_cut_short_between_two_inserts_raises_no_alarm(tmp_path, monkeypatch):
    def problems():
        *_, result = audit.verify(pipeline.store)
        return result.problems

    monkeypatch.setattr(audit, "_CAUGHT_UP_WITHIN", 0)
    with stepped(tmp_path) as pipeline:
        clickhouse, insert = pipeline.store.clickhouse, pipeline.store.clickhouse.insert
        pipeline.send([*traffic("a", 2), tool_call("t0", "read", {"path": "a.py"}, agent_id="a")])
        pipeline.take([*traffic("a", 4)[2:], tool_call("t1", "read", {"path": "b.py"}, agent_id="a")])

        def crash_at_the_ledger(table, columns, rows):
            if table == "ledger":
                raise UnavailableError("killed")
            insert(table, columns, rows)

        with monkeypatch.context() as patch:
            patch.setattr(clickhouse, "insert", crash_at_the_ledger)
            assert not pipeline.step("seal")
        assert problems() == []

        # A call's row without its terms.
        pipeline.step("seal")
        pipeline.stages["tools"].process(pipeline.read("tools"))
        call = pipeline.value("SELECT call FROM call_rows WHERE id = 't1'")
        run(pipeline, f"ALTER TABLE call_terms DELETE WHERE call = {call}")
        assert problems() == []

        # An erased call's terms without its row.
        pipeline.decide(Erasure.now(Agent("default", "a"), ids=["t0"], **WHO))
        run(pipeline, "ALTER TABLE texts DELETE WHERE id = 't0'")
        assert problems() == []
        run(pipeline, "ALTER TABLE call_rows DELETE WHERE id = 't0'")
        assert problems() == []


def test_a_stand_in_leaves_nothing_of_the_rows_that_were_written_for_its_record(tmp_path, monkeypatch):
    with stepped(tmp_path) as pipeline:
        clickhouse, insert = pipeline.store.clickhouse, pipeline.store.clickhouse.insert

        def refuse_one_entry(table, columns, rows):
            if table == "ledger" and any(b'"interaction"' in row[4] and b'"id":"e1"' in row[4] for row in rows):
                raise ValueError
            insert(table, columns, rows)

        monkeypatch.setattr(clickhouse, "insert", refuse_one_entry)
        pipeline.send(traffic("a", 3))
        assert pipeline.rows("SELECT id FROM interactions ORDER BY id") == [("e0",), ("e2",)]
        assert pipeline.problems() == []


def test_a_call_may_be_missing_from_the_index_only_if_the_ledger_says_why(tmp_path):
    with stepped(tmp_path) as pipeline:
        for name in ("expired", "failed"):
            (call,) = pipeline.take([tool_call(name, "read", {"path": "a.py"}, agent_id="a")])
            pipeline.step("seal")
            (message,) = pipeline.read("tools")
            pipeline.log.acknowledge("tools", message)
            assert pipeline.problems() == [f"the index of tool calls has lost the event '{name}' of 'a'"]
            span = dict.fromkeys(("first_offset", "last_offset"), message.offset // SLOTS)
            gap = Gap.now(call.agent, stage="tools", chain=message.chain, **span)
            letter = Rejection.caused_by(call, event_id=name, source="stage", place=name, reason="it failed")
            pipeline.decide(gap if name == "expired" else letter)
        assert pipeline.problems() == []
