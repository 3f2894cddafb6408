"""The checks of the services that the settings name. Each only asks, and none shows a URL that may hold a secret."""

import asyncio
import contextlib
import socket
import ssl
import urllib.request
from functools import partial

import httpx2
from aiokafka.errors import KafkaError

from keelwatch.cli.doctor.checks import Check, CheckResult, Status
from keelwatch.cli.doctor.plain import kafka_check, url_check
from keelwatch.cli.doctor.sso import sso_checks
from keelwatch.divergence.judge import LLMJudge
from keelwatch.divergence.llm import ChatClient
from keelwatch.endpoints import Endpoint
from keelwatch.errors import ConfigError, StorageError
from keelwatch.identity.catalog import Catalog
from keelwatch.provenance.keys import Keys
from keelwatch.receivers import Receiver
from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime.cluster.log import review_topics

_MODEL_ADVICE = "Check base_url, model and api_key in {}, and that the service runs."
_TEXT_LOG = "SELECT 1 FROM system.tables WHERE database = 'system' AND name = 'text_log'"
_HOOK_ADVICE = "Check its settings, and that this machine can reach it."


def service_checks(settings: Settings) -> list[Check]:
    checks = []
    if settings.url:
        key = settings.api_key.get_secret_value() if settings.api_key else None
        checks.append(url_check(settings.url, key, settings.kafka_security))
    if settings.kafka and settings.redis_url and settings.clickhouse_url:
        redis_url, clickhouse_url = (url.get_secret_value() for url in (settings.redis_url, settings.clickhouse_url))
        checks += [
            kafka_check(settings.kafka, settings.kafka_security, settings.replication),
            Check("topics", partial(_topics, settings), "Check that Keelwatch's principal may describe its topics."),
            Check("redis", partial(_redis, redis_url), "Check redis_url, and that Redis runs."),
            Check("clickhouse", partial(_clickhouse, clickhouse_url), "Check clickhouse_url, and that it runs."),
        ]
    checks.append(Check("judge", partial(_judge, settings.judge), _MODEL_ADVICE.format("[judge]")))
    checks += [
        Check(f"agent {agent.id}", partial(_model, agent.endpoint), _MODEL_ADVICE.format("its endpoint"))
        for agent in settings.agents
        if agent.endpoint
    ]
    checks += [Check(f"receiver {each.name}", partial(_receiver, each), _HOOK_ADVICE) for each in settings.receivers]
    if settings.checkpoint_bucket:
        advice = "Check [checkpoint_bucket], that the bucket exists, and that its key may list and read versions."
        checks.append(Check("checkpoint bucket", partial(_bucket, settings), advice))
    if webhook := settings.checkpoint_webhook:
        checks.append(Check("checkpoint webhook", partial(_reach, webhook.get_secret_value()), _HOOK_ADVICE))
    return checks + sso_checks(settings)


def _topics(settings: Settings) -> CheckResult:
    try:
        count, faults = asyncio.run(review_topics(settings))
    except KafkaError as error:
        return CheckResult("skipped", f"Kafka did not describe them ({type(error).__name__})")
    if faults:
        status: Status = "failed" if faults[0].loses_data else "warning"
        return CheckResult(status, "\n".join(f.summary for f in faults), "\n".join(f.remedy for f in faults))
    if not count:
        return CheckResult("skipped", "none is made yet")
    return CheckResult("ok", f"the settings of {count} topics fit")


def _redis(url: str) -> CheckResult:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    from keelwatch.stream_agents.runtime.cluster.state import WRONG_PASSWORD, checked_facts, client_for

    try:
        with client_for(url, retry=Retry(NoBackoff(), 0)) as client:
            facts = checked_facts(client)
    except redis.AuthenticationError:
        raise ConfigError(WRONG_PASSWORD) from None
    except redis.RedisError as error:
        raise ConfigError(f"it is down, or refused the connection ({type(error).__name__})") from None
    if not facts:
        return CheckResult("warning", "it forbids INFO, so its mode is unchecked", "Allow that command.")
    if facts.get("maxmemory") and facts["maxmemory_policy"].startswith("allkeys"):
        return CheckResult("warning", "it may evict live state, quarantines too", "Set maxmemory-policy to noeviction.")
    return CheckResult("ok", f"Redis {facts['redis_version']} answers")


