"""What the cluster runtime does when faust skips messages, as it can around a rebalance."""

import pytest

from keelwatch import Monitor
from tests.support.processes import until
from tests.support.traffic import traffic

pytestmark = pytest.mark.cluster

DROPPING = """
from faust.transport.consumer import Consumer

fetch = Consumer.getmany

async def dropping(self, timeout):
    async for partition, message in fetch(self, timeout):
        if message.offset not in (0, 3, 6, 9, 12, 18, 19) or not message.topic.endswith(".in.default"):
            yield partition, message

Consumer.getmany = dropping
"""


def test_messages_that_faust_drops_are_read_from_the_broker_in_their_place_also_when_none_follows(cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DROPPING)
    cluster.env["PYTHONPATH"] = str(tmp_path)
    cluster.start()
    events = traffic("a", 20)
    with Monitor(cluster.kafka_url) as monitor:
        for event in events:
            monitor.emit(**event)
    until(lambda: cluster.value("SELECT count() FROM interactions WHERE id = 'e19'"), "the last event")
    assert [row["id"] for row in cluster.sql("SELECT id FROM interactions ORDER BY seq")] == [e["id"] for e in events]
