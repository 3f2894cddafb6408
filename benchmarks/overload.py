"""Overloads a deployment from one tenant, and watches another and the memory: python -m benchmarks.overload

The tenant offers a multiple of the capacity measured in the same run, and gives up what is refused. Afterwards every
event that was acknowledged has to be sealed with its score. Run it on a machine that does nothing else. Everything
listens on loopback.
"""

import argparse
import contextlib
import itertools
import math
import multiprocessing
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil

from benchmarks.latency import percentile, running, wait_for_score
from benchmarks.speed import AGENTS, MB, Bench, renamed
from benchmarks.traffic import events
from keelwatch.client.api import Api
from keelwatch.errors import SlowDownError
from tests.support.data import ROOT
from tests.support.deployments import ADMIN_KEY

SENDERS, RECOVER_WITHIN, PAUSE = 4, 600, 0.25
SUMS = " ".join(f"Row {n}: {n * 7} + {n} = {n * 8}." for n in range(9_000))[:200_000]


def ordinary():
    """Requests of 500 real answers."""
    rows = events(10**9, AGENTS)
    while True:
        yield list(itertools.islice(rows, 500))


def large():
    """Requests of 5 answers of 200 KB, full of claims."""
    for n in itertools.count(step=5):
        yield [
            {"id": f"e{k}", "agent_id": "writer", "request": "Report.", "response": f"{k} {SUMS}"}
            for k in range(n, n + 5)
        ]


LOADS = {load.__name__: load for load in (ordinary, large)}


def settle(deployment):
    deadline = time.perf_counter() + RECOVER_WITHIN
    while not deployment.api.post("/v1/settle")["settled"]:
        assert time.perf_counter() < deadline, "the stages did not catch up"


def capacity(deployment, api, requests, seconds):
    """Events a second, for a sender that waits when it is told to, while no other tenant sends."""
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        with contextlib.suppress(SlowDownError):
            count += api.post("/v1/events", renamed(next(requests), "capacity"))["accepted"]
            continue
        time.sleep(0.5)
    settle(deployment)
    return count / (time.perf_counter() - began)


def delays(url, rows, seconds):
    """From a request with one event to its score, a few times a second."""
    deployment, until, waits = SimpleNamespace(api=Api(url, ADMIN_KEY)), time.perf_counter() + seconds, []
    for row in itertools.takewhile(lambda _: time.perf_counter() < until, rows):
        began = time.perf_counter()
        deployment.api.post("/v1/events", [row])
        waits.append(wait_for_score(deployment, row, began, poll=0.01))
        time.sleep(PAUSE)
    return waits


def flood(api, requests, rate, seconds):
    """How many events were offered, and how many of them acknowledged."""
    began, counts, lock = time.perf_counter(), Counter(), threading.Lock()

    def send():
        while True:
            with lock:
                batch, due = next(requests), counts["due"] / rate
                counts["due"] += len(batch)
            if max(due, time.perf_counter() - began) >= seconds:
                return
            time.sleep(max(began + due - time.perf_counter(), 0))
            try:
                accepted = api.post("/v1/events", renamed(batch, "flood"))["accepted"]
            except SlowDownError:
                accepted = 0
            with lock:
                counts.update(offered=len(batch), acknowledged=accepted)

    with ThreadPoolExecutor(SENDERS) as threads:
        for sender in [threads.submit(send) for _ in range(SENDERS)]:
            sender.result()
    return counts["offered"], counts["acknowledged"]


def memory(deployment):
    """Of Keelwatch's own processes, in MB."""
    total = 0
    for own in (psutil.Process(each.popen.pid) for each in deployment.processes):
        for process in (own, *own.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total / MB


def memory_over(deployment, seconds):
    return [time.sleep(0.5) or memory(deployment) for _ in range(max(math.ceil(2 * seconds), 2))]


def overload(bench, deployment, load, name):
    """Whether nothing was lost."""
    options, requests = bench.options, LOADS[load]()
    noisy = deployment.client(deployment.new_key("noisy", "emit", "noisy"))
    rate = capacity(deployment, noisy, requests, options.calibrate)
    quiet = (row | {"agent_id": "quiet"} for row in events(10**9, 1, seed=1))
    deployment.send(list(itertools.islice(quiet, 300)))
    # The other tenant has a process of its own, or it would wait for the flood's senders in this one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other, ThreadPoolExecutor(1) as threads:

        def timed(seconds):
            return other.submit(delays, deployment.url, [*itertools.islice(quiet, math.ceil(seconds / PAUSE))], seconds)

        idle, before = statistics.median(timed(options.calibrate).result()), memory(deployment)
        waiting = timed(options.seconds)
        sampling = threads.submit(memory_over, deployment, options.seconds)
        offered, acknowledged = flood(noisy, requests, options.times * rate, options.seconds)
        ended, waits, used = time.perf_counter(), waiting.result(), sampling.result()
    settle(deployment)
    recovery = time.perf_counter() - ended
    query = "SELECT uniqExact(event_id) FROM score_rows WHERE startsWith(agent_id, 'flood-')"
    lost = acknowledged - deployment.value(query)
    half, busy, times = len(used) // 2, statistics.median(waits), offered / options.seconds / rate
    bench.report(f"Offered, {name}", f"{offered:,} events", f"{times:.1f} times the capacity of {rate:,.1f}/s")
    bench.report(f"Acknowledged, {name}", f"{acknowledged:,}, of which {lost:,} lost", "", "none lost")
    bench.report(f"Recovery, {name}", f"{recovery:.0f} s")
    peaks = f"{max(used[:half]):,.0f} MB in the first half, {max(used[half:]):,.0f} MB in the second"
    bench.report(f"Peak memory, {name}", peaks, f"{before:,.0f} MB before", "bounded")
    bench.report(
        f"The other tenant's delay, {name}",
        f"median {1000 * busy:.0f} ms, p99 {1000 * percentile(waits, 0.99):.0f} ms",
        f"{busy / idle:.1f} times its idle {1000 * idle:.0f} ms",
        "2 times",
    )
    return not lost and not deployment.problems()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", choices=["embedded", "cluster"], help="default: both")
    parser.add_argument("--load", choices=LOADS, help="default: both")
    parser.add_argument("--times", type=float, default=3, help="the load, as a multiple of the capacity")
    parser.add_argument("--seconds", type=float, default=120, help="how long that load lasts")
    parser.add_argument("--calibrate", type=float, default=10, help="seconds for the capacity, and for the idle delay")
    options, whole = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options)
        for runtime in [options.runtime] if options.runtime else ["embedded", "cluster"]:
            for load in [options.load] if options.load else LOADS:
                with running(bench, runtime, {"today": ROOT}) as versions:
                    whole &= overload(bench, versions["today"], load, f"{load}, {runtime}")
    bench.print_table()
    sys.exit(0 if whole else "events were lost, or the ledger does not verify")


if __name__ == "__main__":
    main()
