"""Sends traffic through a running Keelwatch while things break, and checks after each fault that it kept its word.

The tests run each fault once. `python -m benchmarks.chaos` runs many, in a seeded order.
"""

import asyncio
import contextlib
import json
import os
import random
import re
import resource
import shutil
import signal
import threading
import time
from functools import partial
from pathlib import Path

import httpx2
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, RecordsToDelete
from aiokafka.errors import KafkaError

from keelwatch.errors import KeelwatchError
from tests.support.data import ROOT
from tests.support.deployments import Deployment
from tests.support.processes import until
from tests.support.traffic import traffic

TIMEOUT = 240
FLEET = "startsWith(agent_id, 'agent-')"


def fleet_traffic(agents, each, seed):
    """Interleaved. Every other agent changes its voice at some point."""
    draw = random.Random(seed)
    swaps = [draw.randrange(230, each - 30) if n % 2 else None for n in range(agents)]
    streams = [traffic(f"agent-{n}", each, swap_at=swap) for n, swap in enumerate(swaps)]
    return [stream[n] for n in range(each) for stream in streams]


def alerts_of(deployment):
    query = f"SELECT agent_id, kind, state, event_id, summary FROM alerts WHERE {FLEET} ORDER BY ALL"
    return deployment.sql(query)


def scores_of(deployment):
    """Each event's score and tier, by its agent and id."""
    each = "toJSONString(groupArray((id, score, tier))) AS scores"
    rows = deployment.sql(f"SELECT agent_id, {each} FROM interactions WHERE {FLEET} GROUP BY agent_id")
    return {(row["agent_id"], name): tuple(rest) for row in rows for name, *rest in json.loads(row["scores"])}


def undisturbed(folder, events):
    with Deployment(folder) as deployment:
        deployment.start()
        for start in range(0, len(events), 5_000):
            deployment.send(events[start : start + 5_000])
        return alerts_of(deployment), scores_of(deployment)


def retrying(attempt, what):
    """Until it works, as a client of a failing service would."""

    def tried():
        with contextlib.suppress(KeelwatchError, KafkaError, OSError):
            return [attempt()]
        time.sleep(0.3)
        return None

    return until(tried, what, TIMEOUT)[0]


