"""Events with real answers, no two alike, for the benchmarks of speed."""

import random

from tests.support.data import public_rows


def distinct_answers():
    """AlpacaEval's distinct responses, by model."""
    by_model = {}
    for row in {row["response"]: row for row in public_rows("alpaca_eval")}.values():
        by_model.setdefault(row["model"], []).append(row)
    return by_model


def events(count, agents, *, first=0, seed=0):
    """Each agent answers as one model. Past the 8,800 real answers, each comes again with its own last word."""
    rng, by_model = random.Random(seed), distinct_answers()
    models, unused = sorted(by_model), {model: [] for model in by_model}
    real = sum(map(len, by_model.values()))
    for n in range(first, first + count):
        agent = n % agents
        model = models[agent % len(models)]
        unused[model] = unused[model] or rng.sample(by_model[model], len(by_model[model]))
        row = unused[model].pop()
        yield {
            "id": f"{rng.getrandbits(128):032x}",
            "agent_id": f"agent-{agent}",
            "model": model,
            "request": row["request"],
            "response": row["response"] + f" (ref{n:x})" * (n >= real),
        }
