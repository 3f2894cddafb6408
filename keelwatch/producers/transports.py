"""The two ways that the SDK's events travel: to the HTTP API, or straight to Kafka."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from keelwatch import limits
from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from keelwatch.producers.api import Api

DEFAULT_TOPIC = "keelwatch.in.default"
TIMEOUT = 15.0


class Encoded(NamedTuple):
    agent_id: str
    json: bytes


class Transport(Protocol):
    def send(self, events: Sequence[Encoded]) -> list[str]:
        """Returns once they are durable, with the reason for each that was refused for good."""

    def close(self) -> None: ...


def transport_for(url: str, api_key: str | None) -> Transport:
    return KafkaTransport(url) if url.startswith("kafka://") else HttpTransport(Api(url, api_key, timeout=TIMEOUT))


class HttpTransport:
    def __init__(self, api: Api) -> None:
        self._api = api

    def send(self, events: Sequence[Encoded]) -> list[str]:
        try:
            receipt = self._api.post("/v1/events", b"[%b]" % b",".join(event.json for event in events))
        except BadInputError as error:
            if len(events) == 1:
                return [str(error)]
            # A proxy on the way may take less at once than the server does.
            half = len(events) // 2
            return self.send(events[:half]) + self.send(events[half:])
        return [refusal["reason"] for refusal in receipt["rejected"]]

    def close(self) -> None:
        self._api.close()


class KafkaTransport:
    """For kafka://HOST:PORT[,HOST:PORT...][/TOPIC]. Used by one thread, which also runs its event loop."""

    def __init__(self, url: str) -> None:
        servers, _, topic = url.removeprefix("kafka://").partition("/")
        if not servers or "@" in servers:
            raise ConfigError("a Kafka URL must look like kafka://HOST:9092")
        self._servers, self._topic = servers, topic or DEFAULT_TOPIC
        self._loop = asyncio.new_event_loop()
        self._producer: Any = None

    def send(self, events: Sequence[Encoded]) -> list[str]:
        from aiokafka.errors import KafkaError

        try:
            return self._loop.run_until_complete(asyncio.wait_for(self._send(events), TIMEOUT))
        except (KafkaError, OSError) as error:
            self._disconnect()
            cause = type(error).__name__
            raise UnavailableError(f"cannot write to {self._topic} on Kafka at {self._servers} ({cause})") from None

    def close(self) -> None:
        self._disconnect()
        self._loop.close()

    async def _send(self, events: Sequence[Encoded]) -> list[str]:
        from aiokafka import AIOKafkaProducer
        from aiokafka.errors import MessageSizeTooLargeError

        if self._producer is None:
            self._producer = AIOKafkaProducer(
                bootstrap_servers=self._servers.split(","),
                enable_idempotence=True,
                max_batch_size=256 * 1024,
                max_request_size=limits.MESSAGE_BYTES,
                request_timeout_ms=int(TIMEOUT * 1000),
            )
            await self._producer.start()
        refused, sent = [], []
        for event in events:
            try:
                sent.append(await self._producer.send(self._topic, event.json, event.agent_id.encode()))
            except MessageSizeTooLargeError:
                refused.append("too large for the Kafka topic")
        for result in await asyncio.gather(*sent, return_exceptions=True):
            if isinstance(result, MessageSizeTooLargeError):
                refused.append("too large for the Kafka topic")
            elif isinstance(result, BaseException):
                raise result
        return refused

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            # Stopping can hang while the broker is down.
            with contextlib.suppress(Exception):
                self._loop.run_until_complete(asyncio.wait_for(producer.stop(), 1))
            self._loop.run_until_complete(producer.client.close())
