"""Topics that somebody else made, on a real broker: their limits, their faults, and a principal with few rights."""

import contextlib
import json
import random
import secrets

import pytest
from confluent_kafka import admin as confluent

from keelwatch import KafkaSecurity, limits
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.producers.sdk.encoded import Encoded, compact
from keelwatch.producers.sdk.transports import KafkaTransport
from keelwatch.records.base import Agent, Text
from keelwatch.records.findings import Rejection
from keelwatch.records.wire import decode
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.log import RecordTooLargeError, unpack
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog
from tests.support import otlp
from tests.support.deployments import Deployment
from tests.support.processes import until
from tests.support.services import Kafka

pytestmark = pytest.mark.cluster

SMALL = {"max.message.bytes": "20000"}


class Broker(Kafka):
    def __init__(self, folder):
        authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        super().__init__(
            folder, lambda _: {"authorizer.class.name": authorizer, "allow.everyone.if.no.acl.found": "true"}
        )
        self.admin = confluent.AdminClient({"bootstrap.servers": self.address})

    def make(self, name, config):
        self.admin.create_topics([confluent.NewTopic(name, 1, 1, config=config)])[name].result()

    def alter(self, name, setting, value):
        entry = confluent.ConfigEntry(setting, value, incremental_operation=confluent.AlterConfigOpType.SET)
        (done,) = self.admin.incremental_alter_configs([self._resource(name, incremental_configs=[entry])]).values()
        done.result()
        until(lambda: self._configs(name).result()[setting].value == value, "the change")

    def hide_configs(self, name):
        kinds, rule = (
            confluent.AclOperation,
            (confluent.ResourceType.TOPIC, name, confluent.ResourcePatternType.LITERAL),
        )
        allowed = [
            confluent.AclBinding(*rule, "User:*", "*", kind, confluent.AclPermissionType.ALLOW)
            for kind in (kinds.READ, kinds.WRITE)
        ]
        for done in self.admin.create_acls(allowed).values():
            done.result()
        until(lambda: self._configs(name).exception(), "the rights to hold")

    def _configs(self, name):
        (answer,) = self.admin.describe_configs([self._resource(name)]).values()
        return answer

    def _resource(self, name, **options):
        return confluent.ConfigResource(confluent.ResourceType.TOPIC, name, **options)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    started = Broker(tmp_path_factory.mktemp("broker"))
    yield started
    del started.admin
    started.process.kill()


@pytest.fixture
def namespace():
    return f"test_{secrets.token_hex(4)}"


def opened(broker, namespace):
    unused = {"redis_url": "redis://unused", "clickhouse_url": "http://unused"}
    return contextlib.closing(KafkaLog(Settings(kafka=broker.address, namespace=namespace, partitions=1, **unused)))


