"""The settings that Keelwatch gives the Kafka topics that it makes."""

from keelwatch import limits
from keelwatch.settings import Settings

_USUAL_REPLICAS = 3
_SHORTEST_SEGMENT_MILLIS = 600_000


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
