"""A store whose checkpoints are in a bucket, on a real SeaweedFS: what its administrator can hide, and outages."""

import json

import pytest

from keelwatch.errors import BadInputError, StorageError
from keelwatch.operations import audit
from keelwatch.provenance.notes import Checkpoint, Signer
from keelwatch.settings import BucketSettings
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.state.alarm import StorageAlarm
from keelwatch.stream_agents.state.checkpoint_rounds import CheckpointRounds
from tests.support.stores import stepped, with_settings
from tests.support.traffic import traffic

TABLES = ("ledger", "texts", "event_rows", "score_rows", "finding_rows", "event_rollups", "score_rollups")


@pytest.fixture
def pipeline(tmp_path):
    with stepped(tmp_path / "store") as pipeline:
        yield pipeline


def process(pipeline, bucket, **settings):
    """The store as a process has it that starts now, with this bucket."""
    changed = {"checkpoint_bucket": bucket and BucketSettings(**bucket), **settings}
    return with_settings(pipeline.store, pipeline.store.settings.model_copy(update=changed))


def verified(store, **how):
    *_, result = audit.verify(store, **how)
    return result


def wipe(pipeline):
    """All that the administrator of ClickHouse and of the live state can remove."""
    for table in TABLES:
        pipeline.store.clickhouse.command(f"TRUNCATE TABLE {table}")
    pipeline.store.heads.clear()
    pipeline.store.verified.clear()


def test_a_ledger_that_was_cut_fails_although_its_checkpoints_were_deleted(pipeline, s3):
    bucket = s3.bucket(locked=True)
    pipeline.send(traffic("a", 3))
    assert process(pipeline, bucket).checkpoints.sign() == []
    assert not pipeline.store.settings.checkpoints_folder.exists()
    for each in s3.versions(bucket):
        s3.owner.delete_object(Bucket=bucket["name"], Key=each["Key"])
    sound = verified(process(pipeline, bucket))
    assert sound.problems == [] and "deleted or overwritten" in sound.warnings[0]
    wipe(pipeline)
    assert verified(pipeline.store).problems == []
    assert "entries 1 to 3 are missing" in verified(process(pipeline, bucket)).problems[0]


def test_a_ledger_that_was_rewritten_fails_although_a_longer_checkpoint_was_signed_for_it(pipeline, s3):
    bucket = s3.bucket(versioned=True)
    pipeline.send(traffic("a", 3))
    process(pipeline, bucket).checkpoints.sign()
    wipe(pipeline)
    pipeline.send(traffic("b", 20))
    store = process(pipeline, bucket)
    assert "does not extend its checkpoint of 3 entries" in " ".join(store.checkpoints.sign())
    store.checkpoints.adopt(head.checkpoint(c).signed_by(store.keys.signer) for c, head in store.heads.get().items())
    assert store.checkpoints.sign() == []
    assert "does not extend its checkpoint of 3 entries" in verified(store).problems[0]


def test_checkpoints_in_the_folder_go_on_counting_once_it_is_gone(pipeline, s3, tmp_path):
    bucket, in_folder = s3.bucket(), pipeline.store.checkpoints
    pipeline.send(traffic("a", 3))
    in_folder.sign()
    wipe(pipeline)
    assert "are missing" in verified(process(pipeline, bucket)).problems[0]
    without = process(pipeline, bucket, checkpoints_dir=tmp_path / "absent")
    assert without.checkpoints.notes() == in_folder.notes() and "are missing" in verified(without).problems[0]
    (pipeline.store.settings.checkpoints_folder / "events.x.0.checkpoint").write_text("damaged")
    assert process(pipeline, bucket).checkpoints.kept()[1] == ["events/x/0: its checkpoint is damaged or forged"]


def test_only_the_store_s_own_checkpoints_are_adopted_and_the_longest_stays(pipeline, s3):
    short, long = (Checkpoint("events/x/0", size, bytes(32)) for size in (1, 2))
    for store in (pipeline.store, process(pipeline, s3.bucket())):
        store.checkpoints.adopt(each.signed_by(store.keys.signer) for each in (short, long, short))
        with pytest.raises(BadInputError, match="not signed with a key of this store"):
            store.checkpoints.adopt([long._replace(size=3).signed_by(Signer(bytes(32)))])
        assert store.checkpoints.kept() == ({"events/x/0": long}, [])


def rounds(store, clock):
    alarm = StorageAlarm(store.log, store.state)
    return CheckpointRounds(store.checkpoints, store.state, alarm, store.settings, lambda: clock[0])


def test_workers_take_turns_so_that_a_chain_gets_one_checkpoint_in_each_interval(pipeline, s3):
    bucket, clock = s3.bucket(), [0]
    workers = [rounds(process(pipeline, bucket), clock) for _ in range(2)]
    for clock[0], agent in zip((0, 10, 29, 30, 31), "abcde", strict=True):
        pipeline.send(traffic(agent, 1))
        for worker in workers:
            worker()
    store = process(pipeline, bucket)
    (chain,) = (chain for chain in store.heads.get() if chain.startswith("events/"))
    assert [each.checkpoint.size for each in store.checkpoints.bucket.history(chain)] == [4, 1]
    assert verified(store).problems == verified(store, resume=True).problems == []


def test_in_an_outage_sealing_goes_on_and_an_incident_opens_and_afterwards_all_is_covered(pipeline, s3):
    bucket, clock = s3.bucket(), [0]
    s3.owner.delete_bucket(Bucket=bucket["name"])
    worker = rounds(store := process(pipeline, bucket), clock)

    def alerts_after_a_round(at):
        clock[0] = at
        worker()
        pipeline.drain()
        return [(alert["alert"], alert["state"]) for alert in pipeline.findings("alert")]

    pipeline.send(traffic("a", 3))
    make_stages(store, ["seal"])[0].tick()
    assert alerts_after_a_round(1) == alerts_after_a_round(100) == []
    assert alerts_after_a_round(121) == alerts_after_a_round(122) == [("checkpoints_unsaved", "opened")]
    ((severity, summary),) = pipeline.rows("SELECT severity, summary FROM incidents")
    assert severity == "critical" and f"the checkpoint bucket {bucket['name']} (NoSuchBucket)" in summary
    for refused in (lambda: verified(store), lambda: audit.export(store, with_text=False)):
        with pytest.raises(StorageError):
            refused()
    pipeline.send(traffic("b", 3))
    s3.owner.create_bucket(Bucket=bucket["name"])
    heads = store.heads.get()
    assert alerts_after_a_round(123)[1:] == [("checkpoints_unsaved", "resolved")]
    assert process(pipeline, bucket).checkpoints.kept() == ({c: head.checkpoint(c) for c, head in heads.items()}, [])
    assert json.loads(next(audit.export(store, with_text=False)))["type"] == "export"
