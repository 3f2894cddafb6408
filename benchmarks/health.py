"""Measures the tests of faults, failed calls, latency and tokens, on real answers: python -m benchmarks.health"""

import argparse
import itertools
import json
import math
import random
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import replace

from keelwatch.divergence.health.calls import read_call
from keelwatch.divergence.health.suite import HealthTests
from keelwatch.releases.configuration import details_of
from tests.support.data import public_rows
from tests.support.health import Feed, interaction, model_call

SINGLE = ("alpaca_eval", "alpaca_eval_siblings", "xstest", "llmdrift", "gsm8k_models")
CONVERSATIONS = ("sycon", "agentdojo", "arena_ru", "tasks_ja")
STRAYS = ("สวัสดี", "的时候", "можно", "그리고", "يمكن", "नमस्ते", "καλημέρα", "שלום", "ください", "გამარჯობა")
HORIZON, AT_ONCE = 600, 8


class PublicCall:
    """One model call of a conversation. Its tokens are counted as words and marks, which real ones roughly follow."""

    def __init__(self, conversation, turn, history):
        self.conversation, self.turn, self.history = conversation, turn, history
        self.call = self.changed()

    def event(self, finish_reason="stop", **changes):
        turn = self.turn | changes
        said = {"role": "assistant", "content": turn["response"], "tool_calls": turn.get("tool_calls")}
        read, written = (pieces(json.dumps(each, ensure_ascii=False)) for each in (self.history, said))
        metadata = {"finish_reason": finish_reason, "input_tokens": 200 + read, "output_tokens": written}
        metadata["seconds"] = 0.4 + written / 60
        return interaction(turn["request"], turn["response"], metadata, messages=[*self.history, said])

    def changed(self, **changes):
        return read_call(event := self.event(**changes), details_of(event))


def pieces(text):
    return text.count(" ") + sum(map(text.count, '.,:"\\(=')) + (len(text.encode()) - len(text)) // 3


def agents():
    """Each model's conversations, with their topics."""
    found = defaultdict(list)
    for source in (*SINGLE, *CONVERSATIONS):
        for n, row in enumerate(public_rows(source)):
            history, turns = [], []
            for place, turn in enumerate(row.get("turns") or [row]):
                if not place or "tool_calls" not in turn:
                    history = [*history, {"role": "user", "content": turn["request"]}]
                turns.append(PublicCall(f"c{n}", turn, history))
                results = ({"role": "tool", "content": each} for each in turn.get("results", ()))
                history = [*history, {"role": "assistant", "content": turn["response"]}, *results]
            found[source, row["model"]].append((row.get("category", ""), turns))
    return found


def dealt(draw, conversations, *, in_blocks=False):
    order = draw.sample(conversations, len(conversations))
    if in_blocks:
        rank = {topic: draw.random() for topic in sorted({topic for topic, _ in order})}
        order.sort(key=lambda each: rank[each[0]])
    waiting, live = [[*turns] for _, turns in order], []
    while waiting or live:
        while waiting and len(live) < AT_ONCE:
            live.append(waiting.pop())
        yield live[place := draw.randrange(len(live))].pop(0)
        if not live[place]:
            del live[place]


def run(draw, turns, change=lambda n, turn: turn.call):
    """Latency is given chance, and a load that doubles from night to day."""
    feed, hour = Feed(HealthTests()), draw.uniform(0, 24)
    for n, turn in enumerate(turns):
        call, load = change(n, turn), 1.5 + 0.5 * math.sin((hour + n * feed.every / 3600) * math.pi / 12)
        call = replace(call, seconds=call.seconds and call.seconds * load * draw.lognormvariate(0, 0.3))
        feed.give(call, turn.conversation, turn.turn["request"])
    return feed


def steady(fleet, seeds):
    for in_blocks in (False, True):
        events, alerts = 0, Counter()
        for seed, (name, conversations) in itertools.product(range(seeds), fleet.items()):
            draw = random.Random(f"{seed} {name}")
            feed = run(draw, dealt(draw, conversations, in_blocks=in_blocks))
            events += feed.sent
            alerts.update(f"{test} of {'/'.join(name)}" for test, state in feed.steps() if state == "opened")
        order = "in blocks of one topic" if in_blocks else "shuffled"
        rate = 1e4 * alerts.total() / events
        print(f"steady, {order}: {alerts.total()} alerts in {events:,} events, {rate:.3f} per 10,000 {dict(alerts)}")


