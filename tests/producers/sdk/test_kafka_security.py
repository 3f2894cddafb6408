"""The SDK, the server and the workers against a real broker that demands TLS, a certificate and a password."""

import subprocess
import sys

import pytest

from keelwatch import KafkaSecurity, Monitor
from tests.support.certificates import certificate
from tests.support.data import ROOT
from tests.support.deployments import Deployment
from tests.support.processes import free_port, until
from tests.support.sdk import SECRET, warnings_in
from tests.support.services import PASSWORD, SERVICES, Kafka, program

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """It has a user for each mechanism, "plain" and "scram"."""
    folder, inside = tmp_path_factory.mktemp("secured"), f"127.0.0.1:{free_port()}"
    (ca_file, broker_key), (cert_file, key_file) = certificate(folder, "broker"), certificate(folder, "client")
    modules = "org.apache.kafka.common.security"

    def secured(properties):
        return {
            **{
                name: properties[name].replace("PLAINTEXT:", "SECURE:") + f",INSIDE://{inside}"
                for name in ("listeners", "advertised.listeners")
            },
            "listener.security.protocol.map": "SECURE:SASL_SSL,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "INSIDE",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.secure.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_plain="{PASSWORD}";'
            ),
            "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
            "listener.name.secure.ssl.client.auth": "required",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": broker_key,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": cert_file,
        }

    kafka = Kafka(folder, secured)
    try:
        tool = [
            program("java"),
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{SERVICES / 'kafka'}/*",
            "kafka.admin.ConfigCommand",
        ]
        user = ["--alter", "--user", "scram", "--add-config", f"SCRAM-SHA-512=[password={PASSWORD}]"]
        subprocess.run([*tool, "--bootstrap-server", inside, *user], check=True, capture_output=True, timeout=120)
        kafka.security = {"ca_file": ca_file, "cert_file": cert_file, "key_file": key_file, "password": PASSWORD}
        yield kafka
    finally:
        kafka.process.kill()


def as_environment(security):
    return {f"KEELWATCH_KAFKA_SECURITY__{name.upper()}": str(value) for name, value in security.items()}


FORKING = """
import os, sys
from keelwatch import Monitor
monitor = Monitor(sys.argv[1], agent_id="forking")
monitor.emit("before", "r")
assert monitor.flush(60)
if os.fork() == 0:
    monitor.emit("child", "r")
    sys.exit(not monitor.flush(60))
assert os.wait()[1] == 0
monitor.emit("after", "r")
"""


def test_events_travel_from_the_sdk_through_the_workers_to_the_ledger(broker, redis, clickhouse, tmp_path):
    with Deployment(tmp_path, (broker, redis, clickhouse)) as cluster:
        cluster.env |= as_environment(broker.security | {"username": "scram", "mechanism": "SCRAM-SHA-512"})
        cluster.start()
        plain = KafkaSecurity(**broker.security, username="plain")
        with Monitor(cluster.kafka_url, agent_id="bot", kafka_security=plain) as monitor:
            monitor.emit(f"use {SECRET}", "No.")
            assert monitor.flush(60)
        for script in ([ROOT / "examples/emit_to_kafka.py"], ["-c", FORKING]):
            command = [sys.executable, *script, cluster.kafka_url]
            done = subprocess.run(command, env=cluster.env, capture_output=True, text=True, timeout=120)
            assert (done.returncode, done.stderr) == (0, "")

        until(lambda: cluster.value("SELECT count() FROM score_rows") >= 5, "the scores")
        assert [row["request"] for row in cluster.sql("SELECT request FROM interactions ORDER BY time")] == [
            "use [masked:api-key]",
            "Where is my order?",
            *("before", "child", "after"),
        ]
        assert PASSWORD not in cluster.logs()


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"password": "a-wrong-password"}, "refused the credentials"),
        (
            {"password": "a-wrong-password", "username": "scram", "mechanism": "SCRAM-SHA-512"},
            "refused the credentials",
        ),
        ({"ca_file": None}, "is not trusted"),
        ({"cert_file": None}, "TLS"),
        ({"ca_file": "no-such-file"}, "cannot read Kafka's ca_file"),
    ],
    ids=["plain", "scram", "untrusted", "no-certificate", "no-file"],
)
def test_wrong_credentials_are_logged_once_and_the_event_waits(broker, caplog, wrong, said):
    security = KafkaSecurity(**broker.security | {"username": "plain"} | wrong)
    with Monitor(f"kafka://{broker.address}", agent_id="bot", kafka_security=security) as monitor:
        monitor.emit("q", "r")
        until(lambda: monitor._sender._failures >= 3)
        (line,) = warnings_in(caplog)
    assert said in line
    assert "a-wrong-password" not in line
    assert monitor.dropped == 0
