import asyncio
import contextlib
import secrets
import threading
from itertools import cycle

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.structs import OffsetAndMetadata

from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime.cluster.faust_adapter import GroupMember
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog
from tests.support.processes import until

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def log(kafka):
    unused = {"redis_url": "redis://unused", "clickhouse_url": "http://unused"}
    settings = Settings(kafka=kafka.address, namespace=f"test_{secrets.token_hex(4)}", partitions=1, **unused)
    with contextlib.closing(KafkaLog(settings)) as opened:
        yield opened


def test_a_segment_keeps_erased_text_little_longer_than_the_retention(log):
    (answer,) = log._call(log._admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, *log.names("events"))]))
    configs = {name: value for name, value, *_ in answer.resources[0][-1]}
    assert int(configs["segment.ms"]) <= int(configs["retention.ms"]) / 10


def test_a_coordinator_that_is_loading_is_not_taken_for_a_stage_that_read_nothing(log, monkeypatch):
    loading = [True, False]

    async def offsets(_, partitions):
        return {} if loading.pop(0) else dict.fromkeys(partitions, OffsetAndMetadata(5, ""))

    monkeypatch.setattr(log._admin, "list_consumer_group_offsets", offsets)
    assert list(log.acknowledged("seal", "events").values()) == [5]


def test_a_question_to_a_broker_that_is_away_is_put_to_another(log, monkeypatch):
    expected = log.acknowledged("seal", "events"), log.ends("events")
    for client in (log._admin._client, log._reader._client):
        monkeypatch.setattr(client, "get_random_node", cycle([404, 404, client.get_random_node()]).__next__)
    assert (log.acknowledged("seal", "events"), log.ends("events")) == expected


def test_a_commit_for_a_partition_that_a_rebalance_took_away_is_dropped(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loop, failures, (topic,) = asyncio.new_event_loop(), [], log.names("icm")
    threading.Thread(target=loop.run_forever, daemon=True).start()
    member = GroupMember(log._settings, log.group("icm"), [topic], loop, failures.append)
    try:
        until(lambda: member.assignment and not member.rebalancing)
        member.commit({(topic, 1): 7})
        member.commit({(topic, 0): 3})
        assert (failures, [*log.acknowledged("icm", "icm").values()]) == ([], [3])
    finally:
        member.close()
        loop.call_soon_threadsafe(loop.stop)
