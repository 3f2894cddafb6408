import pytest

from keelwatch.stream_agents.cluster.topic_settings import in_sync_for, replicas_for


@pytest.mark.parametrize(
    ("replication", "brokers", "replicas", "in_sync"),
    [(None, 1, 1, 1), (None, 2, 2, 1), (None, 3, 3, 2), (None, 9, 3, 2), (1, 3, 1, 1), (2, 3, 2, 1), (5, 9, 5, 3)],
)
def test_new_topics_outlive_a_broker_wherever_there_are_several(replication, brokers, replicas, in_sync):
    assert (replicas_for(replication, brokers), in_sync_for(replicas)) == (replicas, in_sync)
