"""What the cluster runtime does when faust skips messages, as it can around a rebalance."""

import os
import zlib

import pytest

from keelwatch import Monitor
from keelwatch.records.base import Agent
from tests.support.data import ROOT
from tests.support.processes import until
from tests.support.traffic import traffic

pytestmark = pytest.mark.cluster

DROPPING = """
from faust.transport.consumer import Consumer

fetch = Consumer.getmany

async def dropping(self, timeout):
    async for partition, message in fetch(self, timeout):
        if not ({dropped}):
            yield partition, message

Consumer.getmany = dropping
"""


def drop(cluster, dropped):
    (cluster.folder / "sitecustomize.py").write_text(DROPPING.format(dropped=dropped))
    cluster.env["PYTHONPATH"] = os.pathsep.join([str(cluster.folder), str(ROOT)])


def test_messages_that_faust_drops_are_read_from_the_broker_in_their_place_also_when_none_follows(cluster):
    drop(cluster, 'message.offset in (0, 3, 6, 9, 12, 18, 19) and message.topic.endswith(".in.default")')
    cluster.start()
    events = traffic("a", 20)
    with Monitor(cluster.kafka_url) as monitor:
        for event in events:
            monitor.emit(**event)
    until(lambda: cluster.value("SELECT count() FROM interactions WHERE id = 'e19'"), "the last event")
    assert [row["id"] for row in cluster.sql("SELECT id FROM interactions ORDER BY seq")] == [e["id"] for e in events]


def test_a_message_that_faust_drops_on_a_quiet_partition_is_read_while_other_partitions_are_busy(cluster):
    drop(cluster, 'b"quiet" in message.value and message.topic.endswith(".events")')
    cluster.start()
    partitions = [zlib.crc32(Agent("default", name).key.encode()) % 4 for name in ("quiet", "noisy")]
    assert len(set(partitions)) == 2
    cluster.api.post("/v1/events", traffic("quiet", 1))

    def scored_amid_traffic():
        cluster.api.post("/v1/events", [{"agent_id": "noisy", "request": "q", "response": "a"}])
        return cluster.value("SELECT count(score) FROM interactions WHERE agent_id = 'quiet'")

    until(scored_amid_traffic, "the quiet agent's score")
