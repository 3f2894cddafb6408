"""The checks that the plain install can run: its own parts, and the server or Kafka topic that an app reports to."""

import asyncio
import contextlib
from functools import partial
from importlib.util import find_spec

from keelwatch.cli.doctor.checks import Check, CheckResult
from keelwatch.errors import ConfigError
from keelwatch.kafka_security import KafkaSecurity

_REINSTALL = "Install Keelwatch again, into a new environment."
_KAFKA_ADVICE = "Check that the broker runs, that its address is right, and that kafka_security matches its listener."
# For each extra: modules that come with it and with nothing else that we require, and what needs it.
_EXTRAS = {
    "server": (
        ("chdb", "clickhouse_connect", "pydantic_settings"),
        "serve, replay, keelwatch.toml and the checks of services",
    ),
    "kafka": (("aiokafka",), "an app that emits straight to Kafka"),
    "mcp": (("mcp",), "keelwatch mcp"),
    "conjecture": (("gplearn",), "conjecture"),
    "transformers": (("sentence_transformers",), "the transformers encoder"),
}


def install_checks() -> list[Check]:
    extras = [Check(f"extra {name}", partial(_extra, name), _REINSTALL) for name in _EXTRAS]
    return [Check("claims", _claims, _REINSTALL), Check("gates", _gates, _REINSTALL), *extras]


def has_extra(name: str) -> bool:
    return all(map(find_spec, _EXTRAS[name][0]))


def url_check(url: str, key: str | None, security: KafkaSecurity) -> Check:
    if url.startswith("kafka://"):
        return Check("url", partial(_topic, url, security), _KAFKA_ADVICE)
    return Check("url", partial(_server, url, key), "Check KEELWATCH_URL, and that `keelwatch serve` runs there.")


def kafka_check(servers: str, security: KafkaSecurity, replication: int | None) -> Check:
    def run() -> CheckResult:
        brokers, _ = asyncio.run(_look_at_kafka(servers, security))
        if replication and brokers < replication:
            return CheckResult(
                "failed", f"replication is {replication}, and brokers: {brokers}", "Add brokers, or lower it."
            )
        return CheckResult("ok", f"it answers; brokers: {brokers}")

    return Check("kafka", run, _KAFKA_ADVICE)


def _extra(name: str) -> CheckResult:
    if has_extra(name):
        return CheckResult("ok", "installed")
    advice = f'For {_EXTRAS[name][1]}, run in a checkout of Keelwatch: pip install ".[{name}]"'
    return CheckResult("skipped", "not installed", advice)


def _claims() -> CheckResult:
    from keelwatch.claims.certificate import certify
    from keelwatch.claims.generators import collapse

    statuses = [claim["status"] for result in (51, 52) for claim in certify(f"17 * 3 = {result}")["claims"]]
    rule = collapse([1, 1, 2, 3, 5, 8, 13, 21])
    if statuses != ["VERIFIED", "REFUTED"] or not rule.verified or rule.predict(9)[-1] != 34:
        return CheckResult("failed", "a known sum or sequence got the wrong answer", _REINSTALL)
    return CheckResult("ok", "a true sum is verified, a false one is refuted, and a sequence is continued")


def _gates() -> CheckResult:
    from keelwatch.gates.base import ToolCall
    from keelwatch.gates.builtin import BuiltIn

    # The gate reads these commands. Nothing runs them.
    gate = BuiltIn({"name": "destructive_commands"})
    passed = [gate(ToolCall("Bash", {"command": command}), "pre").passed for command in ("ls -l", "git reset --hard")]
    if passed != [True, False]:
        return CheckResult("failed", "a known command got the wrong answer", _REINSTALL)
    return CheckResult("ok", "a harmless command passes, and a destructive one is blocked")


def _server(url: str, key: str | None) -> CheckResult:
    from keelwatch.client.api import Api

    with contextlib.closing(Api(url, key)) as api:
        api.get("/healthz")
        try:
            try:
                api.post("/v1/status", [])
            except ConfigError:
                # A key that may only read is good too.
                api.get("/v1/rejected", last=1)
        except ConfigError:
            cause = "it does not take the key" if api.key else "there is no key"
            advice = "Set KEELWATCH_API_KEY to a key of that server. `keelwatch keys create` makes one."
            return CheckResult("failed", f"{api.url} is well, but {cause}", advice)
        return CheckResult("ok", f"{api.url} is well, and takes the key")


def _topic(url: str, security: KafkaSecurity) -> CheckResult:
    from keelwatch.producers.sdk.transports import DEFAULT_TOPIC, require_kafka

    require_kafka()
    servers, _, topic = url.removeprefix("kafka://").partition("/")
    _, topics = asyncio.run(_look_at_kafka(servers, security))
    if (topic := topic or DEFAULT_TOPIC) not in topics:
        return CheckResult("failed", f"Kafka has no topic {topic}", "Check KEELWATCH_URL, and start `keelwatch serve`.")
    return CheckResult("ok", f"Kafka has the topic {topic}")


async def _look_at_kafka(servers: str, security: KafkaSecurity) -> tuple[int, list[str]]:
    """How many brokers there are, and all the topics. To ask for one by name could create it."""
    from aiokafka.admin import AIOKafkaAdminClient
    from aiokafka.errors import KafkaError

    if not servers or "@" in servers:
        raise ConfigError("Kafka's address must look like HOST:9092; credentials go in kafka_security")
    admin = AIOKafkaAdminClient(bootstrap_servers=servers.split(","), **security.options())
    try:
        await admin.start()
        return len((await admin.describe_cluster())["brokers"]), await admin.list_topics()
    except KafkaError as error:
        raise ConfigError(f"Kafka at {servers} is down, or refused the connection ({type(error).__name__})") from None
    finally:
        await admin.close()
