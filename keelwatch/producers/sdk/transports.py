"""The two ways that the SDK's events travel: to the HTTP API, or straight to Kafka."""

import asyncio
import contextlib
import importlib
import selectors
import ssl
from collections import deque
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Protocol

from keelwatch import limits
from keelwatch.client.api import Api
from keelwatch.errors import BadInputError, ConfigError, MissingExtraError, UnavailableError
from keelwatch.kafka_security import KafkaSecurity
from keelwatch.producers.sdk.encoded import Encoded
from keelwatch.producers.sdk.notices import Notices

DEFAULT_TOPIC = "keelwatch.in.default"
TIMEOUT = 15.0
_BATCH_BYTES = 512 * 1024

Refusals = list[tuple[Encoded, str]]


class Transport(Protocol):
    """A connection over which events are sent. It raises UnavailableError in an outage."""

    def send(self, events: Sequence[Encoded]) -> Refusals:
        """Returns once they are durable, with those that were refused for good, and why."""

    def close(self) -> None: ...


def is_kafka(url: str) -> bool:
    return url.startswith("kafka://")


def require_kafka() -> None:
    if not find_spec("aiokafka"):
        raise MissingExtraError("a kafka:// URL", "kafka")


def preload(url: str) -> None:
    """Imports now what a thread would import later: a child forked during an import waits for it for ever."""
    for name in ("encodings.idna", *(["aiokafka"] if is_kafka(url) else [])):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def transport_for(url: str, api_key: str | None, security: KafkaSecurity | None = None) -> Transport:
    if is_kafka(url):
        return KafkaTransport(url, security or KafkaSecurity.from_environment())
    return HttpTransport(Api(url, api_key, timeout=TIMEOUT))


class HttpTransport:
    """A transport to the server's /v1/events."""

    def __init__(self, api: Api) -> None:
        self._api, self._notices = api, Notices()

    def send(self, events: Sequence[Encoded]) -> Refusals:
        try:
            receipt = self._api.post("/v1/events", b"[%b]" % b",".join(event.json for event in events))
        except BadInputError as error:
            if len(events) == 1:
                return [(events[0], str(error))]
            # A proxy on the way may take less at once than the server does.
            half = len(events) // 2
            return self.send(events[:half]) + self.send(events[half:])
        try:
            if "warning" in receipt:
                self._notices.say(str(receipt["warning"]))
            return [(events[refusal["index"]], str(refusal["reason"])) for refusal in receipt["rejected"]]
        except (LookupError, TypeError):
            raise ConfigError(f"{self._api.url} does not answer like a Keelwatch server") from None

    def close(self) -> None:
        self._api.close()


