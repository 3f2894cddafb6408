"""Measures `verify`, beside the released commit: python -m benchmarks.verify

Each fills an embedded store of its own with the same events, and they are then verified by turns.
Run it on a machine that does nothing else. Everything listens on loopback.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.latency import running, throughput
from benchmarks.speed import Bench
from benchmarks.traffic import events
from tests.support.data import ROOT


def verified(deployment):
    """Entries a second, and the server's CPU µs for each."""
    server = psutil.Process(deployment.server.popen.pid)
    began, spent = time.perf_counter(), sum(server.cpu_times()[:2])
    *_, result = map(json.loads, deployment.api.lines("/v1/verify", {}))
    seconds, spent = time.perf_counter() - began, sum(server.cpu_times()[:2]) - spent
    assert not result["problems"], result["problems"]
    return result["entries"] / seconds, 1e6 * spent / result["entries"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000, help="each makes about two entries")
    parser.add_argument("--rounds", type=int, default=5, help="verifications, of which the median counts")
    options, runs = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options)
        with running(bench, "embedded", {"released": bench.released, "today": ROOT}) as versions:
            for deployment in versions.values():
                throughput(deployment, list(events(options.events, 100)))
            for _ in range(options.rounds):
                for name, deployment in versions.items():
                    runs[name].append(verified(deployment))
    ours, theirs = ([*map(statistics.median, zip(*runs[name], strict=True))] for name in ("today", "released"))
    ratio = f"{ours[0] / theirs[0]:.2f} of the released commit's {theirs[0]:,.0f}/s"
    bench.report(f"verify, after {options.events:,} events", f"{ours[0]:,.0f} entries/s", ratio, "1.4")
    bench.report("Its CPU time for an entry", f"{ours[1]:.1f} µs", f"released: {theirs[1]:.1f} µs")
    bench.print_table()


if __name__ == "__main__":
    main()
