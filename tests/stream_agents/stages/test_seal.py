import random
import shutil
from datetime import timedelta

import pytest

from keelwatch.errors import ConfigError, StoreBusyError
from keelwatch.provenance.notes import Checkpoint
from keelwatch.records.findings import Score
from keelwatch.sinks.checkpoints import CheckpointFolder
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.ports.log import SLOTS, Message, pack, unpack
from tests.support.stores import stepped
from tests.support.traffic import traffic

LEDGER = "SELECT DISTINCT chain, seq, offset, record, hash, peak FROM ledger ORDER BY ALL"


@pytest.fixture
def pipeline(tmp_path):
    with stepped(tmp_path / "store") as pipeline:
        yield pipeline


def messages(pipeline, count):
    """Batches of a few events each, as they lie in the log."""
    events = traffic("a", 3 * count)
    for n in range(count):
        pipeline.take(events[3 * n : 3 * n + 3])
    unread = pipeline.read("seal")
    return [unread[3 * n : 3 * n + 3] for n in range(count)]


def writer(pipeline):
    return make_stages(pipeline.store, ["seal"])[0]


def seal(stage, *batches):
    return stage.process([message for batch in batches for message in batch]).save()


def test_packing_keeps_every_record_in_order_at_a_place_of_its_own():
    draw = random.Random(0)
    values = [b"x" * draw.choice([1, 1, 1, 50_000]) for _ in range(20)] + [b"%d" % n for n in range(3 * SLOTS)]
    found = [m for n, value in enumerate(pack(values)) for m in unpack(Message("events", "c", n, None, value))]
    assert [message.value for message in found] == values
    assert [message.offset for message in found] == sorted({message.offset for message in found})


def test_writers_that_stall_repeat_and_lose_their_state_all_write_the_same_rows(pipeline):
    batches, draw = messages(pipeline, 8), random.Random(0)
    writers, done = [writer(pipeline), writer(pipeline)], 0
    while done < len(batches):
        first = draw.randint(max(0, done - 3), done)
        last = min(first + draw.randint(1, 3), len(batches))
        if draw.random() < 0.3:
            pipeline.store.heads.clear()
        seal(draw.choice(writers), *batches[first:last])
        done = max(done, last)
    assert [row[1] for row in pipeline.rows(LEDGER)] == list(range(1, 25))
    assert pipeline.value("SELECT count() FROM interactions") == 24
    assert pipeline.problems() == []


def test_a_writer_that_wakes_late_cannot_move_the_head_back(pipeline):
    first, second = messages(pipeline, 2)
    stalled = writer(pipeline).process(first)
    assert seal(writer(pipeline), first, second)
    assert not stalled.save()
    assert [head.seq for head in pipeline.store.heads.get().values()] == [6]


def test_a_record_that_cannot_be_read_is_sealed_as_set_aside_and_the_rest_goes_on(pipeline):
    (batch,) = messages(pipeline, 1)
    batch[0] = batch[0]._replace(value=batch[0].value.replace(b'"v":1', b'"v":2'))
    batch[1] = batch[1]._replace(value=b"\xff not a record")
    seal(writer(pipeline), batch)
    rows = pipeline.rows(LEDGER)
    pipeline.store.heads.clear()
    seal(writer(pipeline), batch)
    assert pipeline.rows(LEDGER) == rows
    assert pipeline.rows("SELECT id FROM interactions") == [("e2",)]
    version, garbage = pipeline.rows("SELECT reason, input FROM rejected ORDER BY place")
    assert "v: Input should be 1" in version[0] and '"id":"e0"' in version[1]
    assert "not a record" in garbage[1]


