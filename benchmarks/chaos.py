"""The long form of the fault suite. From a checkout, after `make test`: .venv/bin/python -m benchmarks.chaos"""

import argparse
import contextlib
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos import suite
from tests.support.deployments import Deployment
from tests.support.services import ClickHouse, Kafka, Redis


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", choices=["cluster", "embedded"], default="cluster")
    parser.add_argument("--agents", type=int, default=100)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=51)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    events = suite.fleet_traffic(args.agents, args.events // args.agents, args.seed)
    with contextlib.ExitStack() as opened:
        scratch = opened.enter_context(tempfile.TemporaryDirectory())

        def folder() -> Path:
            return Path(tempfile.mkdtemp(dir=scratch))

        began = time.monotonic()
        expected = suite.undisturbed(folder(), events)
        baseline, services = time.monotonic() - began, []
        if args.runtime == "cluster":
            for start in (Kafka, Redis, lambda where: ClickHouse(where, stand_in=True)):
                services.append(start(folder()))
                opened.callback(services[-1].process.kill)
        run = suite.Run(opened.enter_context(Deployment(folder(), services or None)), events, expected, args.seed)
        began = time.monotonic()
        faults = suite.plan(suite.ON_A_CLUSTER if services else suite.ON_BOTH, args.faults, args.seed)
        run.through(
            faults, lambda f: print(f"{time.monotonic() - began:6.0f} s {run.sent:8,} {f.__name__}", flush=True)
        )
        took = time.monotonic() - began
    print(f"{run.sent:,} events through {len(run.injected)} faults of {len(Counter(run.injected))} kinds: none lost.")
    print(f"{len(expected[0])} alerts and every score were those of the undisturbed run; {run.restarts} restarts.")
    print(f"It took {took / baseline:.1f} times as long as the undisturbed embedded run ({baseline:.0f} s).")


if __name__ == "__main__":
    main()
