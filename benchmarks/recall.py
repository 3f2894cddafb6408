"""How long recall takes on a large history, beside a scan of the same calls in SQL.

python -m benchmarks.recall [--calls 100000] [--data DIR]

The calls are the airline conversations' own, copied with new ids for every user, reservation and flight. They go
through the whole pipeline, and the questions go over HTTP. A store in DIR is kept for the next run.
"""

import argparse
import itertools
import json
import random
import re
import statistics
import tempfile
import time
import zlib
from pathlib import Path

from keelwatch.records.wire import encode
from keelwatch.server.hosting import host_or_join
from keelwatch.settings import Settings
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.stage import readable
from keelwatch.stream_agents.stages.intake import Submission
from tests.support.tool_calls import airline_events

QUESTIONS = 40
ID = re.compile(r"\b[a-z]+_[a-z_]+_\d{4,}\b|\b(?=[A-Z]*\d)[A-Z\d]{6}\b")


def copies():
    calls = [event for event in airline_events() if "tool_use" in event]
    for copy in itertools.count():

        def renamed(found, copy=copy):
            number = zlib.crc32(f"{copy} {found[0]}".encode())
            return f"{found[0].rpartition('_')[0]}_{number % 10**6:06}" if "_" in found[0] else f"R{number % 16**5:05X}"

        for call in calls:
            names = {"id": f"{copy}-{call['id']}", "conversation_id": f"{copy}-{call['conversation_id']}"}
            yield {
                **names,
                "agent_id": f"agent-{copy % 20}",
                "tool_use": json.loads(ID.sub(renamed, json.dumps(call["tool_use"]))),
            }


def questions(calls):
    picked = random.Random(0).sample(
        [call for call in calls if ID.search(json.dumps(call["tool_use"]["arguments"]))], QUESTIONS
    )
    uses = [call["tool_use"] for call in picked]
    ids = [ID.search(json.dumps(use["arguments"]))[0] for use in uses]
    words = ["reservation cancel", "luggage", "business flight from JFK", "payment error", "refund for a delayed trip"]
    return {
        "common words": [{"query": query} for query in itertools.islice(itertools.cycle(words), QUESTIONS)],
        "words and an id": [{"query": f"change the flights of {name}"} for name in ids],
        "words, in one tool": [
            {"query": f"business JFK {name}", "tool": use["name"]} for use, name in zip(uses, ids, strict=True)
        ],
        "similar arguments": [{"similar": use["arguments"]} for use in uses],
        "context for a call": [
            {
                "context": {
                    "tool": use["name"],
                    "arguments": use["arguments"],
                    "conversation_id": call["conversation_id"],
                }
            }
            for call, use in zip(picked, uses, strict=True)
        ],
        "by tool": [{"tool": use["name"]} for use in uses],
        "by conversation": [{"conversation_id": call["conversation_id"]} for call in picked],
    }


def scan(query):
    """What one would write without an index. It ranks by the count of matching words, and knows no meaning."""
    hits = " + ".join(f"(positionCaseInsensitive(concat(request, response), '{word}') > 0)" for word in query.split())
    return {"query": f"SELECT id, request, response FROM texts ORDER BY {hits} DESC LIMIT 10"}


def timed(api, path, bodies):
    """Milliseconds: the median, the 95th percentile, and the mean CPU time of server and client together."""
    costs, cpu = [], time.process_time()
    for body in bodies:
        start = time.perf_counter()
        assert all(api.post(path, body).values())
        costs.append(1000 * (time.perf_counter() - start))
    cpu = 1000 * (time.process_time() - cpu) / len(bodies)
    return statistics.median(costs), statistics.quantiles(costs, n=20)[18], cpu


def fill(api, calls):
    start = time.perf_counter()
    for first in range(0, len(calls), 5_000):
        api.post("/v1/events", calls[first : first + 5_000])
        while not api.post("/v1/settle")["settled"]:
            pass
    print(f"Took in, checked and indexed {len(calls) / (time.perf_counter() - start):,.0f} calls a second.")


def passing_over(services):
    """What the tools stage spends on an event that tells of no tool, beside decoding it as other stages do."""
    exchanges = [Submission("", event) for event in airline_events() if "tool_use" not in event]
    records = services.ingest.intake.take(exchanges, tenant="default", source="http")
    batch = [Message("events", "", n, record.time, encode(record)) for n, record in enumerate(records)]
    costs = []
    for work in (make_stages(services.store, ["tools"])[0].process, lambda batch: list(readable(batch))):
        start = time.process_time()
        for _ in range(10):
            work(batch)
        costs.append(1e5 * (time.process_time() - start) / len(batch))
    print("An event without tools costs the tools stage {:.1f} µs; decoding it takes {:.1f} µs.".format(*costs))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    calls = list(itertools.islice(copies(), given.calls))
    with (
        tempfile.TemporaryDirectory() as scratch,
        host_or_join(Settings(data=given.data or Path(scratch)), calls_out=False, shared=False) as (api, hosted),
    ):
        if not api.post("/v1/recall", {})["calls"]:
            fill(api, calls)
        passing_over(hosted.services)
        asked = questions(calls)
        del calls
        start = time.perf_counter()
        api.post("/v1/recall", {"query": "first"})
        print(f"The first query, which loads the vocabulary, took {time.perf_counter() - start:.1f} s.\n")
        baseline = timed(api, "/v1/sql", [scan(body["query"]) for body in asked["common words"][:20]])
        print(f"{given.calls:,} calls, in ms".ljust(22), "  median     p95     CPU  to the scan")
        rows = {"a scan in SQL": baseline} | {name: timed(api, "/v1/recall", bodies) for name, bodies in asked.items()}
        for name, (median, p95, cpu) in rows.items():
            print(f"{name:22} {median:8.1f}{p95:8.1f}{cpu:8.1f}{median / baseline[0]:13.2f}")


if __name__ == "__main__":
    main()