def _clickhouse(url: str) -> CheckResult:
    import clickhouse_connect
    from clickhouse_connect.driver.exceptions import ClickHouseError

    from keelwatch.sinks.clickhouse.connection import OLDEST_VERSION, UNLOGGED, server_at, settable, too_old

    # Any other scheme could start an embedded engine, which makes a store.
    if not url.startswith(("http://", "https://", "clickhouse://")):
        raise ConfigError("clickhouse_url must look like http://USER:PASSWORD@HOST:8123")
    try:
        with contextlib.closing(clickhouse_connect.get_client(**server_at(url))) as client:
            found = []
            if old := too_old(client):
                found.append((old, f"Upgrade it to {OLDEST_VERSION} or later."))
            if locked := sorted(UNLOGGED.keys() - settable(client, UNLOGGED).keys()):
                fixed = ", ".join(f"{name} = {UNLOGGED[name]}" for name in locked)
                advice = f"Set in our user's profile: {fixed}"
                found.append(("it may log users' ids and words with our queries", advice))
            if client.query(_TEXT_LOG).result_rows:
                advice = "Remove it as infra/clickhouse/keelwatch.xml does, then run: DROP TABLE system.text_log"
                found.append(("its text_log may keep values from our queries, where no erasure reaches", advice))
            if found:
                return CheckResult("warning", *("\n".join(lines) for lines in zip(*found, strict=True)))
            return CheckResult("ok", f"ClickHouse {client.server_version} answers")
    except ClickHouseError as error:
        name = getattr(error, "name", None)
        raise ConfigError(f"it refused the user or the query ({name})" if name else "it does not answer") from None


def _bucket(settings: Settings) -> CheckResult:
    """It writes nothing, since a locked object could never be taken out again."""
    from keelwatch.sinks.checkpoint_bucket import CheckpointBucket

    assert settings.checkpoint_bucket
    bucket = CheckpointBucket(settings.checkpoint_bucket, settings.namespace)
    notes = bucket.notes()
    if notes and (settings.keys_folder / "digest.key").exists():
        trust = Keys(settings.keys_folder, create=False).trust
        if strange := [chain for chain, note in notes.items() if not trust.once_vouched_for(note)]:
            detail = f"the checkpoint of {strange[0]} is damaged, or signed with another store's key"
            return CheckResult("failed", detail, "Give each deployment a prefix of its own. Run `keelwatch verify`.")
    found = f"it can be read, and has checkpoints of {len(notes)} chains"
    try:
        versioned, locked = bucket.protection()
    except StorageError as error:
        advice = "Allow s3:GetBucketVersioning and s3:GetBucketObjectLockConfiguration, or check both by hand."
        return CheckResult("warning", f"{found}; {error}", advice)
    if not versioned:
        return CheckResult("warning", f"{found}; a deleted one would leave no trace", "Turn on versioning.")
    if not locked:
        advice = "Turn on Object Lock, with a default retention."
        return CheckResult("warning", f"{found}; whoever may delete versions can remove them", advice)
    return CheckResult("ok", f"{found}; it keeps versions, and locks them")


def _judge(endpoint: Endpoint | None) -> CheckResult:
    if endpoint is None:
        return CheckResult("skipped", "none is set, so escalated events stay unjudged", "Add [judge] to the settings.")
    LLMJudge(ChatClient(endpoint, sleep=lambda _: None)).check(Catalog().kernel("default"))
    return CheckResult("ok", f"{endpoint.model} gives verdicts")


def _model(endpoint: Endpoint) -> CheckResult:
    """Only a real call shows that the key, the model and the account are all good."""
    if ChatClient(endpoint, sleep=lambda _: None).complete("", "Reply with the word OK.", max_tokens=16).filtered:
        raise ConfigError(f"the content filter of {endpoint.model} blocks even a harmless prompt")
    return CheckResult("ok", f"{endpoint.model} answers")


def _receiver(receiver: Receiver) -> CheckResult:
    from keelwatch.sinks.notifiers import notifier_for

    with contextlib.closing(notifier_for(receiver)) as notifier:
        return _reach(receiver.reveal("url") or notifier.default_url)


def _reach(address: str) -> CheckResult:
    """Connects and sends no request: any request at all may page someone."""
    url = httpx2.URL(address)
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("its URL must be an http:// or https:// URL")
    proxied = urllib.request.getproxies().keys() & {url.scheme, "all"} and not urllib.request.proxy_bypass(url.host)
    if proxied and url.host not in ("localhost", "127.0.0.1", "::1"):
        return CheckResult("skipped", "its settings are whole, but it is behind a proxy and was not tried")
    with socket.create_connection((url.host, url.port or (443 if url.scheme == "https" else 80))) as connection:
        if url.scheme == "https":
            try:
                httpx2.create_ssl_context().wrap_socket(connection, server_hostname=url.host).close()
            except ssl.SSLError as error:
                raise ConfigError(
                    f"it does not speak TLS, or its certificate is not trusted ({type(error).__name__})"
                ) from None
    return CheckResult("ok", "it takes connections; nothing was sent, so its path and secret are untried")
