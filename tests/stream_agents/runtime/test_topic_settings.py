import pytest

from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime.cluster.topic_ids import Layout
from keelwatch.stream_agents.runtime.cluster.topic_settings import configs_for, in_sync_for, replicas_for, review


@pytest.mark.parametrize(
    ("replication", "brokers", "replicas", "in_sync"),
    [(None, 1, 1, 1), (None, 2, 2, 1), (None, 3, 3, 2), (None, 9, 3, 2), (1, 3, 1, 1), (2, 3, 2, 1), (5, 9, 5, 3)],
)
def test_new_topics_outlive_a_broker_wherever_there_are_several(replication, brokers, replicas, in_sync):
    assert (replicas_for(replication, brokers), in_sync_for(replicas)) == (replicas, in_sync)


SETTINGS = Settings(kafka="k:9092", replication=3, redis_url="redis://unused", clickhouse_url="http://unused")
OWN, PUBLIC = "keelwatch.events", "keelwatch.in.default"


def faults(name, changes, *, replicas=3, in_sync=3):
    configs = {name: configs_for(SETTINGS, replicas) | changes}
    return review(SETTINGS, 3, {name: Layout("id", 8, replicas, in_sync)}, configs)


@pytest.mark.parametrize("name", [OWN, PUBLIC])
def test_a_topic_as_we_make_it_has_no_fault(name):
    assert faults(name, {}) == []


@pytest.mark.parametrize("name", [OWN, PUBLIC])
@pytest.mark.parametrize(
    ("setting", "value", "mended", "loses_data"),
    [
        ("cleanup.policy", "compact", "delete", True),
        ("cleanup.policy", "compact,delete", "delete", True),
        ("max.message.bytes", "1048588", "8388608", False),
        ("message.timestamp.type", "CreateTime", "LogAppendTime", False),
        ("retention.ms", "60000", "604800000", False),
        ("retention.ms", "-1", "604800000", False),
        ("retention.bytes", "1000000", "-1", False),
        ("segment.ms", "604800000", "60480000", False),
        ("min.insync.replicas", "1", "2", False),
        ("min.insync.replicas", "3", "2", False),
        ("min.insync.replicas", "4", "2", False),
        ("unclean.leader.election.enable", "true", "false", False),
    ],
)
def test_each_fault_comes_with_the_command_that_mends_it(name, setting, value, mended, loses_data):
    (fault,) = faults(name, {setting: value})
    assert f"{setting} is {value}" in fault.problem and fault.loses_data == loses_data
    assert fault.remedy.endswith(f"--entity-name {name} --add-config {setting}={mended}")
    assert faults(name, {setting: mended}) == []


def test_compaction_that_waits_out_the_retention_loses_nothing_on_a_public_topic():
    held = {"cleanup.policy": "compact", "min.compaction.lag.ms": "604800000"}
    assert [fault.loses_data for name in (PUBLIC, OWN) for fault in faults(name, held)] == [False, True]


def test_too_few_replicas_are_a_warning():
    (lone,), (behind,) = faults(OWN, {}, replicas=1, in_sync=1), faults(OWN, {}, in_sync=2)
    assert "1 of the 3 wanted" in lone.problem and "in sync: 2 of 3" in behind.problem
    assert not (lone.loses_data or behind.loses_data)