def test_a_record_that_no_table_can_hold_is_set_aside_in_its_place_whatever_the_batches(pipeline):
    good, *_ = pipeline.take(traffic("a", 1), "acme")
    reading = {"tier": "ok", "provisional": False, "identity_distance": None, "trend": None, "thresholds": (1, 2, 3)}
    # More months than one insert may touch.
    ages = [{"id": f"old{n}", "received": good.received - timedelta(days=31 * n)} for n in range(110)]
    changes = [{"id": "wide", "dropped": 2**32}, {"id": "negative", "dropped": -1}, *ages]
    pipeline.log.append([*(good.model_copy(update=c) for c in changes), Score.caused_by(good, score=-1e300, **reading)])
    batch = pipeline.read("seal", "events") + pipeline.read("seal", "findings")
    seal(writer(pipeline), batch[:2], batch[-1:])
    seal(writer(pipeline), batch[2:3])
    pipeline.store.heads.clear()
    seal(writer(pipeline), batch)
    assert sorted(seq for _, seq, *_ in pipeline.rows(LEDGER)) == [1, *range(1, 114)]
    assert sorted(pipeline.rows("SELECT tenant, reason FROM rejected")) == [
        ("acme", "dropped: out of range"),
        ("acme", "dropped: out of range"),
        ("acme", "score: out of range"),
    ]
    assert pipeline.value("SELECT count() FROM interactions") == 111


def test_a_log_that_uses_an_offset_again_is_refused_and_not_skipped(pipeline):
    first, second = messages(pipeline, 2)
    seal(writer(pipeline), first)
    with pytest.raises(ConfigError, match="went back in time"):
        seal(writer(pipeline), [second[0]._replace(offset=0)])


def test_a_cut_tail_stays_a_gap_when_sealing_goes_on(pipeline):
    pipeline.send(traffic("a", 6))
    pipeline.store.clickhouse.command("ALTER TABLE ledger DELETE WHERE seq > 4 SETTINGS mutations_sync = 2")
    pipeline.send(traffic("b", 3))
    assert "entries 5 to 6 are missing" in pipeline.problems()[0]


def test_no_checkpoint_is_signed_that_does_not_extend_the_last(pipeline):
    checkpoints = pipeline.store.checkpoints
    first, second, third = messages(pipeline, 3)
    seal(pipeline.stages["seal"], first, second)
    assert checkpoints.sign() == []
    ((chain, note),) = checkpoints.notes().items()
    assert Checkpoint.parse(note).size == 6
    # An old ledger is put back and the live state is lost, so the chain grows again with other entries.
    pipeline.store.clickhouse.command("ALTER TABLE ledger DELETE WHERE seq > 3 SETTINGS mutations_sync = 2")
    pipeline.store.heads.clear()
    seal(pipeline.stages["seal"], third, [message._replace(offset=message.offset + SLOTS) for message in third])
    assert checkpoints.sign() == [f"{chain}: it does not extend its checkpoint of 6 entries"]
    assert checkpoints.notes()[chain] == note
    assert b'"alert":"ledger_broken"' in pipeline.read("guard")[0].value


def test_a_signer_that_stalls_keeps_others_from_signing_past_it(pipeline):
    pipeline.take(traffic("a", 3))
    pipeline.step("seal")
    checkpoints, (chain,) = pipeline.store.checkpoints, pipeline.store.heads.get()
    with CheckpointFolder(pipeline.store.settings.checkpoints_folder).lock(chain, 0):
        checkpoints.sign()
        assert checkpoints.notes() == {}
    checkpoints.sign()
    assert list(checkpoints.notes()) == [chain]


def test_entries_from_before_and_after_a_rotation_verify(pipeline):
    pipeline.send(traffic("a", 3))
    checkpoints = pipeline.store.checkpoints
    checkpoints.sign()
    kept = list(checkpoints.notes().values())
    pipeline.store.keys.rotate()
    pipeline.send(traffic("b", 3))
    assert checkpoints.sign() == []
    assert pipeline.value("SELECT uniqExact(key_id) FROM ledger") == 2
    assert pipeline.problems(kept=kept) == []


def test_a_store_is_one_process_s_and_needs_its_own_keys_and_a_copy_begins_new_chains(tmp_path):
    with stepped(tmp_path / "store") as pipeline:
        pipeline.send(traffic("a", 2))
        pipeline.take(traffic("waiting", 1))
        with pytest.raises(StoreBusyError), stepped(tmp_path / "store"):
            pass
    with pytest.raises(ConfigError, match="is missing"), stepped(tmp_path / "store", keys_dir=tmp_path / "other"):
        pass
    shutil.copytree(tmp_path / "store", tmp_path / "copy", symlinks=True)
    with stepped(tmp_path / "copy") as copy:
        copy.send(traffic("b", 2))
        chains = dict(copy.rows("SELECT agent_id, any(chain) FROM interactions GROUP BY agent_id"))
        assert chains["a"] == chains["waiting"] != chains["b"]
        assert copy.problems() == []
