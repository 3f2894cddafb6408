"""Measures the time from emit to a score, beside the released commit: python -m benchmarks.latency [PART...]

Both run with default settings and no judge, and are used as an app would: today's SDK, GET /v1/score and SQL.
Run it on a machine that does nothing else. Everything listens on loopback.
"""

import argparse
import contextlib
import math
import queue
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed import AGENTS, COUNT, Bench, renamed
from benchmarks.traffic import events
from keelwatch import Monitor
from tests.support import services
from tests.support.data import ROOT
from tests.support.deployments import ADMIN_KEY, post_patiently

BASELINE = 300
"""Events that the agent has sent before a lone one is timed, so that it is no longer learning."""
SAMPLES_A_SECOND = 10
"""Under load, so many events have their score asked for, in turn, which can only overstate the delay. To ask for all
would be a load of its own."""
REQUEST_EVENTS = 1_000
"""As many as the SDK sends at once when it is behind."""
GIVE_UP_AFTER = 120

# An agent's records are sealed in order, so counts tell which events can be queried together with their scores.
_SEALED = """
SELECT agent_id, min(n) AS n FROM (
    SELECT agent_id, count() AS n FROM event_rows WHERE startsWith(agent_id, 'live-') GROUP BY agent_id UNION ALL
    SELECT agent_id, count() AS n FROM score_rows WHERE startsWith(agent_id, 'live-') GROUP BY agent_id
) GROUP BY agent_id HAVING count() = 2
"""


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def monitor_of(bench, deployment):
    return Monitor(deployment.url, api_key=ADMIN_KEY, spool_dir=bench.new_folder())


def wait_for_score(deployment, row, emitted, poll):
    """Seconds since it was emitted."""
    while not deployment.api.get("/v1/score", agent_id=row["agent_id"], event_id=row["id"]):
        assert time.perf_counter() - emitted < GIVE_UP_AFTER, "an event was never scored"
        time.sleep(poll)
    return time.perf_counter() - emitted


def lone(bench, runtime, versions):
    """By turns, each into a pipeline that is at rest."""
    rows, waits = list(events(BASELINE + bench.options.lone, 1)), defaultdict(list)
    with contextlib.ExitStack() as opened:
        monitors = {name: opened.enter_context(monitor_of(bench, each)) for name, each in versions.items()}
        for deployment in versions.values():
            deployment.send(rows[:BASELINE])
        for row in rows[BASELINE:]:
            for name, deployment in versions.items():
                # Uneven, so that the events do not fall into step with a timer.
                time.sleep(random.uniform(0.6, 0.8))
                emitted = time.perf_counter()
                monitors[name].emit(**row)
                waits[name].append(wait_for_score(deployment, row, emitted, poll=0.005))
    ours, theirs = (statistics.median(waits[name]) for name in ("today", "released"))
    bench.report(
        f"A lone event's score, {runtime}",
        f"median {1000 * ours:.0f} ms, longest {1000 * max(waits['today']):.0f} ms",
        f"{ours / theirs:.2f} of the released commit's {1000 * theirs:.0f} ms",
        "0.5",
    )


def throughput(deployment, rows):
    """Events a second, from the first request until all are scored and sealed."""
    began = time.perf_counter()
    for start in range(0, len(rows), REQUEST_EVENTS):
        assert not post_patiently(deployment.api, rows[start : start + REQUEST_EVENTS])["rejected"]
    deployment.settle()
    return len(rows) / (time.perf_counter() - began)


def load(bench, runtime, versions):
    """Each at a share of its own throughput."""
    rates = defaultdict(list)
    for n in range(bench.options.rounds):
        rows = renamed(events(bench.options.events, AGENTS, seed=n), f"burst-{n}")
        for name, deployment in versions.items():
            rates[name].append(throughput(deployment, rows))
    rate = {name: statistics.median(each) for name, each in rates.items()}
    ratio = f"{rate['today'] / rate['released']:.2f} of the released commit's {rate['released']:,.0f}/s"
    bench.report(f"Throughput, {runtime}", f"{rate['today']:,.0f} events/s", ratio, "1")
    waits = {
        name: _under_load(bench, deployment, rate[name] * bench.options.share) for name, deployment in versions.items()
    }
    for what, target in (("a score", "p99 under 1 s"), ("queryable", "p99 under 2 s")):
        ours, theirs = (
            f"p99 {percentile(waits[name][what], 0.99):.2f} s, median {statistics.median(waits[name][what]):.2f} s"
            for name in ("today", "released")
        )
        bench.report(
            f"From emit to {what} at {bench.options.share:.0%} load, {runtime}", ours, f"released: {theirs}", target
        )


