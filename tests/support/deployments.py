"""Keelwatch as its users run it, in processes of its own, on either runtime."""

import contextlib
import json
import secrets
import time

import httpx2

from keelwatch.client.api import Api
from keelwatch.errors import SlowDownError
from tests.support.processes import KEELWATCH, Process, clean_env, free_port, listening, run_keelwatch, until

ADMIN_KEY = "the-first-admin-key"


def write_events(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def post_patiently(api, events):
    """As a sender should: again after a 429."""

    def receipt():
        with contextlib.suppress(SlowDownError):
            return api.post("/v1/events", events)
        return time.sleep(0.5)

    return until(receipt, "the server to take the events")


def healthy(port):
    return listening(port) and httpx2.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success


class Deployment:
    """Embedded, or a cluster if it is given the services."""

    def __init__(self, folder, services=None):
        self.folder, self.is_cluster = folder, services is not None
        self.env = clean_env(KEELWATCH_API_KEY=ADMIN_KEY, KEELWATCH_SPOOL_DIR=str(folder / "spool"))
        self.processes, self.workers = [], []
        self.server = self.api = None
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        if services:
            self.kafka, self.redis, self.clickhouse = services
            self.namespace = f"test_{secrets.token_hex(4)}"
            self.kafka_url = f"kafka://{self.kafka.address}/{self.namespace}.in.default"
            self.env |= {
                "KEELWATCH_KAFKA": self.kafka.address,
                "KEELWATCH_REDIS_URL": self.redis.url,
                "KEELWATCH_CLICKHOUSE_URL": self.clickhouse.url,
                "KEELWATCH_NAMESPACE": self.namespace,
                "KEELWATCH_PARTITIONS": "4",
                "KEELWATCH_SESSION_TIMEOUT": "6",
            }

    def configure(self, toml):
        (self.folder / "keelwatch.toml").write_text(toml)

    def run(self, *arguments, status=0, **env):
        done = run_keelwatch(*arguments, env=self.env | env, cwd=self.folder)
        assert status is None or done.returncode == status, f"{done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, status=0, **env):
        return json.loads(self.run(*arguments, "--json", status=status, **env).stdout)

    def start(self, workers=1):
        """The server and, in a cluster, workers."""
        self.server = self.spawn("serve", "--port", self.port)
        ports = [self.add_worker(wait=False).port for _ in range(workers if self.is_cluster else 0)]
        for process, port in zip([self.server, *self.workers], [self.port, *ports], strict=True):
            process.wait_for(lambda port=port: healthy(port))
        self.api = self.client(ADMIN_KEY)
        return self

    def add_worker(self, *stages, wait=True):
        port = free_port()
        worker = self.spawn("worker", *stages, "--port", port)
        worker.port = port
        self.workers.append(worker)
        return worker.wait_for(lambda: healthy(port)) if wait else worker

    def restart(self):
        """With SIGKILL."""
        for process in (self.server, *self.workers):
            process.kill()
        self.workers = []
        return self.start()

    def spawn(self, *arguments):
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Process([KEELWATCH, *arguments], log, env=self.env, cwd=self.folder))
        return self.processes[-1]

    def client(self, key):
        return Api(self.url, key)

    def new_key(self, name, role, tenant="default"):
        return self.api.post("/v1/keys", {"name": name, "role": role, "tenant": tenant})["key"]

    def send(self, events):
        receipt = post_patiently(self.api, events)
        self.settle()
        return receipt

    def settle(self):
        until(lambda: self.api.post("/v1/settle")["settled"], "the stages to catch up")

    def sql(self, query):
        result = self.api.post("/v1/sql", {"query": query})
        return [dict(zip(result["columns"], row, strict=True)) for row in result["rows"]]

    def value(self, query):
        return self.api.post("/v1/sql", {"query": query})["rows"][0][0]

    def findings(self, kind, agent_id):
        rows = self.sql(f"SELECT record FROM findings WHERE kind = '{kind}' AND agent_id = '{agent_id}' ORDER BY seq")
        return [json.loads(row["record"]) for row in rows]

    def problems(self):
        *_, result = map(json.loads, self.api.lines("/v1/verify", {}))
        return result["problems"]

    def logs(self):
        return "\n".join(process.output for process in self.processes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        print(self.logs()[-6000:])
