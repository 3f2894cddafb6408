"""What `emit` costs its caller, with the server up, down or hanging, and how soon a quarantine stops a client.

python -m benchmarks.emit
"""

import json
import logging
import multiprocessing
import queue
import random
import statistics
import tempfile
import time

import httpx2
import ollama

from keelwatch import CriticalDivergenceError, Monitor
from tests.support.providers import Provider
from tests.support.receiver import Receiver

CALLS, BURST = 10_000, 20
REQUEST, RESPONSE = "Where is my order? " * 10, "It left our warehouse today, and should arrive soon. " * 25
HISTORY = [{"role": role, "content": f"{n} {RESPONSE[:400]}"} for n in range(5) for role in ("user", "assistant")]
SHAPES = {
    "texts": {},
    "with metadata": {"conversation_id": "c1", "metadata": {"plan": "pro", "tags": ["a", "b"], "turn": 3}},
    "with 10 messages": {"messages": HISTORY},
}
PARAMETERS = {"type": "object", "properties": {f"p{n}": {"type": "string", "description": REQUEST} for n in range(2)}}
TOOLS = json.loads(
    json.dumps([{"name": f"t{n}", "description": REQUEST, "parameters": PARAMETERS} for n in range(100)])
)


def serve(pipe, state):
    """In a process of its own, so that it takes no turns with the caller."""
    with Receiver() as receiver:
        if state == "down":
            receiver.stop()
        elif state == "hanging":
            receiver.open.clear()
        pipe.send(receiver.url)
        pipe.recv()
        pipe.send(len(receiver.events))


def measure(call, extra, calls=CALLS):
    """In bursts with a pause between, so that the sender works at the same time, as it does in an app."""
    costs = []
    for n in range(calls):
        start = time.perf_counter_ns()
        call(REQUEST, RESPONSE, **extra)
        costs.append((time.perf_counter_ns() - start) / 1000)
        if n % BURST == 0:
            time.sleep(0.005)
    return f"{statistics.median(costs):8.1f} {statistics.quantiles(costs, n=100)[98]:8.1f}"


def with_server(state, work):
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs, state), daemon=True)
    server.start()
    result = work(ours.recv())
    ours.send("stop")
    return result, ours.recv()


def emitting(url, extra, calls=CALLS):
    with tempfile.TemporaryDirectory() as spool:
        monitor = Monitor(url, agent_id="bot", spool_dir=spool)
        result = measure(monitor.emit, extra, calls)
        monitor.close(20)
        return f"{result} {monitor.dropped:8}"


def posting(url):
    with httpx2.Client(base_url=url, trust_env=False) as http:
        return measure(
            lambda *texts: http.post(
                "/v1/events", json=[{"agent_id": "bot", "request": texts[0], "response": texts[1]}]
            ),
            {},
            500,
        )


def quarantine_delays():
    with Receiver() as receiver, Provider() as provider, tempfile.TemporaryDirectory() as spool:
        monitor = Monitor(receiver.url, agent_id="bot", spool_dir=spool)
        client, delays = monitor.wrap(ollama.Client(provider.url)), []
        for _ in range(20):
            receiver.quarantined.clear()
            while monitor.status().quarantine:
                time.sleep(0.01)
            time.sleep(random.random() / 2)
            receiver.quarantined["bot"], start = "Drifted.", time.monotonic()
            try:
                while True:
                    client.generate("m", REQUEST)
                    time.sleep(0.01)
            except CriticalDivergenceError:
                delays.append(time.monotonic() - start)
        monitor.close()
    return delays


def main():
    logging.getLogger("keelwatch").setLevel(logging.ERROR)
    print(f"{'Microseconds a call':44} {'median':>8} {'p99':>8} {'dropped':>8} {'arrived':>8}")
    waiting = queue.Queue()
    print(f"{'baseline: json.dumps and queue.Queue.put':44}", measure(lambda *t: waiting.put(json.dumps(t)), {}))
    print(f"{'baseline: one POST for each event':44}", with_server("up", posting)[0])
    for state in ("up", "down", "hanging"):
        for shape, extra in SHAPES.items():
            result, arrived = with_server(state, lambda url, extra=extra: emitting(url, extra))
            print(f"{f'emit, server {state}, {shape}':44} {result} {arrived:8}")
    print(f"{'baseline: json.dumps of 100 tools':44}", measure(lambda *_: json.dumps(TOOLS), {}, 500))
    result, arrived = with_server("up", lambda url: emitting(url, {"tool_definitions": TOOLS}, 500))
    print(f"{'emit, server up, with 100 tools':44} {result} {arrived:8}")
    delays = quarantine_delays()
    print(f"From a quarantine to the error: median {statistics.median(delays):.2f} s, most {max(delays):.2f} s")


if __name__ == "__main__":
    main()
