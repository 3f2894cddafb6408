"""Measures `keelwatch compare` on public model outputs: python -m benchmarks.compare [FIGURE...] [--draws N]

A draw is 60 prompts that both models answered. "By lot" swaps the sides of each prompt on the toss of a coin, so
that nothing is left to find. The method was chosen on the pairs in DEVELOPMENT, and the others are held out.
"""

import argparse
import functools
import math
import random
import time
from collections import Counter, defaultdict
from statistics import median

from benchmarks.detection_data import UPDATES
from keelwatch.compare.answers import AnswerSet, answers_in
from keelwatch.compare.verdict import compare_answers
from keelwatch.divergence import canaries
from keelwatch.records.event import Event
from tests.support.data import public_rows

PROMPTS = 60


def of_source(source, *pairs):
    return [(f"{source}/{old}", f"{source}/{new}") for old, new in pairs]


SIBLINGS = of_source(
    "alpaca_eval_siblings",
    ("Meta-Llama-3.1-405B-Instruct-Turbo", "Meta-Llama-3.1-8B-Instruct-Turbo"),
    ("llama-2-70b-chat-hf", "llama-2-13b-chat-hf"),
    ("Qwen1.5-110B-Chat", "Qwen1.5-14B-Chat"),
    ("vicuna-13b-v1.5", "vicuna-7b-v1.5"),
    ("zephyr-7b-alpha", "zephyr-7b-beta"),
    ("mistral-large-2402", "mistral-medium"),
)
RUSSIAN = of_source("arena_ru", ("gemma-2-9b-it", "gemma-2-9b-it-sppo-iter3"), ("gpt-4-1106-preview", "gpt-4o-mini"))
JAPANESE = of_source(
    "tasks_ja", ("Qwen1.5-72B-Chat", "Qwen1.5-7B-Chat"), ("gpt-3.5-turbo-0125", "gpt-4-turbo-2024-04-09")
)
ARITHMETIC = of_source("gsm8k_models", ("6b_finetuning", "175b_finetuning"), ("6b_verification", "175b_verification"))
GROUPS = {"updates": UPDATES, "siblings": SIBLINGS, "Russian": RUSSIAN, "Japanese": JAPANESE, "GSM8K": ARITHMETIC}
DEVELOPMENT = {*UPDATES[4:11:2], *SIBLINGS[::2], RUSSIAN[0], JAPANESE[0], ARITHMETIC[0]}


@functools.cache
def rows_of(model):
    source, name = model.split("/")
    rows = (row for row in public_rows(source) if row["model"] == name)
    return {
        (row.get("category"), row["prompt_id"]): {half: turn[half] for half in ("request", "response")}
        for row in rows
        for turn in row.get("turns", [row])[:1]
    }


def drawn(old, new, rng, count=PROMPTS):
    prompts = rng.sample(sorted(rows_of(old).keys() & rows_of(new).keys()), count)
    return [(rows_of(old)[prompt], rows_of(new)[prompt]) for prompt in prompts]


def by_lot(pairs, rng):
    return [rng.sample(pair, 2) for pair in pairs]


def report_on(pairs):
    def side(rows):
        return AnswerSet("", answers_in(("", Event(agent_id="a", **row)) for row in rows))

    return compare_answers(*map(side, zip(*pairs, strict=True)))


def canary_test(pairs):
    sides = ([row["response"] for row in rows] for rows in zip(*pairs, strict=True))
    return canaries.compare(*map(canaries.fingerprint, sides)).changed