class Run:
    def __init__(self, deployment, events, expected, seed):
        self.deployment, self.draw = deployment, random.Random(seed)
        self.events, (self.expected_alerts, self.expected_scores) = events, expected
        self.sent, self.poisoned, self.restarts, self.injected = 0, 0, 0, []
        self.transactional, self.supervising = False, threading.Lock()
        self.in_hand, self.timeout = [], TIMEOUT

    def through(self, faults, report=lambda fault: None):
        deployment = self.deployment
        deployment.env["KEELWATCH_VERIFY_EVERY"] = "0"
        if raise_in_every_stage in faults:
            (hooks := deployment.folder / "hooks").mkdir()
            shutil.copy(Path(__file__).with_name("raising.py"), hooks / "sitecustomize.py")
            deployment.env["PYTHONPATH"] = os.pathsep.join([str(hooks), str(ROOT)])
            # Each of its events asks for probes.
            deployment.env["KEELWATCH_AGENTS"] = '[{"id": "raises-in-icm", "enterprise": true}]'
        deployment.start(workers=2)
        deployment.send([{"agent_id": "held-child", "parent_id": "held", "request": "q", "response": "a"}])
        deployment.api.post("/v1/quarantine", {"agent_id": "held", "reason": "It must outlast every fault."})
        done = threading.Event()
        supervisor = threading.Thread(target=self._supervise, args=(done,), daemon=True)
        supervisor.start()
        try:
            for n, fault in enumerate(faults, 1):
                self.in_hand = self.events[self.sent : len(self.events) * n // len(faults)]
                fault(self)
                self.sent += len(self.in_hand)
                self.injected.append(fault.__name__)
                self.check()
                report(fault)
            assert retrying(deployment.problems, "verify") == []
        finally:
            done.set()
            supervisor.join()

    def _supervise(self, done):
        while not done.wait(0.5):
            with self.supervising:
                for process in (self.deployment.server, *self.deployment.workers):
                    if not process.running:
                        process.start()
                        self.restarts += 1

    @contextlib.contextmanager
    def traffic(self):
        """Sends the events in hand meanwhile. The block begins at a random point, with some of them under way."""
        size = len(self.in_hand) // 8
        pieces = [self.in_hand[start : start + size] for start in range(0, len(self.in_hand), size)]
        midway, reached, failures = self.draw.randrange(1, 4), threading.Event(), []

        def send():
            try:
                for n, piece in enumerate(pieces):
                    self.send(piece)
                    if n == midway:
                        reached.set()
                    time.sleep(0.15)
            except BaseException as failure:
                failures.append(failure)
            reached.set()

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        reached.wait()
        time.sleep(self.draw.random() * 0.4)
        yield
        sender.join()
        assert not failures

    def send(self, events):
        """Returns once they are acknowledged. In a cluster, half of the agents write to Kafka themselves."""
        direct = [e for e in events if self.deployment.is_cluster and int(e["agent_id"][6:]) % 4 < 2]
        over_http = [e for e in events if not self.deployment.is_cluster or int(e["agent_id"][6:]) % 4 >= 2]
        assert retrying(lambda: self.deployment.api.post("/v1/events", over_http), "the API")["rejected"] == []
        self.produce([(event["agent_id"].encode(), json.dumps(event).encode()) for event in direct])

    def produce(self, messages, topic="in.default", *, abort=False):
        async def write():
            identity = {"transactional_id": self.deployment.namespace} if self.transactional else {}
            producer = AIOKafkaProducer(
                bootstrap_servers=self.deployment.kafka.address, enable_idempotence=True, **identity
            )
            try:
                await producer.start()
                if identity:
                    await producer.begin_transaction()
                name = f"{self.deployment.namespace}.{topic}"
                await asyncio.gather(*[await producer.send(name, value, key) for key, value in messages])
                if identity:
                    await (producer.abort_transaction() if abort else producer.commit_transaction())
            finally:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(producer.stop(), 2)

        if messages:
            retrying(lambda: asyncio.run(asyncio.wait_for(write(), 20)), "Kafka")

    def administer(self, act):
        async def connected():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.deployment.kafka.address)
            try:
                await admin.start()
                return await act(admin, self.deployment.namespace)
            finally:
                await admin.close()

        return asyncio.run(connected())

    def value(self, query):
        return retrying(lambda: self.deployment.value(query), query)

    def victim(self):
        return self.draw.choice(self.deployment.workers or [self.deployment.server])

    def wait_for_scores(self, count, when):
        scored = f"SELECT uniqExact(agent_id, event_id) FROM score_rows WHERE {FLEET}"
        until(lambda: time.sleep(0.3) or self.value(scored) >= count, f"every event to be scored {when}", self.timeout)

    def check(self):
        deployment, after = self.deployment, f"after {self.injected[-1]}"
        self.wait_for_scores(self.sent, after)
        retrying(deployment.settle, "the stages")
        counted = f"SELECT [count(), uniqExact(agent_id, id)] FROM interactions WHERE {FLEET}"
        assert self.value(counted) == [self.sent, self.sent], after
        assert (
            self.value("SELECT count() FROM (SELECT 1 FROM ledger GROUP BY chain, seq HAVING uniqExact(hash) > 1)") == 0
        ), after
        *_, verified = retrying(lambda: list(deployment.api.lines("/v1/verify", {"resume": True})), "verify")
        assert json.loads(verified)["problems"] == [], after
        (status,) = retrying(lambda: deployment.api.post("/v1/status", [{"agent_id": "held-child"}]), "the status")
        assert status["quarantine"]["agent_id"] == "held", after
        blamed = "SELECT count() FROM rejected WHERE reason LIKE 'the % failed: %' AND reason NOT LIKE '%KeyError%'"
        assert self.value(blamed) == 0, f"an outage dead-lettered a record {after}"
        sent = {(event["agent_id"], event["id"]) for event in self.events[: self.sent]}
        assert retrying(lambda: scores_of(deployment), "scores") == {k: self.expected_scores[k] for k in sent}, after
        due = [alert for alert in self.expected_alerts if (alert["agent_id"], alert["event_id"]) in sent]
        assert retrying(lambda: alerts_of(deployment), "alerts") == due, after


def kill_a_process(run):
    with run.traffic():
        run.victim().kill()


def kill_the_server(run):
    with run.traffic():
        run.deployment.server.kill()


def terminate_a_process(run):
    with run.traffic(), run.supervising:
        assert run.victim().stop() == 0


def stall_a_process(run):
    """In a cluster, for longer than the rebalance timeout: another worker takes over, and then this one wakes."""
    with run.traffic():
        process = run.victim().popen
        process.send_signal(signal.SIGSTOP)
        time.sleep(13 if run.deployment.is_cluster else 1)
        process.send_signal(signal.SIGCONT)


def let_a_worker_join_and_one_leave(run):
    with run.traffic(), run.supervising:
        run.deployment.add_worker()
        run.deployment.workers.pop(0).stop()


