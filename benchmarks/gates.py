"""What gates add to a call, how soon the hook answers, and what the default gate says of real commands.

python -m benchmarks.gates [--sample N] [--sqlglot FOLDER] [--only-verdicts]

No command is run: the tool is an empty function.
"""

import argparse
import ast
import collections
import contextlib
import json
import logging
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

from benchmarks.emit import serve
from keelwatch import Monitor
from keelwatch.errors import BlockedCallError
from tests.gates.commands import commands, gate, kernel_file
from tests.support.data import public_rows
from tests.support.processes import KEELWATCH, clean_env

STARTS = 40
DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "clickhouse", "bigquery", "snowflake", "duckdb", "oracle")
GATES = {
    "no gate": "",
    "destructive_commands": "destructive_commands",
    "read_only": "read_only",
    "command_allowlist": "{name: command_allowlist, commands: [find, grep, ls, xargs, sort, wc, cat, echo, git]}",
    "protected_paths": "{name: protected_paths, paths: [.env, '*.pem', ~/.ssh]}",
    "protected_branches": "protected_branches",
    "argument_schema": "{name: argument_schema, tools: [bash], schema: {properties: {command: {maxLength: 999}}}}",
    "rate_limit": "{name: rate_limit, calls: 100000}",
}


def bash(command):
    return "done"


def spread(values):
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    return f"{cuts[49]:7.3f} {statistics.fmean(values):7.3f} {cuts[98]:7.3f}"


def call_costs(tool, texts):
    """In the caller's CPU time. Neighbouring commands differ, so none is answered from a cache."""
    costs = []
    for text in texts:
        start = time.thread_time()
        with contextlib.suppress(BlockedCallError):
            tool(text)
        costs.append((time.thread_time() - start) * 1000)
    return costs


def calls(folder, url, real):
    print(f"\n{'ms a call, with its event':52} {'median':>7} {'mean':>7} {'p99':>7}")
    print(f"{'the bare function':52}", spread(call_costs(bash, real)))
    cases = [(name, setting, real) for name, setting in GATES.items()]
    cases.append(
        ("destructive_commands, on a coding agent's commands", "destructive_commands", commands("everyday") * 5)
    )
    for name, setting, texts in cases:
        with Monitor(url, agent_id="bot", spool_dir=folder, kernel=kernel_file(folder, f"[{setting}]")) as monitor:
            monitor.status()
            print(f"{name:52}", spread(call_costs(monitor.tool(bash), texts)))


def starts(folder):
    """In turns, so that other work on the machine slows each alike."""
    message = json.dumps({"tool_name": "Bash", "tool_input": {"command": "cd app && npm test 2>&1 | tail"}}).encode()
    hook, env = [KEELWATCH, "hook", "claude-code"], clean_env(KEELWATCH_SPOOL_DIR=str(folder))
    cases = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "the hook": hook,
        "the hook, as its settings run it": [sys.executable, "-P", "-m", "keelwatch", *hook[1:]],
        "the hook with --kernel": [*hook, "--kernel", kernel_file(folder, "[read_only]")],
    }
    walls, cpus = collections.defaultdict(list), collections.Counter()
    for _ in range(STARTS):
        for name, command in cases.items():
            start, before = time.perf_counter(), os.times()
            subprocess.run(command, input=message, env=env, capture_output=True, check=True)
            walls[name].append((time.perf_counter() - start) * 1000)
            cpus[name] += (sum(os.times()[2:4]) - sum(before[2:4])) * 1000 / STARTS
    print(f"\n{'ms from start to exit':52} {'median':>7} {'CPU':>7} {'ratio':>7}")
    for name, times in walls.items():
        print(f"{name:52} {statistics.median(times):7.0f} {cpus[name]:7.0f} {cpus[name] / cpus['python -c pass']:7.1f}")


def verdicts(real, sample):
    ask, by_verdict = gate("destructive_commands"), collections.defaultdict(list)
    for text in real:
        message = ask(text).message
        kind = "not valid shell" if "not valid" in message else "destructive"
        if kind == "destructive" and message.startswith("cannot tell") and "download" not in message:
            kind = "cannot be worked out"
        by_verdict[kind if message else "allowed"].append(text)
    print(f"nl2bash, {len(real):,} commands")
    for kind, texts in sorted(by_verdict.items()):
        print(f"{kind:52} {len(texts):7,} {len(texts) / len(real):7.2%}")
        for text in random.Random(0).sample(texts, min(sample, len(texts))):
            print("    ", ascii(text))


def sqlglot_statements(folder):
    """The SQL of sqlglot's own tests, by what sqlglot takes it for. The even half was used to develop the grammar."""
    sys.path.insert(0, str(folder))
    logging.disable()
    from sqlglot import errors, exp, parse_one

    found = collections.defaultdict(dict)
    for name in ("tpc-h", "tpc-ds"):
        text = re.sub(r"(?m)^(?:--|#).*\n", "", (folder / f"tests/fixtures/optimizer/{name}/{name}.sql").read_text())
        found["TPC-H and TPC-DS"] |= dict.fromkeys(filter(str.strip, text.split(";")))
    for dialect in DIALECTS:
        for node in ast.walk(ast.parse((folder / f"tests/dialects/test_{dialect}.py").read_text())):
            is_case = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in (
                "validate_identity",
                "validate_all",
            )
            if not (is_case and node.args and isinstance(node.args[0], ast.Constant)):
                continue
            with contextlib.suppress(errors.SqlglotError):
                tree = parse_one(sql := node.args[0].value, read=dialect)
                if tree.find(exp.DML, exp.Create, exp.Drop, exp.Alter, exp.TruncateTable, exp.Into, exp.Lock):
                    found["writes"][sql] = None
                elif isinstance(tree, exp.Query):
                    found["queries, odd half" if zlib.crc32(sql.encode()) % 2 else "queries, even half"][sql] = None
    return found


def sql_verdicts(folder):
    asks = gate("read_only"), gate("destructive_commands")
    print(f"\n{'SQL denied by':30} {'all':>7} {'read_only':>10} {'default':>8}   read_only's ms: median, mean, p99")
    for name, texts in {
        "the tests' reads": commands("sql_reads"),
        **(sqlglot_statements(folder) if folder else {}),
    }.items():
        denied = [sum(not ask(tool="run_sql", sql=sql).passed for sql in texts) for ask in asks]
        costs = call_costs(lambda sql: asks[0](tool="run_sql", sql=sql), texts)
        print(f"{name:30} {len(texts):7,} {denied[0]:10,} {denied[1]:8,}  ", spread(costs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=0, help="print this many commands of each verdict")
    parser.add_argument("--sqlglot", type=Path, help="its unpacked source distribution, whose tests hold SQL")
    parser.add_argument("--only-verdicts", action="store_true", help="do not time calls and the hook")
    options = parser.parse_args()
    real = [row["command"] for row in public_rows("nl2bash")]
    verdicts(real, options.sample)
    sql_verdicts(options.sqlglot)
    if options.only_verdicts:
        return
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs, "up"), daemon=True)
    server.start()
    with tempfile.TemporaryDirectory() as folder:
        calls(Path(folder), ours.recv(), real[::3])
        starts(Path(folder))
    server.terminate()


if __name__ == "__main__":
    main()
