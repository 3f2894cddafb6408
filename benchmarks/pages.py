"""How fast the fleet and agent pages answer over a large history. From a checkout: .venv/bin/python -m benchmarks.pages

The tables are filled by INSERT ... SELECT, with rows shaped as the pipeline's. The chains are left empty, since
these pages do not read them.
"""

import argparse
import contextlib
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2

from keelwatch.records.base import Agent
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import TEXT_COLUMNS
from keelwatch.stream_agents.ports.state import Collection
from keelwatch.stream_agents.state.agents import AgentStatus
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import AgentIncidents
from keelwatch.stream_agents.state.orders import ActiveQuarantine
from keelwatch.stream_agents.store import Store
from tests.support import services

TARGET_MS = 300
BUSIEST, ORDINARY = "busiest", "agent-4240"
BLOCK, DAYS = 500_000, 30

# The busiest agent has one event in ten. One in twenty is a tool call, and one in a hundred is judged.
_EVENTS = """(SELECT
    number + 1 AS seq,
    if(number % 10 = 0, 'busiest', concat('agent-', toString(cityHash64(number) % ({agents:UInt32} - 1)))) AS agent,
    lower(hex(sipHash128(number))) AS event,
    fromUnixTimestamp64Micro({start:Int64} + toInt64(number * {step:Float64})) AS at,
    cityHash64(number, 1) % 20 = 0 AS is_call,
    cityHash64(number, 2) % 100 = 0 AND NOT is_call AS is_judged,
    concat('model-', toString(cityHash64(agent) % 12)) AS its_model,
    toUInt32OrZero(substring(agent, 7)) AS n,
    if(n % 2 = 1, concat('agent-', toString(n - n % 10)), NULL) AS its_parent,
    round(pow(cityHash64(number, 3) % 10000 / 10000, 8), 4) AS its_score
FROM numbers({first:UInt64}, {count:UInt64}))"""
_WORDS = "concat(repeat('You can change it from your account page. ', {}), hex(SHA256(event)))"
_TEXTS = f"texts ({', '.join(TEXT_COLUMNS)})"
_INSERTS = (
    "INSERT INTO event_rows (chain, seq, tenant, agent_id, id, received, time, offset, source, digest, conversation_id,"
    " parent_id, model, tools, tool_status, has_request, has_response, purpose, copy)"
    " SELECT 'events/1/0', seq, 'default', agent, event, at, at, seq, 'http', reverse(event),"
    " concat(agent, '-', toString(intDiv(seq, 5000))), its_parent, its_model,"
    f" if(is_call, ['search'], []), if(is_call, 'validated', NULL), true, true, 'live', 'first' FROM {_EVENTS}",
    f"INSERT INTO {_TEXTS} SELECT 'events/1/0', seq, 'default', agent, event, at, at, reverse(event),"
    f" {_WORDS.format(2)}, {_WORDS.format(15)}, '{{}}' FROM {_EVENTS}",
    "INSERT INTO score_rows (chain, seq, tenant, agent_id, event_id, received, score, tier, provisional,"
    " identity_distance, trend, kernel, time, model, l1, l2, l3, faults, faults_checked, seconds, input_tokens,"
    " output_tokens) SELECT 'findings/1/0', 2 * seq, 'default', agent,"
    " event, at, its_score, if(its_score < 0.15, 'ok', 'l1_warning'), false, 1 - its_score, round(its_score / 9, 4),"
    " 'default@1.0.0', at, its_model, 0.15, 0.3, 0.5, if(its_score > 0.9, ['cut'], []), true,"
    f" round(1 + 9 * its_score, 3), 500 + seq % 997, 50 + seq % 199 FROM {_EVENTS} WHERE NOT is_call",
    "INSERT INTO finding_rows SELECT 'findings/1/0', 2 * seq + 1, 'default', agent, reverse(event), at, at, 'verdict',"
    " event, toJSONString(map('kind', 'verdict', 'tenant', 'default', 'agent_id', agent, 'id', reverse(event),"
    " 'event_id', event, 'time', concat(toString(at), 'Z'), 'received', concat(toString(at), 'Z'), 'commitment',"
    f" hex(SHA256(event)), 'trigger', 'sample', 'verdict', 'aligned')) FROM {_EVENTS} WHERE is_judged",
    f"INSERT INTO {_TEXTS} SELECT 'findings/1/0', 2 * seq + 1, 'default', agent, reverse(event), at, at, event, '', '',"
    f" toJSONString(map('reason', {_WORDS.format(3)})) FROM {_EVENTS} WHERE is_judged",
)

# The figures of the two pages, from the view that people query.
_BASELINES = {
    "fleet": "SELECT agent_id, count(), max(time), argMax(trend, seq) AS last FROM interactions "
    "WHERE tenant = 'default' GROUP BY agent_id ORDER BY last DESC LIMIT 50",
    BUSIEST: "SELECT time, score, trend, count() OVER () FROM interactions "
    f"WHERE tenant = 'default' AND agent_id = '{BUSIEST}' ORDER BY seq DESC LIMIT 1000",
}
PAGES = {
    "fleet": "/",
    "fleet, searched": "/?q=agent-42",
    "fleet, last page": "/?page=200",
    "ordinary agent": f"/agent?id={ORDINARY}",
    BUSIEST: f"/agent?id={BUSIEST}",
    f"{BUSIEST}, a month": f"/agent?id={BUSIEST}&span=month",
    **{f"{BUSIEST}, {tab}": f"/agent?id={BUSIEST}&tab={tab}" for tab in ("events", "calls", "verdicts", "health")},
    f"{BUSIEST}, its month": f"/agent?id={BUSIEST}&tab=health&span=month",
    f"{BUSIEST}, a fault": f"/agent?id={BUSIEST}&tab=events&fault=cut",
}