def noise(size, seed=0):
    """Words that do not compress."""
    return " ".join(random.Random(f"{seed} {n}").randbytes(4).hex() for n in range(size // 9))


def finding(name, text):
    fields = {"id": str(name), "source": "test", "place": "", "reason": "", "text": Text.of(input=text)}
    return Rejection.now(Agent("default", ""), **fields)


def stored(log, topic):
    ((chain, end),) = log.ends(topic).items()
    return [record.value for message in log.read(chain, range(end)) for record in unpack(message)]


def ids(log):
    return [decode(value).id for value in stored(log, "findings")]


def test_only_a_record_that_is_too_large_by_itself_is_refused_until_the_limit_is_raised(broker, namespace):
    broker.make(topic := f"{namespace}.findings", SMALL)
    fitting = [finding("compresses", "ha" * 100_000), *(finding(n, noise(6_000, n)) for n in range(40))]
    large = finding("large", noise(40_000))
    with opened(broker, namespace) as log:
        with pytest.raises(
            RecordTooLargeError, match=rf"40,\d+ bytes .* {topic}, which takes 20,000.*max.message"
        ) as error:
            log.append([*fitting, large])
        assert ([*error.value.causes], error.value.rest_stored, ids(log)) == ([41], False, [])
        log.append(fitting)
        broker.alter(topic, "max.message.bytes", str(limits.MESSAGE_BYTES))
        log.append([large])
        assert ids(log) == [record.id for record in (*fitting, large)]
        with pytest.raises(BadInputError, match="Keelwatch sends 8,388,608 at most"):
            log.append([finding("huge", "a" * limits.MESSAGE_BYTES)])


@pytest.mark.parametrize("why", ["hidden", "lowered later", "stored uncompressed"])
def test_a_limit_that_only_the_broker_knows_costs_no_other_record_its_place(broker, namespace, why):
    topic = f"{namespace}.findings"
    broker.make(topic, {"hidden": SMALL, "lowered later": {}}.get(why, SMALL | {"compression.type": "uncompressed"}))
    if why == "hidden":
        broker.hide_configs(topic)
    large = "ha" * 30_000 if why == "stored uncompressed" else noise(40_000)
    records = [finding(n, large if n in (0, 7, 29) else noise(6_000, n)) for n in range(30)]
    with opened(broker, namespace) as log:
        assert any("cannot be read" in warning for warning in log.warnings) == (why == "hidden")
        if why == "lowered later":
            broker.alter(topic, *SMALL.copy().popitem())
        with pytest.raises(RecordTooLargeError, match=topic) as error:
            log.append(records)
        log.append([finding("after", "")])
        assert ([*error.value.causes], error.value.rest_stored) == ([0, 7, 29], True)
        assert ids(log) == [*(str(n) for n in range(30) if n not in (0, 7, 29)), "after"]


def test_the_sdk_gives_up_only_the_events_that_are_too_large(broker, namespace):
    broker.make(topic := f"{namespace}.in.default", SMALL)
    sizes = {3: 25_000, 20: 600_000, 21: limits.MESSAGE_BYTES, 59: 21_000}
    events = [Encoded("bot", compact({"id": n, "request": "a" * sizes.get(n, 3_000)})) for n in range(61)]
    with contextlib.closing(KafkaTransport(f"kafka://{broker.address}/{topic}", KafkaSecurity())) as transport:
        refusals = transport.send(events[:60]) + transport.send(events[60:])
    assert [event for event, _ in refusals] == [events[n] for n in sizes]
    assert all(topic in reason and "max.message.bytes" in reason for _, reason in refusals)
    with opened(broker, namespace) as log:
        assert [json.loads(value)["id"] for value in stored(log, "in")] == [n for n in range(61) if n not in sizes]


@pytest.mark.parametrize("tail", ["in.default", "events"])
def test_a_compacted_topic_is_refused_until_it_is_mended(broker, namespace, tail):
    broker.make(topic := f"{namespace}.{tail}", {"cleanup.policy": "compact"})
    with pytest.raises(ConfigError, match=f"--entity-name {topic} --add-config cleanup.policy=delete"):
        opened(broker, namespace)
    broker.alter(topic, "cleanup.policy", "delete")
    with opened(broker, namespace) as log:
        assert log.warnings and all(warning.startswith(f"Kafka's topic {topic}:") for warning in log.warnings)


def test_the_doors_reject_the_event_that_is_too_large_and_store_the_rest(broker, redis, clickhouse, tmp_path):
    with Deployment(tmp_path, (broker, redis, clickhouse)) as cluster:
        broker.make(topic := f"{cluster.namespace}.events", SMALL)
        cluster.start()
        assert all(f"{topic}: max.message.bytes is 20000" in each.output for each in cluster.processes)
        texts = ["first", noise(60_000), ["no text"], "last"]
        receipt = cluster.send(
            [{"id": f"e{n}", "agent_id": "bot", "request": text, "response": text} for n, text in enumerate(texts)]
        )
        assert receipt["ids"] == ["e0", None, None, "e3"] and topic in receipt["rejected"][0]["reason"]
        spans = [otlp.span(n, otlp.chat(text)) for n, text in enumerate(["over OTLP", noise(60_000, 1)], 1)]
        answer = cluster.api.post("/v1/traces", otlp.traces(*spans))["partialSuccess"]
        assert answer["rejectedSpans"] == "1" and "max.message.bytes" in answer["errorMessage"]
        cluster.settle()
        assert {row["request"] for row in cluster.sql("SELECT request FROM interactions")} == {
            *("first", "last", "over OTLP")
        }
        assert cluster.value("SELECT count() FROM event_rows") == 3
        assert cluster.value("SELECT count() FROM rejected WHERE reason LIKE '%too large%'") == 2

        broker.alter(f"{cluster.namespace}.in.default", "cleanup.policy", "compact")
        checks = cluster.json("doctor", status=1, HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path))["checks"]
        (topics,) = (check for check in checks if check["status"] == "failed")
        assert "cleanup.policy is compact" in topics["detail"] and "max.message.bytes=8388608" in topics["advice"]