def _under_load(bench, deployment, rate):
    count = max(round(bench.options.seconds * rate), 1)
    # No agent gives an answer twice.
    sets = (renamed(events(COUNT, AGENTS, seed=n), f"live-{n}") for n in range(math.ceil(count / COUNT)))
    rows = [row for each in sets for row in each][:count]
    emitted, sampled = defaultdict(list), queue.SimpleQueue()
    chosen = set(random.sample(range(count), min(round(bench.options.seconds * SAMPLES_A_SECOND), count)))

    def scored():
        return [wait_for_score(deployment, *each, poll=0.05) for each in iter(sampled.get, None)]

    def sealed():
        waits, seen, deadline = [], Counter(), time.perf_counter() + bench.options.seconds + GIVE_UP_AFTER
        while len(waits) < count:
            time.sleep(0.2)
            found, now = deployment.sql(_SEALED), time.perf_counter()
            assert now < deadline, "some events were never sealed"
            for agent, n in ((row["agent_id"], row["n"]) for row in found):
                waits += [now - at for at in emitted[agent][seen[agent] : n]]
                seen[agent] = n
        return waits

    with monitor_of(bench, deployment) as monitor, ThreadPoolExecutor(2) as threads:
        readers, began = {"a score": threads.submit(scored), "queryable": threads.submit(sealed)}, time.perf_counter()
        try:
            for n, row in enumerate(rows):
                time.sleep(max(began + n / rate - time.perf_counter(), 0))
                emitted[row["agent_id"]].append(now := time.perf_counter())
                monitor.emit(**row)
                if n in chosen:
                    sampled.put((row, now))
        finally:
            sampled.put(None)
        return {what: reader.result() for what, reader in readers.items()}


@contextlib.contextmanager
def running(bench, runtime, trees):
    """A deployment of each source tree. In a cluster they share the services, under namespaces of their own."""
    with contextlib.ExitStack() as opened:
        parts, versions = [], {}
        for kind in (services.Kafka, services.Redis, services.ClickHouse) if runtime == "cluster" else ():
            parts.append(part := kind(bench.new_folder()))
            if part.process:
                opened.callback(part.process.kill)
        for name, tree in trees.items():
            versions[name] = deployment = opened.enter_context(bench.deployment(parts or None))
            deployment.env["PYTHONPATH"] = str(tree)
            for shortened_for_tests in ("KEELWATCH_PARTITIONS", "KEELWATCH_SESSION_TIMEOUT"):
                deployment.env.pop(shortened_for_tests, None)
            deployment.start().send(renamed(events(AGENTS, AGENTS), "first"))
        yield versions


PARTS = {part.__name__: part for part in (lone, load)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--runtime", choices=["embedded", "cluster"], help="default: both")
    parser.add_argument("--lone", type=int, default=30, help="lone events that are timed")
    parser.add_argument("--events", type=int, default=COUNT, help="events in a burst that measures throughput")
    parser.add_argument("--rounds", type=int, default=3, help="such bursts, of which the median counts")
    parser.add_argument("--share", type=float, default=0.5, help="the steady load, as a share of the throughput")
    parser.add_argument("--seconds", type=float, default=30, help="how long that load lasts")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options)
        for runtime in [options.runtime] if options.runtime else ["embedded", "cluster"]:
            with running(bench, runtime, {"released": bench.released, "today": ROOT}) as versions:
                for name in options.parts or PARTS:
                    PARTS[name](bench, runtime, versions)
    bench.print_table()


if __name__ == "__main__":
    main()
