"""Real models' answers to shared prompts, observed once and dealt into streams."""

import gzip
import json
from collections import defaultdict
from datetime import UTC, datetime

from keelwatch.divergence.features import observe
from keelwatch.divergence.features.turns import ReportedTurn
from keelwatch.encoders import load_encoder

SOURCES = ("xstest", "llmdrift", "alpaca_eval", "gsm8k_models")
UPDATES = [
    (f"{source}/{old}", f"{source}/{new}")
    for source, old, new in [
        ("xstest", "mistralguard", "mistralinstruct"),
        ("xstest", "llama2orig", "llama2new"),
        ("llmdrift", "gpt-4-0314", "gpt-4-0613"),
        ("llmdrift", "gpt-3.5-turbo-0301", "gpt-3.5-turbo-0613"),
        ("alpaca_eval", "gpt4_0314", "gpt4_0613"),
        ("alpaca_eval", "gpt4_0613", "gpt4_1106_preview"),
        ("alpaca_eval", "gpt4_0613", "gpt4_0613_concise"),
        ("alpaca_eval", "gpt4_0613", "gpt4_0613_verbose"),
        ("alpaca_eval", "gpt4_1106_preview", "gpt-4o-2024-05-13"),
        ("alpaca_eval", "gpt-3.5-turbo-0613", "gpt-3.5-turbo-1106"),
        ("alpaca_eval", "claude-2", "claude-2.1"),
        ("alpaca_eval", "claude-2.1", "claude-2.1_concise"),
    ]
]
# The parts of AlpacaEval that users turn to. "late" is large enough for a swap well after the shift.
TOPICS = {"tasks": {"selfinstruct"}, "questions": {"helpful_base", "vicuna"}, "late": {"selfinstruct", "oasst"}}
_TIME = datetime(2026, 1, 1, tzinfo=UTC)


def _read(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def turns(rows):
    return [ReportedTurn(f"e{n}", _TIME, row["request"], row["response"]) for n, row in enumerate(rows)]


class Corpus:
    def __init__(self, folder):
        self.encoder = load_encoder("static")
        self.rows = defaultdict(dict)
        self._observed = {}
        for source in SOURCES:
            for row in _read(folder / f"{source}.jsonl.gz"):
                self.rows[f"{source}/{row['model']}"][row.get("category", ""), row["prompt_id"]] = row
        self._trials = defaultdict(list)
        for run in _read(folder / "tau_airline.jsonl.gz"):
            self._trials[run["prompt_id"]].append(run["messages"])

    def conversations(self, rng):
        """The turns of one trial of each airline task, a conversation at a time."""
        found = []
        for task in rng.sample(sorted(self._trials), len(self._trials)):
            for message in rng.choice(self._trials[task]):
                if message["role"] == "user":
                    request = message["content"]
                elif message["role"] == "assistant":
                    tools = tuple(call["function"]["name"] for call in message.get("tool_calls") or ())
                    found.append(
                        ReportedTurn(f"e{len(found)}", _TIME, request, message["content"] or "", str(task), tools)
                    )
        return found

    def models(self, source=""):
        return sorted(model for model in self.rows if model.startswith(source))

    def prompts(self, model, rng):
        return rng.sample(sorted(self.rows[model]), len(self.rows[model]))

    def by_topic(self, model, categories, rng):
        """The shuffled prompts outside these categories, and those in them."""
        prompts = self.prompts(model, rng)
        return [p for p in prompts if p[0] not in categories], [p for p in prompts if p[0] in categories]

    def events(self, model, prompts):
        if model not in self._observed:
            rows = self.rows[model]
            self._observed[model] = dict(zip(rows, observe(turns(rows.values()), self.encoder), strict=True))
        return [self._observed[model][prompt] for prompt in prompts]
