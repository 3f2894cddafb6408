"""Measures the whole pipeline, with default settings and no judge: python -m benchmarks.speed [FIGURE...]

Run it on a machine that does nothing else. Everything listens on loopback.
"""

import argparse
import compileall
import contextlib
import functools
import json
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from benchmarks.traffic import distinct_answers, events
from keelwatch.cli.replay import Replay
from keelwatch.records.base import Agent
from keelwatch.stream_agents.ports.state import ABSENT, DocumentChange
from keelwatch.stream_agents.state.detectors import ScoringProgress
from keelwatch.stream_agents.topology import STAGES
from tests.support import services
from tests.support.data import ROOT
from tests.support.deployments import ADMIN_KEY, Deployment, write_events
from tests.support.idle_agents import copy_agent
from tests.support.stores import stepped
from tests.upgrade import release

MB = 1024 * 1024
AGENTS, ROUNDS = 11, 5
COUNT = min(map(len, distinct_answers().values())) * AGENTS
"""As many events as there are without an answer coming twice."""


class Bench:
    def __init__(self, folder, options):
        self.folder, self.options, self.rows = folder, options, []
        self.rates = []

    def report(self, what, measured, baseline="", target=""):
        self.rows.append((what, measured, baseline, target))
        print(f"  {what}: {measured}" + f"; {baseline}" * bool(baseline), flush=True)

    def print_table(self):
        print("\n| | Measured | Baseline | Target |\n|---|---|---|---|")
        print(*(f"| {' | '.join(row)} |" for row in self.rows), sep="\n")

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    @contextlib.contextmanager
    def deployment(self, parts=None):
        with contextlib.ExitStack() as stack:
            deployment = Deployment(self.new_folder(), parts)
            stack.callback(lambda: [process.kill() for process in deployment.processes])
            yield deployment

    def file(self, rows):
        return write_events(self.new_folder() / "events.jsonl", rows)

    def replayed(self, deployment, rows):
        """Events a second, from a file through a running server."""
        path, run = self.file(rows), Replay(deployment.api)
        began = time.perf_counter()
        run.send_files([path])
        return run.finish()["events"] / (time.perf_counter() - began)

    @functools.cached_property
    def released(self):
        """The source tree of the last release, compiled."""
        tree = release.unpack(self.new_folder())
        compileall.compile_dir(tree, quiet=1)
        return tree

    def replay_rate(self, tree=ROOT):
        """Of `keelwatch replay` on a new store, less the time that it takes for one event."""

        def seconds(count):
            with self.deployment() as deployment:
                deployment.env["PYTHONPATH"] = str(tree)
                path, began = self.file(events(count, AGENTS)), time.perf_counter()
                assert deployment.json("replay", path)["events"] == count
                return time.perf_counter() - began

        return COUNT / (seconds(COUNT) - seconds(1))

    @property
    def rate(self):
        self.rates = self.rates or [self.replay_rate() for _ in range(ROUNDS)]
        return statistics.median(self.rates)

    def elsewhere(self, python, module, *arguments):
        """What a baseline prints, which needs an environment of its own. None if that is not there."""
        if not python.exists():
            return None
        command = [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
        return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def run_figures(parser, figures):
    """Measures the figures that the command line names, or all of them, and prints their table."""
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(figures))
    options = parser.parse_args()
    if unknown := set(options.figures) - set(figures):
        parser.error(f"no such figure: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options)
        for name in options.figures or figures:
            figures[name](bench)
    bench.print_table()


def renamed(rows, prefix):
    return [row | {"agent_id": f"{prefix}-{row['agent_id']}"} for row in rows]


def times(ours, theirs):
    low, *_, high = ratios = sorted(one / other for one, other in zip(ours, theirs, strict=True))
    return f"{statistics.median(ratios):.2f} times ({low:.2f} to {high:.2f}) the {statistics.median(theirs):,.1f}/s"


def embedded(bench):
    """By turns with the baselines, since a shared machine's speed changes by the minute."""
    texts, bench.rates, released, encoded = bench.file(list(events(COUNT, AGENTS))[::50]), [], [], []
    for n in range(ROUNDS):
        turns = [(bench.rates, ROOT), (released, bench.released)]
        for rates, tree in reversed(turns) if n % 2 else turns:
            rates.append(bench.replay_rate(tree))
        print(f"  round {n + 1}: {bench.rates[-1]:,.0f} events/s, and the last release {released[-1]:,.0f}", flush=True)
        encoded.append(bench.elsewhere(ROOT / ".venv-transformers/bin/python", "baselines", "encode", texts))
    baseline = f"{times(bench.rates, released)} of the last release"
    if all(encoded):
        baseline += f"; {times(bench.rates, encoded)} of sentence-transformers"
    bench.report("Embedded, from file to sealed", f"{bench.rate:,.0f} events/s", baseline, "1.5 times the release")


def cluster(bench):
    parts = [kind(bench.new_folder()) for kind in (services.Kafka, services.Redis, services.ClickHouse)]
    try:
        with bench.deployment(parts) as deployment:
            del deployment.env["KEELWATCH_PARTITIONS"], deployment.env["KEELWATCH_SESSION_TIMEOUT"]
            deployment.start()
            bench.replayed(deployment, renamed(events(AGENTS, AGENTS), "first"))
            rate = bench.replayed(deployment, events(COUNT, AGENTS))
            bench.report(
                "Cluster, all on this machine", f"{rate:,.0f} events/s", f"{rate / bench.rate:.2f} of embedded", "0.5"
            )
    finally:
        for part in parts:
            if part.process:
                part.process.kill()


def grown(bench):
    """The same work for new agents, before and after the store has grown; and verifying that store."""
    with bench.deployment() as deployment:
        deployment.start()
        bench.replayed(deployment, renamed(events(COUNT, AGENTS), "warm"))

        def rate(name):
            files = (renamed(events(COUNT, AGENTS, first=COUNT, seed=n), f"{name}-{n}") for n in range(3))
            return statistics.median(bench.replayed(deployment, rows) for rows in files)

        before, step = rate("before"), 50_000
        filling = []
        for first in range(0, bench.options.stored, step):
            filling.append(bench.replayed(deployment, events(step, 100, first=first, seed=first + 10)))
            if not first:
                _verify(bench, deployment)
        after, stored = rate("after"), deployment.value("SELECT count() FROM event_rows")
        ratio = f"{after / before:.2f} of the {before:,.0f}/s at the start"
        bench.report(f"After {stored:,} stored events", f"{after:,.0f} events/s", ratio, "0.85")
        quarter = -(-len(filling) // 4)
        early, late = map(statistics.harmonic_mean, (filling[:quarter], filling[-quarter:]))
        ratio = f"{late / early:.2f} of the first quarter's {early:,.0f}/s"
        bench.report("Last quarter of that filling, by the same 100 agents", f"{late:,.0f} events/s", ratio, "0.85")
        _verify(bench, deployment)


def _verify(bench, deployment):
    began = time.perf_counter()
    *_, result = map(json.loads, deployment.api.lines("/v1/verify", {}))
    rate = result["entries"] / (time.perf_counter() - began)
    assert not result["problems"], result["problems"]
    bench.report(f"verify, {result['entries']:,} entries", f"{rate:,.0f} entries/s", "", "100,000/s")


def many(bench):
    """Each agent begins with a copy of one full detector, and has sent an event, so that all are in memory."""
    count, base = bench.options.agents, "agent-0"
    with bench.deployment() as deployment:
        with stepped(deployment.folder / "keelwatch-data") as pipeline:
            pipeline.send(list(events(700, 1)))
            state = pipeline.store.state
            (detector,) = state.read("watches", [Agent("default", base).key])
            head, progress = (
                json.loads(detector.parts["head"][1:]),
                ScoringProgress(encoder=pipeline.store.settings.encoder),
            )
            for n in range(count):
                # Their next comparisons fall due evenly, as those of agents that started at different times do.
                spread = (
                    detector.parts["head"][:1] + json.dumps(head | {"next_look": head["count"] + 1 + n % 40}).encode()
                )
                parts = detector.parts | {"head": spread, "#progress": progress.model_dump_json().encode()}
                state.write("watches", [DocumentChange(Agent("default", f"many-{n}").key, ABSENT, parts)])
        deployment.start()

        def traffic(rounds, seed):
            rows = events(rounds * count, 1, first=COUNT, seed=seed)
            return [row | {"agent_id": f"many-{n % count}"} for n, row in enumerate(rows)]

        loading = bench.replayed(deployment, traffic(1, 1))
        rate = bench.replayed(deployment, traffic(4, 2))
        memory = psutil.Process(deployment.server.popen.pid).memory_info().rss / MB
        ratio = f"{rate / bench.rate:.2f} of embedded"
        bench.report(f"{count:,} active agents", f"{rate:,.0f} events/s, {memory:,.0f} MB", ratio, "0.5, under 4 GB")
        ratio = f"{loading / bench.rate:.2f} of embedded"
        bench.report("Their first events after a restart", f"{loading:,.0f} events/s", ratio, "0.4")


def idle(bench):
    with bench.deployment() as deployment:
        deployment.json("replay", bench.file(events(COUNT, AGENTS)))
        began = time.perf_counter()
        server = psutil.Process(deployment.start().server.popen.pid)
        ready = time.perf_counter() - began
        time.sleep(20)
        share = server.cpu_percent(interval=120)
        measured = f"{server.memory_info().rss / MB:.0f} MB, {share:.1f}% of a core, ready in {ready:.1f} s"
        bench.report("An idle embedded server", measured, "", "700 MB, 2%, 5 s")


def idle_agents(bench):
    """Sub-agents that sent one event each. Their live state is copied, so the history has only the first."""

    def share(count):
        with bench.deployment() as deployment:
            with stepped(deployment.folder / "keelwatch-data") as pipeline:
                pipeline.send([row | {"agent_id": "task", "parent_id": "planner"} for row in events(1, 1)])
                copy_agent(pipeline.store.state.ungated, "task", count)
            server = psutil.Process(deployment.start().server.popen.pid)
            # Each job reads its documents once, in its first round.
            time.sleep(20)
            return server.cpu_percent(interval=bench.options.idle_seconds), server.memory_info().rss / MB

    none, many = ("{:.1f}% of a core, {:.0f} MB".format(*share(count)) for count in (0, 25_000))
    bench.report("An idle server with 25,000 idle agents", many, f"with none, {none}", "the same share")


def costs(bench):
    """The stages one at a time, so that the process's CPU time, the engine's threads included, is theirs."""
    rows, spent = list(events(COUNT, AGENTS)), Counter()
    with threadpool_limits(1), stepped(bench.new_folder()) as pipeline:
        pipeline.send(renamed(rows[:AGENTS], "first"))
        for start in range(0, COUNT, 2_000):
            # The seal stage comes again for what the others found.
            for stage in (*STAGES, "seal"):
                began = time.process_time()
                pipeline.take(rows[start : start + 2_000]) if stage == "intake" else pipeline.step(stage)
                spent[stage if stage in ("intake", "seal", "score") else "the rest"] += time.process_time() - began
        sizes = pipeline.rows(
            "SELECT table, sum(bytes_on_disk) FROM system.parts WHERE active GROUP BY 1 ORDER BY 2 DESC"
        )
    text = sum(len(f"{row['request']}{row['response']}".encode()) for row in rows) / COUNT
    tables = ", ".join(f"{table} {size / COUNT:,.0f}" for table, size in sizes if size > 5 * COUNT)
    bench.report(
        "Bytes stored for an event",
        f"{sum(size for _, size in sizes) / COUNT:,.0f}: {tables}",
        f"its text is {text:,.0f}",
    )
    stages = ", ".join(f"{stage} {1e6 * seconds / COUNT:,.0f}" for stage, seconds in spent.items())
    bench.report("CPU µs for an event", f"{1e6 * spent.total() / COUNT:,.0f}: {stages}")


def calls(bench):
    """What a wrapped call costs the app beyond the plain one, against a scripted model on loopback."""
    with bench.deployment() as deployment:
        deployment.start()
        ours = bench.elsewhere(ROOT / ".venv/bin/python", "baselines", "keelwatch", deployment.url, ADMIN_KEY)
    theirs = bench.elsewhere(bench.options.ct_toolkit, "baselines", "ct_toolkit", bench.new_folder())
    baseline = f"ct-toolkit {theirs['added']:.1f} ms" if theirs else "ct-toolkit is not installed"
    bench.report("Added to a call by monitor.wrap", f"{ours['added']:.2f} ms", baseline)
    bench.report("By TheseusWrapper, which waits for the score", f"{ours['waiting']:.0f} ms", baseline)


FIGURES = {figure.__name__: figure for figure in (embedded, cluster, grown, many, idle, idle_agents, costs, calls)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=1_000_000, help="events that the store grows by")
    parser.add_argument("--agents", type=int, default=10_000)
    parser.add_argument("--idle-seconds", type=float, default=120, help="for how long idle_agents measures")
    parser.add_argument("--ct-toolkit", type=Path, default=ROOT / ".venv-ct-toolkit/bin/python", metavar="PYTHON")
    run_figures(parser, FIGURES)


if __name__ == "__main__":
    main()
