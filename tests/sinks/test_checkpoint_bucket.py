"""The bucket by itself, on a real SeaweedFS."""

import hashlib

import pytest
from botocore.exceptions import ClientError

from keelwatch.errors import StorageError
from keelwatch.provenance.notes import Checkpoint, Signer
from keelwatch.settings import BucketSettings
from keelwatch.sinks.checkpoint_bucket import CheckpointBucket
from tests.support.processes import free_port

CHAIN, SIGNER = "events/Ab-c_9/0", Signer(bytes(32))


def note(size, chain=CHAIN, signer=SIGNER):
    return Checkpoint(chain, size, hashlib.sha256(b"%d" % size).digest()).signed_by(signer)


def opened(bucket, **changed):
    return CheckpointBucket(BucketSettings(**bucket | changed), "fleet")


def filled(bucket, *sizes):
    storage = opened(bucket)
    for size in sizes:
        storage.keep(CHAIN, note(size))
    return storage


def longest(s3, bucket):
    return {"Bucket": bucket["name"], "Key": min(each["Key"] for each in s3.versions(bucket))}


@pytest.mark.parametrize("kind", [{}, {"versioned": True}, {"locked": True}], ids=str)
def test_the_longest_is_found_in_any_order_of_writing_and_none_is_written_twice(s3, kind):
    bucket, sizes = s3.bucket(**kind), [9, 10, 10**12, *range(11, 30), 1]
    assert opened(bucket).notes() == {}
    filled(bucket, *sizes).keep("findings/e/1", note(2, "findings/e/1"))
    opened(bucket).keep(CHAIN, note(10**12, signer=Signer(b"1" * 32)))
    opened(bucket, prefix="fleet2").keep("events/other/0", note(3, "events/other/0"))
    s3.owner.put_object(Bucket=bucket["name"], Key="fleet/events.Ab-c_9.0/0.txt", Body=b"no checkpoint")
    assert opened(bucket).notes() == {CHAIN: note(10**12), "findings/e/1": note(2, "findings/e/1")}
    history = list(opened(bucket).history(CHAIN))
    assert [stored.checkpoint.size for stored in history] == sorted(sizes, reverse=True)
    assert not any(stored.disturbed for stored in history)
    assert opened(bucket).protection() == (bool(kind), "locked" in kind)


def test_the_key_that_all_this_works_with_cannot_delete(s3):
    storage = filled(bucket := s3.bucket(), 1)
    with pytest.raises(ClientError, match="AccessDenied"):
        storage._client.delete_object(**longest(s3, bucket))


def test_with_versions_one_that_was_overwritten_or_deleted_still_counts(s3):
    filled(bucket := s3.bucket(locked=True), 1, 2)
    newest = longest(s3, bucket)
    # More versions than the first page of a listing holds.
    for _ in range(9):
        s3.owner.put_object(**newest, Body=note(1).encode())
    assert opened(bucket).notes() == {CHAIN: note(2)}
    for key in {each["Key"] for each in s3.versions(bucket)}:
        s3.owner.delete_object(Bucket=bucket["name"], Key=key)
    assert opened(bucket).notes() == {CHAIN: note(2)}
    assert [(each.checkpoint.size, each.disturbed) for each in opened(bucket).history(CHAIN)] == [(2, True), (1, True)]


def test_without_versions_an_overwritten_one_is_damaged_and_a_deleted_one_is_put_back_by_whoever_saw_it(s3):
    running = filled(bucket := s3.bucket(), 1, 2)
    s3.owner.put_object(**longest(s3, bucket), Body=note(1).encode())
    assert opened(bucket).notes() == {CHAIN: ""}
    s3.owner.delete_object(**longest(s3, bucket))
    assert opened(bucket).notes() == {CHAIN: note(1)}
    assert running.notes() == opened(bucket).notes() == {CHAIN: note(2)}


def test_a_failure_names_the_bucket_and_the_cause_and_no_secret(s3):
    bucket = s3.bucket()
    for cause, changed in {
        "SignatureDoesNotMatch": {"secret_access_key": "hunter2"},
        "NoSuchBucket": {"name": "test-absent"},
        "EndpointConnectionError": {"endpoint": f"http://127.0.0.1:{free_port()}"},
    }.items():
        with pytest.raises(StorageError, match=rf"^cannot list the checkpoint bucket test-\w+ \({cause}\)$"):
            opened(bucket, **changed).notes()
