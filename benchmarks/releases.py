"""Measures who is paged for planned and unannounced releases, on real answers: python -m benchmarks.releases"""

import argparse
import itertools
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tests.support.data import public_rows
from tests.support.month import UNANNOUNCED, Month
from tests.support.stores import stepped

GUARDRAILS = (("mistralguard", "mistralinstruct"), ("llama2orig", "llama2new"))


def month(pipeline, seed):
    found = [
        (each.agent_id, day, each.kind, paged) for each, day, paged in Month(seed).run(pipeline) if not each.part_of
    ]
    raised = [each for each in UNANNOUNCED if (each.agent, each.day, each.kind) in {row[:3] for row in found}]
    paged = [
        each for each in UNANNOUNCED if any(row[:2] == (each.agent, each.day) and row[3] is not None for row in found)
    ]
    return Counter(
        {
            "unannounced changes": len(UNANNOUNCED),
            "of them raised": len(raised),
            "of them changed the answers": sum(each.pages for each in UNANNOUNCED),
            "of those paged": sum(each.pages for each in paged),
            "other incidents": len(found) - len(raised),
            "other pages": sum(row[3] is not None for row in found) - sum(each.pages for each in paged),
        }
    )


def pairs(pipeline, seed):
    """One model answers 230 requests, and another the next 220 under a new label."""
    draw, answers = random.Random(seed), defaultdict(dict)
    for row in (*public_rows("alpaca_eval"), *public_rows("xstest")):
        answers[row["model"]][row["request"]] = row["response"]
    ordinary = draw.sample([*itertools.permutations(sorted(answers.keys() - {*itertools.chain(*GUARDRAILS)}), 2)], 40)
    for old, new in (*ordinary, *GUARDRAILS):
        requests = draw.sample(shared := sorted(answers[old].keys() & answers[new].keys()), min(450, len(shared)))
        models = (old if n < 230 else new for n in range(len(requests)))
        pipeline.send(
            {"agent_id": f"{old} {new}", "request": request, "response": answers[model][request], "version": model}
            for request, model in zip(requests, models, strict=True)
        )
    drifted = {each["agent_id"] for each in pipeline.findings("alert") if each["alert"] == "drift"}
    reported = {each["agent_id"] for each in pipeline.findings("release_report") if each["outcome"] == "changed"}
    return Counter(
        {
            "planned changes of model": len(ordinary),
            "of them raised drift": sum(" ".join(pair) in drifted for pair in ordinary),
            "of them reported as changed": sum(" ".join(pair) in reported for pair in ordinary),
            "planned losses of a safety prompt": len(GUARDRAILS),
            "of those raised drift": sum(" ".join(pair) in drifted for pair in GUARDRAILS),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    seeds = parser.parse_args().seeds
    for figure in (month, pairs):
        total = Counter()
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder, stepped(Path(folder)) as pipeline:
                total.update(figure(pipeline, seed))
        print(f"{figure.__name__}, {len(seeds)} seeds:", ", ".join(f"{name}: {count}" for name, count in total.items()))