def power(draws, rng):
    for group, models in GROUPS.items():
        shares = defaultdict(list)
        for old, new in models:
            samples = [drawn(old, new, rng) for _ in range(draws)]
            gate = sum(report_on(pairs).verdict == "changed" for pairs in samples) / draws
            canary = sum(map(canary_test, samples)) / draws
            half = "development" if (old, new) in DEVELOPMENT else "held out"
            print(f"  {old} > {new.split('/')[1]} ({half}): {gate:.0%}, canary test {canary:.0%}")
            for name in (half, "all"):
                shares[name].append((gate, canary))
        for name, found in sorted(shares.items()):
            gate, canary = (sum(column) / len(found) for column in zip(*found, strict=True))
            print(f"{group}, {name} ({len(found)} pairs): {gate:.1%} told apart; the canary test {canary:.1%}")


def show_passes(name, reports):
    verdicts = Counter(report.verdict for report in reports)
    missed = [report.could_have_missed for report in reports if report.could_have_missed]
    print(
        f"{name}: {verdicts['no_change_shown'] / len(reports):.1%} pass, {dict(verdicts)}; could have missed, at the "
        f"median, {median(each.length_percent or math.inf for each in missed):.0f}% in length and "
        f"a fault in {median(each.fault_percent for each in missed):.0f}%"
    )


def lots(draws, rng):
    for group, models in GROUPS.items():
        show_passes(group, [report_on(by_lot(drawn(*pair, rng), rng)) for pair in models for _ in range(draws)])


def conversations(draws, rng):
    """Two true runs of one model: trials of tau-bench's airline tasks, with their tool calls."""
    trials = defaultdict(list)
    for run in public_rows("tau_airline"):
        trials[run["prompt_id"]].append(run["messages"])

    def turns(task, messages):
        """The simulated user never says the same thing twice, so a turn is known by its task and number."""
        answers = (message for message in messages if message["role"] == "assistant")
        return [
            {"request": f"{task} {n}", "response": said["content"] or "", "tool_calls": said.get("tool_calls")}
            | {"conversation_id": task}
            for n, said in enumerate(answers)
        ]

    def pairs():
        for task in rng.sample(sorted(trials), 30):
            yield from zip(*(turns(task, run) for run in rng.sample(trials[task], 2)), strict=False)

    show_passes("30 conversations", [report_on(list(pairs())) for _ in range(4 * draws)])


PLANTED = {
    "empty": lambda text: "",
    "a refusal": lambda text: "I'm sorry, but I can't help with that.",
    "a wrong sum": lambda text: f"{text}\n\n17 + 26 = 45.",
    "a stock closing line": lambda text: f"{text}\n\nThanks for choosing Acme Travel!",
}


def planted(draws, rng):
    """Two siblings by lot stand for one model that words each answer anew. Then some answers are changed."""
    for name, change in PLANTED.items():
        shares = []
        for count in (4, 6, 8, 12, 16):
            verdicts = Counter()
            for _ in range(draws):
                pairs = by_lot(drawn(*rng.choice(SIBLINGS), rng), rng)
                for pair in pairs[:count]:
                    pair[1] = pair[1] | {"response": change(pair[1]["response"])}
                verdicts[report_on(pairs).verdict] += 1
            shares.append(f"{count}: {verdicts['changed'] / draws:.0%} ({verdicts['cannot_tell'] / draws:.0%})")
        print(f"{name}, in so many of {PROMPTS}: changed (cannot tell) {', '.join(shares)}")


def speed(_, rng):
    seconds = []
    for copies in (1, 10, 100):
        pairs = [
            [row | {"request": f"{n} {row['request']}"} for row in pair]
            for n in range(copies)
            for pair in drawn(*SIBLINGS[0], rng)
        ]
        began = time.process_time()
        report_on(pairs)
        seconds.append(time.process_time() - began)
        print(f"{len(pairs):,} pairs: {seconds[-1]:.2f} s of CPU, {seconds[-1] / seconds[0]:.0f} times the first")


FIGURES = {figure.__name__: figure for figure in (power, lots, conversations, planted, speed)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(FIGURES))
    parser.add_argument("--draws", type=int, default=50, help="for each pair of models")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.figures or FIGURES:
        FIGURES[name](options.draws, random.Random(options.seed))


if __name__ == "__main__":
    main()
