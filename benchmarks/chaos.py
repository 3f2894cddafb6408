"""The long form of the fault suite, and how soon a cluster recovers: python -m benchmarks.chaos [faults|recovery]

Run it from a checkout, after `make test`. Everything listens on loopback.
"""

import argparse
import contextlib
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.chaos import suite
from tests.support.deployments import Deployment, healthy
from tests.support.processes import until
from tests.support.services import ClickHouse, Redis, ThreeBrokers

RECOVER_WITHIN = 2
"""Session timeouts."""


def faults(args, deploy) -> None:
    events = suite.fleet_traffic(args.agents, args.events // args.agents, args.seed)
    began, in_cluster = time.monotonic(), args.runtime == "cluster"
    with tempfile.TemporaryDirectory() as folder:
        expected = suite.undisturbed(Path(folder), events)
    baseline = time.monotonic() - began
    run = suite.Run(deploy(in_cluster), events, expected, args.seed)
    began = time.monotonic()
    planned = suite.plan(suite.ON_THREE_BROKERS if in_cluster else suite.ON_BOTH, args.faults, args.seed)
    run.through(planned, lambda f: print(f"{time.monotonic() - began:6.0f} s {run.sent:8,} {f.__name__}", flush=True))
    took = time.monotonic() - began
    print(f"{run.sent:,} events through {len(run.injected)} faults of {len(Counter(run.injected))} kinds: none lost.")
    print(f"{len(expected[0])} alerts and every score were those of the undisturbed run; {run.restarts} restarts.")
    print(f"It took {took / baseline:.1f} times as long as the undisturbed embedded run ({baseline:.0f} s).")


def recovery(args, deploy) -> None:
    """From a fault until no stage has anything waiting. Events come as it happens, and then the topics are quiet."""
    cluster, timeout, multiples = deploy(True), args.session_timeout, defaultdict(list)
    cluster.env["KEELWATCH_SESSION_TIMEOUT"] = str(timeout)
    # Enough agents for every partition, of the public topic too.
    events = [{"agent_id": f"agent-{n}", "request": "q", "response": "a"} for n in range(24)]
    run, draw = suite.Run(cluster.start(workers=2), [], ([], {}), args.seed), random.Random(args.seed)

    def caught_up():
        time.sleep(0.2)
        if cluster.value("SELECT count() FROM score_rows") < run.sent:
            return False
        lags = re.findall(
            r"^keelwatch_stage_lag_messages\S+ (\S+)", cluster.api.download("/metrics").decode(), re.MULTILINE
        )
        return lags and not any(map(float, lags))

    def measure(fault, sends=3):
        began = time.monotonic()
        for _ in range(sends):
            run.send(events)
            run.sent += len(events)
            time.sleep(draw.uniform(0, timeout / 8))
        until(caught_up, f"the stages to recover from: {fault}", 20 * timeout)
        multiples[fault].append((time.monotonic() - began) / timeout)
        print(f"{multiples[fault][-1]:5.2f} {fault}", flush=True)

    def signal_to(workers, number):
        for worker in workers:
            worker.popen.send_signal(number)

    # The first events load the encoder, which is no part of a recovery.
    cluster.send(events)
    run.sent = len(events)
    for _ in range(args.rounds):
        measure("no fault")
        victim = draw.choice(cluster.workers)
        signal_to([victim], signal.SIGSTOP)
        measure("one of two workers is stopped")
        signal_to([victim], signal.SIGCONT)
        measure("it wakes")
        signal_to(cluster.workers, signal.SIGSTOP)
        time.sleep(2.2 * timeout)
        signal_to(cluster.workers, signal.SIGCONT)
        measure("all workers wake, after the rebalance timeout")
        victim.kill()
        measure("one of two workers is killed")
        victim.start()
        victim.wait_for(lambda port=victim.port: healthy(port))
        signal_to([victim], signal.SIGTERM)
        measure("two quick rebalances: a worker joins, and leaves at once")
        victim.stop()
        victim.start()
        victim.wait_for(lambda port=victim.port: healthy(port))
    print(f"\n| Fault | Longest of {args.rounds} recoveries, in session timeouts of {timeout:g} s |\n|---|---|")
    print(*(f"| {fault} | {max(each):.2f} |" for fault, each in multiples.items()), sep="\n")
    if max(map(max, multiples.values())) > RECOVER_WITHIN:
        sys.exit(f"A recovery took more than {RECOVER_WITHIN} session timeouts.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["faults", "recovery"], default="faults")
    parser.add_argument("--seed", type=int, default=1)
    group = parser.add_argument_group("faults")
    group.add_argument("--runtime", choices=["cluster", "embedded"], default="cluster")
    group.add_argument("--agents", type=int, default=100)
    group.add_argument("--events", type=int, default=100_000)
    group.add_argument("--faults", type=int, default=200)
    group = parser.add_argument_group("recovery")
    group.add_argument("--rounds", type=int, default=3)
    group.add_argument("--session-timeout", type=float, default=6, help="default: the shortest that is allowed")
    args = parser.parse_args()
    with contextlib.ExitStack() as opened:
        scratch = opened.enter_context(tempfile.TemporaryDirectory())

        def folder() -> Path:
            return Path(tempfile.mkdtemp(dir=scratch))

        def deploy(in_cluster: bool) -> Deployment:
            services = [opened.enter_context(contextlib.closing(ThreeBrokers(folder())))] if in_cluster else []
            for start in (Redis, lambda where: ClickHouse(where, stand_in=True)) if in_cluster else ():
                services.append(start(folder()))
                opened.callback(services[-1].process.kill)
            return opened.enter_context(Deployment(folder(), services or None))

        {"faults": faults, "recovery": recovery}[args.part](args, deploy)


if __name__ == "__main__":
    main()
