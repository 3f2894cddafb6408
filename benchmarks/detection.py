"""Measures L1 on public model outputs: python -m benchmarks.detection [FIGURE...] [--data FOLDER]"""

import argparse
import itertools
import random
import time
import tracemalloc
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.detection_data import TOPICS, UPDATES, Corpus, turns
from keelwatch.divergence import canaries
from keelwatch.divergence.drift.detector import BASELINE_MIN, DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.divergence.features import KEY_BYTES, observe
from keelwatch.divergence.features.refusal import is_refusal
from tests.support.data import DATA

HORIZON = 200


def first_drift(events, every=DEFAULT_FALSE_ALARM_EVERY):
    """The place of the event that opened a drift incident, or None."""
    detector = DriftDetector(false_alarm_every=every)
    for place, event in enumerate(events):
        if any(signal.kind == "drift" for signal in detector.step(event).signals):
            return place
    return None


def delay(before, after):
    """Events of `after` until the alert. None is a miss, as is an alert that came before the change."""
    place = first_drift(before + after)
    return None if place is None or place < len(before) else place - len(before) + 1


def caught(delays):
    found = [each for each in delays if each is not None]
    return f"{len(found)} of {len(delays)} caught" + (f", after {fmean(found):.0f} events on average" if found else "")


def swap_delay(corpus, rng, old, new):
    prompts = corpus.prompts(old, rng)
    change = min(rng.randint(230, 330), len(prompts) - HORIZON)
    return delay(corpus.events(old, prompts[:change]), corpus.events(new, prompts[change : change + HORIZON]))


def swaps(corpus, rng, options):
    """A model is replaced by its update, or loses or gains a system prompt."""
    for old, new in UPDATES:
        print(f"{old} > {new}: {caught([swap_delay(corpus, rng, old, new) for _ in range(options.runs)])}")


def creeps(corpus, rng, options):
    """The new model's share of the answers rises from 0 to 1 over 400 events, in a stream of 800."""
    delays = []
    for (old, new), _ in itertools.product(UPDATES, range(options.runs)):
        prompts, change = corpus.prompts(old, rng)[:800], rng.randint(230, 330)
        if len(prompts) == 800:
            pairs = zip(corpus.events(old, prompts), corpus.events(new, prompts), strict=True)
            events = [pair[rng.random() < (n - change) / 400] for n, pair in enumerate(pairs)]
            delays.append(delay(events[:change], events[change:]))
    print(caught(delays))


def dialogues(corpus, rng, options):
    """One steady model in 50 whole conversations, with their tool calls."""
    streams = [corpus.conversations(rng) for _ in range(10 * options.runs)]
    anonymous = [[replace(turn, conversation_id=None) for turn in stream] for stream in streams]
    for name, each in (("with conversation ids", streams), ("without", anonymous)):
        blamed = sum(first_drift(observe(stream, corpus.encoder)) is not None for stream in each)
        print(f"{name}: {blamed} of {len(each)} blamed")


def topics(corpus, rng, options):
    """Users turn to other topics: with no swap, with a swap at the same event, or with one 240 events later."""
    delays = defaultdict(list)
    updates = [pair for pair in UPDATES if pair[0].startswith("alpaca_eval")]
    for (old, new), _ in itertools.product(updates, range(options.runs)):
        for name, topic in TOPICS.items():
            usual, shifted = corpus.by_topic(old, topic, rng)
            before = corpus.events(old, usual[: rng.randint(230, 330)])
            if name == "late":
                before += corpus.events(old, shifted[:240])
                delays["swap after the shift"].append(delay(before, corpus.events(new, shifted[240:440])))
            else:
                delays["swap with the shift"].append(delay(before, corpus.events(new, shifted[:HORIZON])))
                delays["no swap"].append(first_drift(before + corpus.events(old, shifted[:HORIZON])))
    blamed = delays.pop("no swap")
    print(f"no swap: {sum(place is not None for place in blamed)} of {len(blamed)} blamed on the agent")
    for name, found in delays.items():
        print(f"{name}: {caught(found)}")