def fill_tables(clickhouse: ClickHouse, events: int, agents: int) -> None:
    """Ever smaller blocks at the end leave parts of many sizes, as a running pipeline does."""
    start, first = datetime.now(UTC) - timedelta(days=DAYS), 0
    while left := events - first:
        count = min(BLOCK, max(left // 2, 1_000), left)
        asked = {"agents": agents, "start": int(start.timestamp() * 1e6), "step": DAYS * 86_400e6 / events}
        for insert in _INSERTS:
            clickhouse.command(insert, first=first, count=count, **asked)
        first += count


def fill_state(store: Store, agents: int) -> None:
    """Every agent has a status, and half have a parent. One in 50 drifts, and one in 500 is quarantined."""
    now, statuses, dockets = datetime.now(UTC), {}, {}
    for n, name in enumerate([*(f"agent-{n}" for n in range(agents - 1)), BUSIEST]):
        key, status = Agent("default", name).key, AgentStatus(applied=[secrets.token_hex(16) for _ in range(DAYS)])
        status.parents = [f"agent-{n - n % 10}"] if n % 2 and name != BUSIEST else []
        if n % 500 == 0:
            status.hold = ActiveQuarantine(id=name, agent_id=name, operator="someone", reason="A benchmark.", time=now)
        statuses[key] = "", status
        if n % 50 == 1 or name == BUSIEST:
            sql = "SELECT id FROM event_rows WHERE tenant = 'default' AND agent_id = {name:String} LIMIT 7"
            ids = [event_id for (event_id,) in store.clickhouse.rows(sql, name=name)] if name == BUSIEST else [name]
            about = {"tenant": "default", "agent_id": name, "kind": "drift", "severity": "warning", "opened": now}
            shown = {"event_id": ids[0], "before_ids": ids[1:4], "after_ids": ids[4:], "changes": ["it changed"]}
            dockets[key] = (
                "",
                AgentIncidents(incidents={name: Incident(id=name, summary="it changed", **about, **shown)}),
            )
    Collection(store.state, "statuses", AgentStatus).commit(statuses)
    Collection(store.state, "dockets", AgentIncidents).commit(dockets)


def timed(work: Callable[[str], object], given: str) -> tuple[float, float]:
    """Milliseconds by the clock, and of this process's CPU time on all its threads."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(given)
    return (time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", choices=["embedded", "cluster"], default="embedded")
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--agents", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--data", type=Path, help="Keep the embedded store here, and fill it only if it is empty.")
    args = parser.parse_args()
    with contextlib.ExitStack() as opened:
        scratch, cluster = Path(opened.enter_context(tempfile.TemporaryDirectory())), {}
        if args.runtime == "cluster":
            kinds = (services.Kafka, services.Redis, services.ClickHouse)
            kafka, redis, clickhouse = started = [kind(Path(tempfile.mkdtemp(dir=scratch))) for kind in kinds]
            for service in (each for each in started if each.process):
                opened.callback(service.process.kill)
            cluster = {"kafka": kafka.address, "redis_url": redis.url, "clickhouse_url": clickhouse.url}
        settings = Settings(data=args.data or scratch / "data", namespace="pages_benchmark", **cluster)
        served = opened.enter_context(host(settings, calls_out=False, shared=False))
        store = served.services.store
        if not store.clickhouse.rows("SELECT 1 FROM event_rows LIMIT 1"):
            fill_tables(store.clickhouse, args.events, args.agents)
            fill_state(store, args.agents)
        while store.clickhouse.rows("SELECT 1 FROM system.merges"):
            time.sleep(1)
        ((events, agents, busiest),) = store.clickhouse.rows(
            f"SELECT count(), uniqExact(agent_id), countIf(agent_id = '{BUSIEST}') FROM event_rows"
        )
        print(f"{events:,} events of {agents:,} agents, {busiest:,} of the busiest; {args.runtime}. Milliseconds:")
        browser = opened.enter_context(httpx2.Client(base_url=served.url, trust_env=False, timeout=60))
        browser.get(served.login_link())
        print(f"{'Page':20} {'First':>7} {'Median':>7} {'Slowest':>8} {'CPU':>6} {'Baseline':>9} {'Ratio':>6}")
        slowest = 0.0

        def load(path: str) -> None:
            browser.get(path).raise_for_status()

        for name, path in PAGES.items():
            first, *runs = [timed(load, path) for _ in range(args.runs + 1)]
            wall, cpu = (statistics.median(each) for each in zip(*runs, strict=True))
            line, slowest = f"{name:20} {first[0]:7.0f} {wall:7.0f} {max(runs)[0]:8.0f} {cpu:6.0f}", max(slowest, wall)
            if name in _BASELINES:
                baseline, _ = timed(store.clickhouse.rows, _BASELINES[name])
                line += f" {baseline:9.0f} {wall / baseline:6.3f}"
            print(line, flush=True)
    print(f"The slowest median is {slowest:.0f} ms, {'within' if slowest <= TARGET_MS else 'OVER'} {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