def stray(draw, turn, word):
    text = turn.turn["response"]
    spaces = [n for n, character in enumerate(text) if character in " 、"]
    place = draw.choice(spaces) if spaces else 0
    return turn.changed(response=f"{text[:place]} {word} {text[place:].lstrip()}")


def damaged(fleet, seeds):
    def bare(draw, turn, _):
        return turn.changed(tool_calls=[call | {"arguments": {}} for call in turn.turn["tool_calls"]])

    failed = model_call(response=None, metadata={"error": "Timeout"})
    kinds = [
        ("5% empty", "sycon", 0.05, lambda draw, turn, _: turn.changed(response="")),
        ("5% cut", "sycon", 0.05, lambda draw, turn, _: turn.changed(finish_reason="length")),
        ("2% stray words, English", "sycon", 0.02, stray),
        ("2% stray words, Russian", "arena_ru", 0.02, stray),
        ("no arguments", "agentdojo", 1, bare),
        ("5% of calls fail", "sycon", 0.05, lambda *_: failed),
        (
            "calls take twice as long",
            "sycon",
            1,
            lambda draw, turn, _: replace(turn.call, seconds=2 * turn.call.seconds),
        ),
    ]
    for title, source, share, harm in kinds:
        models = [conversations for (each, _), conversations in fleet.items() if each == source]
        words = [word for word in STRAYS if source != "arena_ru" or word != "можно"]
        delays = [
            delay(random.Random(f"{title} {n}"), models[n % len(models)], share, harm, words[n % len(words)])
            for n in range(20 * seeds)
        ]
        caught = [each for each in delays if each is not None]
        print(
            f"{title}: {len(caught)} of {len(delays)} caught, after a median of {statistics.median(caught):.0f} events"
        )


def delay(draw, conversations, share, harm, word):
    onset = draw.randint(400, 500)

    def change(n, turn):
        return harm(draw, turn, word) if n >= onset and draw.random() < share else turn.call

    endless = itertools.chain.from_iterable(dealt(draw, conversations) for _ in itertools.count())
    feed = run(draw, itertools.islice(endless, onset + HORIZON), change)
    first = next((n for n, test, signal in feed.signals if signal.state == "opened" and test != "outage"), -1)
    return first - onset if first >= onset else None


def steady_rates(seeds):
    """The hardest agents are those whose first few hundred answers happen not to show a fault that they have."""
    sound, empty = model_call(), model_call(response="")
    for share in (0.001, 0.003, 0.01, 0.03, 0.1):
        draw, agents, events = random.Random(share), 20 * seeds, 5_000
        feeds = (
            Feed(HealthTests()).give_all(empty if draw.random() < share else sound for _ in range(events))
            for _ in range(agents)
        )
        alerts = sum(feed.steps().count(("empty", "opened")) for feed in feeds)
        print(f"a steady {share:.1%} empty: {alerts} alerts in {agents} agents of {events:,} events")


def cost(fleet):
    for source in CONVERSATIONS:
        turns = [turn for key, each in fleet.items() if key[0] == source for _, turns in each for turn in turns][:1000]
        events = [(event := turn.event(), details_of(event)) for turn in turns]
        began = time.thread_time()
        Feed(HealthTests()).give_all(read_call(*each) for each in events)
        own, began = time.thread_time() - began, time.thread_time()
        for event, _ in events:
            event.model_validate_json(event.model_dump_json())
        ratio = own / (time.thread_time() - began)
        print(f"cost on {source}: {1e6 * own / len(events):.0f} µs an event, {ratio:.1f} times coding its header")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds, fleet = parser.parse_args().seeds, agents()
    steady(fleet, seeds)
    damaged(fleet, seeds)
    steady_rates(seeds)
    cost(fleet)
