"""The settings that Keelwatch gives the Kafka topics that it makes, and what is amiss in those that it finds."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import IncompatibleBrokerVersion

from keelwatch import limits
from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime.cluster.topic_ids import Layout
from keelwatch.stream_agents.topology import PUBLIC

Configs = Mapping[str, str]

_USUAL_REPLICAS = 3
_SHORTEST_SEGMENT_MILLIS = 600_000


class TopicProblem(NamedTuple):
    """One thing that is amiss, with every topic that has it."""

    topics: Sequence[str]
    problem: str
    remedy: str
    loses_data: bool

    @property
    def summary(self) -> str:
        return f"{', '.join(self.topics)}: {self.problem}"

    def __str__(self) -> str:
        return f"Kafka's {'topics' if self.topics[1:] else 'topic'} {self.summary}. {self.remedy}"


class _Flaw(NamedTuple):
    problem: str
    config: str = ""
    """The NAME=VALUE that mends it, if one does."""
    advice: str = ""
    loses_data: bool = False


def replicas_for(replication: int | None, brokers: int) -> int:
    return replication or min(brokers, _USUAL_REPLICAS)


def in_sync_for(replicas: int) -> int:
    """How many replicas must hold a write: a majority, but never all of several, so that one broker may fail."""
    return max(min(replicas // 2 + 1, replicas - 1), 1)


def configs_for(settings: Settings, replicas: int) -> dict[str, str]:
    retention = round(settings.retention_hours * 3_600_000)
    return {
        "cleanup.policy": "delete",
        "max.message.bytes": str(limits.MESSAGE_BYTES),
        "retention.ms": str(retention),
        # Kafka drops only whole segments, and by default one takes messages, erased text too, for a week.
        "segment.ms": str(max(retention // 10, _SHORTEST_SEGMENT_MILLIS)),
        # Retention must not follow an app's clock.
        "message.timestamp.type": "LogAppendTime",
        "min.insync.replicas": str(in_sync_for(replicas)),
    }


async def read_configs(admin: Any, names: Sequence[str]) -> dict[str, Configs]:
    """Without the topics whose settings Kafka does not show to this principal."""
    if not names:
        return {}
    try:
        answers = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    except IncompatibleBrokerVersion:
        # Some services that speak Kafka's protocol lack this request.
        return {}
    return {
        name: {key: value for key, value, *_ in entries if value is not None}
        for answer in answers
        for error, _, _, name, entries in answer.resources
        if not error
    }


def message_limit(configs: Configs | None) -> int | None:
    return int(configs["max.message.bytes"]) if configs and "max.message.bytes" in configs else None


def review(
    settings: Settings, brokers: int, layouts: Mapping[str, Layout], configs: Mapping[str, Configs]
) -> list[TopicProblem]:
    """Those that lose data come first."""
    topics: dict[_Flaw, list[str]] = defaultdict(list)
    for name, layout in sorted(layouts.items()):
        flaws = [*_of_replicas(layout, replicas_for(settings.replication, brokers))]
        if name in configs:
            wanted = configs_for(settings, layout.replicas)
            found = {**wanted, **configs[name]}
            public = name.startswith(f"{settings.namespace}.{PUBLIC}.")
            flaws += [*_of_messages(found, wanted, public), *_of_retention(found, wanted), *_of_quorum(found, layout)]
        else:
            advice = "To have them checked, allow Keelwatch's principal DescribeConfigs on each."
            flaws.append(_Flaw("the settings cannot be read, so they are unchecked", advice=advice))
        for flaw in flaws:
            topics[flaw].append(name)
    faults = [
        TopicProblem(names, flaw.problem, flaw.advice or _command(settings, names, flaw.config), flaw.loses_data)
        for flaw, names in topics.items()
    ]
    return sorted(faults, key=lambda fault: not fault.loses_data)


def _command(settings: Settings, names: Sequence[str], config: str) -> str:
    def alter(topic: str) -> str:
        return (
            f"kafka-configs.sh --bootstrap-server {shlex.quote(settings.kafka or '')} "
            f"--alter --entity-type topics --entity-name {topic} --add-config {config}"
        )

    return "Run: " + (f"for t in {' '.join(names)}; do {alter('$t')}; done" if names[1:] else alter(names[0]))


def _differs(name: str, found: Configs, wanted: object, effect: str, *, loses_data: bool = False) -> _Flaw:
    return _Flaw(f"{name} is {found[name]}, so {effect}", f"{name}={wanted}", loses_data=loses_data)


def _of_messages(found: Configs, wanted: Configs, public: bool) -> Iterator[_Flaw]:
    if "compact" in found["cleanup.policy"]:
        # Apps key events by agent, and compaction keeps the last of each key. Our own messages have no key.
        effect = "an agent's events may be dropped before they are read" if public else "Kafka takes none of ours"
        held = public and int(found.get("min.compaction.lag.ms", 0)) >= int(wanted["retention.ms"])
        yield _differs("cleanup.policy", found, "delete", effect, loses_data=not held)
    if int(found[name := "max.message.bytes"]) < limits.MESSAGE_BYTES:
        yield _differs(name, found, wanted[name], "larger records are rejected")
    if found[name := "message.timestamp.type"] != wanted[name]:
        yield _differs(name, found, wanted[name], "a sender's wrong clock can make records expire early")


def _of_retention(found: Configs, wanted: Configs) -> Iterator[_Flaw]:
    kept, meant = int(found["retention.ms"]), int(wanted["retention.ms"])
    if 0 <= kept < meant:
        yield _differs("retention.ms", found, meant, "unread records expire sooner than retention_hours says")
    elif kept != meant:
        yield _differs("retention.ms", found, meant, "erased text stays longer than retention_hours says")
    if int(found.get("retention.bytes", -1)) >= 0:
        yield _differs("retention.bytes", found, -1, "a backlog may be dropped before it is read")
    segment = int(found["segment.ms"])
    if segment > int(wanted["segment.ms"]) and segment >= meant:
        yield _differs("segment.ms", found, wanted["segment.ms"], "erased text may outstay the retention by that long")


def _of_replicas(layout: Layout, wanted: int) -> Iterator[_Flaw]:
    if layout.replicas < wanted:
        yield _Flaw(
            f"replicas: {layout.replicas} of the {wanted} wanted, so a lost broker can cost records or stop writes",
            advice="Add replicas with kafka-reassign-partitions.sh --execute, "
            f"or set replication = {layout.replicas} to accept that.",
        )
    if layout.in_sync < layout.replicas:
        yield _Flaw(
            f"replicas in sync: {layout.in_sync} of {layout.replicas}",
            advice="Check the brokers: kafka-topics.sh --describe --under-replicated-partitions names them.",
        )


def _of_quorum(found: Configs, layout: Layout) -> Iterator[_Flaw]:
    needed, fitting = int(found[name := "min.insync.replicas"]), in_sync_for(layout.replicas)
    if needed > layout.replicas:
        yield _differs(name, found, fitting, "Kafka may take no writes: there are fewer replicas than that")
    elif needed == layout.replicas > 1:
        yield _differs(name, found, fitting, "writes stop while any one broker is down")
    elif needed == 1 < fitting:
        yield _differs(name, found, fitting, "a record may be acknowledged that only one broker holds")
    if layout.replicas > 1 and found.get(name := "unclean.leader.election.enable") == "true":
        yield _differs(name, found, "false", "a replica that lacks acknowledged records may take over")
