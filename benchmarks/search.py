"""How fast a search answers over a large history. From a checkout: .venv/bin/python -m benchmarks.search

The tables are filled by INSERT ... SELECT with public exchanges in English, Russian and Japanese, in a random order.
The ids are random too, so a table's order says nothing of time. Each search is a request to the API.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from keelwatch.client.api import Api
from keelwatch.records.plain import canonical, plain_text
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import TEXT_COLUMNS
from tests.support.data import public_rows

TARGET_MS = 1_000
SOURCES = ("alpaca_eval", "alpaca_eval_siblings", "arena_ru", "tasks_ja", "gsm8k_models", "xstest")
BLOCK, DAYS, BATCH, BATCHES = 100_000, 30, 500, 40
QUOTE, COMMON, ABSENT = "my purple teapot arrived with no spout", "for example", "thank you for all of that"

# Of 200 agents, the busiest has one event in ten. One event in 20 also has its exchange as messages, and one in
# 200,000 the quote.
_EVENTS = """(SELECT
    number + 1 AS seq,
    if(number % 10 = 0, 'busiest', concat('agent-', toString(cityHash64(number) % 199))) AS agent,
    lower(hex(sipHash128(number))) AS event,
    fromUnixTimestamp64Micro({start:Int64} + toInt64(number * {step:Float64})) AS at,
    cityHash64(number, 1) % {texts:UInt64} AS n,
    concat('user-', toString(cityHash64(number, 2) % 50000)) AS its_user,
    concat(agent, '-release-', toString(intDiv(number * 3, {events:UInt64}))) AS its_release,
    cityHash64(number, 3) % 1000 AS luck
FROM numbers({first:UInt64}, {count:UInt64})) AS events"""
_INSERTS = (
    "INSERT INTO event_rows (chain, seq, tenant, agent_id, id, received, time, offset, source, digest, conversation_id,"
    " has_request, has_response, purpose, copy, version) SELECT 'events/1/0', seq, 'default', agent, event, at, at,"
    " seq, 'http', reverse(event), concat('chat-', toString(intDiv(seq, 5))), true, true, 'live', 'first',"
    f" concat('v', right(its_release, 1)) FROM {_EVENTS}",
    f"INSERT INTO texts ({', '.join(TEXT_COLUMNS)}) SELECT 'events/1/0', seq, 'default', agent, event, at, at,"
    f" reverse(event), if(seq % 200000 = 777, concat(asked, ' {QUOTE}'), asked), answered,"
    """ concat('{', if(seq % 20 = 0, concat('"messages":', messages, ','), ''), '"user_id":"', its_user, '"}')"""
    f" FROM {_EVENTS} JOIN public_texts USING n",
    "INSERT INTO score_rows (chain, seq, tenant, agent_id, event_id, received, time, score, tier, release)"
    " SELECT 'findings/1/0', seq, 'default', agent, event, at, at, 0.1,"
    f" multiIf(luck < 5, 'l2_judge', luck < 50, 'l1_warning', 'ok'), its_release FROM {_EVENTS}",
)
_RELEASES = (
    "INSERT INTO finding_rows (chain, seq, tenant, agent_id, id, received, time, kind, record)"
    " SELECT 'findings/1/1', rowNumberInAllBlocks(), 'default', agent_id, release, now(), now(), 'release',"
    " toJSONString(map('release', release)) FROM (SELECT DISTINCT agent_id, assumeNotNull(release) AS release"
    " FROM score_rows)"
)
# What the view that people query offers. It forgives case, and no other difference.
_BASELINE = (
    "SELECT id FROM interactions WHERE tenant = 'default' AND (positionCaseInsensitiveUTF8(request, {phrase:String}) "
    "OR positionCaseInsensitiveUTF8(response, {phrase:String})) ORDER BY time DESC LIMIT 25"
)
_INDEX = "ADD INDEX words lowerUTF8(concat(request, ' ', response)) TYPE text(tokenizer = {})"
_ZSTD = "MODIFY COLUMN request CODEC(ZSTD), MODIFY COLUMN response CODEC(ZSTD)"
LAYOUTS = {
    "as it is: LZ4, no index": "",
    "ZSTD, no index": _ZSTD,
    "ZSTD, an index of words": f"{_ZSTD}, {_INDEX.format('splitByNonAlpha')}",
    "ZSTD, an index of trigrams": f"{_ZSTD}, {_INDEX.format('ngrams(3)')}",
}


def searches(event_id: str) -> dict[str, dict[str, str]]:
    filters = {
        "agent": {"agent_id": "busiest"},
        "user": {"user_id": "user-4242"},
        "last day": {"since": "1d"},
        "tier ok": {"tier": "ok"},
        "tier l2_judge": {"tier": "l2_judge"},
        "release": {"release": "busiest-release-1"},
        "version": {"version": "v1"},
    }
    return {
        "rare": {"phrase": QUOTE},
        "common": {"phrase": COMMON},
        "absent": {"phrase": ABSENT},
        "part of a word": {"phrase": "teapo"},
        "Russian": {"phrase": "мой фиолетовый чайник"},
        "Japanese": {"phrase": "紫のティーポットが届いた"},
        "an event's id": {"phrase": event_id},
        "a conversation's id": {"phrase": "chat-4242"},
        **filters,
        **{f"{name}, common": {**each, "phrase": COMMON} for name, each in filters.items()},
        **{f"{name}, absent": {**each, "phrase": ABSENT} for name, each in filters.items()},
    }


def load_public_texts(clickhouse: ClickHouse) -> int:
    turns = [turn for source in SOURCES for row in public_rows(source) for turn in row.get("turns", [row])]
    said = [(plain_text(turn["request"]), plain_text(turn["response"])) for turn in turns]
    rows = [
        (
            n,
            asked,
            answered,
            canonical([{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]),
        )
        for n, (asked, answered) in enumerate(said)
    ]
    columns = "n UInt64, asked String, answered String, messages String"
    clickhouse.command(f"CREATE OR REPLACE TABLE public_texts ({columns}) ENGINE = Memory")
    clickhouse.insert("public_texts", ["n", "asked", "answered", "messages"], rows)
    return len(rows)


def fill(clickhouse: ClickHouse, events: int) -> None:
    """Ever smaller blocks at the end leave parts of many sizes, as a running pipeline does."""
    start, first = datetime.now(UTC) - timedelta(days=DAYS), 0
    asked = {"start": int(start.timestamp() * 1e6), "step": DAYS * 86_400e6 / events, "events": events}
    asked["texts"] = load_public_texts(clickhouse)
    while left := events - first:
        count = min(BLOCK, max(left // 2, 1_000), left)
        for insert in _INSERTS:
            clickhouse.command(insert, first=first, count=count, **asked)
        first += count
    clickhouse.command(_RELEASES)
    clickhouse.command("DROP TABLE public_texts")


def measured(clickhouse: ClickHouse, work: Callable[[], Any]) -> tuple[float, float, int, Any]:
    """Milliseconds by the clock and of CPU time on all threads, the rows that the engine read, and the result."""

    def rows_read() -> int:
        return int(clickhouse.rows("SELECT sum(value) FROM system.events WHERE event = 'SelectedRows'")[0][0])

    before, wall, cpu = rows_read(), time.perf_counter(), time.process_time()
    result = work()
    return (time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000, rows_read() - before, result


def report_searches(clickhouse: ClickHouse, api: Api, runs: int) -> None:
    print(f"{'Search':24} {'Found':>5} {'First':>6} {'Median':>7} {'CPU':>6} {'Rows read':>10}  Baseline, its CPU")
    slowest = 0.0
    for name, body in searches(clickhouse.rows("SELECT id FROM event_rows WHERE seq = 4242")[0][0]).items():
        first, *rest = [measured(clickhouse, partial(api.post, "/v1/search", body)) for _ in range(runs + 1)]
        wall, cpu, rows = (statistics.median(each[n] for each in rest) for n in range(3))
        line = f"{name:24} {len(first[3]['events']):5} {first[0]:6.0f} {wall:7.0f} {cpu:6.0f} {rows:10,.0f}"
        if name in ("rare", "common", "absent"):
            baseline = measured(clickhouse, partial(clickhouse.rows, _BASELINE, phrase=body["phrase"]))
            line += f" {baseline[0]:9.0f} {baseline[1]:8.0f}"
        slowest = max(slowest, wall)
        print(line, flush=True)
    print(f"The slowest median is {slowest:.0f} ms, {'within' if slowest <= TARGET_MS else 'OVER'} {TARGET_MS} ms.")


def report_writes(clickhouse: ClickHouse) -> None:
    """What the table of texts costs to write in batches and to merge once, beside other ways to make it searchable."""
    count = BATCH * BATCHES
    clickhouse.command(f"CREATE OR REPLACE TABLE sample ENGINE = Memory AS SELECT * FROM texts WHERE seq <= {count}")
    print(f"{'Texts, for each event':28} {'Insert, CPU µs':>15} {'Merge, CPU µs':>14} {'Bytes':>6}")
    for name, changes in LAYOUTS.items():
        clickhouse.command("CREATE OR REPLACE TABLE trial AS texts")
        if changes:
            clickhouse.command(f"ALTER TABLE trial {changes}")
        clickhouse.command("SYSTEM STOP MERGES trial")
        began = time.process_time()
        for batch in range(BATCHES):
            clickhouse.command(f"INSERT INTO trial SELECT * FROM sample WHERE seq % {BATCHES} = {batch}")
        inserted = time.process_time()
        clickhouse.command("SYSTEM START MERGES trial")
        clickhouse.command("OPTIMIZE TABLE trial FINAL SETTINGS optimize_skip_merged_partitions = 1")
        insert, merge = ((spent * 1e6 / count) for spent in (inserted - began, time.process_time() - inserted))
        ((size,),) = clickhouse.rows("SELECT sum(bytes_on_disk) FROM system.parts WHERE table = 'trial' AND active")
        print(f"{name:28} {insert:15.0f} {merge:14.0f} {size / count:6.0f}", flush=True)
    clickhouse.command("DROP TABLE trial, sample")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, help="Keep the embedded store here, and fill it only if it is empty.")
    args = parser.parse_args()
    with contextlib.ExitStack() as opened:
        data = args.data or Path(opened.enter_context(tempfile.TemporaryDirectory())) / "data"
        served = opened.enter_context(host(Settings(data=data), calls_out=False, shared=False))
        clickhouse = served.services.store.clickhouse
        if not clickhouse.rows("SELECT 1 FROM event_rows LIMIT 1"):
            fill(clickhouse, args.events)
        while clickhouse.rows("SELECT 1 FROM system.merges"):
            time.sleep(1)
        sizes = "SELECT count(), avg(length(request) + length(response) + length(details)), version() FROM texts"
        print(
            "{:,} events with {:,.0f} bytes of text each, on ClickHouse {}. In ms:".format(*clickhouse.rows(sizes)[0])
        )
        key = served.services.store.api_keys.create(f"reader-{time.time_ns()}", "read", "default", operator="benchmark")
        report_searches(clickhouse, opened.enter_context(contextlib.closing(Api(served.url, key))), args.runs)
        report_writes(clickhouse)


if __name__ == "__main__":
    main()