def restart_a_broker(run):
    broker = run.draw.choice(run.deployment.kafka.brokers)
    with run.traffic():
        broker.process.kill()
        broker.process.start()
        broker.wait()
    _wait_for_replicas(run)


def lose_a_broker(run):
    """Of three. It stays away until every event has been scored without it."""
    broker = run.draw.choice(run.deployment.kafka.brokers)
    with run.traffic():
        broker.process.kill()
    run.wait_for_scores(run.sent + len(run.in_hand), "with a broker away")
    assert 'keelwatch_service_up{service="log"} 1' in run.deployment.api.download("/metrics").decode()
    broker.process.start()
    broker.wait()
    _wait_for_replicas(run)


def _wait_for_replicas(run):
    """Two brokers that are behind at once would be another fault."""

    async def in_sync(admin, namespace):
        partitions = [each for topic in await admin.describe_topics() for each in topic["partitions"]]
        return all(len(each["isr"]) == len(each["replicas"]) for each in partitions)

    until(lambda: retrying(lambda: run.administer(in_sync), "Kafka"), "every replica to catch up", TIMEOUT)


def lose_the_live_state(run):
    deployment = run.deployment
    with run.traffic(), run.supervising:
        if deployment.is_cluster:
            deployment.redis.restart_empty()
        else:
            deployment.server.kill()
            for file in (deployment.folder / "keelwatch-data" / "live").glob("state.db*"):
                file.unlink()


def _clickhouse_fault(run, fault):
    url = f"http://127.0.0.1:{run.deployment.clickhouse.port}/fault"
    with run.traffic():
        httpx2.post(url, content=fault, trust_env=False)
        time.sleep(3)
        httpx2.post(url, content="", trust_env=False)


def slow_clickhouse_down(run):
    _clickhouse_fault(run, "slow")


def fail_inserts_after_they_are_written(run):
    _clickhouse_fault(run, "after-write")


