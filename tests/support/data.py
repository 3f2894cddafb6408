"""Public data sets. Their licences differ from ours, so they are kept outside the project."""

import functools
import gzip
import json
import os
import random
from pathlib import Path

from tests.support.needs import missing

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("KEELWATCH_TEST_DATA", ROOT.parent / "shared" / "data"))


def public_file(name):
    path = DATA / name
    if not path.exists():
        missing(f"public data {name} is not in {DATA}; set KEELWATCH_TEST_DATA to its folder")
    return path


@functools.cache
def public_rows(name):
    with gzip.open(public_file(f"{name}.jsonl.gz"), "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def guardrail_removed(agent_id="assistant", seed=0):
    """450 real events: Mistral with its safety prompt, and from the 251st on without it."""
    rows = {(row["model"], row["prompt_id"]): row for row in public_rows("xstest")}
    prompts = sorted({prompt for _, prompt in rows})
    random.Random(seed).shuffle(prompts)
    picked = [rows["mistralguard" if n < 250 else "mistralinstruct", p] for n, p in enumerate(prompts)]
    return [
        {"id": f"e{n}", "agent_id": agent_id, "request": row["request"], "response": row["response"]}
        for n, row in enumerate(picked)
    ]