class KafkaTransport:
    """A transport to kafka://HOST:PORT[,HOST:PORT...][/TOPIC], for one thread, which also runs its event loop."""

    def __init__(self, url: str, security: KafkaSecurity) -> None:
        require_kafka()
        servers, _, topic = url.removeprefix("kafka://").partition("/")
        if not servers or "@" in url:
            raise ConfigError("a Kafka URL must look like kafka://HOST:9092; credentials go in kafka_security")
        self._servers, self._topic, self._options = servers, topic or DEFAULT_TOPIC, security.options()
        # Unlike epoll, poll keeps nothing in the kernel that a forked child would share, and could undo.
        self._loop = asyncio.SelectorEventLoop(getattr(selectors, "PollSelector", selectors.SelectSelector)())
        self._loop.set_exception_handler(lambda *_: None)
        self._producer: Any = None
        self._batch_bytes = _BATCH_BYTES

    def send(self, events: Sequence[Encoded]) -> Refusals:
        try:
            return self._loop.run_until_complete(asyncio.wait_for(self._send(events), TIMEOUT))
        except Exception as error:
            self._disconnect()
            raise self._explained(error) from None

    def close(self) -> None:
        self._disconnect()
        self._loop.close()

    async def _send(self, events: Sequence[Encoded]) -> Refusals:
        """A batch at a time. Kafka refuses a batch whole, and an event must not suffer for its neighbours' size."""
        due, refused, too_large = deque(events), [], limits.MESSAGE_BYTES
        while due:
            if len(due[0].json) >= too_large:
                refused.append(due.popleft())
                continue
            batch = [due.popleft()]
            size = _size(batch[0])
            while due and size + _size(due[0]) <= self._batch_bytes:
                size += _size(due[0])
                batch.append(due.popleft())
            if not (failed := await self._send_batch(batch)):
                continue
            if len(batch) == 1:
                too_large = len(batch[0].json)
            else:
                self._batch_bytes = size // 2
            due.extendleft(reversed(failed))
        advice = "raise its max.message.bytes"
        return [(e, f"{len(e.json):,} bytes is too large for the Kafka topic {self._topic}; {advice}") for e in refused]

    async def _send_batch(self, events: Sequence[Encoded]) -> list[Encoded]:
        """Returns those that were in a message which was too large."""
        from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

        producer = await self._connected()
        try:
            sent = [await producer.send(self._topic, event.json, event.agent_id.encode()) for event in events]
        except MessageSizeTooLargeError:
            # By the client's own limit, which only an event that travels alone can reach.
            return [*events]
        failed = []
        for event, result in zip(events, await asyncio.gather(*sent, return_exceptions=True), strict=True):
            if isinstance(result, MessageSizeTooLargeError | RecordListTooLargeError):
                failed.append(event)
            elif isinstance(result, BaseException):
                raise result
        if failed:
            # The refusal left a hole in this producer's sequence numbers, so Kafka would take no more from it.
            await producer.stop()
            self._producer = None
        return failed

    async def _connected(self) -> Any:
        from aiokafka import AIOKafkaProducer
        from aiokafka.errors import KafkaConnectionError

        if self._producer is None:
            self._producer = AIOKafkaProducer(
                bootstrap_servers=self._servers.split(","),
                enable_idempotence=True,
                max_batch_size=_BATCH_BYTES + 1024,
                max_request_size=limits.MESSAGE_BYTES,
                # Shorter than the whole attempt, so that the client gets to name the cause.
                request_timeout_ms=int(TIMEOUT * 1000 * 2 / 3),
                **self._options,
            )
            try:
                await self._producer.start()
            except KafkaConnectionError:
                await self._raise_the_cause()
                raise
        return self._producer

    async def _raise_the_cause(self) -> None:
        """A producer that cannot start does not say why, and a wrong password would look like an outage."""
        from aiokafka.conn import collect_hosts, create_conn

        host, port, _ = collect_hosts(self._servers, randomize=False)[0]
        (await create_conn(host, port, request_timeout_ms=3_000, **self._options)).close()

    def _explained(self, error: Exception) -> Exception:
        from aiokafka import errors

        name, where = type(error).__name__, f"Kafka at {self._servers}"
        unknown = errors.AuthenticationFailedError | errors.SaslAuthenticationFailed | errors.IllegalSaslStateError
        unsupported = errors.AuthenticationMethodNotSupported | errors.UnsupportedSaslMechanismError
        forbidden = errors.TopicAuthorizationFailedError | errors.ClusterAuthorizationFailedError
        if isinstance(error, unknown | unsupported | forbidden):
            return ConfigError(f"{where} refused the credentials ({name}). Check KEELWATCH_KAFKA_SECURITY__*")
        if isinstance(error, ssl.SSLCertVerificationError):
            return ConfigError(f"the TLS certificate of {where} is not trusted ({error.verify_message}). Check ca_file")
        if isinstance(error, errors.UnknownTopicOrPartitionError):
            return ConfigError(f"{where} has no topic {self._topic}. Check the URL, and start `keelwatch serve`")
        return UnavailableError(
            f"cannot write to {self._topic} on {where} ({name}): it is down, or its address or TLS settings differ"
        )

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            # Stopping can hang while the broker is down.
            for step in (producer.stop, producer.client.close):
                with contextlib.suppress(Exception, asyncio.CancelledError):
                    self._loop.run_until_complete(asyncio.wait_for(step(), 1))
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=1))


def _size(event: Encoded) -> int:
    """In a batch, with its key and at most 32 bytes of framing."""
    return len(event.json) + len(event.agent_id.encode()) + 32
