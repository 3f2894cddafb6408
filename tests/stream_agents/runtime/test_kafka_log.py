import contextlib
import secrets

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.structs import OffsetAndMetadata

from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog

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