def freeze_and_kill_clickhouse(run):
    """Scoring goes on meanwhile. Had a redelivery counted twice, the scores after it would not be the clean run's."""
    clickhouse, api, middle = run.deployment.clickhouse, run.deployment.api, len(run.in_hand) // 2

    def send_and_compare_scores(events):
        run.send(events)
        for agent, event_id in {event["agent_id"]: event["id"] for event in events}.items():
            read = partial(api.get, "/v1/score", agent_id=agent, event_id=event_id)
            found = until(read, f"a score of {agent} while ClickHouse is down")
            assert (found["score"], found["tier"]) == run.expected_scores[agent, event_id]
        metrics = api.download("/metrics").decode()
        assert 'keelwatch_service_up{service="history"} 0' in metrics
        assert float(re.search(r'keelwatch_stage_lag_seconds{stage="seal"} (.+)', metrics)[1]) > 0

    clickhouse.process.popen.send_signal(signal.SIGSTOP)
    send_and_compare_scores(run.in_hand[:middle])
    clickhouse.process.kill()
    send_and_compare_scores(run.in_hand[:middle] + run.in_hand[middle // 2 :])
    clickhouse.process.start()
    clickhouse.wait()


def kill_clickhouse(run):
    """At any point of an insert."""
    clickhouse = run.deployment.clickhouse
    with run.traffic():
        clickhouse.process.kill()
        clickhouse.process.start()
        clickhouse.wait()


def fill_the_disk(run):
    """No file can grow, for the process that holds the ledger."""
    holder = run.deployment.clickhouse.process if run.deployment.is_cluster else run.deployment.server
    with run.traffic():
        pid = holder.popen.pid
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        time.sleep(2.5)
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


def send_poison(run):
    mark = f"poison {len(run.injected)}"
    bad = [{"v": 99, "note": mark}, {"agent_id": mark}, mark]
    with run.traffic():
        assert retrying(lambda: run.deployment.api.post("/v1/events", bad), "the API")["accepted"] == 0
        run.poisoned += len(bad)
        if run.deployment.is_cluster:
            for topic in ("in.default", "events", "findings"):
                run.produce([(None, b"\xff{" + mark.encode())], topic)
            run.produce([(None, b"\xff{")], "judge")
            run.poisoned += 3
    set_aside = "SELECT count() FROM rejected WHERE reason NOT LIKE 'the % stage failed%'"
    until(lambda: run.value(set_aside) == run.poisoned, "the poison to be set aside", TIMEOUT)


def raise_in_every_stage(run):
    """raising.py makes each stage fail on the records of the agent that is named for it."""
    stages, name = ["seal", "score", "tools", "icm", "guard", "triage"], f"e{len(run.injected)}"
    failed = "SELECT countIf(startsWith(reason, 'the {} stage failed: KeyError')) FROM rejected"
    before = {stage: run.value(failed.format(stage)) for stage in stages + ["intake"] * run.deployment.is_cluster}
    events = [{"id": name, "agent_id": f"raises-in-{stage}", "request": "q", "response": "a"} for stage in before]
    with run.traffic():
        retrying(lambda: run.deployment.api.post("/v1/events", events[: len(stages)]), "the API")
        run.produce([(b"k", json.dumps(event, separators=(",", ":")).encode()) for event in events[len(stages) :]])
    for stage, count in before.items():
        until(lambda s=stage, n=count: run.value(failed.format(s)) > n, f"a dead letter of the {stage} stage", TIMEOUT)
    assert run.value("SELECT count() FROM rejected WHERE reason LIKE '%what the record says%'") == 0
    opened = "SELECT count() FROM incidents WHERE kind = 'dead_letter' AND state = 'open'"
    until(lambda: run.value(opened) == 1, "one incident for them all", TIMEOUT)


def send_duplicates(run):
    with run.traffic():
        pass
    run.send(run.draw.sample(run.events[: run.sent + len(run.in_hand)], len(run.in_hand) // 2))


def produce_in_transactions(run):
    run.transactional = True
    run.produce([(b"k", json.dumps({"agent_id": "aborted", "request": "q", "response": "a"}).encode())], abort=True)
    with run.traffic():
        pass
    run.transactional = False
    committed = f"SELECT count() FROM interactions WHERE {FLEET}"
    until(lambda: run.value(committed) == run.sent + len(run.in_hand), "the committed events", TIMEOUT)
    assert run.value("SELECT count() FROM interactions WHERE agent_id = 'aborted'") == 0


def add_partitions_to_the_public_topic(run):
    """Between two runs of traffic: no consumer can tell the order of one key's messages across two partitions."""
    count = 4 + 2 * (run.injected.count("add_partitions_to_the_public_topic") + 1)
    run.administer(lambda admin, namespace: admin.create_partitions({f"{namespace}.in.default": NewPartitions(count)}))
    time.sleep(1)
    with run.traffic():
        pass


def _gap_alerts(run, words):
    return run.value(f"SELECT count() FROM alerts WHERE kind = 'gap' AND summary LIKE '%{words}%'")


def recreate_a_topic(run):
    before, chains = _gap_alerts(run, "made anew"), run.value("SELECT uniqExact(chain) FROM ledger")
    run.administer(lambda admin, namespace: admin.delete_topics([f"{namespace}.events"]))
    with run.traffic():
        pass
    until(lambda: _gap_alerts(run, "made anew") > before, "an alert that the topic was recreated", TIMEOUT)
    until(lambda: run.value("SELECT uniqExact(chain) FROM ledger") > chains, "a new chain", TIMEOUT)


def expire_records_unread(run):
    """The events that expire are not the fleet's. They are lost, and that has to be on record."""

    async def expire(admin, namespace):
        partitions = [TopicPartition(f"{namespace}.events", n) for n in range(4)]
        await admin.delete_records({partition: RecordsToDelete(before_offset=-1) for partition in partitions})

    before = _gap_alerts(run, "expired before the seal stage")
    with run.supervising:
        for worker in run.deployment.workers:
            worker.stop()
        retrying(lambda: run.deployment.api.post("/v1/events", traffic("expired", 5)), "the API")
        run.administer(expire)
    with run.traffic():
        pass
    until(lambda: _gap_alerts(run, "expired before the seal stage") > before, "an alert of the gap", TIMEOUT)
    assert run.value("SELECT count() FROM findings WHERE kind = 'gap' AND record LIKE '%first_offset%'") > 0


ON_BOTH = [
    kill_a_process,
    terminate_a_process,
    stall_a_process,
    lose_the_live_state,
    fill_the_disk,
    send_poison,
    raise_in_every_stage,
    send_duplicates,
]
ON_A_CLUSTER = [
    *ON_BOTH,
    kill_the_server,
    let_a_worker_join_and_one_leave,
    restart_a_broker,
    freeze_and_kill_clickhouse,
    kill_clickhouse,
    slow_clickhouse_down,
    fail_inserts_after_they_are_written,
    produce_in_transactions,
    add_partitions_to_the_public_topic,
    recreate_a_topic,
    expire_records_unread,
]
ON_THREE_BROKERS = [*ON_A_CLUSTER, lose_a_broker]


def plan(faults, count, seed):
    """Every fault once in a seeded order, and again until there are enough."""
    draw, planned = random.Random(seed), []
    while len(planned) < count:
        planned += draw.sample(faults, len(faults))
    return planned[:count]
