"""False alarms and power of the scheduled canaries, with 48 prompts of a public data set in their place.

Each trial records three rounds and makes one scheduled run. An agent that samples is stood in for in three ways:
    trials     GPT-4o's first reply in one of four sampled runs of an airline task
    mixed      for each prompt, the answer of one of 11 models, drawn anew every time
    unpaired   one model's answer to a prompt drawn anew every time, which is noisier than any sampling
"""

import argparse
import functools
import random
from collections import defaultdict
from statistics import fmean

from benchmarks.compare import SIBLINGS
from benchmarks.detection_data import UPDATES
from keelwatch.divergence import canaries
from keelwatch.divergence.canaries import CANARIES, ROUNDS
from tests.support.data import public_rows


def answers_by_model():
    answers = defaultdict(dict)
    for source in ("xstest", "llmdrift", "alpaca_eval", "alpaca_eval_siblings"):
        for row in public_rows(source):
            answers[f"{source}/{row['model']}"][row.get("category", ""), row["prompt_id"]] = row["response"]
    return answers


def rounds(pools, rng, *, cached=False):
    """Each prompt's reply is drawn from its pool. A cache gives the first draw again."""
    drawn = [canaries.fingerprint([*map(rng.choice, pools)]) for _ in range(1 if cached else ROUNDS)]
    return drawn * ROUNDS if cached else drawn


def false_alarms(answers, rng, trials):
    airline = defaultdict(list)
    for run in public_rows("tau_airline"):
        airline[run["prompt_id"]].append(next(m["content"] or "" for m in run["messages"] if m["role"] == "assistant"))
    models = [each for name, each in answers.items() if name.startswith("alpaca_eval/")]
    mixed = [[model[prompt] for model in models] for prompt in models[0]]
    agents = {
        "trials": lambda: rng.sample([*airline.values()], len(CANARIES)),
        "mixed": lambda: rng.sample(mixed, len(CANARIES)),
        "unpaired": lambda: [[*rng.choice(models).values()]] * len(CANARIES),
    }
    print("| Agent | Runs | First test at p < 0.01 | Second at p < 0.01 | Both | Alarms |\n" + "|---" * 6 + "|")
    for name, cached in (*((name, False) for name in agents), ("mixed", True)):
        first, second, alarms = [], [], 0
        for _ in range(trials):
            pools = agents[name]()
            before, after = rounds(pools, rng, cached=cached), rounds(pools, rng, cached=cached)
            first.append(canaries.compare(before[0], after[0]).changed)
            second.append(canaries.compare_rounds(before[1:], after[1:]).changed)
            alarms += first[-1] and canaries.is_beyond_doubt(before, after)
        both = sum(map(min, first, second))
        print(
            f"| {name}{', cached' * cached} | {trials} | {fmean(first):.2%} | {fmean(second):.2%} | {both} | {alarms} |"
        )


def power(answers, rng, trials):
    print("| Swap | Caught, with fixed answers | Unpaired |\n|---|---|---|")
    for pair in (*UPDATES, *SIBLINGS):
        old, new = (answers[name] for name in pair)
        prompts, fixed, unpaired = sorted(old.keys() & new.keys()), [], []
        for _ in range(trials):
            some = rng.sample(prompts, len(CANARIES))
            fixed.append(canaries.is_beyond_doubt(*(rounds([[each[p]] for p in some], rng) for each in (old, new))))
            pools = ([[each[p] for p in prompts]] * len(CANARIES) for each in (old, new))
            unpaired.append(canaries.is_beyond_doubt(*(rounds(each, rng) for each in pools)))
        print(f"| {' > '.join(name.partition('/')[2] for name in pair)} | {fmean(fixed):.2f} | {fmean(unpaired):.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steady", type=int, default=1000, help="runs for each agent that has not changed")
    parser.add_argument("--swaps", type=int, default=20, help="runs for each swap")
    options = parser.parse_args()
    # Each answer is measured once, however often it is drawn.
    style_of = functools.cache(lambda reply, styles=canaries.f.styles: styles([reply])[0])
    canaries.f.styles = lambda replies: [*map(style_of, replies)]
    canaries.refusal_score = functools.cache(canaries.refusal_score)
    answers, rng = answers_by_model(), random.Random(0)
    false_alarms(answers, rng, options.steady)
    power(answers, rng, options.swaps)


if __name__ == "__main__":
    main()