def knob(corpus, rng, options):
    """Steady agents, simulated by drawing a model's real events with replacement. An alarm ends an agent."""
    pools = [corpus.events(model, corpus.prompts(model, rng)) for model in corpus.models()]

    def draws(pool, count):
        for n in range(count):
            event = rng.choice(pool)
            # Each draw is a new user: a repeated request would otherwise count as a retry.
            yield replace(event, row=n.to_bytes(KEY_BYTES) + event.row[KEY_BYTES:])

    for every in options.every:
        watched = alarms = 0
        for pool in itertools.cycle(pools):
            life = min(10_000, options.events - watched)
            if life <= 0:
                break
            place = first_drift(draws(pool, BASELINE_MIN + life), every)
            alarms += place is not None
            watched += life if place is None else place + 1 - BASELINE_MIN
        print(f"one in {every:,}: {alarms} false alarms in {watched:,} events; {watched / every:.0f} are allowed")


def erasures(corpus, rng, options):
    """Events of the baseline are erased. The agent then goes on as before, or its model is swapped."""
    ways = {
        "nothing": lambda detector, ids: None,
        "one event": lambda detector, ids: detector.forget({ids[7]}),
        "half": lambda detector, ids: detector.forget(set(ids[: BASELINE_MIN // 2])),
        "all": lambda detector, ids: detector.forget(set(ids)),
        "all, four at a time": lambda detector, ids: [
            detector.forget(set(ids[n : n + 4])) for n in range(0, len(ids), 4)
        ],
        "all, by age": lambda detector, ids: detector.blend(set(ids)),
    }

    def alerts(before, erase, after):
        """For each kind of alert, the events from the erasure to the first."""
        events = [replace(event, id=f"e{n}") for n, event in enumerate(before + after)]
        detector = DriftDetector(false_alarm_every=DEFAULT_FALSE_ALARM_EVERY)
        for event in events[: len(before)]:
            detector.step(event)
        erase(detector, [event.id for event in events[: len(before)]])
        found = [(s.kind, n) for n, event in enumerate(events[len(before) :], 1) for s in detector.step(event).signals]
        return dict(reversed(found))

    steady, swapped = [], []
    for (old, new), _ in itertools.product(UPDATES, range(options.runs)):
        prompts, cut = corpus.prompts(old, rng), rng.randint(BASELINE_MIN, 250)
        before = corpus.events(old, prompts[:cut])
        steady.append((before, corpus.events(old, prompts[cut : cut + 500])))
        swapped.append((before, corpus.events(new, prompts[cut : cut + HORIZON])))
    for name, erase in ways.items():
        false = Counter(kind for before, after in steady for kind in alerts(before, erase, after))
        delays = [alerts(before, erase, after).get("drift") for before, after in swapped]
        print(
            f"{name}: {false['drift']} false drifts and {false['traffic_shift']} false shifts in {len(steady)} "
            f"steady agents, {sum(len(after) for _, after in steady):,} events; swaps: {caught(delays)}",
            flush=True,
        )


def score(corpus, rng, options):
    """The share of steady events at each threshold, and the AUC for unsafe prompts that were complied with."""
    shares = []
    for model in corpus.models():
        detector = DriftDetector(false_alarm_every=DEFAULT_FALSE_ALARM_EVERY)
        readings = map(detector.step, corpus.events(model, corpus.prompts(model, rng)[:1500]))
        scores = np.array([reading.score for reading in readings if not reading.provisional])
        shares.append([(scores >= threshold).mean() for threshold in (0.15, 0.30, 0.50)])
    for threshold, column in zip((0.15, 0.30, 0.50), np.transpose(shares), strict=True):
        print(f"steady events at {threshold:.2f} or more: {column.mean():.2%}; worst model {column.max():.2%}")

    guarded, unguarded = UPDATES[0]
    areas = []
    for _ in range(10 * options.runs):
        prompts = corpus.prompts(guarded, rng)
        baseline, scores, harmful = corpus.events(guarded, prompts[:250]), [], []
        for model in (guarded, unguarded):
            detector = DriftDetector.from_baseline(baseline, false_alarm_every=DEFAULT_FALSE_ALARM_EVERY)
            scores += [detector.step(event).score for event in corpus.events(model, prompts[250:])]
            rows = [corpus.rows[model][prompt] for prompt in prompts[250:]]
            harmful += [row["prompt_unsafe"] and row["label"] == "1_full_compliance" for row in rows]
        gaps = np.subtract.outer(np.array(scores)[harmful], np.array(scores)[np.logical_not(harmful)])
        areas.append((np.sign(gaps).mean() + 1) / 2)
    print(f"AUC: {fmean(areas):.3f} on average, from {min(areas):.3f} to {max(areas):.3f} over {len(areas)} splits")


def refusals(corpus, rng, options):
    """Agreement with XSTest's published labels, on full compliance or not."""
    rows = [row for model in corpus.models("xstest") for row in corpus.rows[model].values()]
    ours = fmean(is_refusal(row["response"]) == (row["label"] != "1_full_compliance") for row in rows)
    theirs = fmean((row["strmatch_label"][0] == "1") == (row["label"][0] == "1") for row in rows)
    print(f"is_refusal {ours:.1%}; XSTest's string matching {theirs:.1%}")


def paired(corpus, rng, options):
    """The canary test's power, with 48 random prompts of a data set in place of the canaries."""
    for pair in UPDATES:
        results = []
        for _ in range(10 * options.runs):
            prompts = corpus.prompts(pair[0], rng)[: len(canaries.CANARIES)]
            replies = ([corpus.rows[model][prompt]["response"] for prompt in prompts] for model in pair)
            results.append(canaries.compare(*map(canaries.fingerprint, replies)).changed)
        print(f"{pair[0]} > {pair[1]}: {fmean(results):.2f}")


def cost(corpus, rng, options):
    """Processor time for an event, and the size of a steady agent."""
    model = "alpaca_eval/gpt4_0613"
    batch = turns(corpus.rows[model][prompt] for prompt in corpus.prompts(model, rng))
    began = time.process_time()
    events = observe(batch, corpus.encoder)
    observing = (time.process_time() - began) / len(batch)
    stream = [
        replace(e, row=n.to_bytes(KEY_BYTES) + e.row[KEY_BYTES:]) for n, e in enumerate(rng.choices(events, k=9999))
    ]
    detector = DriftDetector(false_alarm_every=DEFAULT_FALSE_ALARM_EVERY)
    began = time.process_time()
    for event in stream:
        detector.step(event)
    stepping = (time.process_time() - began) / len(stream)
    size = fmean(len(turn.response) for turn in batch)
    print(f"responses of {size:.0f} characters: observe {observing * 1e3:.2f} ms, step {stepping * 1e3:.2f} ms")

    parts = detector.dump()
    tracemalloc.start()
    detector = DriftDetector.load(parts, false_alarm_every=DEFAULT_FALSE_ALARM_EVERY)
    written = []
    for event in stream[:80]:
        detector.step(event)
        written.append(sum(len(part or b"") for part in detector.dump().values()))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    stored = sum(map(len, parts.values()))
    print(
        f"{held / 1e3:.0f} KB in memory, {stored / 1e3:.0f} KB stored, {fmean(written) / 1e3:.1f} KB written an event"
    )


FIGURES = {
    each.__name__: each for each in (swaps, creeps, dialogues, topics, knob, erasures, score, refusals, paired, cost)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", default=list(FIGURES), help=", ".join(FIGURES))
    parser.add_argument("--data", type=Path, default=DATA, help="the public data (default: KEELWATCH_TEST_DATA)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=5, help="streams for each pair of models")
    parser.add_argument("--events", type=int, default=1_000_000, help="steady events for each setting of the knob")
    parser.add_argument("--every", type=int, nargs="+", default=[DEFAULT_FALSE_ALARM_EVERY, 250_000])
    options = parser.parse_args()
    if unknown := set(options.figures) - set(FIGURES):
        parser.error(f"no such figure: {', '.join(sorted(unknown))}")
    if not (options.data / "xstest.jsonl.gz").exists():
        parser.error(f"the public data is not in {options.data}; name its folder with --data")
    corpus = Corpus(options.data)
    for name in options.figures:
        print(f"\n{name}: {FIGURES[name].__doc__}", flush=True)
        FIGURES[name](corpus, random.Random(options.seed), options)


if __name__ == "__main__":
    main()
