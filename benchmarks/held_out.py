"""Measures the drift test on models and traffic that it was not tuned on: python -m benchmarks.held_out [FIGURE...]

Conversations are reported as a wrapped client does, with their history and no id.
"""

import argparse
import functools
import itertools
import random
from collections import defaultdict

from benchmarks.detection import caught, first_drift
from benchmarks.detection_data import UPDATES, turns
from keelwatch.divergence.features import observe
from keelwatch.encoders import load_encoder
from tests.support.conversations import conversations, interleaved
from tests.support.data import public_rows

# The pairs of models on which measures and constants were chosen. They are left out, either way round.
TUNED_ON = [
    ("Meta-Llama-3.1-405B-Instruct-Turbo", "Meta-Llama-3.1-8B-Instruct-Turbo"),
    ("Qwen1.5-110B-Chat", "Qwen1.5-14B-Chat"),
    ("zephyr-7b-alpha", "zephyr-7b-beta"),
    ("gemma-2-9b-it", "gemma-2-9b-it-sppo-iter3"),
    ("Qwen1.5-72B-Chat", "Qwen1.5-7B-Chat"),
    ("gpt-4-0125-preview", "gpt-4-turbo-2024-04-09"),
    ("gpt-4o", "o3-mini"),
    *((old.partition("/")[2], new.partition("/")[2]) for old, new in UPDATES),
]
SIBLINGS = [
    ("llama-2-70b-chat-hf", "llama-2-13b-chat-hf"),
    ("mistral-large-2402", "mistral-medium"),
    ("vicuna-13b-v1.5", "vicuna-7b-v1.5"),
]
AT_ONCE = 8


@functools.cache
def runs(source):
    """For each model and prompt, the observations of its conversation. Those of a single answer are one."""
    encoder, found = load_encoder("static"), defaultdict(dict)
    rows = public_rows(source)
    is_single = "response" in rows[0]
    for row, own in zip(rows, ([each] for each in turns(rows)), strict=True) if is_single else conversations(source):
        found[row.get("model")][row["prompt_id"], row.get("trial")] = observe(own, encoder)
    return found


def pairs_of(source):
    tuned = {frozenset(pair) for pair in TUNED_ON}
    return [pair for pair in itertools.permutations(sorted(runs(source)), 2) if frozenset(pair) not in tuned]


def swap_delay(rng, source, pair, onset, horizon, share=1.0):
    """Events until the alert, once this share of new conversations goes to the second model. None is a miss."""
    old, new = (runs(source)[model] for model in pair)
    prompts = rng.sample(shared := sorted(old.keys() & new.keys()), len(shared))
    stream, sent, onset = [], 0, rng.randint(*onset)
    for prompt in prompts:
        is_later = sent >= onset
        run = (new if is_later and rng.random() < share else old)[prompt]
        stream.append([(is_later, event) for event in run])
        sent += len(run)
    stream = interleaved(rng, stream, AT_ONCE if sent > len(prompts) else 1)
    change = next(place for place, (is_later, _) in enumerate(stream) if is_later)
    place = first_drift([event for _, event in stream[: change + horizon]])
    return None if place is None or place < change else place - change + 1


def show(name, rng, source, pairs, times, *scenario):
    print(f"{name}: {caught([swap_delay(rng, source, pair, *scenario) for pair in pairs * times])}", flush=True)


def models(rng):
    """One model for another, in single answers. The swap comes after 230 to 330 events, and 200 follow."""
    show("AlpacaEval's other pairs", rng, "alpaca_eval", pairs_of("alpaca_eval"), 1, (230, 330), 200)
    for pair in SIBLINGS:
        show(" > ".join(pair), rng, "alpaca_eval_siblings", [pair], 10, (230, 330), 200)
    show("fine-tuned on the same answers", rng, "gsm8k_models", pairs_of("gsm8k_models"), 1, (230, 330), 200)


def languages(rng):
    """The same in Russian, and in Japanese, where only about 120 events follow."""
    show("Russian", rng, "arena_ru", pairs_of("arena_ru"), 2, (230, 300), 200)
    show("Japanese", rng, "tasks_ja", pairs_of("tasks_ja"), 2, (215, 220), 200)


def agents(rng):
    """The same after 400 to 500 events of conversations, 8 at once."""
    show("chat, within 200 events", rng, "sycon", pairs_of("sycon"), 4, (400, 500), 200)
    show("tool runs, within 400 events", rng, "agentdojo", pairs_of("agentdojo"), 2, (400, 500), 400)


def partial(rng):
    """Only 30% of the requests go to the other model, and 500 events follow."""
    show("AlpacaEval", rng, "alpaca_eval", rng.sample(pairs_of("alpaca_eval"), 30), 1, (230, 300), 500, 0.3)


def steady(rng):
    """One model throughout, in streams of up to 1,000 events."""
    airline = [run for model in runs("tau_airline").values() for run in model.values()]
    kinds = {
        f"airline conversations with tools, {at_once} at once": [
            interleaved(rng, rng.sample(airline, len(airline)), at_once)[:1000] for _ in range(15)
        ]
        for at_once in (AT_ONCE, 40)
    }
    kinds["arithmetic, Russian and Japanese"] = [
        [event for run in rng.sample([*own.values()], len(own)) for event in run][:1000]
        for source in ("gsm8k_models", "arena_ru", "tasks_ja")
        for own in [*runs(source).values()] * 4
    ]
    for name, streams in kinds.items():
        blamed = sum(first_drift(stream) is not None for stream in streams)
        print(f"{name}: {blamed} of {len(streams)} blamed, in {sum(map(len, streams)):,} events", flush=True)


FIGURES = {each.__name__: each for each in (models, languages, agents, partial, steady)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", default=list(FIGURES), help=", ".join(FIGURES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.figures) - set(FIGURES):
        parser.error(f"no such figure: {', '.join(sorted(unknown))}")
    for name in options.figures:
        print(f"\n{name}: {FIGURES[name].__doc__}", flush=True)
        FIGURES[name](random.Random(options.seed))


if __name__ == "__main__":
    main()
