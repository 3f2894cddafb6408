"""Real services, run as plain processes on loopback: Kafka and Redis with the settings in docker-compose.yml."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from functools import partial

import httpx2
import yaml

from tests.support.data import ROOT
from tests.support.needs import missing
from tests.support.processes import Process, free_port, listening

SERVICES = ROOT / ".services"
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
PASSWORD = "a-password-for-tests"


def program(name):
    found = shutil.which(name, path=f"{SERVICES / name / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return found or missing(f"{name} is not installed; `make services` fetches it")


class Kafka:
    def __init__(self, folder, extra=None, *, wait=True):
        """`extra` changes the broker's properties."""
        if not list((SERVICES / "kafka").glob("kafka_*.jar")):
            missing("Kafka is not installed; `make services` fetches it")
        self.port, controller = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): str(value)
            .replace("kafka:9092", self.address)
            .replace("localhost:9093", f"127.0.0.1:{controller}")
            for name, value in COMPOSE["kafka"]["environment"].items()
        } | {"log.dirs": str(folder / "data")}
        self.properties |= extra(self.properties) if extra else {}
        config = folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self.properties.items()))
        java = [program("java"), "-Xmx768m", "-XX:TieredStopAtLevel=1", "-cp", f"{SERVICES / 'kafka'}/*"]
        formatting = ["kafka.tools.StorageTool", "format", "--cluster-id=a2VlbHdhdGNoLXRlc3RzMQ", "-c", config]
        subprocess.run([*java, *formatting], check=True, capture_output=True)
        self.process = Process([*java, "kafka.Kafka", config], folder / "kafka.log")
        self.brokers = [self]
        if wait:
            self.wait()

    def wait(self):
        self.process.wait_for(lambda: listening(self.port))


class ThreeBrokers:
    """A Kafka that keeps three replicas of everything, and takes a write that two of them have."""

    def __init__(self, folder):
        controllers = {node: f"127.0.0.1:{free_port()}" for node in (1, 2, 3)}

        def as_node(node, properties):
            # Its replicas keep what a broker has not written through.
            del properties["log.flush.interval.messages"]
            return {
                "node.id": node,
                "listeners": f"{properties['advertised.listeners']},CONTROLLER://{controllers[node]}",
                "controller.quorum.voters": ",".join(f"{n}@{address}" for n, address in controllers.items()),
                "offsets.topic.replication.factor": 3,
                "transaction.state.log.replication.factor": 3,
                "transaction.state.log.min.isr": 2,
            }

        self.brokers = []
        for node in controllers:
            (folder / str(node)).mkdir()
            self.brokers.append(Kafka(folder / str(node), partial(as_node, node), wait=False))
        self.address = ",".join(broker.address for broker in self.brokers)
        for broker in self.brokers:
            broker.wait()

    def close(self):
        for broker in self.brokers:
            broker.process.kill()


class Redis:
    def __init__(self, folder):
        self.port, self.folder = free_port(), folder
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        name, *options = (PASSWORD if part.startswith("${") else part for part in COMPOSE["redis"]["command"])
        local = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder]
        self.process = Process([program(name), *options, *local], folder / "redis.log")
        self.wait()

    def restart_empty(self):
        self.process.kill()
        shutil.rmtree(self.folder / "appendonlydir")
        (self.folder / "dump.rdb").unlink(missing_ok=True)
        self.process.start()
        self.wait()

    def wait(self):
        self.process.wait_for(lambda: listening(self.port))


