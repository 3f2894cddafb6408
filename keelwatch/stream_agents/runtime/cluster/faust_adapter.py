"""What faust's Kafka driver does not offer: reading only committed transactions, rewinding, and committing by hand.

All reach into faust, which is why pyproject.toml holds it to one minor version.
"""

from collections.abc import Mapping
from typing import Any

import faust
from faust.transport.drivers import aiokafka as base
from faust.types import TP

from keelwatch.kafka_security import KafkaSecurity


class _Thread(base.AIOKafkaConsumerThread):
    # A service logs under its class's module, and faust's lines must stay under faust's name.
    logger = base.logger

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Otherwise the events of a transaction that its producer aborted would be taken in.
        consumer._isolation_level = "read_committed"
        return consumer

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """faust drops what it fetches during a rebalance, and seeks back only where there is a commit."""
        committed = await super().seek_to_committed()
        if new := [partition for partition, offset in committed.items() if not offset or offset < 0]:
            await self.call_thread(self._ensure_consumer().seek_to_beginning, *new)
        return committed


class _Consumer(base.Consumer):
    logger = base.logger

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)


class FaustTransport(base.Transport):
    Consumer = _Consumer


async def commit(app: Any, offsets: Mapping[TP, int]) -> None:
    """faust's own commits crawl over the gaps that transactions leave, and stop for good at one that expiry left."""
    await app.consumer._commit(offsets)


def credentials(security: KafkaSecurity) -> Any:
    context = security.ssl_context()
    if security.username and security.password:
        password = security.password.get_secret_value()
        return faust.SASLCredentials(
            username=security.username, password=password, mechanism=security.mechanism, ssl_context=context
        )
    return faust.SSLCredentials(context) if context else None