class SeaweedFS:
    """S3-compatible storage. Its user `keelwatch` may list, read and add objects, and may delete none."""

    def __init__(self, folder):
        import botocore.session

        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.{name}": free_port() for part in parts for name in ("port", "port.grpc")}
        self.port = ports["s3.port"]
        self.url = f"http://127.0.0.1:{self.port}"
        users = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": PASSWORD}], "actions": actions}
            for name, actions in (("owner", ["Admin"]), ("keelwatch", ["List", "Read", "Write"]))
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": users}))
        command = [
            *(program("weed"), "-logtostderr", "server", "-s3", f"-dir={folder}", "-s3.config=s3.json"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
            *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *("-volume.max=1000", "-master.volumeSizeLimitMB=8", "-volume.minFreeSpace=0"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        # Or a bucket's first write waits for seven.
        one_volume = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self.process = Process(command, folder / "weed.log", cwd=folder, env=one_volume)
        self.owner = botocore.session.Session().create_client(
            "s3", "us-east-1", endpoint_url=self.url, aws_access_key_id="owner", aws_secret_access_key=PASSWORD
        )
        self.process.wait_for(lambda: listening(self.port))
        # While its master warms up, a write to any bucket but the first waits for longer than Keelwatch does.
        for _ in range(2):
            self.owner.put_object(Bucket=self.bucket()["name"], Key="ready", Body=b"ready")

    def bucket(self, *, versioned=False, locked=False):
        """The settings of a new one."""
        name = f"test-{secrets.token_hex(4)}"
        self.owner.create_bucket(Bucket=name, **({"ObjectLockEnabledForBucket": True} if locked else {}))
        if versioned:
            self.owner.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
        if locked:
            lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
            self.owner.put_object_lock_configuration(Bucket=name, ObjectLockConfiguration=lock)
        no_deleting = {
            "Effect": "Deny",
            "Principal": "arn:aws:iam::*:user/keelwatch",
            "Action": ["s3:DeleteObject", "s3:DeleteObjectVersion"],
            "Resource": f"arn:aws:s3:::{name}/*",
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [no_deleting]})
        self.owner.put_bucket_policy(Bucket=name, Policy=policy)
        credentials = {"access_key_id": "keelwatch", "secret_access_key": PASSWORD}
        return {"name": name, "endpoint": self.url, "region": "us-east-1", **credentials}

    def versions(self, bucket):
        return self.owner.list_object_versions(Bucket=bucket["name"]).get("Versions", [])


class Alertmanager:
    """It passes what it would notify of to the webhook at `onward`, at once."""

    def __init__(self, folder, onward):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        route = {"receiver": "onward", "group_by": ["..."], "group_wait": "0s", "group_interval": "100ms"}
        receivers = [{"name": "onward", "webhook_configs": [{"url": onward}]}]
        (config := folder / "alertmanager.yml").write_text(yaml.safe_dump({"route": route, "receivers": receivers}))
        command = [
            shutil.which("alertmanager") or program("prometheus-alertmanager"),
            *(f"--config.file={config}", f"--storage.path={folder / 'data'}"),
            *(f"--web.listen-address=127.0.0.1:{self.port}", "--cluster.listen-address="),
        ]
        self.process = Process(command, folder / "alertmanager.log")
        self.wait()

    def alerts(self):
        """Those that have not ended."""
        return httpx2.get(f"{self.url}/api/v2/alerts", trust_env=False).json()

    def wait(self):
        self.process.wait_for(lambda: listening(self.port))


class ClickHouse:
    """The real engine behind a stand-in for its HTTP server, or the server in KEELWATCH_TEST_CLICKHOUSE."""

    def __init__(self, folder, *, stand_in=False):
        self.url, self.process = None if stand_in else os.environ.get("KEELWATCH_TEST_CLICKHOUSE"), None
        if not self.url:
            self.port = free_port()
            self.url = f"http://keelwatch:{PASSWORD}@127.0.0.1:{self.port}"
            command = [sys.executable, "-m", "tests.support.clickhouse_http", folder / "data", self.port, PASSWORD]
            self.process = Process(command, folder / "clickhouse.log", cwd=ROOT)
            self.wait()

    def drop(self, database):
        """Tables that nobody uses still take processor time, for the rest of the run."""
        statement = f"DROP DATABASE IF EXISTS `{database}`"
        httpx2.post(self.url, content=statement, trust_env=False, timeout=60).raise_for_status()

    def wait(self):
        self.process.wait_for(lambda: listening(self.port))
